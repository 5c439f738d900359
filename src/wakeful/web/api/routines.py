"""Routines, their ticks, and jobs."""

from __future__ import annotations

from typing import Annotated, Any

from fastapi import Depends, Query, Request
from msgspec import Meta, Struct
from msgspec.structs import asdict

from wakeful.agents.spec import AGENT_OPTIONS
from wakeful.core.codec import encode
from wakeful.core.errors import NotFoundError, UsageError
from wakeful.core.messages import Message
from wakeful.routines.presets import ROUTINE_OPTIONS
from wakeful.routines.rehearsal import Rehearsal
from wakeful.routines.state import Status
from wakeful.routines.traits import KINDS
from wakeful.runtime.diagnostics.why import Why
from wakeful.runtime.views import Draft, RoutineInfo, TickInfo, routine_info
from wakeful.web.api.routing import Api, Body, Paging
from wakeful.web.hooks import WebhookInfo, webhook_info
from wakeful.web.site import Here, Site

api = Api("Routines")

_EXAMPLE = {"kind": "loop", "name": "deploy", "prompt": "Check it", "every": "5m"}
# For the OpenAPI document alone. Each option's declaration does the checking.
_PROPERTIES = {
    name: {"type": [*option.type.json_types, "null"], "description": option.help}
    for name, option in (ROUTINE_OPTIONS | AGENT_OPTIONS).items()
}
NewRoutine = Annotated[
    dict[str, Any],
    Meta(
        extra_json_schema={
            "properties": {"kind": {"enum": list(KINDS)}, **_PROPERTIES},
            "required": ["kind"],
            "examples": [_EXAMPLE],
        }
    ),
]
Changes = Annotated[
    dict[str, Any],
    Meta(extra_json_schema={"properties": _PROPERTIES, "examples": [{"every": "10m"}]}),
]


class StoredRoutine(RoutineInfo, frozen=True, kw_only=True):
    """A routine that has just been stored, with what its maker should know."""

    notes: list[str]


class CreatedRoutine(StoredRoutine, frozen=True, kw_only=True):
    change: str  # created, replaced or unchanged


class Preview(Struct):
    """What a routine would be, if it were created now."""

    routine: RoutineInfo
    notes: list[str]
    replaces: bool  # one of that name exists
    rehearsal: Rehearsal


class Firing(Body):
    payload: str | None = None
    wait: bool = False


class Pausing(Body):
    duration: str | float | None = None


class Item(Body):
    text: str


class Backlog(Struct):
    length: int


class NewJob(Body):
    prompt: str
    when: str = "now"
    key: str | None = None
    deliver: bool = True
    options: dict[str, Any] = {}  # noqa: RUF012  (msgspec copies it)


async def _stretch(
    start: Annotated[str | None, Query(alias="from", description="A time.")] = None,
    span: Annotated[str | None, Query(alias="for", description="By default 7d.")] = None,
    cost_per_tick: Annotated[float | None, Query(description="In dollars.")] = None,
) -> dict[str, Any]:
    return {"start": start, "span": span, "cost_per_tick": cost_per_tick}


Stretch = Annotated[dict[str, Any], Depends(_stretch)]


@api.route("GET", "/routines")
async def list_routines(
    site: Here,
    paging: Paging,
    status: Status | None = None,
    kind: str | None = None,
    scope: str | None = None,
    conversation: str | None = None,
) -> list[RoutineInfo]:
    """List routines by name, follow-ups and jobs included."""
    found = await site.runtime.list(
        status=status,
        kind=kind,
        scope=scope,
        conversation=conversation,
        after=paging.cursor,
        limit=paging.limit + 1,
    )
    return paging.cut(found, lambda each: each.name)


@api.route("POST", "/routines", 201)
async def create_routine(site: Here, body: NewRoutine) -> CreatedRoutine:
    """Create a routine.

    The same name again replaces its settings, reactivates it, and keeps its history.
    """
    drafted = await _draft(site, body)
    routine, change = await site.runtime.internal.routines.store(drafted, restart=True)
    return CreatedRoutine(**asdict(routine_info(routine)), change=change, notes=drafted.notes)


@api.route("POST", "/preview")
async def preview_routine(site: Here, body: NewRoutine, stretch: Stretch) -> Preview:
    """Check and rehearse a routine without storing it."""
    routines, drafted = site.runtime.internal.routines, await _draft(site, body)
    replaces = await routines.find(drafted.spec.name) is not None
    rehearsal = await routines.rehearse(drafted.spec, **stretch)
    return Preview(routine_info(routines.preview(drafted)), drafted.notes, replaces, rehearsal)


@api.route("GET", "/routines/{name}")
async def show_routine(site: Here, name: str) -> RoutineInfo:
    return await site.runtime.get(name)


