"""All that is outside Wakeful: a provider that bills, tools with effects, probes and a sink.

It behaves at random, and writes down what really happened for the promises to be checked against.
"""

import asyncio
import itertools
import json
from collections import defaultdict
from typing import NamedTuple

from tests.simulation.machine import PROCESS
from wakeful import (
    Agent,
    AssistantMessage,
    ModelError,
    Pending,
    Policy,
    Price,
    ToolContext,
    ToolResult,
    Usage,
    UserMessage,
    tool,
)
from wakeful.models.tokens import estimate_request
from wakeful.testing import Call, Say, ScriptedModel

PRICE, FALLBACK_PRICE = Price(10, 40), Price(15, 50)
MODELS, FALLBACK = ("one", "another"), "spare"
PERSON, OUTSIDE = "person", "outside"  # the other agents are named after the routine they serve


class Effect(NamedTuple):
    tool: str
    mark: str  # unique to the call that the model made
    context: ToolContext
    at: float
    thawed_at: float  # when its process last came out of a stall


class Bill(NamedTuple):
    agent: str
    usage: Usage
    usd: float
    wall_time: float
    delayed: bool  # by a stall, so it may have been reserved in an earlier period


def _world():
    return PROCESS.get().machine.world


@tool(effect="read")
async def look(context: ToolContext, mark: str) -> str:
    """Read something."""
    return await _world().perform("look", mark, context)


@tool(idempotent=True)
async def upsert(context: ToolContext, mark: str) -> str:
    """Write something that may be written twice."""
    return await _world().perform("upsert", mark, context)


@tool
async def act(context: ToolContext, mark: str) -> str:
    """Do something that must not be done twice."""
    return await _world().perform("act", mark, context)


@tool(effect="external")
async def deploy(context: ToolContext, mark: str) -> str:
    """Do something that a person must approve."""
    return await _world().perform("deploy", mark, context)


@tool
async def order(context: ToolContext, mark: str) -> Pending:
    """Do something once, whose result comes later."""
    await _world().perform("order", mark, context)
    return Pending(mark, timeout=_world().random.choice((20, 140)))


async def sink(report):
    await _world().receive(report)


async def precheck():
    return await _world().probe(0.7)


async def check(context: ToolContext):
    return await _world().prove("check", 0.7, context)


async def finished(context: ToolContext):
    return await _world().prove("until_cmd", 0.4, context)


async def watched():
    return f"level {await _world().probe(0.5)}"


_TOOLS = [
    look,
    upsert,
    act,
    deploy,
    order,
    "ask",
    "delegate",
    "schedule_followup",
    "report",
    "memory",
]
_ASK = Policy(ask=["external"])


