"""The files that tell systemd and launchd how to keep a worker running. No I/O."""

from __future__ import annotations

import math
import plistlib
import re
from pathlib import Path
from typing import NamedTuple

from wakeful.core.errors import UsageError

UNIT = "wakeful.service"
LABEL = "wakeful"
SIGNATURE = "Written by `wakeful service`"

_RESTART_DELAY = 5
_HANDING_BACK = 25  # after the drain, the worker still ends children and gives its leases back


class Service(NamedTuple):
    command: list[str]
    home: Path
    variables: dict[str, str]  # never a secret: the worker reads those from the env file
    drain: float

    @property
    def stop_timeout(self) -> int:
        return math.ceil(self.drain) + _HANDING_BACK


def systemd_unit(service: Service) -> str:
    _check(service)
    program, *arguments = service.command
    if re.search(r"""["'\\]""", program):
        raise UsageError(f"systemd cannot run {program}: its path holds a quote or a backslash.")
    words = [program, *(argument.replace("$", "$$") for argument in arguments)]
    variables = (f"Environment={_quoted(f'{k}={v}')}" for k, v in service.variables.items())
    lines = [
        f"# {SIGNATURE}. Keys belong in the env file in WAKEFUL_HOME.",
        "[Unit]",
        "Description=Wakeful worker",
        "StartLimitIntervalSec=0",  # otherwise systemd gives up, and tells nobody
        "",
        "[Service]",
        f"ExecStart={' '.join(map(_quoted, words))}",
        *variables,
        "Restart=on-failure",
        f"RestartSec={_RESTART_DELAY}",
        "KillMode=mixed",  # SIGTERM for the worker alone, so that its tools may finish
        f"TimeoutStopSec={service.stop_timeout}",
        "",
        "[Install]",
        "WantedBy=default.target",
    ]
    return "\n".join(lines) + "\n"


def launchd_agent(service: Service) -> str:
    _check(service)
    log = str(service.home / "worker.log")
    agent = {
        "Label": LABEL,
        "Comment": SIGNATURE,
        "ProgramArguments": service.command,
        "EnvironmentVariables": service.variables,
        "RunAtLoad": True,
        "KeepAlive": {"SuccessfulExit": False},
        "ThrottleInterval": _RESTART_DELAY,
        "ExitTimeOut": service.stop_timeout,
        "StandardOutPath": log,
        "StandardErrorPath": log,
    }
    return plistlib.dumps(agent, sort_keys=False).decode()


def _check(service: Service) -> None:
    for word in (*service.command, *service.variables.values()):
        if not word.isprintable():
            raise UsageError(f"{word[:200]!r} holds a character that a service's file cannot.")


def _quoted(word: str) -> str:
    word = word.replace("%", "%%")
    if re.fullmatch(r"[\w@%+=:,./-]+", word, re.ASCII):
        return word
    return '"' + word.replace("\\", "\\\\").replace('"', '\\"') + '"'
