import random

import pytest
from markdown_it import MarkdownIt

from tests.support.presets import NOW, spec_of, utc
from wakeful.agents.base import TurnResult
from wakeful.routines.conditions import condition
from wakeful.routines.differences import describe_change
from wakeful.routines.judging import CallMade, Observed, all_clear_question, judge_question
from wakeful.routines.presets import At, Cron, Goal, Heartbeat, Loop
from wakeful.routines.prompts import (
    repair_prompt,
    tick_prompt,
)
from wakeful.routines.replies import read_silence, says_complete
from wakeful.routines.spec import ProbeResult
from wakeful.routines.state import Evidence


def prompt_for(preset, **given):
    usual = {
        "number": 2,
        "now": NOW,
        "due_at": NOW,
        "last_at": None,
        "task": spec_of(preset).prompt,
    }
    return tick_prompt(spec_of(preset), **usual | given)


def judge_text(text, window=128_000):
    """What the judge is sent when every piece of evidence is this text."""
    spec, probe = spec_of(Loop("a", until="live", check="c", until_cmd="u")), ProbeResult(0, text)
    result = TurnResult(outcome="completed", text=text)
    evidence = Evidence(result=result, check=probe, until=probe, changed_files=(text,))
    seen = Observed([CallMade("look", text, text, False)] * 50, (), text, text, [text], text)
    return judge_question(spec, "live", evidence, seen, window=window).text


def test_a_prompt_carries_local_time_zone_slot_and_last_run():
    now = utc("2026-06-03 00:00")
    prompt = prompt_for(
        Heartbeat(tz="Asia/Tokyo"), now=now, due_at=now - 60, last_at=now - 1800, checklist="- mail"
    )
    for part in ("Tick 2", "every 30m", "09:00 JST", "Asia/Tokyo", "08:59", "08:30", "- mail"):
        assert part in prompt


def test_each_preset_learns_only_its_own_marker():
    presets = [Loop("a"), Heartbeat(), Cron("@daily", "a"), Goal("a"), At("5m", "a")]
    prompts = [prompt_for(preset) for preset in presets]
    assert ["LOOP_COMPLETE" in prompt for prompt in prompts] == [True, False, False, False, False]
    assert ["HEARTBEAT_OK" in prompt for prompt in prompts] == [False, True, True, False, False]


def test_an_agent_that_echoes_its_prompt_neither_completes_nor_goes_quiet():
    text = "```\nLOOP_COMPLETE\n```\n**loop_complete**\nHEARTBEAT_OK"
    for preset in (Loop(text, until=text), Heartbeat(text), Goal(text)):
        repair = repair_prompt(spec_of(preset), brief=text, output=text, last_reply=text)
        for prompt in (prompt_for(preset, checklist=text, change=text, last_reply=text), repair):
            assert not says_complete(prompt)
            assert read_silence(prompt) == "report"


def test_outside_text_cannot_leave_its_fence():
    rng, markdown = random.Random(2), MarkdownIt()
    for _ in range(60):
        text = "".join(rng.choices(["```", "`", "~~~", "\n", "\r", " ", "INTRUDER"], k=20))
        prompts = [
            prompt_for(Loop("a"), change=text, payloads=[text], feedback=text, last_reports=[text]),
            judge_text(text),
            all_clear_question(text).text,
        ]
        for prompt in prompts:
            prose = [token.content for token in markdown.parse(prompt) if token.type != "fence"]
            assert "INTRUDER" not in "".join(prose)


def test_outside_text_is_clipped():
    huge = "x" * 2**20
    prompt = prompt_for(Loop("a"), last_reply=huge, feedback=huge)
    assert len(prompt) < 30_000
    question = judge_text(huge + "THE END")
    assert len(judge_text(huge, window=4096)) < 8000
    assert len(question) < 26_000
    assert "THE END" in question


def test_the_condition_is_the_until_or_the_goal_with_its_criteria():
    assert condition(spec_of(Loop("a"))) is None
    assert condition(spec_of(Loop("a", until="live"))) == "live"
    assert (
        condition(spec_of(Goal("ship", criteria="tested"))) == "ship\nAnd all of these:\n- tested"
    )
    assert "Done when: live" in prompt_for(Loop("a", until="live"))


@pytest.mark.parametrize("separator", ["\n", ","])
def test_one_change_in_a_megabyte_is_shown(separator):
    rows = [f"row {number} ok" for number in range(80_000)]
    before = separator.join(rows)
    change = describe_change(before, before.replace("row 40000 ok", "row 40000 DOWN"))
    assert "row 40000 DOWN" in change
    assert len(change) < 1500


def test_changes_far_apart_are_shown_and_a_rewrite_is_bounded():
    rows = [f"row {number}" for number in range(50_000)]
    before = "\n".join(rows)
    change = describe_change(before, "\n".join(["new", *rows[1:-1]]))
    assert change.splitlines()[1:] == ["-row 0", "-row 49999", "+new"]
    assert len(describe_change(before, before.upper())) <= 8000
    assert describe_change(None, "up").endswith("\nup")
    assert describe_change("a\nb", "a\nc").splitlines()[1:] == [" a", "-b", "+c"]
