import pytest

from tests.support.runtimes import BROKEN, judged, outcomes, scripted, serving
from wakeful import At, Heartbeat, Loop, Policy, tool
from wakeful.testing import Call, Say

ALL_CLEAR, ALERT = '{"verdict": "all_clear"}', '{"verdict": "alert"}'


async def heard(agent, clock, routine, span):
    reports = []
    async with serving(agent, clock, notify=reports.append) as runtime:
        await runtime.add(routine)
        await clock.advance(span)
    return [report.text for report in reports]


@pytest.mark.parametrize(
    "script",
    [
        [Say(["HEART", "BEAT_OK"])],
        ["**HEARTBEAT_OK**"],
        ["HEARTBEAT_OK."],
        [Call("report", text="HEARTBEAT_OK"), "HEARTBEAT_OK"],
    ],
)
async def test_the_marker_is_quiet_however_it_arrives(clock, script):
    assert await heard(scripted(script, tools=["report"]), clock, Heartbeat(), "30m") == []


@pytest.mark.parametrize(
    ("reply", "verdicts", "silence", "expected"),
    [
        ("Nothing new.\nHEARTBEAT_OK", [ALL_CLEAR], "judge", []),
        ("Disk is 98% full. HEARTBEAT_OK", [ALERT], "judge", ["Disk is 98% full."]),
        ("Disk is 98% full. HEARTBEAT_OK", [BROKEN], "judge", ["Disk is 98% full."]),
        ("No HEARTBEAT_OK from db since 3.", [], "judge", ["No HEARTBEAT_OK from db since 3."]),
        ("Nothing new. HEARTBEAT_OK", [], "lenient", []),
        ("Nothing new. HEARTBEAT_OK", [], "strict", ["Nothing new."]),
    ],
)
async def test_a_marker_beside_text_hides_only_an_all_clear(
    clock, reply, verdicts, silence, expected
):
    agent = judged([reply], verdicts)
    assert await heard(agent, clock, Heartbeat(silence=silence), "30m") == expected
    assert len(agent.judge_model.requests) == len(verdicts)


async def test_quiet_text_stays_in_the_log_and_out_of_later_prompts(clock):
    agent = judged(["Disk at 91%"] + ["Nothing new.\nHEARTBEAT_OK"] * 99, ALL_CLEAR)
    async with serving(agent, clock) as runtime:
        await runtime.add(Heartbeat(name="x"))
        await clock.advance("50h")
        last = (await runtime.log("x"))[-1]
        assert (last.number, last.outcome) == (100, "quiet")
        assert last.text == (await runtime.transcript("x", 100))[-1].text
    assert [len(request.messages) for request in agent.model.requests] == [1] + [3] * 99


async def test_the_same_alert_goes_out_once_across_a_restart_and_again_when_it_changes(clock):
    first = await heard(scripted("Disk is full"), clock, Heartbeat(name="x"), "90m")
    replies = ["Disk is full"] * 3 + ["Disk is gone"]
    second = await heard(scripted(replies), clock, Heartbeat(name="x"), "2h")
    assert (first, second) == (["Disk is full"], ["Disk is gone"])


async def test_a_quiet_tick_or_a_day_lets_the_same_report_go_out_again(clock):
    replies = ["full", "HEARTBEAT_OK", "full", "full", "full"]
    assert await heard(scripted(replies), clock, Heartbeat(every="12h"), "60h") == ["full"] * 3


@pytest.mark.parametrize(
    ("notify_on", "expected"),
    [("always", "aabc"), ("change", "abc"), ("end", "c"), ("failure", "x")],
)
async def test_notify_on_chooses_the_results_and_the_ending_always_goes(clock, notify_on, expected):
    loop = Loop("look", every="1m", times=4, notify_on=notify_on, name="x")
    texts = await heard(scripted(list("aabc")), clock, loop, "1h")
    assert "".join(text[0] for text in texts) == expected
    assert "x is done" in texts[-1]


async def test_a_last_reply_that_is_a_repeat_does_not_go_out_with_the_ending(clock):
    texts = await heard(scripted("same"), clock, Loop("look", times=3, name="x"), "1h")
    assert texts == ["same", "x is done. It has had its 3 ticks."]


async def test_a_reminder_that_reports_only_failure_sends_just_its_ending(clock):
    reminder = At("1m", "back up", notify_on="failure", name="x")
    assert await heard(scripted("a long log"), clock, reminder, "1h") == ["x is done. It has run."]


