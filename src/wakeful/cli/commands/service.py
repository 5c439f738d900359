"""`service`: have systemd or launchd keep a worker running."""

from __future__ import annotations

import asyncio
import os
import shlex
import sys
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from wakeful.cli.echo import variables_needed
from wakeful.cli.main import COMMANDS
from wakeful.cli.output import note, open_runtime, show, warn
from wakeful.cli.parser import load_command, to_parser
from wakeful.cli.service_files import LABEL, SIGNATURE, UNIT, Service, launchd_agent, systemd_unit
from wakeful.core.errors import UsageError, WakefulError
from wakeful.core.process import ProcessResult, run_command
from wakeful.core.settings import Settings, describe_settings, env_file_names
from wakeful.core.text import mask
from wakeful.models.resolve import key_variable, missing_key
from wakeful.routines.spec import RoutineSpec

_UNLOAD_POLL = 0.5


async def service(
    command: Annotated[
        list[str] | None,
        Argument(metavar="[-- COMMAND]", help="worker (the default) or serve, with its flags."),
    ] = None,
    install: Annotated[bool, Option("--install", help="Install it, and start it.")] = False,
    manager: Annotated[
        Literal["systemd", "launchd"] | None,
        Option("--manager", help="By default launchd on macOS, and else systemd."),
    ] = None,
) -> None:
    """Print a systemd user unit or a launchd agent for the worker, and check what it needs."""
    command = _checked(command or ["worker"])
    async with open_runtime(looking=not install) as runtime:
        live = runtime.internal.routines.live()
        needed = {name async for each in live for name in _needed(each.spec)}
    settings = runtime.internal.settings
    # -P keeps the folder that the service starts in off the import path.
    words = [sys.executable, "-P", "-m", "wakeful", *command]
    described = Service(words, settings.home, _variables(settings), settings.drain)
    if (manager or ("launchd" if sys.platform == "darwin" else "systemd")) == "launchd":
        await (_install_agent if install else _print_agent)(described)
    else:
        await (_install_unit if install else _print_unit)(described)
        await _check_lingering()
    _check_env_file(settings, needed, described)


def _checked(command: list[str]) -> list[str]:
    """Return the worker's flags, checked now so that a mistake cannot cause endless restarts."""
    name, *flags = command
    if name not in ("worker", "serve"):
        raise UsageError(f"A service runs worker or serve, not {name[:60]!r}.")
    (target,) = (at for section in COMMANDS.values() for each, at, _ in section if each == name)
    function = load_command(target)
    assert callable(function)
    if to_parser(function).make_context(f"wakeful {name}", flags).params["flag_db"]:
        raise UsageError("Give --db to `wakeful service` itself, so that it checks that store.")
    return command


def _variables(settings: Settings) -> dict[str, str]:
    variables = {"WAKEFUL_HOME": str(settings.home)}
    chosen_here = os.environ.get("WAKEFUL_DB") and mask(settings.db) == settings.db
    return {**variables, "WAKEFUL_DB": settings.db} if chosen_here else variables


def _needed(spec: RoutineSpec) -> set[str]:
    """Return the variables that the routine needs, or would get in this shell."""
    models = spec.agent.models
    try:
        spare_keys = {key_variable(model) for model in models if not missing_key(model)}
        names = variables_needed(spec)
    except UsageError as error:
        warn(f"{spec.name}: {error}")
        return set()
    return names - ({"WAKEFUL_WEBHOOK_SECRET", *spare_keys} - os.environ.keys())


def _check_env_file(settings: Settings, needed: set[str], service: Service) -> None:
    """Check that the env file has the variables that the service needs."""
    path = settings.home / "env"
    chosen = {f"WAKEFUL_{key.upper()}" for key in describe_settings()} - {"WAKEFUL_MODEL"}
    needed |= {name for name in chosen if os.environ.get(name)}
    if missing := sorted(needed - service.variables.keys() - env_file_names(settings.home)):
        warn(
            f"The service will not have {', '.join(missing)}. Put each in {path} as NAME=value, "
            f"and keep that file to yourself: chmod 600 {shlex.quote(str(path))}"
        )
    elif not path.exists():
        note(f"There is no {path}. No stored routine needs it yet, but keys belong there.")


# systemd


async def _print_unit(service: Service) -> None:
    show(systemd_unit(service).rstrip())


async def _install_unit(service: Service) -> None:
    config = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
    _write(config / "systemd/user" / UNIT, systemd_unit(service))
    for words in (["daemon-reload"], ["enable", UNIT], ["restart", UNIT]):
        await _require("systemctl", "--user", *words)
    note(f"It is started. Its log: journalctl --user -u {UNIT}")


async def _check_lingering() -> None:
    asked = await _run("loginctl", "show-user", str(os.getuid()), "--property=Linger")
    if "Linger=yes" not in asked.stdout:
        state = "is off" if "Linger=no" in asked.stdout else "could not be checked"
        warn(
            f"Lingering {state}. Without it the service stops when you log out, and does not "
            "start at boot. Run: loginctl enable-linger"
        )


# launchd


async def _print_agent(service: Service) -> None:
    show(launchd_agent(service).rstrip())


async def _install_agent(service: Service) -> None:
    path, domain = Path.home() / "Library/LaunchAgents" / f"{LABEL}.plist", f"gui/{os.getuid()}"
    _write(path, launchd_agent(service))
    service.home.mkdir(mode=0o700, parents=True, exist_ok=True)  # for the log
    await _run("launchctl", "bootout", f"{domain}/{LABEL}")  # it fails if none is loaded
    for _ in range(round(service.stop_timeout / _UNLOAD_POLL)):  # it returns before the end
        if (await _run("launchctl", "print", f"{domain}/{LABEL}")).status != 0:
            break
        await asyncio.sleep(_UNLOAD_POLL)
    await _require("launchctl", "bootstrap", domain, str(path))
    note(f"It is started, and runs while you are logged in. Its log: {service.home / 'worker.log'}")


def _write(path: Path, text: str) -> None:
    if path.exists() and SIGNATURE.encode() not in path.read_bytes():
        raise UsageError(f"{path} was not written by this command. Move it away first.")
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.new")
    draft.touch(mode=0o600)  # a --ping URL is a secret
    draft.write_text(text, encoding="utf-8")
    draft.replace(path)
    note(f"Wrote {path}")


async def _run(*words: str) -> ProcessResult:
    return await run_command(shlex.join(words), cwd=None, env=os.environ, timeout=600)


async def _require(*words: str) -> None:
    result = await _run(*words)
    if result.status != 0:
        cause = result.stderr.strip() or f"exit status {result.status}"
        raise WakefulError(f"The file is written, but `{shlex.join(words)}` failed: {cause}")
