"""The dashboard's chat: a conversation, its earlier pages and images, and the list of them all."""

from __future__ import annotations

import asyncio
from typing import Annotated

from fastapi import APIRouter, Depends, Path, Query, Request, Response

from wakeful.core.images import to_image
from wakeful.routines.presets import check_option
from wakeful.runtime.diagnostics.chat import Table
from wakeful.runtime.diagnostics.chat_log import Cursor
from wakeful.runtime.slash.syntax import COMMANDS
from wakeful.web.frame import read_frame, removed_among
from wakeful.web.rendering import render
from wakeful.web.site import Here

router = APIRouter(include_in_schema=False)

_Number = Annotated[int, Path(ge=0, lt=2**62)]


async def _conversation(id: Annotated[str, Query(alias="in")] = "dashboard") -> str:
    check_option("conversation", id)
    return id


async def _cursor(
    before: Annotated[str | None, Query(pattern=r"^([0-9]{1,19}\.){2}[0-9]{1,19}$")] = None,
) -> Cursor:
    given = before.split(".") if before else ()
    return Cursor(*(min(int(number), Cursor().messages) for number in given))


_Conversation = Annotated[str, Depends(_conversation)]


@router.get("/chat")
async def chat(
    request: Request,
    site: Here,
    conversation: _Conversation,
    before: Annotated[Cursor, Depends(_cursor)],
) -> Response:
    conversations = site.runtime.internal.conversations
    frame = await read_frame(site, conversation, conversation=conversation)
    view = await conversations.chat(conversation, before)
    return await asyncio.to_thread(  # parsing a long reply would hold up the worker
        render,
        request,
        "chat.html",
        frame=frame,
        view=view,
        removed=await removed_among(site, (line.routine for line in view.log.lines)),
        conversation=conversation,
        approvals=[each for each in frame.approvals if each.conversation == conversation],
        commands=COMMANDS,
        scope=await conversations.scope_for_chat(conversation),
    )


@router.get("/chat/all")
async def all_conversations(
    request: Request,
    site: Here,
    q: Annotated[str, Query(max_length=200)] = "",
    page: Annotated[int, Query(ge=1, le=10**6)] = 1,
) -> Response:
    frame = await read_frame(site, types="turn_started,turn_ended,report")
    rows, has_more = await site.runtime.internal.conversations.search(q.strip(), page)
    return render(
        request, "conversations.html", frame=frame, rows=rows, has_more=has_more, q=q, page=page
    )


@router.get("/chat/images/{table}/{number}/{index}")
async def image(
    site: Here, conversation: _Conversation, table: Table, number: _Number, index: _Number
) -> Response:
    stored = await site.runtime.internal.conversations.image(conversation, table, number, index)
    checked = to_image(stored.data, "That")  # its stated type may be one that runs scripts
    return Response(checked.data, media_type=checked.media_type)
