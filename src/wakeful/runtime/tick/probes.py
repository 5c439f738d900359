"""Running a probe: a command, a callable, or for a watch also a file or a URL."""

from __future__ import annotations

import os
from functools import partial
from hashlib import sha256

from wakeful.core.codec import encode
from wakeful.core.errors import WakefulError, describe_error
from wakeful.core.files import open_regular
from wakeful.core.logs import log
from wakeful.core.text import clip, expand_variables
from wakeful.core.threads import in_thread
from wakeful.core.workspace import Workspace
from wakeful.routines.spec import Probe, ProbeResult, RoutineSpec
from wakeful.runtime.services import Services
from wakeful.tools.base import ToolContext

_MAX_OUTPUT = 1_000_000
_RAISED = 2  # the status of a callable that raised: neither yes nor no


async def run_probe(
    services: Services,
    spec: RoutineSpec,
    probe: Probe,
    tool_context: ToolContext,
    *,
    as_text: bool = False,
) -> ProbeResult:
    """Run a probe.

    A callable passes by returning something true, unless its value is wanted `as_text`.
    """
    match probe.kind:
        case "command":
            return await _command(spec, probe.target, tool_context)
        case "function":
            try:
                async with services.clock.timeout(spec.probe_timeout):
                    value = await services.registry.call(
                        probe.target, tool_context, caller=spec.name
                    )
            except TimeoutError:
                return ProbeResult(None, "It timed out.")
            except Exception as error:
                log.debug("The probe %s raised.", probe.target, exc_info=True)
                return ProbeResult(_RAISED, describe_error(error))
            return _from_value(value, as_text)
        case "file":
            if workspace := spec.agent.workspace:
                workspace.refuse_link_outside(probe.target)
            return await in_thread(partial(_file, probe.target))
        case "url":
            return await _url(probe.target, spec.probe_timeout)


def _from_value(value: object, as_text: bool) -> ProbeResult:
    if not as_text:
        return ProbeResult(0 if value else 1, "")
    try:
        text = value if isinstance(value, str) else encode(value)
    except TypeError:
        text = repr(value)
    return ProbeResult(0, clip(text, _MAX_OUTPUT))


async def _command(spec: RoutineSpec, command: str, tool_context: ToolContext) -> ProbeResult:
    workspace = spec.agent.workspace or Workspace(os.getcwd())
    tick = f"{spec.name}:{tool_context.tick}"
    result = await workspace.run(
        command, tick=tick, timeout=spec.probe_timeout, stdin=tool_context.payload
    )
    timed_out = "It timed out." if result.status is None else ""
    output = "\n".join(filter(None, (result.stdout, result.stderr, timed_out)))
    return ProbeResult(result.status, output)


def _file(path: str) -> ProbeResult:
    try:
        with open_regular(path) as file:
            text = file.read(_MAX_OUTPUT).decode(errors="replace")
            rest = sha256()
            while block := file.read(_MAX_OUTPUT):
                rest.update(block)
            if file.tell() > _MAX_OUTPUT:  # a change out of sight still counts
                text += f"\n[the rest has the checksum {rest.hexdigest()}]"
    except OSError as error:  # a file that has gone is a change like any other
        return ProbeResult(1, f"{path}: {error.strerror or error}")
    return ProbeResult(0, text)


async def _url(url: str, timeout: float) -> ProbeResult:
    from wakeful.tools.fetch import get_text

    try:
        status, text = await get_text(expand_variables(url, os.environ), timeout=timeout)
    except WakefulError as error:  # and so is a site that is down
        return ProbeResult(1, str(error))
    return ProbeResult(0, text if status == 200 else f"HTTP {status}\n{text}")
