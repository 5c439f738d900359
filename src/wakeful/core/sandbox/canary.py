"""Proving that the sandbox confines a command on this machine, before any real one runs."""

from __future__ import annotations

import os
from functools import partial
from pathlib import Path

from wakeful.core.process import run_command
from wakeful.core.sandbox import programs
from wakeful.core.sandbox.discovery import discover
from wakeful.core.sandbox.launch import open_sandbox, private_folder
from wakeful.core.threads import in_thread

_SECONDS = 60
# $1 is readable in the sandbox, so the write fails for lack of access and not of a folder.
_SCRIPT = ': > inside; (: > "$1/outside") 2>/dev/null; read -r line < "$2" && echo "$line"'
_proven: set[str] = set()  # by where the programs were looked for


async def require_sandbox() -> None:
    """Raise SandboxError unless a sandboxed command can write inside, and reach nothing outside.

    Success is remembered for the life of the process. After a failure the next call tries again.
    """
    if programs.SYSTEM_PATH in _proven:
        return
    async with private_folder() as folder:
        work, readable, private = (Path(folder, name) for name in ("work", "readable", "private"))
        work.mkdir()
        readable.mkdir()
        private.write_text("private\n")
        env = {"PATH": os.pathsep.join([str(readable), os.defpath])}
        layout = await in_thread(partial(discover, str(work), env, lambda _: False))
        async with open_sandbox(layout, ()) as sandbox:
            script = ["/bin/sh", "-c", _SCRIPT, "sh", str(readable), str(private)]
            argv, env = sandbox.confine(script, env, str(work))
            result = await run_command(argv, cwd=str(work), env=env, timeout=_SECONDS)
        if (readable / "outside").exists():
            raise programs.unavailable("a test command could write outside it")
        if result.stdout:
            raise programs.unavailable("a test command could read outside it")
        if not (work / "inside").exists():
            raise programs.unavailable(result.stderr)
    _proven.add(programs.SYSTEM_PATH)
