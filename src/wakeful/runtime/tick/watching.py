"""Gate 7: reading a routine's watches, and storing what must outlast a tick that fails."""

from __future__ import annotations

import asyncio
from functools import partial

from wakeful.routines import watches
from wakeful.routines.spec import ProbeResult, RoutineSpec
from wakeful.routines.watches import Baseline, Comparison, Reading
from wakeful.runtime.tick.lease import Lease
from wakeful.runtime.tick.probes import ProbeError
from wakeful.runtime.tick.watch_sources import read_source
from wakeful.store import routines
from wakeful.store.query import Tx
from wakeful.tools.base import ToolContext


async def look(
    lease: Lease, spec: RoutineSpec, tool_context: ToolContext, *, is_asked_for: bool
) -> Comparison | ProbeResult | None:
    """Read all sources at once. Returns what to show a tick, why that failed, or None to skip."""
    services = lease.services
    baseline = await services.store.read(lambda tx: routines.baseline(tx, spec.name))
    reads = (
        read_source(services, spec, each, tool_context, baseline.of(each).validators)
        for each in spec.watches
    )
    results = await asyncio.gather(*reads, return_exceptions=True)
    readings = {
        source: each if isinstance(each, Reading) else Reading()
        for source, each in zip(spec.watches, results, strict=True)
    }
    errors = [each for each in results if isinstance(each, BaseException)]
    if unexpected := [each for each in errors if not isinstance(each, ProbeError)]:
        raise unexpected[0]
    if failures := watches.never_read(baseline, readings):
        return ProbeResult(None, failures)

    now, tz = services.clock.now(), spec.schedule.tz
    found = watches.compare(baseline, readings, now=now, tz=tz, in_full=is_asked_for)
    if found.to_store != baseline:
        await lease.write(partial(_store, spec, found.to_store))
    if broken := [each.result for each in errors if isinstance(each, ProbeError)]:
        return max(broken, key=lambda each: each.cannot_run)
    return found if found.has_news or is_asked_for else None


def _store(spec: RoutineSpec, baseline: Baseline, tx: Tx) -> None:
    """Store the baseline, unless the routine was edited or removed while its sources were read."""
    if (current := routines.get(tx, spec.name)) and current.spec == spec:
        routines.set_baseline(tx, spec.name, baseline)
