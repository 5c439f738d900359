import itertools

import pytest

from wakeful import stop
from wakeful.agents.stop_policies import parse_stop
from wakeful.core.errors import UsageError
from wakeful.core.messages import Usage
from wakeful.testing import Call, Say
from wakeful.tools.base import ToolContext


def looks(names):
    return [Call("look", what=name) for name in names]


def fails(count):
    return [Call("fail", what=str(number)) for number in range(count)]


def saying(text):
    return Say(text, calls=[Call("look")])


def using(tokens):
    return Say(calls=[Call("look")], usage=Usage(tokens - 1, 1))


ERRORS = "consecutive_errors_exceeded"
BY_NAMES = stop.LoopDetection(match="names")
VERSION = stop.ContentMatch(r"v\d", regex=True)

# The policy (None for the defaults), its reason, the steps that fire it, and a near miss.
CASES = [
    (None, "max_rounds_reached", looks(map(str, range(50))), looks(map(str, range(49)))),
    (stop.MaxRounds(2), "max_rounds_reached", looks("ab"), looks("a")),
    (None, "timeout_reached", [Say(calls=looks("a"), delay=900)] * 2, [Say("", delay=1799)]),
    (stop.Timeout("1m"), "timeout_reached", [Call("act", seconds=61)], [Call("act", seconds=59)]),
    (stop.TokenBudget(100), "token_budget_exceeded", [using(50)] * 2, [using(50), using(49)]),
    (None, ERRORS, fails(5), [*fails(4), [*fails(1), *looks("a")], *fails(4)]),
    (stop.ConsecutiveErrors(1), ERRORS, [fails(2)], [[*fails(2), *looks("a")]]),
    (stop.StopOnTool("act"), "tool_called", [*looks("a"), Call("act")], [saying("act")]),
    (stop.ContentMatch("a.c"), "content_matched", [saying("so a.c")], [saying("so abc")]),
    (stop.ContentMatch("DONE"), "content_matched", ["It is DONE"], looks(["DONE"])),
    (VERSION, "content_matched", [saying("v2")], [saying(r"v\d")]),
    (None, "loop_detected", looks("aaa"), looks("aabbaac")),
    (None, "loop_detected", looks("ababab"), looks("ababac")),
    (None, "loop_detected", looks("xabcabcabc"), looks("abcabcab")),
    (None, "loop_detected", [looks("ab"), looks("ba"), looks("ab")], [looks("aaa")]),
    (stop.LoopDetection(6), "loop_detected", looks("ababab"), looks("abcabcabc")),
    (BY_NAMES, "loop_detected", looks("abc"), [*looks("ab"), Call("act"), *looks("c")]),
]


@pytest.mark.parametrize(("policy", "reason", "firing", "near_miss"), CASES)
async def test_a_policy_fires_on_its_step_and_not_on_its_near_miss(
    bench, policy, reason, firing, near_miss
):
    policies = [policy] if policy else []

    fired = await bench([*firing, "Done."], stop=policies).run()
    assert (fired.outcome, fired.reason) == ("stopped", reason)
    assert len(bench.model.requests) == len(firing)

    missed = await bench([*near_miss, "Done."], stop=policies).run()
    assert (missed.outcome, missed.reason) == ("completed", None)


async def test_polling_whose_result_changes_is_no_loop(bench):
    ticks = itertools.count()

    async def poll() -> int:
        return next(ticks)

    result = await bench([*[Call("poll")] * 6, "Done."], tools=[poll]).run()

    assert result.outcome == "completed"


async def test_the_model_is_warned_once_before_a_loop_stops_it(bench):
    await bench(looks("ababab")).run()
    last = [request.messages[-1].text for request in bench.model.requests]
    assert ["repeating" in text for text in last] == [False] * 4 + [True, False]


async def test_a_steps_tools_finish_before_a_stop(bench):
    talk = bench([[Call("act", seconds=5), Call("put", seconds=9)]], stop=[stop.StopOnTool("act")])
    await talk.run()
    assert [each.text for each in talk.results] == ["did x", "put x"]


@pytest.mark.parametrize("line", [Say(hang=True), Call("act", seconds=500)])
async def test_a_time_out_interrupts_a_hung_model_or_tool(bench, line):
    result = await bench([line], stop=[stop.Timeout(30)]).run()

    assert (result.reason, bench.clock.monotonic()) == ("timeout_reached", 30)
    assert bench.shop.finished == []


