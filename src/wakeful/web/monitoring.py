"""/healthz and /metrics. Both describe the store, and so every worker."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from fastapi import APIRouter, Response
from fastapi.responses import JSONResponse, PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST, REGISTRY, Metric, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from wakeful.core.errors import StoreError
from wakeful.core.logs import log
from wakeful.runtime.diagnostics.metrics import Metrics
from wakeful.web.site import Here

router = APIRouter(tags=["Monitoring"])


@router.head("/healthz", include_in_schema=False)  # which is what many uptime monitors send
@router.get("/healthz", operation_id="check_health", responses={503: {"description": "Not well"}})
async def check_health(site: Here) -> JSONResponse:
    """Answer 200, or 503 with `no_worker`, `overdue` or `store` in `problems`.

    It needs no token.
    """
    try:
        problems = await site.runtime.internal.monitoring.problems()
    except StoreError as error:
        log.error("%s", error)  # it may name the store, which is nobody else's business
        problems = ["store"]
    return JSONResponse({"ok": not problems, "problems": problems}, 503 if problems else 200)


@router.get(
    "/metrics",
    operation_id="show_metrics",
    response_class=PlainTextResponse,
    openapi_extra={"security": [{"token": []}]},
)
async def show_metrics(site: Here) -> Response:
    """Show gauges in Prometheus's text format."""
    gauges = _Gauges(list(_gauges(await site.runtime.internal.monitoring.metrics())))
    text = generate_latest(gauges) + generate_latest(REGISTRY)
    return Response(text, media_type=CONTENT_TYPE_LATEST)


class _Gauges(Collector):
    def __init__(self, metrics: list[Metric]) -> None:
        self._metrics = metrics

    def collect(self) -> list[Metric]:
        return self._metrics


def _gauges(found: Metrics) -> Iterator[Metric]:
    """Yield the gauges. No label is a routine's name, since there may be thousands."""
    yield _by("routines", "Routines.", "status", found.routines)
    yield _one("routines_overdue", "Routines that should have succeeded by now.", found.overdue)
    yield _one("workers", "Workers that are alive.", found.workers)
    yield _one("turns_running", "Turns that they are running.", found.turns_running)
    yield _by("queue_depth", "Due work that no worker has started.", "lane", found.queue_depth)
    yield _by(
        "queue_lateness_seconds", "How long the first has been due.", "lane", found.queue_lateness
    )
    yield _one(
        "outbox_lateness_seconds", "The age of the oldest pending send.", found.outbox_lateness
    )
    yield _one("approvals_waiting", "Calls that wait for an answer.", found.approvals_waiting)
    yield _by(
        "reports_unsent", "Reports yet to reach a destination.", "status", found.reports_unsent
    )
    yield _by(
        "spent_today",
        "Since midnight on the server. Unknown prices add none.",
        "unit",
        found.spent_today,
    )
    shares = GaugeMetricFamily(
        "wakeful_budget_used_ratio",
        "The share that has gone of each global, scope or shared budget.",
        labels=["account", "unit", "period"],
    )
    for each in found.budgets:
        labels = [each.account, each.budget.unit, each.budget.period or "life"]
        shares.add_metric(labels, each.spent / each.budget.limit)
    yield shares


def _one(name: str, about: str, value: float) -> Metric:
    return GaugeMetricFamily(f"wakeful_{name}", about, value)


def _by(name: str, about: str, label: str, values: Mapping[str, float]) -> Metric:
    gauge = GaugeMetricFamily(f"wakeful_{name}", about, labels=[label])
    for key, value in values.items():
        gauge.add_metric([key], value)
    return gauge
