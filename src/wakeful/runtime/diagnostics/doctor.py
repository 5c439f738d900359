"""Check the store and this process's settings. Models and destinations are in `live_checks.py`."""

from __future__ import annotations

import os
import shlex
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from msgspec import Struct

from wakeful.core.clock import to_datetime
from wakeful.core.errors import StoreError, UsageError
from wakeful.core.proxies import configured, proxy_problems
from wakeful.core.sandbox.canary import require_sandbox
from wakeful.core.sandbox.programs import SandboxError
from wakeful.core.settings import env_file_names
from wakeful.core.text import mask, some, variables_in
from wakeful.core.threads import in_thread
from wakeful.models.base import ModelSpec
from wakeful.models.profiles import retired
from wakeful.models.resolve import default_model, key_variable, missing_key
from wakeful.models.vendors import VENDORS, same_host
from wakeful.routines.spec import CALLABLE_PREFIX, FRONTEND_PREFIX
from wakeful.routines.state import Routine
from wakeful.runtime.delivery.destinations import check_destination
from wakeful.runtime.peers import can_run, live_workers
from wakeful.runtime.services import Services, live_routines
from wakeful.runtime.transactions.overdue import overdue
from wakeful.store import approvals, files, outbox, routines
from wakeful.store.query import Tx
from wakeful.store.sqlite import Sqlite
from wakeful.store.workers import WorkerInfo

_NAMED = 5  # overdue routines to name; counting them all would slow a health probe in an outage


class Finding(Struct, frozen=True):
    check: str  # such as store, keys or live_model; docs/guides/operations.md lists them
    level: Literal["ok", "warning", "problem"]
    text: str
    fix: str | None = None  # a command


async def health(services: Services) -> list[str]:
    """Return what is wrong, or an empty list. It is cheap enough to call every few seconds."""
    try:
        found = await services.store.read(_overdue)
    except StoreError as error:
        return [str(error)]
    return [] if found.level == "ok" else [found.text]


async def doctor(services: Services) -> tuple[list[Finding], Survey | None]:
    """Return the findings, and the routines that were counted if the store could be read."""
    findings = await _store(services)
    try:
        survey = Survey(
            await services.store.read(lambda tx: live_workers(tx, services.settings.lease))
        )
        async for routine in live_routines(services):
            survey.count(routine)
        waiting = await services.store.read(lambda tx: [_overdue(tx), _outbox(tx), _approvals(tx)])
    except StoreError as error:
        return [*findings, Finding("store", "problem", str(error))], None
    findings += _workers(survey)
    findings += await _temporal(services, survey)
    findings += _keys(services, survey)
    findings += _retired_models(services, survey)
    findings += _proxies()
    findings += await _sandbox(survey)
    findings += _destinations(services, survey)
    findings += [*waiting, *_routines(survey)]
    return findings, survey


class Survey:
    """The names of the unfinished routines, grouped by model, destination and trouble."""

    def __init__(self, workers: list[WorkerInfo]) -> None:
        self.workers = workers
        self.active = self.paused = 0
        self.to_give_a_destination: str | None = None  # the first that has none, and can be edited
        self.by_model: defaultdict[ModelSpec, list[str]] = defaultdict(list)
        self.by_destination: defaultdict[str | None, list[str]] = defaultdict(list)
        self.by_trouble: defaultdict[str, list[str]] = defaultdict(list)
        # These also cover routines that an error or a limit paused, which may be resumed.
        self.models_in_use: defaultdict[ModelSpec, list[str]] = defaultdict(list)
        self.destinations_in_use: dict[str, None] = {}
        self.outside: list[str] = []  # those that an outside agent answers
        self.sandboxed: list[str] = []

    def count(self, routine: Routine) -> None:
        spec, state = routine.spec, routine.state
        models = dict.fromkeys(spec.agent.models)
        if state.status == "active" or state.reason not in ("external_pause", routines.DAMAGED):
            for model in models:
                self.models_in_use[model].append(spec.name)
            self.destinations_in_use |= dict.fromkeys(spec.notify)
            if spec.agent.exec or spec.agent.acp:
                self.outside.append(spec.name)
            if spec.agent.workspace and spec.agent.workspace.sandbox:
                self.sandboxed.append(spec.name)
        if state.status != "active":
            self.paused += 1
            if state.reason != "external_pause":
                trouble = routines.DAMAGED if state.reason == routines.DAMAGED else "halted"
                self.by_trouble[trouble].append(spec.name)
            return
        self.active += 1
        for model in models:
            self.by_model[model].append(spec.name)
        for destination in spec.notify or [None]:
            self.by_destination[destination].append(spec.name)
        if not (spec.notify or spec.replica or spec.is_follow_up):
            self.to_give_a_destination = self.to_give_a_destination or spec.name
        if state.streak:
            self.by_trouble["failing"].append(spec.name)
        if not any(can_run(worker, spec) for worker in self.workers):
            self.by_trouble["unattended"].append(spec.name)