class World:
    def __init__(self, random, clock, note):
        self.random, self.clock, self.note = random, clock, note
        self.trouble = 0.0  # the odds that the provider, a tool or the sink fails
        self.offline_until = self.sink_down_until = 0.0
        self.overloaded_until = defaultdict(float)  # by model
        self.troubles = []  # when a call met provider trouble, on the monotonic and the wall clock
        self.effects, self.bills, self.received = [], [], []
        self.outside_runs = []
        self.orders = []  # the keys that the model has named, whether or not the tool has run yet
        self.proofs = {}  # each probe's answers, by routine, tick and option
        self.verdicts = {}  # the judge's word and question, by the mark in its reason
        self.shown = {}  # when the model first saw each call's result, by the call's id
        self.broken_histories = []
        self.counts = defaultdict(int)
        self._marks = itertools.count(1)

    def agents(self, names):
        def model(agent, name, price):
            return ScriptedModel(
                lambda request: self._answer(agent, name, price, request),
                name=name,
                price=price,
                max_output=300,
                context_window=self.random.choice((1500, 128_000)),
                clock=self.clock,
            )

        def agent(name):
            return Agent(
                model(name, self.random.choice(MODELS), PRICE),
                fallback=[model(name, FALLBACK, FALLBACK_PRICE)] * (self.random.random() < 0.4),
                tools=_TOOLS,
                policy=_ASK,
                retries=1,
                stop=[_TIME_LIMIT],
            )

        return {name: agent(name) for name in (*names, PERSON)} | {OUTSIDE: self._outside}

    def mark(self, word):
        # In letters, since replies that differ only in digits may count as the same.
        return f"{word}-{str(next(self._marks)).translate(_LETTERS)}."

    async def perform(self, name, mark, context):
        process = await _alive()
        effect = Effect(name, mark, context, self.clock.monotonic(), process.thaws_at)
        self.effects.append(effect)
        self.note(f"{process.name} runs {name}({mark}) for {context.routine} {context.tick}")
        await self._take_a_while()
        if self._unlucky():
            raise RuntimeError("The tool failed.")
        return f"did {mark}"

    async def probe(self, odds):
        await self._take_a_while()
        if self._unlucky(0.3):
            raise RuntimeError("The probe failed.")
        return self.random.random() < odds

    async def prove(self, option, odds, context):
        passed = await self.probe(odds)
        self.proofs.setdefault((context.routine, context.tick, option), []).append(passed)
        return passed

    async def receive(self, report):
        await _alive()
        if self.clock.monotonic() < self.sink_down_until or self._unlucky():
            raise ConnectionError("The sink is down.")
        self.received.append(report)
        if self._unlucky():
            await self.clock.sleep(60)  # it has the report, and its answer never comes

    async def _outside(self, prompt: str, context: ToolContext):
        await _alive()
        if self.clock.monotonic() < self.offline_until:
            raise self._met(ConnectionError("The network is down."))
        is_repair = "Fix the cause" in prompt
        self.outside_runs.append((context.routine, context.tick, is_repair))
        await self._take_a_while()
        if self._unlucky():
            raise RuntimeError("The outside agent failed.")
        return self.mark("news")

    async def _answer(self, agent, model, price, request):
        process = await _alive()
        now = self.clock.monotonic()
        self._read(request)
        if now < self.offline_until:
            return self._met(ModelError("unreachable", "The network is down.", refused=True))
        if now < self.overloaded_until[model]:
            return self._met(ModelError("transient", "It is overloaded.", refused=True))
        if self._unlucky():
            refusal = self.random.choice(_REFUSALS)()
            return self._met(refusal) if refusal.failure.is_trouble else refusal
        output = self.random.randint(1, request.max_output or 300)
        usage = Usage(estimate_request(request), output)
        delayed = now < process.thaws_at + 1
        self.bills.append(Bill(agent, usage, price.cost(usage), self.clock.now(), delayed))
        self.counts["fallback_calls"] += model == FALLBACK
        text, calls = self._compose(request)
        self.note(f"{process.name} hears {agent}: {text!r} {[c.name + c.arguments for c in calls]}")
        error = self._met(ModelError("transient", "The stream broke.")) if self._unlucky() else None
        delay = self.random.choice((0.5, 2, 8))
        hang = self._unlucky(0.2)
        if hang and request.purpose == "judge":
            # It is outside the turn's time limit, and its own is longer than the calm.
            return Say(delay=_SILENCE, error=ModelError("transient", "The stream fell silent."))
        return Say(text, calls=calls, usage=usage, delay=delay, error=error, hang=hang)

    def _met(self, trouble):
        self.troubles.append((self.clock.monotonic(), self.clock.now()))
        return trouble

    def _read(self, request):
        """A real provider refuses a history in which a call lacks its one result."""
        calls = [c.id for m in request.messages if type(m) is AssistantMessage for c in m.calls]
        results = [m.call_id for m in request.messages if type(m) is ToolResult]
        if calls != results or len(set(calls)) < len(calls):
            self.broken_histories.append(request)
        for call in results:
            self.shown.setdefault(call, self.clock.monotonic())

    def _compose(self, request):
        random = self.random
        if request.purpose == "compaction":
            self.counts["compactions"] += 1
            return "A summary.", []
        if request.purpose == "judge":
            verdict = random.choices(list(_VERDICTS), list(_VERDICTS.values()))[0]
            reason = self.mark("reason")
            self.verdicts[reason] = verdict, request.messages[-1].text
            return json.dumps({"verdict": verdict, "reason": reason, "seconds": 90}), []
        if random.random() < (0.7 if type(request.messages[-1]) is UserMessage else 0.25):
            return "", [self._call() for _ in range(random.choice((1, 1, 2, 3)))]
        news = self.mark("news")
        replies = [news, "HEARTBEAT_OK", f"{news} HEARTBEAT_OK", f"{news}\nLOOP_COMPLETE", ""]
        return random.choices(replies, (12, 4, 1, 2, 10 * self.trouble))[0], []

    def _call(self):
        name = self.random.choices(list(_CALLS), list(_CALLS.values()))[0]
        mark = self.mark(name)
        if name == "schedule_followup":
            return Call(name, delay_minutes=self.random.randint(1, 3), prompt=mark)
        if name == "report":
            return Call(name, text=mark)
        if name == "memory":
            return Call(name, action="add", text=mark)
        if name == "ask":
            return Call(name, question=mark)
        if name == "delegate":
            return Call(name, task=mark)
        if name == "order":
            self.orders.append(mark)
        return Call(name, mark=mark)

    def _unlucky(self, share=1.0):
        return self.random.random() < self.trouble * share

    async def _take_a_while(self):
        if seconds := self.random.choice((0, 1, 5, 20)):
            await self.clock.sleep(seconds)


async def _alive():
    """The process that calls. A dead one gets no further."""
    process = PROCESS.get()
    if process.dead:
        await asyncio.Event().wait()
    return process


_LETTERS = str.maketrans("0123456789", "abcdefghij")
_TIME_LIMIT = {"type": "timeout", "seconds": 150}
_SILENCE = 120  # after which a real model's stream is given up
_VERDICTS = {"continue": 12, "all_clear": 2, "wait": 2, "done": 3, "blocked": 0.5}
_CALLS = {
    "act": 6,
    "look": 2,
    "upsert": 2,
    "deploy": 2,
    "order": 1.5,
    "ask": 1.5,
    "delegate": 2,
    "report": 2,
    "schedule_followup": 1.5,
    "memory": 0.5,
}
_REFUSALS = [
    *[lambda: ModelError("transient", "It is overloaded.", refused=True)] * 5,
    *[lambda: ModelError("wait", "The quota is used up.", retry_after=100, refused=True)] * 2,
    lambda: ModelError("overflow", "The request is too long.", refused=True),
    lambda: ModelError("error", "The request is bad.", refused=True),
    lambda: ModelError("fatal", "The key is refused.", refused=True, cause="key"),
    lambda: ModelError("fatal", "The credit is used up.", refused=True, cause="credit"),
    lambda: ModelError("transient", "Slow down.", refused=True, cause="rate_limit"),
]
