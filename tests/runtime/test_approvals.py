import pytest

from tests.support.runtimes import outcomes, scripted, serving
from wakeful import At, ConflictError, Cron, Loop, Policy
from wakeful.testing import Call, Say

ASK = Policy(ask=["write"], deny=["deploy(secret*)"])


@pytest.fixture
def ran():
    return []


@pytest.fixture
def asking(ran):
    def deploy(target: str):
        ran.append(target)

    def reply(request):
        last = request.messages[-1]
        if last.role == "tool":
            return f"Result: {last.text}"
        return Call("deploy", target="prod") if "ship" in last.text else "hello"

    return lambda policy=ASK: scripted(reply, tools=[deploy], policy=policy)


async def ask(runtime, clock, routine=None):
    await runtime.add(routine or At("1m", "ship", name="x"))
    await clock.advance("15m")
    (approval,) = await runtime.approvals()
    return approval


async def test_an_approval_survives_a_restart_counts_once_and_finishes_the_same_row(
    clock, asking, ran
):
    async with serving(asking(), clock) as runtime:
        approval = await ask(runtime, clock)
        assert await outcomes(runtime, "x") == ["awaiting_approval"]
        (report,) = await runtime.reports()
    assert (report.kind, report.calls[0].id) == ("approval", approval.id)
    assert report.calls[0].arguments == approval.arguments == {"target": "prod"}
    async with serving(asking(), clock) as runtime:
        await runtime.approve(approval.id)
        with pytest.raises(ConflictError, match="already approved"):
            await runtime.approve(approval.id)
        await clock.advance()
        assert await outcomes(runtime, "x") == ["reported"]
    assert ran == ["prod"]


@pytest.mark.parametrize(("target", "expected"), [("staging", ["staging"]), ("secret-lab", [])])
async def test_edited_arguments_run_unless_the_policy_denies_them(
    clock, asking, ran, target, expected
):
    async with serving(asking(), clock) as runtime:
        await runtime.approve((await ask(runtime, clock)).id, arguments={"target": target})
        await clock.advance()
    assert ran == expected


async def test_a_rejections_reason_reaches_the_model(clock, asking, ran):
    async with serving(asking(), clock) as runtime:
        await runtime.reject((await ask(runtime, clock)).id, "not on a Friday")
        await clock.advance()
        assert "not on a Friday" in (await runtime.log("x"))[0].text
    assert ran == []


async def test_an_unanswered_ask_is_one_request_expires_as_a_failure_and_causes_no_burst(
    clock, asking
):
    async with serving(asking(), clock, approval_expiry="170m") as runtime:
        approval = await ask(runtime, clock, Cron("*/15 * * * *", "ship", name="x"))
        await clock.advance("169m")
        assert [report.kind for report in await runtime.reports()] == ["approval"]
        await clock.advance("5m")
        seen = [(tick.outcome, tick.reason, tick.count) for tick in await runtime.log("x")]
        assert seen == [("failed", "approval_expired", 1), ("skipped", "awaiting_approval", 11)]
        assert (await runtime.reports())[-1].kind == "notice"
        with pytest.raises(ConflictError, match="already expired"):
            await runtime.approve(approval.id)


async def test_a_waiting_approval_holds_no_worker(clock, asking):
    async with serving(asking(), clock, concurrency=1) as runtime:
        await ask(runtime, clock)
        await runtime.add(At("1m", "greet", name="other"))
        await clock.advance("1m")
        assert await outcomes(runtime, "other") == ["reported"]


@pytest.mark.parametrize("change", ["stop", "edit", "remove"])
async def test_stopping_or_changing_the_routine_voids_what_waits(clock, asking, ran, change):
    async with serving(asking(), clock) as runtime:
        approval = await ask(runtime, clock, Cron("*/15 * * * *", "ship", name="x"))
        await getattr(runtime, change)("x", **({"prompt": "greet"} if change == "edit" else {}))
        assert await runtime.approvals() == []
        with pytest.raises(ValueError, match=approval.id):
            await runtime.approve(approval.id)
        await clock.advance("1h")
    assert ran == []


async def test_a_persons_message_rejects_what_waits_and_gets_the_next_turn(clock, asking, ran):
    async with serving(asking(), clock) as runtime:
        await ask(runtime, clock)
        assert (await runtime.conversation("x").run("never mind")).text == "hello"
        assert "new message" in (await runtime.log("x"))[0].text
    assert ran == []


async def test_a_denial_is_immediate_and_the_same_for_scheduled_and_fired_ticks(clock, asking, ran):
    async with serving(asking(Policy(deny=["write"])), clock) as runtime:
        await runtime.add(Cron("@hourly", "ship", name="x"))
        await clock.advance("1h")
        await runtime.fire("x", wait=True)
        scheduled, fired = await runtime.log("x")
    assert scheduled.text == fired.text
    assert (scheduled.ended_at, ran) == (scheduled.started_at, [])


async def test_a_persons_turn_that_resumes_after_they_have_gone_is_reported(clock, asking, ran):
    reports = []
    async with serving(asking(), clock, notify=reports.append) as runtime:
        assert (await runtime.conversation("ops").run("ship")).outcome == "awaiting_approval"
        await runtime.approve((await runtime.approvals())[0].id)
        await clock.advance()
    assert [(each.kind, each.source) for each in reports][-1] == ("result", "resume")
    assert ran == ["prod"]


async def test_a_pause_and_a_resume_around_an_ask_leave_the_schedule_sound(clock, ran):
    def deploy():
        ran.append(1)

    script = [Say(calls=[Call("deploy")], delay=30), "shipped"]
    agent = scripted(script, clock, tools=[deploy], policy=Policy(ask=["write"]))
    async with serving(agent, clock) as runtime:
        await runtime.add(Loop("ship", every="1m", times=1, name="x"))
        await clock.advance(10)
        await runtime.pause("x")
        await clock.advance(30)
        await runtime.resume("x")
        await clock.advance("5m")
        await runtime.approve((await runtime.approvals())[0].id)
        await clock.advance()
        assert await outcomes(runtime, "x") == ["reported", "skipped"]


async def test_a_reminder_that_is_edited_while_it_waits_runs_under_its_new_settings(clock, asking):
    async with serving(asking(), clock) as runtime:
        await ask(runtime, clock)
        await runtime.edit("x", prompt="greet")
        await clock.advance(1)
        assert await outcomes(runtime, "x") == ["interrupted", "reported"]