async def _store(services: Services) -> list[Finding]:
    backend = services.store.backend
    if not isinstance(backend, Sqlite):
        return [Finding("store", "ok", f"{backend.location} answers.")]
    return await in_thread(lambda: list(_file(backend.path)))


def _file(path: Path) -> Iterator[Finding]:
    if not path.exists():
        yield Finding("store", "ok", f"{path} does not exist yet. The first routine makes it.")
        return
    stats = {part: part.stat() for part in files.parts(path)}
    if faults := files.faults(path):
        cause = " ".join("; ".join(faults).split())
        yield Finding("store", "problem", f"{path} is damaged: {cause}. Restore a backup.")
    else:
        size = sum(stat.st_size for stat in stats.values()) / 1e6
        yield Finding("store", "ok", f"{path}, {size:,.1f} MB, passes the integrity check.")
    if exposed := [str(part) for part, stat in stats.items() if stat.st_mode & 0o077]:
        text = "Other users can read or write the store."
        yield Finding("store", "problem", text, f"chmod 600 {shlex.join(exposed)}")


def _workers(survey: Survey) -> Iterator[Finding]:
    for worker in survey.workers:
        only = f", only for {worker.conversation}" if worker.conversation else ""
        where = f"process {worker.pid} on {worker.host}, {worker.driver} driver{only}"
        text = f"{worker.name or worker.id} is alive ({where}), with {worker.running} running."
        yield Finding("workers", "ok", text)
    if unattended := survey.by_trouble["unattended"]:
        lack = "No worker that is running can run" if survey.workers else "No worker is running for"
        yield Finding("workers", "problem", f"{lack} {some(unattended)}.", "wakeful worker")
    elif not survey.workers:
        yield Finding("workers", "ok", "No worker is running, and no routine needs one.")


async def _temporal(services: Services, survey: Survey) -> list[Finding]:
    settings = services.settings
    if not settings.temporal:
        if not any(worker.driver == "temporal" for worker in survey.workers):
            return []
        text = "Workers use Temporal, which was not asked, since WAKEFUL_TEMPORAL is not set here."
        return [Finding("temporal", "warning", text)]
    try:
        from wakeful.runtime.worker.temporal.driver import check_temporal

        await check_temporal(services)
    except UsageError as error:
        return [Finding("temporal", "problem", str(error))]
    where = f"Temporal at {settings.temporal}"
    return [Finding("temporal", "ok", f"{where} answers, in {settings.temporal_namespace}.")]


def _keys(services: Services, survey: Survey) -> Iterator[Finding]:
    if not survey.by_model:
        yield Finding("keys", "ok", "No active routine needs a key from this environment.")
        if not (survey.active or services.registry.given or services.settings.model):
            try:
                default_model()
            except UsageError as error:
                yield Finding("keys", "warning", str(error))
    for model, names in survey.by_model.items():
        try:
            missing, variable = missing_key(model), key_variable(model)
        except UsageError as error:
            yield _unset("keys", services, survey, f"{model.name}, for {some(names)}: {error}")
            continue
        if missing:
            yield _unset(
                "keys", services, survey, f"{missing} is not set, and {some(names)} needs it."
            )
        elif variable and os.environ.get(variable):
            yield _set("keys", services, {variable}, f"{variable} is set, for {model.name}.")
        else:
            yield Finding("keys", "ok", f"{model.name} needs no key from Wakeful.")


def _retired_models(services: Services, survey: Survey) -> Iterator[Finding]:
    settings, today = services.settings, to_datetime(services.clock.now()).date()
    for model, names in survey.models_in_use.items():
        if not (sentence := retired(model, today)):
            continue
        text = f"{sentence} Pinned to it: {some(names)}. Change each with `wakeful edit`."
        vendor = VENDORS.get(model.name.partition(":")[0])
        if vendor and model.base_url and not same_host(model.base_url, vendor.base_url):
            yield Finding("models", "warning", f"{text} {mask(model.base_url)} may still serve it.")
        else:
            yield Finding("models", "problem", text)
    for name in dict.fromkeys([settings.model, *settings.fallback, settings.judge_model]):
        if name and (sentence := retired(name, today)):
            yield Finding("models", "warning", f"{sentence} The settings give it to new routines.")


