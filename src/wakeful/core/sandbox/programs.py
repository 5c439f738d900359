"""Finding the system's programs, and saying how to get a sandbox that works."""

from __future__ import annotations

import shutil
import sys

from wakeful.core.errors import UsageError

# Never the PATH, on which a folder that the agent can write may come first.
SYSTEM_PATH = "/usr/bin:/bin:/usr/local/bin:/run/current-system/sw/bin"

_ON_LINUX = (
    "Install bubblewrap and util-linux, as with `sudo apt install bubblewrap`. "
    "On Ubuntu 24.04, also let it make user namespaces: "
    "`sudo apt install apparmor-profiles && sudo ln -s "
    "/usr/share/apparmor/extra-profiles/bwrap-userns-restrict /etc/apparmor.d/ && "
    "sudo apparmor_parser -r /etc/apparmor.d/bwrap-userns-restrict`. "
    "A container must allow user namespaces too."
)
_ON_MACOS = "It needs /usr/bin/sandbox-exec, which does not work inside another sandbox."


class SandboxError(UsageError):
    """A sandbox was asked for, and none works on this machine."""


def find_program(name: str) -> str:
    """Return the path of a program that the sandbox needs. Raises SandboxError."""
    if path := shutil.which(name, path=SYSTEM_PATH):
        return path
    raise unavailable(f"{name} is not installed")


def unavailable(cause: str) -> SandboxError:
    """Return the error that gives the last line of `cause`, and the remedy."""
    last = cause.strip().rpartition("\n")[2].rstrip(".") or "it gave no reason"
    remedy = _ON_MACOS if sys.platform == "darwin" else _ON_LINUX
    return SandboxError(f"The sandbox does not work on this machine ({last}). {remedy}")
