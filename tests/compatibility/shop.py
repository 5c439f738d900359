"""The application whose stores are kept in stores/.

Code is never stored, so the script that makes a store and the test that opens it share this. The
stores name its callables and tools, and their prompts hold the [cues]: change none of them.
"""

import asyncio

from msgspec.structs import replace

from wakeful import Agent, Image, ModelError, Policy, Price, UserMessage, stop, tool
from wakeful.core.codec import plain
from wakeful.core.messages import Reasoning
from wakeful.models.base import Reply
from wakeful.testing import Call, Say, ScriptedModel

PICTURE = Image(b"\x89PNG\r\n\x1a\n\x00a parcel")
SIGNATURE = {"signature": "c2lnbmVk"}
WORKER = "web-1"

_STEPS = {
    "[finish]": ["It is live.\nLOOP_COMPLETE"],
    "[quiet]": ["HEARTBEAT_OK"],
    "[break]": [ModelError("error", "the model broke")],
    "[hand over]": [Call("hand_over")],
    "[ship]": [Call("ship", order=17), Call("track", order=17), "Order 17 has arrived."],
    "[refund]": [Call("refund", order=9), "That is settled."],
    "[delegate]": [Call("delegate", task="Count the shelves."), "They are counted."],
    "[photo]": [Call("photograph"), "The parcel is dented."],
    "[plan]": [
        Call("memory", action="add", text="Ada orders on Mondays."),
        Call("schedule_followup", delay_minutes=90, prompt="Ask how it went."),
        Call("report", text="I will ask later.", key="plan"),
        "Planned.",
    ],
}
_UNTIL_MENDED = {
    "[hang]": Say(hang=True),
    "[offline]": ModelError("unreachable", "no route", refused=True),
}


def stock():
    """A watch."""
    return "12 in stock"


class Shop:
    """Until it `is_mended`, some of its calls hang or fail, which leaves work unfinished."""

    def __init__(self, *, is_mended):
        self.is_mended = is_mended
        self.calls, self.pages = [], []
        self.model = _Signing(self._reply, price=Price(1, 2))
        tools = [self.ship, self.refund, self.hand_over, self.photograph]
        clerk = Agent(
            self.model,
            tools=[
                *tools,
                tool(effect="read")(self.track),
                "memory",
                "schedule_followup",
                "report",
                "delegate",
            ],
            policy=Policy(ask=["refund"]),
            stop=[stop.StopOnTool("hand_over")],
            judge_model=ScriptedModel('{"verdict": "done", "reason": "so"}', price=Price(1, 2)),
        )
        self.agents = {"default": clerk, "outside": self.outside}

    def ship(self, order: int):
        self.calls.append(f"ship {order}")

    def refund(self, order: int):
        self.calls.append(f"refund {order}")

    def hand_over(self):
        self.calls.append("hand over")

    def photograph(self):
        return PICTURE

    async def track(self, order: int):
        self.calls.append(f"track {order}")
        await self._hang_until_mended()
        return "delivered"

    async def outside(self, prompt):
        self.calls.append("outside")
        await self._hang_until_mended()
        return "Done outside."

    def page(self, report):
        """A destination."""
        if not self.is_mended:
            raise ConnectionError("the pager is off")
        self.pages.append(report)

    async def _hang_until_mended(self):
        if not self.is_mended:
            await asyncio.Event().wait()

    def _reply(self, request):
        start = max(at for at, each in enumerate(request.messages) if isinstance(each, UserMessage))
        prompt, *since = request.messages[start:]
        lines = {cue: [line] for cue, line in _UNTIL_MENDED.items() if not self.is_mended} | _STEPS
        cued = (steps for cue, steps in lines.items() if cue in prompt.text)
        steps = next(cued, ["Noted."]) if request.purpose == "chat" else ["Noted."]
        return steps[min(sum(each.role == "assistant" for each in since), len(steps) - 1)]


class _Signing(ScriptedModel):
    """Adds to its calls the opaque parts that providers want back."""

    async def stream(self, request):
        async for chunk in super().stream(request):
            if isinstance(chunk, Reply) and chunk.message.calls:
                signed = replace(
                    chunk.message,
                    calls=tuple(replace(call, opaque=SIGNATURE) for call in chunk.message.calls),
                    reasoning=(Reasoning("Let me see.", SIGNATURE),),
                    opaque=SIGNATURE,
                )
                chunk = replace(chunk, message=signed)
            yield chunk


async def read_everything(runtime):
    """All that the public API tells of a store, as JSON data, with an item for each question."""
    found = {
        "approvals": await runtime.approvals(),
        "reports": await runtime.reports(limit=1000),
        "dead letters": await runtime.dead_letters(),
        "usage": await runtime.usage(tz="UTC"),
        "workers": await runtime.workers(),
    }
    for scope in await runtime.memory_scopes():
        found[f"memory {scope}"] = await runtime.memory(scope)
    for routine in await runtime.list():
        name = routine.name
        found[f"routine {name}"], found[f"log {name}"] = routine, await runtime.log(name)
        for tick in found[f"log {name}"]:
            found[f"transcript {name} {tick.number}"] = await runtime.transcript(name, tick.number)
    for id in ("ada", "long"):
        found[f"context {id}"] = await runtime.conversation(id).messages()
        found[f"history {id}"] = await runtime.conversation(id).history()
    return plain(found)