async def test_a_sleeping_machine_does_not_count_toward_the_time_out(bench):
    talk = bench([Call("act", seconds=5), "Done."], stop=[stop.Timeout(30)])
    _, running = await talk.start()

    bench.clock.jump(3600)

    assert (await talk.finish(running)).outcome == "completed"


async def test_a_policy_replaces_only_the_default_of_its_type_and_zero_turns_it_off(bench):
    off = [{"type": "loop_detection", "window": 0}]
    assert (await bench(looks("a" * 60), stop=off).run()).reason == "max_rounds_reached"

    unlimited = [stop.MaxRounds(0)]
    result = await bench([*looks(map(str, range(60))), *looks("aaa")], stop=unlimited).run()
    assert (result.reason, result.steps) == ("loop_detected", 63)


async def test_objects_come_before_flat_forms_and_those_before_the_defaults(bench):
    flat = {"type": "stop_on_tool", "tool_name": "look"}
    assert (await bench(looks("a"), stop=[flat, stop.MaxRounds(1)]).run()).reason.startswith("max")

    flat = {"type": "max_rounds", "rounds": 3}
    assert (await bench(looks("aaa"), stop=[flat]).run()).reason.startswith("max")


async def test_statistics_cover_this_turn_alone(bench):
    talk = bench([*looks("aa"), "Done."] * 2, stop=[stop.MaxRounds(3)])
    await talk.run()
    talk.say("Again.")
    assert (await talk.run()).outcome == "completed"


async def test_a_users_own_policy_sees_the_statistics_and_the_conversation(bench):
    class Enough(stop.StopPolicy):
        def check(self, stats):
            if stats.messages[-1].text == "saw b":
                return f"{stats.conversation}:{stats.calls}:{stats.failed_calls}:{stats.elapsed}"
            return None

    talk = bench([Call("fail"), Call("look", what="b", seconds=2)], stop=[Enough()])

    assert (await talk.run(context=ToolContext(conversation="c"))).reason == "c:2:1:2.0"


async def test_a_policy_that_raises_fails_the_turn_with_its_error(bench):
    class Broken(stop.StopPolicy):
        def check(self, stats):
            raise ZeroDivisionError("oops")

    result = await bench(looks("a"), stop=[Broken()]).run()

    assert (result.outcome, result.error.message) == ("failed", "ZeroDivisionError: oops")


@pytest.mark.parametrize(
    ("text", "field", "value"),
    [
        ("timeout=30", "seconds", 30),
        ("timeout=5m", "seconds", 300),
        ("max_rounds=0", "rounds", 0),
        ("token_budget=1.1k", "max_total", 1100),
        ("consecutive_errors=2", "max", 2),
        ("stop_on_tool=report", "tool_name", "report"),
        ("content_match=a=1", "pattern", "a=1"),
        ("loop_detection=9", "window", 9),
    ],
)
def test_a_flag_gives_the_flat_form(text, field, value):
    assert parse_stop(text) == {"type": text.partition("=")[0], field: value}


@pytest.mark.parametrize(
    ("text", "told"),
    [
        ("timout=30", "Did you mean 'timeout'"),
        ("timeout", "timeout=SECONDS"),
        ("timeout=soon", "not a valid timeout"),
        ("max_rounds=-1", "whole number"),
        ("max_rounds=1.5", "whole number"),
        ("content_match=", "some text"),
        ("loop_detection=2", "3 steps"),
    ],
)
def test_a_bad_flag_is_refused_with_its_cause(text, told):
    with pytest.raises(UsageError, match=told):
        parse_stop(text)


@pytest.mark.parametrize(
    ("spec", "told"),
    [
        ({"seconds": 3}, "not a stop policy"),
        (stop.MaxRounds, "not a stop policy"),
        ({"type": "timeout", "second": 3}, "Did you mean 'seconds'"),
        ({"type": "token_budget"}, "needs its max_total"),
        ({"type": "max_rounds", "rounds": True}, "whole number"),
        ({"type": "content_match", "pattern": "(", "regex": True}, "no regular expression"),
        ({"type": "loop_detection", "match": "args"}, "all or names"),
    ],
)
def test_a_bad_flat_form_is_refused_with_its_cause(bench, spec, told):
    with pytest.raises(UsageError, match=told):
        bench([], stop=[spec])
