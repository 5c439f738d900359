"""The worker process of `worker` and `serve`: signals, the log, the ping and Telegram."""

from __future__ import annotations

import asyncio
import signal
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import datetime
from urllib.parse import urlsplit

from wakeful.cli.live import DRAINING, Work, catching_signals, showing
from wakeful.cli.options import FlagGroup, Flags, flag
from wakeful.cli.output import FINISHED, INTERRUPTED, note, one_line, open_runtime, show
from wakeful.cli.render import tick_summary
from wakeful.core.errors import UsageError, WakefulError
from wakeful.core.events import Event, ReportIssued, TickEnded, TurnEnded
from wakeful.core.logs import log
from wakeful.core.options import count
from wakeful.core.tasks import first_of
from wakeful.core.text import mask
from wakeful.routines.presets import check_option
from wakeful.runtime.runtime import Runtime

WORKER = FlagGroup(
    flag("--name NAME", "This worker's name, which gives it each --per-replica routine."),
    flag("--concurrency N", "How many turns it runs at once. Default: 100.", count(1)),
    flag("--ping URL", "Fetch this each minute while all is well: a dead man's switch.", once=True),
    flag("--temporal HOST:PORT", "Take the wake times from this Temporal server."),
)

_PING_EVERY, _PING_TIME = 60.0, 10.0


@asynccontextmanager
async def open_worker(flags: Flags) -> AsyncIterator[Runtime]:
    """Open the runtime that the WORKER flags describe."""
    options = WORKER.among(flags)
    if "ping" in options:
        _check_ping(options.pop("ping"))
    if "name" in options:
        check_option("name", options["name"])
    async with open_runtime(**options) as runtime:
        yield runtime


async def work(runtime: Runtime, flags: Flags, *beside: Work[object]) -> int:
    """Serve until a signal, and give the exit code. What runs `beside` is cancelled then.

    The first signal lets running turns finish, for the `drain` setting. A second hands them back.
    """
    signals, hurry = list[int](), asyncio.Event()

    def on_signal(number: signal.Signals) -> None:
        signals.append(number)
        runtime.shutdown()
        if len(signals) > 1:
            hurry.set()
        elif runtime.internal.running:
            _log(DRAINING)

    works = [*beside, hurry.wait(), _once_serving(runtime, flags.get("ping"))]
    if runtime.internal.settings.telegram_token:
        works.append(_telegram(runtime))
    with catching_signals(on_signal):
        async with runtime.internal.events(elsewhere=False) as events:
            serving = first_of(runtime.serve(), *works)
            await showing(events, _log_event, serving, elsewhere=False)
    _log("Stopped.")
    return INTERRUPTED if signals[:1] == [signal.SIGINT] else FINISHED


async def _telegram(runtime: Runtime) -> None:
    from wakeful.gateway.telegram import run_telegram

    await run_telegram(runtime)


async def _once_serving(runtime: Runtime, ping: str | None) -> None:
    await runtime.internal.wait_until_serving()
    _log(f"Working on {mask(runtime.internal.settings.db)}.")
    await (_keep_pinging(runtime, ping) if ping else asyncio.Event().wait())


def _check_ping(url: str) -> None:
    try:
        parts = urlsplit(url)
        is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_valid = False
    if not is_valid or not url.isprintable() or " " in url:
        raise UsageError(f"--ping takes an http(s) URL, not {mask(url)[:100]!r}.")


async def _keep_pinging(runtime: Runtime, url: str) -> None:
    last_trouble = None
    while True:
        trouble = await _ping(runtime, url)
        if trouble and trouble != last_trouble:
            log.warning("No ping was sent: %s", trouble)
        last_trouble = trouble
        await asyncio.sleep(_PING_EVERY)


async def _ping(runtime: Runtime, url: str) -> str | None:
    """Ping the URL if the store is healthy. Returns why no ping arrived, if none did."""
    from wakeful.tools.fetch import get_text

    try:
        if wrong := await runtime.health():
            return " ".join(wrong)
        status, _ = await get_text(url, timeout=_PING_TIME)
    except WakefulError as error:
        return str(error)
    return None if status < 300 else f"{mask(url)} answered {status}."


def _log_event(event: Event) -> None:
    about = event.routine or event.conversation
    if isinstance(event, TickEnded):
        _log(f"{about}: tick {event.tick} {tick_summary(event)}")
    elif isinstance(event, TurnEnded) and event.routine is None:
        cause = f": {one_line(event.error.message)}" if event.error else ""
        _log(f"{about}: turn {event.outcome}{cause}")
    elif isinstance(event, ReportIssued):
        show(f"{_stamp()} {about}: {event.kind}: {one_line(event.text)}")


def _log(text: str) -> None:
    note(f"{_stamp()} {text}")


def _stamp() -> str:
    return f"{datetime.now():%Y-%m-%d %H:%M:%S}"
