"""The `ask` tool, which parks the turn until a person answers a question."""

from __future__ import annotations

from typing import Any

from wakeful.runtime.tools.base import TEXT
from wakeful.tools.base import ToolContext, ToolError, ToolOutput, Wait
from wakeful.tools.schema import SchemaTool, object_schema

_LONGEST = 2000  # characters, so that it fits one chat message


class Ask(SchemaTool):
    def __init__(self) -> None:
        super().__init__(
            "ask",
            "Ask the person, and wait for the answer, which may take hours. Only for what you "
            "cannot find out or decide. They see nothing but the question, so give the facts and "
            "choices in everyday words.",
            object_schema({"question": TEXT}),
            "internal",
            _question,
            idempotent=True,
        )

    async def call(self, arguments: dict[str, Any], context: ToolContext) -> ToolOutput:
        question = (await super().call(arguments, context)).text
        return ToolOutput("", wait=Wait("question", question))


async def _question(arguments: dict[str, Any], _: ToolContext) -> str:
    question: str = arguments["question"].strip()
    if not 0 < len(question) <= _LONGEST:
        raise ToolError(f"The question must have from 1 to {_LONGEST} characters.")
    return question