def _proxies() -> Iterator[Finding]:
    if problems := proxy_problems():
        yield from (Finding("proxy", "problem", text) for text in problems)
    elif configured():
        yield Finding("proxy", "ok", "A proxy is set, and its URL is well formed.")


async def _sandbox(survey: Survey) -> list[Finding]:
    try:
        await require_sandbox()
    except SandboxError as error:
        if survey.sandboxed:
            return [Finding("sandbox", "problem", f"{some(survey.sandboxed)} cannot run. {error}")]
        return [Finding("sandbox", "ok", f"No routine uses --sandbox. {error}")]
    return [Finding("sandbox", "ok", "It works: a test command could not read or write outside.")]


def _destinations(services: Services, survey: Survey) -> Iterator[Finding]:
    every = dict.fromkeys([*services.settings.notify, *filter(None, survey.by_destination)])
    sound, needed = [], set()
    for url in every:
        try:
            if not url.startswith((CALLABLE_PREFIX, FRONTEND_PREFIX)):
                check_destination(url)
        except UsageError as error:
            if variables_in(url) - os.environ.keys():
                yield _unset("destinations", services, survey, f"{mask(url)}: {error}")
            else:
                yield Finding("destinations", "problem", str(error))
        else:
            sound.append(mask(url))
            needed |= variables_in(url)
    if sound:
        yield _set("destinations", services, needed, f"Well formed: {some(sound)}.")
    if silent := survey.by_destination[None]:
        text = f"No destination, so reports go only to the log: {some(silent)}."
        name = survey.to_give_a_destination
        yield Finding("destinations", "warning", text, name and f"wakeful edit {name} --notify URL")
    elif not every:
        yield Finding("destinations", "ok", "None is set, and no routine needs one.")


def _unset(check: str, services: Services, survey: Survey, text: str) -> Finding:
    """Return the finding for a variable that this process lacks."""
    text += f" Put it in {services.settings.home / 'env'}."
    if survey.workers:
        return Finding(check, "warning", f"{text} The worker that is running may have it.")
    return Finding(check, "problem", text)


def _set(check: str, services: Services, variables: set[str], text: str) -> Finding:
    """Return the finding for variables that are set: a warning unless the `env` file has them."""
    if only_here := sorted(variables - env_file_names(services.settings.home)):
        file = services.settings.home / "env"
        text += f" A worker started elsewhere will lack {some(only_here)} unless {file} has it."
    return Finding(check, "warning" if only_here else "ok", text)


def _overdue(tx: Tx) -> Finding:
    if names := [routine.spec.name for routine in overdue(tx, limit=_NAMED + 1)]:
        text = f"Overdue: {', '.join(names[:_NAMED])}{' and more' if names[_NAMED:] else ''}."
        return Finding("overdue", "problem", text, f"wakeful why {names[0]}")
    return Finding("overdue", "ok", "No routine is overdue.")


def _outbox(tx: Tx) -> Finding:
    counts = outbox.unsent_counts(tx)
    for send in outbox.find_sends(tx, 1, status="dead"):
        text = f"Dead letters: {counts['dead']}. The newest is {send.report.id}. {send.error}"
        return Finding("dead_letters", "problem", text, "wakeful resend")
    if failing := outbox.failing(tx):
        text = f"No dead letters, but sends are being retried: {counts['pending']}. {failing.error}"
        return Finding("dead_letters", "warning", text)
    unsent = f" Reports waiting to be sent: {counts['pending']}." if counts["pending"] else ""
    return Finding("dead_letters", "ok", f"No dead letters.{unsent}")


def _approvals(tx: Tx) -> Finding:
    if waiting := [each.id for each in approvals.pending(tx)]:
        text = f"Waiting for an answer: {some(waiting)}."
        return Finding("approvals", "warning", text, "wakeful approvals")
    return Finding("approvals", "ok", "No approval is waiting.")


def _routines(survey: Survey) -> Iterator[Finding]:
    yield Finding("routines", "ok", f"{survey.active:,} active, {survey.paused:,} paused.")
    troubles: list[tuple[str, Literal["warning", "problem"], str]] = [
        (routines.DAMAGED, "problem", "Damaged"),
        ("failing", "warning", "Failing"),
        ("halted", "warning", "Paused, though not by a person"),
    ]
    for trouble, level, words in troubles:
        if names := survey.by_trouble[trouble]:
            yield Finding("routines", level, f"{words}: {some(names)}.", f"wakeful why {names[0]}")
