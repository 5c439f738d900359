"""The dashboard's chat page."""

from __future__ import annotations

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from wakeful.routines.presets import check_option
from wakeful.runtime.slash.syntax import COMMANDS
from wakeful.web.pages import _frame
from wakeful.web.rendering import render
from wakeful.web.site import Here

router = APIRouter(include_in_schema=False)


@router.get("/chat")
async def chat(
    request: Request, site: Here, conversation: Annotated[str, Query(alias="in")] = "dashboard"
) -> Response:
    check_option("conversation", conversation)
    frame = await _frame(site, conversation, conversation=conversation)
    return render(
        request,
        "chat.html",
        frame=frame,
        view=await site.runtime.internal.conversations.chat(conversation),
        conversation=conversation,
        approvals=[each for each in frame.approvals if each.conversation == conversation],
        commands=COMMANDS,
        scope=await site.runtime.internal.conversations.scope_for_chat(conversation),
    )
