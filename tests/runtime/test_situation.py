"""What a turn is told: the time, what it may run, and what is left of its ticks and budget."""

import pytest

from tests.support.runtimes import scripted, serving
from wakeful import Loop, Policy, Workspace, tool
from wakeful.testing import Call, VirtualClock


async def test_a_message_carries_the_time_outside_its_text_and_the_cached_prefix(monkeypatch):
    monkeypatch.setattr("wakeful.runtime.transactions.turn_end.machine_zone", lambda: "Europe/Oslo")
    clock, agent = VirtualClock("2026-06-05T07:00:00Z"), scripted("ok", instructions="Be brief.")
    async with serving(agent, clock) as runtime:
        chat = runtime.conversation("chat")
        await chat.run("remind me tomorrow at 9")
        await clock.advance("1d")
        await chat.run("and today?")
        assert (await chat.messages())[0].text == "remind me tomorrow at 9"
    first, second = agent.model.requests
    assert first.messages[0].situation == "[Now: Fri 2026-06-05 09:00 CEST (Europe/Oslo).]"
    assert second.messages[-1].situation == "[Now: Sat 2026-06-06 09:00 CEST (Europe/Oslo).]"
    assert first.system == second.system == "Be brief."
    assert second.messages[0] == first.messages[0]


async def test_a_tick_is_told_what_is_left_of_its_ticks_and_budget(clock):
    agent = scripted("still going")
    async with serving(agent, clock) as runtime:
        await runtime.add(Loop("look", every="5m", max_ticks=3, tick_budget="10/day"))
        await clock.advance("20m")
    first, second, last = (each.messages[-1].text for each in agent.model.requests)
    assert "At most 2 more ticks after this one. Budget left: 10 ticks for this day." in first
    assert "At most 1 more tick after this one. Budget left: 9 ticks for this day." in second
    assert "This is the last tick allowed" in last


async def test_a_customer_is_not_told_of_the_budget_that_others_spend_from(clock):
    agent = scripted("ok")
    async with serving(agent, clock) as runtime:
        await runtime.set_budget(tokens="900k/day")
        await runtime.set_budget(scope="ann", ticks="7")
        await runtime.conversation("owner").run("hi")
        await runtime.conversation("ann", scope="ann").run("hi")
    owner, ann = (each.messages[-1].situation for each in agent.model.requests)
    assert owner.endswith("Budget left: 900k tokens for this day.]")
    assert ann.endswith("Budget left: 7 ticks in all.]")


@pytest.mark.parametrize(
    ("policy", "lines"),
    [
        (
            Policy(allow=["shell(git*)"], deny=["shell", "shell(git push*)"]),
            ["at once: shell(git*).", "Denied: shell(git push*), any other shell call."],
        ),
        (
            [Policy(allow=["shell(git*)", "shell(rm*)"], default="ask"), Policy(deny="shell(rm*)")],
            ["at once: shell(git*).", "approves: any other shell call.", "Denied: shell(rm*)."],
        ),
        (
            Policy(deny="shell(rm*)"),
            ["at once: every call not named below.", "Denied: shell(rm*)."],
        ),
    ],
)
async def test_the_model_is_told_what_all_the_policies_together_allow(tmp_path, policy, lines):
    agent = scripted("ok", tools=["shell"], policy=policy, workspace=Workspace(tmp_path))
    await agent.run("go")
    system = agent.model.requests[0].system
    assert f"Working folder: {tmp_path}." in system
    assert f"in {Workspace(tmp_path).shell_name} on " in system
    assert [line for line in lines if line not in system] == []


@tool
def refund(order: int) -> str:
    """Pay an order back."""
    return "paid"


@pytest.mark.parametrize(
    ("call", "error"),
    [
        (Call("refund", order="the last one"), "Bad arguments for refund"),
        (Call("shell", cmd="ls"), "Bad arguments for shell"),
        (Call("write_file", path="../a", content=""), "outside the working directory"),
        (Call("create_routine", kind="at", prompt="tea", at="whenever"), "whenever"),
        (Call("create_routine", kind="at", prompt="tea", at="2001-01-01T09:00"), "in the past"),
        (Call("create_routine", kind="cron", prompt="tea", cron="61 * * * *"), "minute"),
        (Call("create_routine", kind="at", prompt="tea", at="5m", name="taken"), "another name"),
    ],
)
async def test_nobody_is_asked_to_approve_a_call_that_would_fail(clock, tmp_path, call, error):
    agent = scripted(
        ["ok", call, Call("refund", order=7)],
        tools=[refund, "shell", "write_file", "create_routine"],
        policy=Policy(default="ask"),
        workspace=Workspace(tmp_path),
    )
    async with serving(agent, clock) as runtime:
        await runtime.add(Loop("look", name="taken", times=1))
        await clock.advance("1s")
        assert (await runtime.conversation("chat").run("go")).outcome == "awaiting_approval"
        assert [each.arguments for each in await runtime.approvals()] == [{"order": 7}]
    assert error in agent.model.requests[-1].messages[-1].text
