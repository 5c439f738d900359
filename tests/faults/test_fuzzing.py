"""Seeded nonsense for the parsers of replies, slash commands and rules.

Durations, the words of a routine, shell patterns and stream decoders are fuzzed beside their
other tests.
"""

import random
from collections import Counter

from tests.support.runtimes import scripted
from wakeful import Policy, Runtime, UsageError, tool
from wakeful.core.codec import encode
from wakeful.routines import replies
from wakeful.runtime.slash.caller import Caller
from wakeful.runtime.slash.dispatch import dispatch
from wakeful.runtime.slash.syntax import COMMANDS

NOISE = [*" \n\t\r*_`~.:!\"'\\-=/(){}[]<>#\0\x1bé²\u2028\ud800", "", "9" * 30, "-1", "1e999"]


def nonsense(seed, words, count, *, joiner=""):
    chance = random.Random(seed)
    for _ in range(count):
        size = chance.randint(0, 7)
        yield joiner.join(chance.choice(chance.choice((words, words, NOISE))) for _ in range(size))


def test_no_reply_that_holds_an_alert_is_read_as_quiet_or_loses_it():
    words = ["HEARTBEAT_OK", "heartbeat_ok", "LOOP_COMPLETE", "```", "**", "\n", " ", " Fire "]
    readings = Counter()
    for text in nonsense(1, words, 5000):
        silence, shown = replies.read_silence(text), replies.without_markers(text)
        readings.update([silence, replies.says_complete(text)])
        assert shown.count("Fire") == text.count("Fire"), text
        assert silence != "quiet" or ("Fire" not in text and "HEARTBEAT_OK" in text.upper()), text
        assert not replies.says_complete(text) or "LOOP_COMPLETE" in text, text
        assert replies.fingerprint(text) == replies.fingerprint(f" {text.upper()}\n"), text
    assert set(readings) == {"quiet", "unclear", "report", True, False}


def test_any_answer_of_a_judge_is_a_verdict_that_can_be_acted_on_or_none():
    values = ['"done"', '"wait"', '"wait"', '"blocked"', "null", "true", "[]", "{}", "5", "NaN"]
    chance, verdicts = random.Random(2), Counter()
    for around in nonsense(2, ["```json\n", "{", "}", "I think "], 5000):
        keys = chance.sample(["verdict", "reason", "seconds", "pid"], chance.randint(1, 4))
        fields = (f'"{key}": {chance.choice([*values, *NOISE[-3:]])}' for key in keys)
        text = f"{around}{{{', '.join(fields)}}}{around[::-1]}"
        verdict = replies.read_verdict(text)
        verdicts[verdict and verdict.verdict] += 1
        assert not replies.read_all_clear(text), text
        if verdict:
            assert verdict.verdict == "continue" or f'"verdict": "{verdict.verdict}"' in text, text
            assert verdict.verdict != "wait" or verdict.pid or 1 <= verdict.seconds <= 7 * 86400
            assert encode(verdict)
    assert set(verdicts) == {None, "done", "wait", "continue", "blocked"}


def test_any_rule_is_refused_or_gives_a_decision():
    @tool(effect="external")
    def shell(command: str) -> None:
        """Run nothing."""

    words = ["shell", "shell(", "shell(git *)", "git", "all", "external", "*", "(", ")", "__"]
    outcomes = Counter()
    for rule in nonsense(3, words, 3000):
        try:
            policy = Policy(allow=[rule], default="deny")
        except UsageError:
            outcomes["refused"] += 1
        else:
            outcomes[policy.decide(shell, {"command": "git status"}).verdict] += 1
    assert set(outcomes) == {"refused", "allow", "deny"}


async def test_any_slash_command_is_answered_or_refused(clock):
    words = ["5m", "every", "look", "stop", "pause", "resume", "all", "wait", "pid", "also", "3"]
    words += ["--times", "--until", "--name", "--tz", "--cost-budget", "0 9 * * *", "18:30"]
    chance, outcomes = random.Random(4), Counter()
    async with Runtime(scripted("Done."), clock=clock) as runtime:
        caller = Caller(runtime.conversation("fuzzed"))
        for text in nonsense(4, words, 600, joiner=" "):
            command = chance.choice(sorted(set(COMMANDS) - {"model"})).lstrip("/")
            try:
                outcomes[type(await dispatch(caller, f"/{command} {text}"))] += 1
            except UsageError:
                outcomes[UsageError] += 1
        assert await runtime.list()
    assert outcomes[str] > 50 < outcomes[UsageError]
