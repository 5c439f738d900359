"""Commands, broken streams, failing tools, approvals and crashes, interleaved at random."""

import asyncio
import itertools
import random
from collections import Counter

import pytest

from tests.support.protocols import assert_valid_for_every_protocol
from tests.support.turns import assert_each_start_ends_once
from wakeful.agents.base import Answer
from wakeful.core.errors import ModelError, StoreError
from wakeful.core.messages import UserMessage
from wakeful.stop import MaxRounds, Timeout
from wakeful.testing import Call, Say, ScriptedModel
from wakeful.tools.policy import Policy


class Chaos:
    def __init__(self, bench, seed):
        self.bench, self.random, self.numbers = bench, random.Random(seed), itertools.count()
        self.requests, self.answers = [], {}
        self.owed = set()  # messages that were sent, and that no cancel or crash has dropped
        self.talk = bench(
            self.respond,
            window=2500,
            retries=2,
            policy=Policy(ask=["act(ask*)"], deny=["act(deny*)"]),
            stop=[MaxRounds(8), Timeout(40)],
        )

    def respond(self, request):
        self.requests.append(request)
        pick = self.random.choice
        calls = [self.call() for _ in range(pick([0, 1, 1, 2, 4]))] if request.tools else []
        failure = pick([None] * 15 + ["transient"] * 3 + ["overflow", "error"])
        return Say(
            pick([[], ["Some ", "text."]]),
            calls=calls,
            finish=pick([None] * 8 + ["length", "pause", "refusal"]),
            delay=pick([0, 0, 1]),
            error=failure and ModelError(failure, "It broke."),
            hang=self.random.random() < 0.02,
        )

    def call(self):
        pick, number = self.random.choice, next(self.numbers)
        seconds = pick([0, 0, 1, 3])
        return pick(
            [
                Call("act", what=f"{pick(['ask', 'deny', 'run', 'run'])}{number}", seconds=seconds),
                Call("act", what=f"run{number}", seconds=seconds),
                Call("look", what="read", seconds=seconds, size=pick([0, 2000, 9000])),
                pick([Call("fail"), Call("missing"), Call("act", "{")]),
            ]
        )

    def command(self, turn, running):
        kind = self.random.choice(
            ["send"] * 8 + ["switch", "tools"] * 2 + ["cancel", "clear", "die"]
        )
        if kind == "send":
            name = f"m{next(self.numbers)}"
            if turn.send(UserMessage(name, ids=(name,))):
                self.owed.add(name)
        elif kind == "switch":
            turn.switch_model(
                ScriptedModel(self.respond, clock=self.bench.clock, context_window=2500)
            )
        elif kind == "tools":
            turn.update_tools(self.random.sample(self.bench.shop.tools, 3))
        else:
            self.owed.clear()
            {"cancel": turn.cancel, "clear": turn.clear, "die": running.cancel}[kind]()

    async def run_once(self):
        talk, pick = self.talk, self.random.choice
        setattr(talk, pick(["crash_before", "crash_after"]), talk.writes + pick(range(1, 30)))
        turn = talk.agent.begin(talk.setup(answers=self.answers))
        running = asyncio.create_task(turn.run())
        await asyncio.sleep(0)
        for _ in range(pick(range(5))):
            if self.random.random() < 0.4:
                await self.bench.clock.advance(pick([0, 0.5, 1, 2]))
            for _ in range(pick(range(12))):
                await asyncio.sleep(0)
            self.command(turn, running)
        await self.bench.clock.run(asyncio.wait([running]))
        if running.cancelled() or isinstance(running.exception(), StoreError):
            assert_each_start_ends_once(talk.events, waiting=True)
        else:
            self.check_and_go_on(running.result())
        self.owed.clear()
        assert asyncio.all_tasks() == {asyncio.current_task()}

    def check_and_go_on(self, result):
        talk = self.talk
        assert_each_start_ends_once(talk.events, waiting=bool(result.held))
        assert result.error is None or result.error.message == "It broke."
        people = [each for each in (*talk.transcript, *result.unanswered) if each.role == "user"]
        kept = Counter(name for message in people for name in message.ids)
        assert self.owed <= set(kept)
        assert set(kept.values()) <= {1}
        for held in result.held:
            self.answers[held.call_id] = Answer(self.random.random() < 0.7)
        if not result.held:
            assert_valid_for_every_protocol(talk.history)
        if result.outcome not in ("awaiting_approval", "failed") or self.random.random() < 0.2:
            talk.say("Next.")


@pytest.mark.parametrize("seed", range(100))
async def test_a_turn_keeps_its_promises_whatever_happens(bench, seed):
    chaos = Chaos(bench, seed)

    for _ in range(8):
        await chaos.run_once()

    for request in chaos.requests:
        assert_valid_for_every_protocol(request.messages)
    actions = Counter(what for what in bench.shop.began if what != "read")
    assert set(actions.values()) <= {1}
    calls = [call for each in chaos.talk.transcript for call in getattr(each, "calls", ())]
    for what in actions:
        (call,) = [call for call in calls if f'"{what}"' in call.arguments]
        assert what.startswith("run") or chaos.answers[call.id].approved
    results = Counter(each.call_id for each in chaos.talk.transcript if each.role == "tool")
    assert set(results.values()) <= {1}
