"""Running a probe: a command or a callable."""

from __future__ import annotations

import os
from typing import Any

from wakeful.core.errors import describe_error
from wakeful.core.logs import log
from wakeful.core.process import Sink
from wakeful.core.workspace import Workspace
from wakeful.routines.spec import Probe, ProbeResult, RoutineSpec
from wakeful.runtime.services import Services
from wakeful.tools.base import ToolContext

_RAISED = 2  # the status of a callable that raised: neither yes nor no


class ProbeError(Exception):
    """A probe gave no answer."""

    def __init__(self, result: ProbeResult) -> None:
        super().__init__(result.output)
        self.result = result


async def run_probe(
    services: Services, spec: RoutineSpec, probe: Probe, tool_context: ToolContext
) -> ProbeResult:
    """Run a precheck, check or until-command. A callable passes by returning something true."""
    if probe.kind == "command":
        return await run_command(spec, probe.target, tool_context)
    try:
        value = await call(services, spec, probe.target, tool_context)
    except ProbeError as error:
        return error.result
    return ProbeResult(0 if value else 1, "")


async def call(services: Services, spec: RoutineSpec, key: str, tool_context: ToolContext) -> Any:
    """Return a callable's value. Raises ProbeError if it raises or times out."""
    try:
        async with services.clock.timeout(spec.probe_timeout):
            return await services.registry.call(key, tool_context, caller=spec.name)
    except TimeoutError:
        raise ProbeError(ProbeResult(None, "It timed out.")) from None
    except Exception as error:
        log.debug("The probe %s raised.", key, exc_info=True)
        raise ProbeError(ProbeResult(_RAISED, describe_error(error))) from error


async def run_command(
    spec: RoutineSpec,
    command: str,
    tool_context: ToolContext,
    on_bytes: tuple[Sink, Sink] | None = None,
) -> ProbeResult:
    """Run a command in the routine's workspace."""
    workspace = spec.agent.workspace or Workspace(os.getcwd())
    result = await workspace.run(
        command,
        tick=f"{spec.name}:{tool_context.tick}",
        timeout=spec.probe_timeout,
        stdin=tool_context.payload,
        on_bytes=on_bytes,
    )
    timed_out = "It timed out." if result.status is None else ""
    output = "\n".join(filter(None, (result.stdout, result.stderr, timed_out)))
    return ProbeResult(result.status, output)