@pytest.mark.parametrize(
    ("then", "expected"), [("HEARTBEAT_OK", []), (None, ["x is failing. RuntimeError: broke"])]
)
async def test_an_interruption_is_owed_no_recovery_and_hides_no_failure(clock, then, expected):
    async def hangs(prompt):
        await clock.sleep(3600)

    async def afterwards(prompt):
        if then is None:
            raise RuntimeError("broke")
        return then

    await heard(hangs, clock, Heartbeat(name="x"), "31m")
    async with serving(afterwards, clock) as runtime:
        await clock.advance("3h")
        first, *rest = (report.text for report in await runtime.reports())
    assert first.startswith("x was interrupted")
    assert rest == expected


async def test_a_reports_key_holds_back_reworded_repeats(clock):
    script = [
        line
        for words in ("The disk is full", "No space is left")
        for line in (Call("report", text=words, key="disk"), "I have told them.")
    ]
    texts = await heard(scripted(script, tools=["report"]), clock, Heartbeat(every="1h"), "2h")
    assert texts == ["The disk is full"]


async def test_an_agent_can_declare_failure(clock):
    script = [Call("report", text="The backup is 2 days old", status="failed"), "All done!"]
    async with serving(scripted(script, tools=["report"]), clock) as runtime:
        await runtime.add(Heartbeat(name="x"))
        await clock.advance("30m")
        assert await outcomes(runtime, "x") == ["failed"]
        (notice,) = await runtime.reports()
    assert (notice.kind, notice.text) == ("notice", "x is failing. The backup is 2 days old")


async def test_eight_failures_a_restart_and_a_success_give_one_notice_and_one_recovery(clock):
    beat = Heartbeat(name="x", notify_on="failure")
    first = await heard(scripted(lambda _: BROKEN), clock, beat, "4h")
    second = await heard(scripted("HEARTBEAT_OK"), clock, beat, "2h")
    assert (first, second) == (["x is failing. the model broke"], ["x is working again."])


async def test_a_routine_that_no_worker_can_run_is_overdue_once(clock):
    async with serving({"gone": scripted([])}, clock) as runtime:
        await runtime.add(Heartbeat(every="2h", name="x"))
    async with serving(scripted([]), clock) as runtime:
        await clock.advance("2h59m")
        assert await runtime.reports() == []
        await clock.advance("10h")
        (notice,) = await runtime.reports()
    assert "x is overdue" in notice.text


async def test_a_checklist_with_no_task_costs_no_call_and_is_read_at_each_tick(clock, tmp_path):
    checklist = tmp_path / "HEARTBEAT.md"
    checklist.write_text("# Checks\n<!-- add\n- tasks here\n-->\n")
    agent = scripted("HEARTBEAT_OK")
    async with serving(agent, clock) as runtime:
        await runtime.add(Heartbeat(checklist=checklist, name="x"))
        await clock.advance("2h")
        checklist.write_text("# Checks\n- water the plants\n")
        await clock.advance("30m")
        checklist.unlink()
        await clock.advance("30m")
        seen = [(tick.outcome, tick.count) for tick in await runtime.log("x")]
    assert seen == [("skipped", 4), ("quiet", 1), ("failed", 1)]
    (request,) = agent.model.requests
    assert "water the plants" in request.messages[-1].text


@pytest.mark.parametrize(("allow_actions", "writes"), [(None, 0), (True, 2)])
async def test_neither_a_heartbeat_nor_its_follow_up_can_write_whatever_is_allowed(
    clock, allow_actions, writes
):
    written = []

    @tool(effect="write")
    def save():
        written.append(1)

    book = Call("schedule_followup", delay_minutes=1, prompt="try again")
    script = [[Call("save"), book], "tried", Call("save"), "tried again"]
    agent = scripted(script, tools=[save, "schedule_followup"], policy=Policy(allow=["all"]))
    await heard(agent, clock, Heartbeat(allow_actions=allow_actions), "40m")
    assert (len(agent.model.requests), len(written)) == (4, writes)


async def test_a_heartbeat_that_keeps_being_missed_is_overdue_once(clock):
    agent, told = scripted("HEARTBEAT_OK"), []
    await heard(agent, clock, Heartbeat(name="x"), 0)
    for _ in range(3):
        await clock.advance("50m")
        told.append(await heard(agent, clock, Heartbeat(name="x"), 1))
    assert [len(texts) for texts in told] == [0, 1, 0]
    assert told[1][0].startswith("x is overdue")
    assert await heard(agent, clock, Heartbeat(name="x"), "1h") == ["x is working again."]
