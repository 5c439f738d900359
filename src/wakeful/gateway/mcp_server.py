"""The MCP server, through which an assistant is a guest. It stores routines, and runs none."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping
from importlib.metadata import version
from typing import Annotated, Any, TypeVar

import msgspec
from mcp import types
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server
from mcp.shared.exceptions import MCPError
from msgspec import Meta, Struct

from wakeful.agents.spec import AgentSpec
from wakeful.core.codec import encode, plain
from wakeful.core.errors import ConflictError, UsageError, WakefulError
from wakeful.core.text import clip, mask
from wakeful.gateway.mcp_tools import DEFAULT_TICKS, INSTRUCTIONS, MAX_TICKS, describe_tools
from wakeful.routines.state import Routine
from wakeful.runtime.runtime import Runtime
from wakeful.runtime.views import Report, ReportFilter, TickInfo, routine_info

FRONTEND = "mcp"

S = TypeVar("S", bound=Struct)
Json = dict[str, Any]

_LONGEST_TEXT = 4000  # all of it lands in the assistant's context
_LISTED_PROMPT = 200
_LISTED = 50
_REPORTS = 10
_GUESTS_ACCOUNT = "shared:guests"
_OWNERS_BUSINESS = ("agent", "conversation", "scope", "budgets")
_NO_WORKER = (
    "No worker is alive, so no routine runs. They are stored, and will run once the owner starts "
    "`wakeful worker` or `wakeful serve`."
)
_NO_DESTINATION = "It has no destination, so nobody is told its results. inspect_routine has them."


class _Listing(Struct, forbid_unknown_fields=True):
    include_ended: bool = False


class _Naming(Struct, forbid_unknown_fields=True):
    name: str


class _Inspecting(_Naming):
    ticks: Annotated[int, Meta(ge=1, le=MAX_TICKS)] = DEFAULT_TICKS


class _Nothing(Struct, forbid_unknown_fields=True):
    pass


class _Searching(Struct, forbid_unknown_fields=True):
    name: str | None = None
    search: str | None = None
    before: str | None = None


class _Acknowledging(_Naming):
    key: str | None = None


class _Pausing(_Naming):
    duration: str


class _Snoozing(_Pausing):
    key: str | None = None


async def serve_mcp(runtime: Runtime, agent: AgentSpec) -> None:
    """Answer on standard input and output, until the client closes them."""
    frontend = _Handlers(runtime, agent)
    server: Server[Any] = Server(
        "wakeful",
        version=version("wakeful"),
        instructions=INSTRUCTIONS,
        on_list_tools=frontend.list_tools,
        on_call_tool=frontend.call_tool,
    )
    async with stdio_server() as (incoming, outgoing):
        await server.run(incoming, outgoing, server.create_initialization_options())


class _Handlers:
    def __init__(self, runtime: Runtime, agent: AgentSpec) -> None:
        self._runtime, self._agent = runtime, agent
        self._routines, self._settings = runtime.internal.routines, runtime.internal.settings
        self._tools: dict[str, Callable[[Json], Awaitable[Json]]] = {
            "create_routine": self._create,
            "list_routines": self._list,
            "inspect_routine": self._inspect,
            "show_status": self._status,
            "list_reports": self._reports,
            "list_alerts": self._alerts,
            "ack_alert": self._ack,
            "snooze_alert": self._snooze,
            "pause_routine": self._pause,
            "stop_routine": self._stop,
        }

    async def list_tools(self, *_: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=describe_tools(self._settings.destinations))

    async def call_tool(self, _: object, call: types.CallToolRequestParams) -> types.CallToolResult:
        if call.name not in self._tools:
            raise MCPError(types.INVALID_PARAMS, f"There is no tool {call.name[:60]!r}.")
        # Models write null for an argument that they mean to leave out.
        given = {key: value for key, value in (call.arguments or {}).items() if value is not None}
        try:
            result = await self._tools[call.name](given)
        except WakefulError as error:
            return types.CallToolResult(content=[types.TextContent(text=str(error))], is_error=True)
        text = types.TextContent(text=encode(result))
        return types.CallToolResult(content=[text], structured_content=result)

    async def _create(self, options: Json) -> Json:
        kind = options.pop("kind", "")
        (routine, put), notes = await self._routines.create_for_guest(
            FRONTEND, kind, options, agent=self._agent
        )
        warnings = [*await self._worker_warnings(), *notes]
        if not routine.spec.notify:
            warnings.append(_NO_DESTINATION)
        return {"result": put, "routine": self._shown(routine), "warnings": warnings}

    async def _list(self, arguments: Json) -> Json:
        live = not _read(arguments, _Listing).include_ended
        found = await self._routines.of_guest(FRONTEND, live=live)
        routines = [self._shown(each, _LISTED_PROMPT) for each in found]
        return {"routines": routines, "warnings": await self._worker_warnings()}

    async def _inspect(self, arguments: Json) -> Json:
        asked = _read(arguments, _Inspecting)
        routine = await self._routines.get_for_guest(FRONTEND, asked.name)
        ticks = await self._runtime.log(asked.name, limit=asked.ticks)
        explained = (await self._runtime.why(asked.name)).text
        addresses = {*routine.spec.notify, *self._settings.notify}
        for url in sorted(addresses, key=len, reverse=True):  # one may begin another
            explained = explained.replace(mask(url), self._name_of(url))
        return {
            "routine": self._shown(routine),
            "why": explained,
            "ticks": list(map(_tick, ticks)),
            "warnings": await self._worker_warnings(),
        }

    async def _stop(self, arguments: Json) -> Json:
        name = _read(arguments, _Naming).name

        return {"routine": self._shown(await self._routines.stop_for_guest(FRONTEND, name))}

    async def _status(self, arguments: Json) -> Json:
        _read(arguments, _Nothing)
        found, own = await self._runtime.status(scope=FRONTEND, limit=_LISTED), await self._own()
        needs = [n for n in found.needs if n.routine in own or n.id == _GUESTS_ACCOUNT]
        return {
            "needs": [
                plain(each) | {"fix": None} for each in needs
            ],  # the commands are the owner's
            "running": plain([each for each in found.running if each.routine in own]),
            "next": plain(
                [{"name": r.name, "next_at": r.next_at} for r in found.next if r.name in own]
            ),
            "warnings": await self._worker_warnings(),
        }

    async def _reports(self, arguments: Json) -> Json:
        asked, own = _read(arguments, _Searching), await self._own()
        if asked.name is not None:
            await self._routines.get_for_guest(FRONTEND, asked.name)
        wanted = ReportFilter(routine=asked.name, scope=FRONTEND, search=asked.search)
        delivery = self._runtime.internal.delivery
        page = await delivery.report_page(wanted, limit=_REPORTS, before=asked.before)
        # A notice may name a destination, so only results are shown.
        results = (each for each in page.reports if each.routine in own and each.kind == "result")
        return {"reports": list(map(_report, results)), "before": page.before}

    async def _alerts(self, arguments: Json) -> Json:
        _read(arguments, _Nothing)
        found, own = await self._runtime.alerts(scope=FRONTEND), await self._own()
        return {"alerts": plain([each for each in found if each.routine in own])}

    async def _ack(self, arguments: Json) -> Json:
        asked = _read(arguments, _Acknowledging)
        await self._routines.get_for_guest(FRONTEND, asked.name)
        return {"alerts": plain(await self._runtime.ack(asked.name, key=asked.key))}

    async def _snooze(self, arguments: Json) -> Json:
        asked = _read(arguments, _Snoozing)
        await self._routines.get_for_guest(FRONTEND, asked.name)
        changed = await self._runtime.snooze(asked.name, asked.duration, key=asked.key)
        return {"alerts": plain(changed)}

    async def _pause(self, arguments: Json) -> Json:
        asked = _read(arguments, _Pausing)
        routine = await self._routines.get_for_guest(FRONTEND, asked.name)
        if routine.state.status == "paused" and routine.resumes_at is None:
            raise ConflictError(f"{asked.name} is paused already, until the owner resumes it.")
        await self._runtime.pause(asked.name, duration=asked.duration)
        return {"routine": self._shown(await self._routines.get_for_guest(FRONTEND, asked.name))}

    async def _own(self) -> set[str | None]:
        return {each.spec.name for each in await self._routines.of_guest(FRONTEND, live=False)}

    async def _worker_warnings(self) -> list[str]:
        return [] if await self._runtime.internal.has_worker() else [_NO_WORKER]

    def _shown(self, routine: Routine, longest: int = _LONGEST_TEXT) -> Json:
        info = plain(routine_info(routine))
        return {key: value for key, value in info.items() if key not in _OWNERS_BUSINESS} | {
            "prompt": clip(routine.spec.prompt, longest),
            "until": info["until"] and clip(info["until"], longest),
            "notify": list(map(self._name_of, routine.spec.notify)),
        }

    def _name_of(self, destination: str) -> str:
        """Return a destination's name. A guest is never shown its address."""
        named = self._settings.destinations.items()
        return next((name for name, url in named if url == destination), "default")


def _tick(tick: TickInfo) -> Json:
    shown: Json = plain(tick)
    reports = [clip(each, _LONGEST_TEXT) for each in tick.reports]
    return shown | {"text": clip(tick.text, _LONGEST_TEXT), "reports": reports}


def _report(report: Report) -> Json:
    shown = {key: getattr(report, key) for key in ("id", "routine", "tick", "created_at")}
    return dict(plain(shown), text=clip(report.text, _LONGEST_TEXT))


def _read(arguments: Mapping[str, Any], shape: type[S]) -> S:
    try:
        return msgspec.convert(arguments, shape, strict=False)
    except msgspec.ValidationError as error:
        raise UsageError(f"Bad arguments: {clip(str(error), 200)}.") from None