@api.route("PATCH", "/routines/{name}")
async def edit_routine(site: Here, name: str, body: Changes) -> StoredRoutine:
    """Change only the keys that are given. `null` clears one."""
    routine, _, _, notes = await site.runtime.internal.routines.edit(name, body, is_request=True)
    return StoredRoutine(**asdict(routine_info(routine)), notes=notes)


@api.route("DELETE", "/routines/{name}", 204)
async def remove_routine(site: Here, name: str) -> None:
    """Stop it and delete it, with its ticks and its follow-ups. Its reports stay."""
    await site.runtime.remove(name)


@api.route("POST", "/routines/{name}/pause")
async def pause_routine(site: Here, name: str, body: Pausing) -> RoutineInfo:
    """Pause a routine until it is resumed, or for a `duration`. A running tick finishes."""
    return await site.runtime.pause(name, duration=body.duration)


@api.route("POST", "/routines/{name}/resume")
async def resume_routine(site: Here, name: str) -> RoutineInfo:
    return await site.runtime.resume(name)


@api.route("POST", "/routines/{name}/stop")
async def stop_routine(site: Here, name: str) -> RoutineInfo:
    """Interrupt it, and cancel its follow-ups. Its history stays."""
    return await site.runtime.stop(name)


@api.route("POST", "/routines/{name}/fire")
async def fire_routine(site: Here, name: str, body: Firing) -> TickInfo | None:
    """Run a tick now, whatever its precheck and watch say. With `wait`, the answer is that tick."""
    if body.wait:
        return await site.until_closing(site.runtime.fire(name, payload=body.payload, wait=True))
    return await site.runtime.fire(name, payload=body.payload)


@api.route("POST", "/routines/{name}/push")
async def push_item(site: Here, name: str, body: Item) -> Backlog:
    """Add to its backlog. Each tick takes the oldest item."""
    return Backlog(await site.runtime.push(name, body.text))


@api.route("GET", "/routines/{name}/ticks")
async def list_ticks(site: Here, name: str, paging: Paging) -> list[TickInfo]:
    """List the newest ticks, oldest first. The next page holds those before them."""
    found = await site.runtime.log(name, limit=paging.limit + 1, before=paging.before)
    return paging.newest([(tick.number, tick) for tick in found])


@api.route("GET", "/routines/{name}/ticks/{number}/transcript")
async def show_transcript(site: Here, name: str, number: int) -> list[Message]:
    """Show all that was said and done in one tick."""
    return await site.runtime.transcript(name, number)


@api.route("GET", "/routines/{name}/why")
async def explain_routine(site: Here, name: str) -> Why:
    """Explain what happened last, why nothing was reported, and what comes next."""
    return await site.runtime.why(name)


@api.route("GET", "/routines/{name}/rehearse")
async def rehearse_routine(site: Here, name: str, stretch: Stretch) -> Rehearsal:
    """Show when it would run and what it would cost. Nothing is called, sent or stored."""
    return await site.runtime.rehearse(name, **stretch)


@api.route("GET", "/routines/{name}/webhook")
async def show_webhook(request: Request, site: Here, name: str) -> WebhookInfo:
    await site.runtime.get(name)
    return webhook_info(request, site, name)


@api.route("POST", "/jobs", 202)
async def enqueue_job(site: Here, body: NewJob) -> RoutineInfo:
    """Run one turn in the background. A `key` that has been used gives the job it was used for.

    A job is a routine of the kind `job`, and `options` takes a routine's, such as `model`.
    """
    if repeated := body.options.keys() & {"prompt", "when"}:
        raise UsageError(f"`{min(repeated)}` belongs beside `options`, not in it.")
    job = await site.runtime.internal.routines.enqueue(
        body.prompt, body.when, body.key, body.deliver, body.options, is_request=True
    )
    return routine_info(job)


@api.route("GET", "/jobs/{name}/result")
async def show_result(site: Here, name: str, wait: bool = False) -> TickInfo | None:
    """Show the job's tick, or `null` until it has ended.

    With `wait`, the answer comes when it has.
    """
    job = await site.runtime.get(name)
    if job.kind != "job":
        raise NotFoundError(f"{name} is not a job.")
    if not wait and (job.status == "active" or job.running):
        return None
    return await site.until_closing(site.runtime.result(name))


async def _draft(site: Site, body: dict[str, Any]) -> Draft:
    if (kind := body.pop("kind", None)) not in KINDS:
        raise UsageError(f"`kind` must be one of {', '.join(KINDS)}, as in {encode(_EXAMPLE)}.")
    return await site.runtime.internal.routines.draft_from_request(kind, body)
