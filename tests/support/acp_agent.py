"""A small ACP agent. Its prompt is a JSON script: the calls to ask about, and how to end.

Its argument, if any, is the name under which it introduces itself.
"""

import asyncio
import json
import os
import sys
from pathlib import Path

import acp
from acp import schema

OPTIONS = [
    schema.PermissionOption(option_id=kind, name=kind, kind=kind)
    for kind in ("allow_always", "allow_once", "reject_always", "reject_once")
]


def text(words):
    return schema.TextContentBlock(type="text", text=words)


def say(words):
    return schema.AgentMessageChunk(session_update="agent_message_chunk", content=text(words))


def start(call_id, title="A call", **fields):
    return schema.ToolCallStart(
        session_update="tool_call", tool_call_id=call_id, title=title, **fields
    )


class ScriptedAgent:
    def on_connect(self, client):
        self.client = client

    async def initialize(self, protocol_version, **_):
        info = schema.Implementation(name=sys.argv[1], version="1") if sys.argv[1:] else None
        return schema.InitializeResponse(protocol_version=protocol_version, agent_info=info)

    async def new_session(self, cwd, **_):
        return schema.NewSessionResponse(session_id="s1")

    async def tell(self, update):
        await self.client.session_update(session_id="s1", update=update)

    async def call(self, call_id, kind, arguments, paths=(), title="A call"):
        await self.tell(start(call_id, title, kind=kind, status="pending", raw_input=arguments))
        locations = [schema.ToolCallLocation(path=path) for path in paths]
        update = schema.ToolCallUpdate(tool_call_id=call_id, locations=locations)
        answer = await self.client.request_permission(
            session_id="s1", tool_call=update, options=OPTIONS
        )
        choice = answer.outcome.option_id
        status = "completed" if choice.startswith("allow") else "failed"
        await self.tell(
            schema.ToolCallProgress(
                session_update="tool_call_update",
                tool_call_id=call_id,
                status=status,
                raw_output="output",
            )
        )
        return choice

    async def prompt(self, session_id, prompt, **_):
        script = json.loads(prompt[0].text)
        print("log line\n" * 50_000, file=sys.stderr)
        await self.tell(
            schema.AgentThoughtChunk(session_update="agent_thought_chunk", content=text("Hm."))
        )
        await self.tell(say("Let me look."))
        choices = [await self.call(str(n), *call) for n, call in enumerate(script.get("calls", []))]
        for choice in choices:
            await self.tell(say(f"{choice} "))
        cost = schema.Cost(amount=0.5, currency="USD")
        await self.tell(
            schema.UsageUpdate(session_update="usage_update", used=1, size=9, cost=cost)
        )
        if script.get("hang"):
            await self.tell(start("hung", status="in_progress"))
            Path("pid").write_text(str(os.getpid()))
            await asyncio.Event().wait()
        usage = schema.Usage(
            total_tokens=115, input_tokens=10, output_tokens=5, cached_read_tokens=100
        )
        return schema.PromptResponse(stop_reason=script.get("stop", "end_turn"), usage=usage)


if __name__ == "__main__":
    asyncio.run(acp.run_agent(ScriptedAgent()))
