"""Starting commands in a sandbox."""

from __future__ import annotations

import os
import shutil
import sys
import tempfile
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial

from wakeful.core.logs import log
from wakeful.core.sandbox import bubblewrap, network, seatbelt, variables
from wakeful.core.sandbox.hosts import loopback_ports
from wakeful.core.sandbox.layout import Layout
from wakeful.core.sandbox.network import Network
from wakeful.core.sandbox.programs import find_program
from wakeful.core.threads import in_thread


@dataclass(frozen=True)
class Sandbox:
    """The files, network and temporary folder that some commands share."""

    layout: Layout
    net: Sequence[str]
    network: Network
    temporary: str

    def confine(
        self, argv: Sequence[str], env: Mapping[str, str], cwd: str
    ) -> tuple[list[str], dict[str, str]]:
        """Return the command line and the environment that run `argv` in the sandbox."""
        proxy = self.network.proxy_port
        if sys.platform == "darwin":
            ports = [*loopback_ports(self.net), *filter(None, [proxy])]
            profile = seatbelt.profile(self.layout, temporary=self.temporary, ports=ports)
            start, temporary = [find_program("sandbox-exec"), "-p", profile], self.temporary
        else:
            limits = bubblewrap.arguments(self.layout, temporary=self.temporary, cwd=cwd)
            start, temporary = [*self.network.enter, find_program("bwrap"), *limits], "/tmp"
        whole = {**env, **variables.own(temporary, proxy)}
        late = [f"{name}={whole.pop(name)}" for name in env if variables.LOADER.fullmatch(name)]
        # Through the shell, so that a missing program gives status 127 as it does outside.
        return [*start, "/usr/bin/env", *late, "/bin/sh", "-c", 'exec "$@"', "sh", *argv], whole


@asynccontextmanager
async def open_sandbox(layout: Layout, net: Sequence[str]) -> AsyncIterator[Sandbox]:
    """Open a sandbox with a new network and temporary folder. Raises SandboxError."""
    open_network = network.host_loopback if sys.platform == "darwin" else network.namespace
    async with open_network(net) as opened, private_folder() as temporary:
        yield Sandbox(layout, net, opened, temporary)


@asynccontextmanager
async def private_folder() -> AsyncIterator[str]:
    """Make a temporary folder with an empty home folder in it, and remove it after the block."""
    # The outer folder stays private even if a command changes the mode of the inner one.
    outer = os.path.realpath(tempfile.mkdtemp(prefix="wakeful-"))
    try:
        os.makedirs(f"{outer}/tmp/home")
        yield f"{outer}/tmp"
    finally:
        await in_thread(partial(_remove, outer))


def _remove(folder: str) -> None:
    """Remove a tree, read-only folders included, as Go leaves them. No link is followed."""
    try:
        for parent, names, _ in os.walk(folder):
            for path in (os.path.join(parent, name) for name in names):
                if not os.path.islink(path):
                    os.chmod(path, 0o700)
        shutil.rmtree(folder)
    except (OSError, RecursionError) as error:
        log.warning("The sandbox's temporary folder %s was not removed: %s", folder, error)
