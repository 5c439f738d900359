import pytest

from tests.support.runtimes import outcomes, scripted, serving
from wakeful import At, ConflictError, Pending, Policy, ToolContext, UsageError
from wakeful.testing import Call

PAY = Call("charge", order="17")


@pytest.fixture
def charged():
    return []


@pytest.fixture
def shop(charged):
    def charge(context: ToolContext, order: str, timeout: str = "2h"):
        charged.append((context.scope, order))
        return Pending(f"payment:{order}", timeout=timeout)

    def make(first=PAY, **options):
        def reply(request):
            if request.messages[-1].role != "tool":
                return first
            return " | ".join(each.text for each in request.messages if each.role == "tool")

        return scripted(reply, tools=[charge], **options)

    return make


async def start(runtime, clock, name="x", scope=None):
    await runtime.add(At("1m", "Take the payment.", name=name, scope=scope))
    await clock.advance("2m")


async def text(runtime, clock, name="x"):
    await clock.advance()
    return (await runtime.log(name))[0].text


async def test_an_event_ends_the_wait_after_a_restart_and_the_tool_runs_once(clock, shop, charged):
    async with serving(shop(), clock) as runtime:
        await start(runtime, clock)
        (tick,) = await runtime.log("x")
        assert (tick.outcome, tick.reason) == ("waiting", "awaiting_event")
        assert await runtime.approvals() == await runtime.reports() == []
        assert "payment:17" in str(await runtime.why("x"))
    async with serving(shop(), clock) as runtime:
        assert await runtime.resolve("payment:17", {"paid": True}) is True
        assert await text(runtime, clock) == '{"paid":true}'
    assert charged == [(None, "17")]


async def test_an_event_that_comes_first_is_kept_for_one_wait(clock, shop):
    async with serving(shop(), clock) as runtime:
        assert await runtime.resolve("payment:17", "paid") is False
        await runtime.resolve("payment:17", "sent again")
        result = await clock.run(runtime.conversation("ada").run("Pay."))
        await start(runtime, clock)
        assert await outcomes(runtime, "x") == ["waiting"]
    assert (result.outcome, result.text) == ("completed", "paid")


async def test_an_early_event_is_forgotten_after_a_week_or_with_its_scope(clock, shop):
    async with serving(shop(), clock) as runtime:
        await runtime.resolve("payment:17", "stale", scope="ada")
        await clock.advance("8d")
        await runtime.resolve("payment:17", "removed", scope="bob")
        await runtime.remove_scope("bob")
        for scope in ("ada", "bob"):
            await start(runtime, clock, scope, scope)
            assert await outcomes(runtime, scope) == ["waiting"]


async def test_each_scope_has_its_own_keys(clock, shop):
    async with serving(shop(), clock) as runtime:
        await runtime.resolve("payment:17", "Eve's", scope="eve")
        for scope in ("ada", "bob"):
            await start(runtime, clock, scope, scope)
        with pytest.raises(ConflictError, match="several scopes"):
            await runtime.resolve("payment:17", "Whose?")
        await runtime.resolve("payment:17", "Ada's", scope="ada")
        assert await text(runtime, clock, "ada") == "Ada's"
        assert await outcomes(runtime, "bob") == ["waiting"]
        await runtime.resolve("payment:17", "The only one left")
        assert await text(runtime, clock, "bob") == "The only one left"


async def test_each_wait_has_its_own_time_out(clock, shop):
    calls = [Call("charge", order="1", timeout="10m"), Call("charge", order="2", timeout="3d")]
    async with serving(shop(calls), clock) as runtime:
        await start(runtime, clock)
        await clock.advance("2d")
        assert await runtime.resolve("payment:1", "late") is False
        assert await runtime.resolve("payment:2", "paid") is True
        assert (await text(runtime, clock)).endswith("timed out after 10m. | paid")


async def test_a_call_can_be_approved_and_then_wait(clock, shop, charged):
    async with serving(shop(policy=Policy(ask=["charge"])), clock) as runtime:
        await start(runtime, clock)
        await runtime.approve((await runtime.approvals())[0].id, arguments={"order": "18"})
        await clock.advance()
        await runtime.resolve("payment:18", "paid")
        assert (await text(runtime, clock)).endswith('to {"order":"18"}.]\npaid')
    assert charged == [(None, "18")]


async def test_stopping_the_routine_ends_the_wait(clock, shop):
    async with serving(shop(), clock) as runtime:
        await start(runtime, clock)
        await runtime.stop("x")
        assert await outcomes(runtime, "x") == ["interrupted"]
        assert await runtime.resolve("payment:17", "paid") is False


@pytest.mark.parametrize("key", ["", " ", 17, "a\nb", "a\0", "x" * 201])
async def test_a_bad_key_is_refused_on_both_sides(clock, shop, key):
    with pytest.raises(UsageError, match="key"):
        Pending(key)
    async with serving(shop(), clock) as runtime:
        with pytest.raises(UsageError, match="key"):
            await runtime.resolve(key, "paid")
