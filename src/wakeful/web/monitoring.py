"""What machines watch: /healthz and /metrics. Both tell of the store, so of every worker."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import get_args

from fastapi import APIRouter, Response
from fastapi.responses import JSONResponse, PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST, REGISTRY, Metric, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from wakeful.core.errors import StoreError
from wakeful.routines.spec import Budget
from wakeful.routines.state import Status
from wakeful.runtime.peers import live_workers
from wakeful.runtime.services import log, machine_zone
from wakeful.runtime.worker.maintenance import overdue
from wakeful.store import approvals, ledger, outbox, routines
from wakeful.store.query import Tx
from wakeful.web.site import Here

router = APIRouter(tags=["Monitoring"])


@router.head("/healthz", include_in_schema=False)  # which is what many uptime monitors send
@router.get("/healthz", operation_id="check_health", responses={503: {"description": "Not well"}})
async def check_health(site: Here) -> JSONResponse:
    """200, or 503 with `no_worker`, `overdue` or `store` in `problems`. It needs no token."""
    try:
        problems = await site.read(lambda tx: _problems(tx, site.services.settings.lease))
    except StoreError as error:
        log.error("%s", error)  # it may name the store, which is nobody else's business
        problems = ["store"]
    return JSONResponse({"ok": not problems, "problems": problems}, 503 if problems else 200)


def _problems(tx: Tx, lease: float) -> list[str]:
    # A foreground command drives only its own conversation, so it does not count.
    driving = [each for each in live_workers(tx, lease) if each.conversation is None]
    holds = {"no_worker": not driving, "overdue": bool(overdue(tx, limit=1))}
    return [problem for problem in holds if holds[problem]]


@router.get(
    "/metrics",
    operation_id="show_metrics",
    response_class=PlainTextResponse,
    openapi_extra={"security": [{"token": []}]},
)
async def show_metrics(site: Here) -> Response:
    """Gauges in Prometheus's text format."""
    gauges = await site.read(lambda tx: _Gauges(list(_gauges(tx, site.services.settings.lease))))
    text = generate_latest(gauges) + generate_latest(REGISTRY)
    return Response(text, media_type=CONTENT_TYPE_LATEST)


class _Gauges(Collector):
    def __init__(self, metrics: list[Metric]) -> None:
        self._metrics = metrics

    def collect(self) -> list[Metric]:
        return self._metrics


def _gauges(tx: Tx, lease: float) -> Iterator[Metric]:
    """No label is a routine's name, since there may be thousands."""
    workers = live_workers(tx, lease)
    statuses = dict.fromkeys(get_args(Status), 0) | routines.count_by_status(tx)
    waiting = sum(each.expires_at > tx.now for each in approvals.pending(tx))
    yield _by("routines", "Routines.", "status", statuses)
    yield _one("routines_overdue", "Routines that should have succeeded by now.", len(overdue(tx)))
    yield _one("workers", "Workers that are alive.", len(workers))
    yield _one("turns_running", "Turns that they are running.", sum(w.running for w in workers))
    yield _one("approvals_waiting", "Calls that wait for an answer.", waiting)
    yield _by(
        "reports_unsent", "Reports yet to reach a destination.", "status", outbox.unsent_counts(tx)
    )
    today = {
        unit: ledger.balance(tx, ledger.GLOBAL, Budget(unit, 0, "day", machine_zone())).spent
        for unit in ("usd", "tokens", "ticks")
    }
    yield _by(
        "spent_today", "Since midnight on the server. Unknown prices add none.", "unit", today
    )
    shares = GaugeMetricFamily(
        "wakeful_budget_used_ratio",
        "The share that has gone of each global, scope or shared budget.",
        labels=["account", "unit", "period"],
    )
    for account, limits in ledger.all_budgets(tx).items():
        for budget in limits:
            spent = ledger.balance(tx, account, budget).spent
            shares.add_metric([account, budget.unit, budget.period or "life"], spent / budget.limit)
    yield shares


def _one(name: str, about: str, value: float) -> Metric:
    return GaugeMetricFamily(f"wakeful_{name}", about, value)


def _by(name: str, about: str, label: str, values: Mapping[str, float]) -> Metric:
    gauge = GaugeMetricFamily(f"wakeful_{name}", about, labels=[label])
    for key, value in values.items():
        gauge.add_metric([key], value)
    return gauge
