"""People who create, steer and talk to routines, and remember what they were told was done."""

import math
from dataclasses import dataclass, field
from functools import partial

from tests.simulation import world
from tests.simulation.machine import DISK_FULL
from wakeful import At, ConflictError, Cron, Goal, Heartbeat, Loop, NotFoundError, StoreError

NAMES = ("r1", "r2", "r3", "r4")
POOL, POOL_TOKENS = "pool", 20_000  # a budget that several routines may share
ROOM = "room"  # a conversation that several routines may join


@dataclass
class Command:
    verb: str
    target: str
    text: str
    asked_at: float
    acknowledged_at: float = math.inf
    wall_time: float = math.inf  # of the acknowledgement
    refused: bool = False  # with neither, nobody knows: its process died first

    @property
    def acknowledged(self):
        return self.acknowledged_at < math.inf


@dataclass
class People:
    random: object
    world: world.World
    commands: list[Command] = field(default_factory=list)
    presets: dict = field(default_factory=dict)
    _busy: set = field(default_factory=set)

    def tried(self, verb, target=None):
        """The commands that took effect, or may have."""
        return [
            each
            for each in self.commands
            if each.verb == verb and target in (None, each.target) and not each.refused
        ]

    def acknowledged(self, verb, target=None):
        return [each for each in self.tried(verb, target) if each.acknowledged]

    async def add(self, runtime):
        if name := next((name for name in NAMES if name not in self.presets), None):
            preset = self.presets[name] = self._preset(name)
            await self._do("add", name, lambda: runtime.add(preset), _describe(preset))

    async def steer(self, runtime):
        """One command, or a few in quick succession, mostly about the same routine."""
        name = self.random.choice(list(self.presets))
        for _ in range(self.random.choice((1, 1, 2, 3))):
            verb = self.random.choices(list(_VERBS), list(_VERBS.values()))[0]
            if verb == "add":
                await self.add(runtime)
            elif verb == "answer":
                name = await self.answer(runtime) or name
            elif verb in ("send", "cancel", "clear", "compact"):
                await self._talk(runtime, verb, self.random.choice((name, name, ROOM)))
            else:
                await self._steer(runtime, verb, name)

    async def answer(self, runtime):
        """Answer all that waits. Gives the last routine that asked."""
        asker = None
        for key in list(self.world.orders):
            if not self.acknowledged("resolve", key):
                await self._do("resolve", key, partial(runtime.resolve, key, f"result of {key}"))
        for approval in await runtime.approvals():
            mark = approval.question or approval.arguments["mark"]
            agree = "answer" if approval.question else "approve"
            verb = self.random.choice((agree, agree, "reject"))
            text = [f"answer to {mark}"] * (verb == "answer")
            await self._do(verb, mark, partial(getattr(runtime, verb), approval.id, *text))
            asker = approval.routine if approval.routine in self.presets else asker
        return asker

    async def _talk(self, runtime, verb, name):
        talk, text = runtime.conversation(name, agent=world.PERSON), self.world.mark("message")
        command = (lambda: talk.send(text)) if verb == "send" else getattr(talk, verb)
        await self._do(verb, name, command, text)

    async def _steer(self, runtime, verb, name):
        text = self.world.mark(verb)
        commands = {
            "push": lambda: runtime.push(name, text),
            "fire": lambda: runtime.fire(name, payload=text),
            "edit": lambda: runtime.edit(name, probe_timeout=self.random.randint(100, 200)),
            "require": lambda: runtime.edit(name, criteria=[text]),
            "move": lambda: runtime.edit(name, conversation=self.random.choice((ROOM, name))),
        }
        if verb == "require" and self.presets[name].say:
            return
        if name not in self._busy:  # so that the order of a routine's commands is known
            self._busy.add(name)
            try:
                command = commands.get(verb) or (lambda: getattr(runtime, verb)(name))
                await self._do(verb, name, command, text)
            finally:
                self._busy.discard(name)

    async def _do(self, verb, target, start, text=""):
        clock = self.world.clock
        command = Command(verb, target, text, clock.monotonic())
        self.commands.append(command)
        self.world.note(f"asks: {verb} {target} {text}")
        try:
            await start()
        except (ConflictError, NotFoundError, StoreError) as error:
            if isinstance(error, StoreError) and DISK_FULL not in str(error):
                raise
            command.refused = verb not in ("remove", "clear")  # they take several writes
            self.world.note(f"refused: {verb} {target}: {error}")
        else:
            command.acknowledged_at, command.wall_time = clock.monotonic(), clock.now()
            self.world.note(f"done: {verb} {target}")

    def _preset(self, name):
        random = self.random
        options = {"name": name, "agent": name, "tz": "UTC", "data": {"root": name}}
        options["notify"] = world.sink
        for option, (odds, values) in _OPTIONS.items():
            if random.random() < odds:
                options[option] = random.choice(values)
        every = random.choice(("60s", "2m"))
        return random.choice(
            [
                lambda: Loop("Go round.", every=every, **options),
                lambda: Loop("Go round.", every=every, fixed_rate=True, **options),
                lambda: Loop("Go round.", until="it is over", **options),
                lambda: Goal("Get there.", max_ticks=6, **options),
                lambda: Heartbeat(every=every, **options),
                lambda: Heartbeat(cron="*/2 * * * *", **options),
                lambda: Cron("*/2 * * * *", "Write a brief.", **options),
                lambda: At(every, "Do it once.", **options),
                lambda: At(every, say="The tea is ready.", name=name, notify=world.sink),
            ]
        )()


def _describe(preset):
    given = {key: value for key, value in vars(preset).items() if value}
    return f"{preset.kind} { ({key: getattr(v, '__name__', v) for key, v in given.items()}) }"


_VERBS = {
    "answer": 8,
    "send": 4,
    "fire": 3,
    "pause": 2.5,
    "resume": 6,
    "push": 2,
    "add": 2,
    "edit": 1.5,
    "require": 1,
    "move": 0.7,
    "cancel": 0.7,
    "clear": 0.3,
    "compact": 0.5,
    "stop": 0.7,
    "remove": 0.3,
}
_OPTIONS = {
    "agent": (0.2, [world.OUTSIDE]),
    "conversation": (0.25, [ROOM]),
    "shared_budget": (0.25, [POOL]),
    "times": (0.2, [1, 2, 4]),
    "notify_on": (0.5, ["always", "always", "failure"]),
    "precheck": (0.15, [world.precheck]),
    "watch": (0.15, [world.watched]),
    "check": (0.15, [world.check]),
    "until_cmd": (0.2, [world.finished]),
    "criteria": (0.15, [["it is written down"]]),
    "active": (0.05, ["08:52-08:57"]),
    "token_budget": (0.2, ["6k", "12k", "6k/hour"]),
    "cost_budget": (0.2, ["0.08", "0.08/hour"]),
    "tick_budget": (0.1, ["3", "3/hour"]),
}
