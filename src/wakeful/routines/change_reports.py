"""Adding changed tests, and a worktree's branch, to a tick's reports."""

from __future__ import annotations

from msgspec.structs import replace

from wakeful.routines.conditions import conditions
from wakeful.routines.file_changes import FileChanges
from wakeful.routines.spec import RoutineSpec
from wakeful.routines.state import ReportDraft


def with_changes(
    spec: RoutineSpec, reports: list[ReportDraft], changes: FileChanges | None
) -> list[ReportDraft]:
    """Return the reports, with any warning before the main one and the branch after it."""
    if changes is None:
        return reports
    if not reports:
        # A routine with a condition names them when it ends. Any other has no later chance.
        if not changes.is_new or conditions(spec):
            return []
        reports = [ReportDraft("notice", f"{spec.name} did this in a tick that sent no report.")]
    results = [index for index, each in enumerate(reports) if each.kind == "result"]
    main = results[-1] if results else len(reports) - 1
    parts = (changes.warning(), reports[main].text, changes.how_to_merge())
    extended = replace(reports[main], text="\n\n".join(filter(None, parts)))
    return [*reports[:main], extended, *reports[main + 1 :]]
