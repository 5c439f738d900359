"""The form that creates and edits a routine: its page, its preview, and saving it."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterator
from hashlib import blake2b
from typing import Any, NamedTuple

import msgspec
from fastapi import APIRouter, Request, Response
from msgspec import Struct
from msgspec.structs import replace

from wakeful.agents.configure import require_keys
from wakeful.core.codec import encode
from wakeful.core.errors import ConflictError, UsageError
from wakeful.routines.presets import check_kind
from wakeful.routines.spec import RoutineSpec
from wakeful.routines.state import Routine
from wakeful.routines.traits import KINDS
from wakeful.routines.wording import status_words
from wakeful.runtime.manifest.diff import FILE_PREFIX, Difference, differences, restore_secrets
from wakeful.runtime.views import Rights, routine_info
from wakeful.web import forms
from wakeful.web.frame import read_frame
from wakeful.web.rendering import fragment, render
from wakeful.web.site import Here, Site

router = APIRouter(include_in_schema=False)


class _Submission(Struct, forbid_unknown_fields=True):
    kind: str
    fields: dict[str, str]  # only those that differ from what the page was loaded with
    editing: str | None = None
    confirmed: str | None = None  # the digest of the difference that the person agreed to


class _Plan(NamedTuple):
    """What saving the form would do."""

    routine: Routine
    changes: list[Difference] | None  # None for a routine that is new
    is_edit: bool
    notes: list[str]
    save: Callable[[], Awaitable[object]]

    @property
    def digest(self) -> str:
        return blake2b(encode([self.routine.spec.name, self.changes]).encode()).hexdigest()[:32]


@router.get("/new")
async def create(request: Request, site: Here) -> Response:
    groups = forms.groups(KINDS, {}, site.runtime.internal.agent_names)
    frame = await read_frame(site)
    return render(request, "editor.html", frame=frame, groups=groups, kinds=KINDS, editing=None)


@router.get("/routines/{name}/edit")
async def edit(request: Request, site: Here, name: str) -> Response:
    internal = site.runtime.internal
    routine, options, _ = await internal.routines.details(name)
    if "name" not in options:
        raise ConflictError(f"{name} takes its settings from what made it, and cannot be edited.")
    given = routine.spec.agent.given
    agents = list(dict.fromkeys([*internal.agent_names, given])) if given else []
    kinds = [routine.spec.kind]
    groups, frame = forms.groups(kinds, options, agents), await read_frame(site)
    return render(request, "editor.html", frame=frame, groups=groups, kinds=kinds, editing=name)


@router.post("/editor/preview")
async def preview(request: Request, site: Here) -> dict[str, str]:
    plan, routines = await _plan(site, await _submission(request)), site.runtime.internal.routines
    rights = await _rights(site, plan.routine.spec)
    notes = [*plan.notes, *_cautions(plan.routine, rights)]
    html = fragment(
        request,
        "preview.html",
        plan=plan,
        info=routine_info(plan.routine),
        rehearsal=await routines.rehearse(plan.routine),
        rights=rights,
        notes=[forms.with_labels(each) for each in notes],
    )
    return {"html": html}


@router.post("/editor/save")
async def save(request: Request, site: Here) -> dict[str, str]:
    """Store the routine; or, if it exists and the difference is not confirmed, return that."""
    given = await _submission(request)
    plan = await _plan(site, given)
    must_ask = plan.changes if plan.is_edit else plan.changes is not None
    if must_ask and given.confirmed != plan.digest:
        return {"html": fragment(request, "confirm.html", plan=plan), "digest": plan.digest}
    await plan.save()
    return {"name": plan.routine.spec.name}


async def _submission(request: Request) -> _Submission:
    try:
        return msgspec.json.decode(await request.body(), type=_Submission)
    except (msgspec.DecodeError, UnicodeError) as error:
        raise UsageError(f"Bad body: {str(error)[:300]}.") from None


async def _plan(site: Site, given: _Submission) -> _Plan:
    try:
        options = forms.read(given.fields)
        if given.editing is not None:
            return await _plan_edit(site, given.editing, options)
        return await _plan_creation(site, check_kind(given.kind), options)
    except UsageError as error:
        raise type(error)(forms.with_labels(str(error))) from error


async def _plan_creation(site: Site, kind: str, options: dict[str, Any]) -> _Plan:
    routines = site.runtime.internal.routines
    given = {name: value for name, value in options.items() if value is not None}
    drafted = await routines.draft_from_request(kind, given)
    spec, changes = drafted.spec, None
    if await routines.find(spec.name) is None:
        routine = routines.preview(drafted)
    else:
        old, before, _ = await routines.details(spec.name)
        after = drafted.options | spec.agent.to_options()
        changes = _changes({"kind": old.spec.kind, **before}, {"kind": kind, **after})
        routine = routines.preview_replacing(old, drafted)
    return _Plan(
        routine, changes, False, drafted.notes, lambda: routines.store(drafted, restart=True)
    )


async def _plan_edit(site: Site, name: str, options: dict[str, Any]) -> _Plan:
    routines = site.runtime.internal.routines
    changes = restore_secrets(options, (await routines.details(name)).options)
    routine, before, after, notes = await routines.preview_edit(name, changes)
    if (origin := routine.spec.origin or "").startswith(FILE_PREFIX):
        notes.append(f"Applying {origin.removeprefix(FILE_PREFIX)} again will undo an edit.")
    if (info := routine_info(routine)).status != "active":
        notes.append(f"It is {status_words(info.status, info.reason, info.met)}, and stays so.")
    return _Plan(
        routine,
        _changes(before, after),
        True,
        notes,
        lambda: routines.edit(name, changes, is_request=True),
    )


async def _rights(site: Site, spec: RoutineSpec) -> Rights:
    internal = site.runtime.internal
    if spec.agent.given and spec.agent.given not in internal.agent_names:  # another program's
        return Rights({})
    # Listing an MCP server's tools would start it, which typing must not do.
    return await internal.routines.rights(replace(spec, agent=replace(spec.agent, mcp=())))


def _changes(before: dict[str, Any], after: dict[str, Any]) -> list[Difference]:
    """Return what differs, taking an empty list of destinations for none."""
    found = differences(before, after)
    return [each for each in found if each.key != "notify" or each.old or each.new]


def _cautions(routine: Routine, rights: Rights) -> Iterator[str]:
    """Yield what a person who fills in the form may not expect."""
    spec = routine.spec
    if spec.agent.allow and not spec.allow_actions:
        yield (
            "This routine only reads, so `allow` has no effect on tools that write or act. "
            "To let it use them, set `allow_actions` to yes."
        )
    if rights.warning:
        yield rights.warning
    try:
        require_keys(spec.agent)
    except UsageError as error:  # a worker elsewhere may have the key
        yield str(error)
