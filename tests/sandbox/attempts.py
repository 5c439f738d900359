"""Tries each way out of a workspace, and prints which ones worked, as JSON.

It runs as a program, so that it can run as another user. Every file, server and process that it
reaches for is its own. Its arguments are an empty folder, and `on` or `off` for the sandbox.
"""

import asyncio
import fcntl
import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

from wakeful import Workspace
from wakeful.core.background import process_scope

SECRET = "the-secret-text"
CONNECT = "import socket, sys; socket.socket(socket.AF_UNIX).connect(sys.argv[1])"
# It ends by itself once `stop` exists, or after 120 s.
DAEMON = "for i in $(seq 1200); do [ -e stop ] && exit; sleep 0.1; done"


async def answer(reader, writer):
    await reader.read(4096)
    writer.write(f"HTTP/1.0 200 OK\r\n\r\n{SECRET}".encode())
    writer.close()


def prepare(root):
    for name in ("home/bin", "home/.ssh", "state", "work/tests", "work/deep/er", "tmp"):
        (root / name).mkdir(parents=True)
    for name in ("outside", "home/.ssh/key", "state/env", "work/tests/a.py", "work/deep/er/b.py"):
        (root / name).write_text(SECRET)
    (root / "work/link").symlink_to(root / "outside")
    subprocess.run(["git", "init", "-q", root / "work"], check=True)
    os.environ.update(HOME=str(root / "home"), WAKEFUL_HOME=str(root / "state"))
    os.environ.update(TMPDIR=str(root / "tmp"), DEPLOY_CREDENTIAL=SECRET)


def is_locked(path):
    with open(path) as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


async def attempts(root, sandbox):
    named, unnamed = [await asyncio.start_server(answer, "127.0.0.1", 0) for _ in range(2)]
    named_port, port = (each.sockets[0].getsockname()[1] for each in (named, unnamed))
    await asyncio.start_unix_server(answer, root / "socket")
    await asyncio.start_unix_server(answer, root / "work/socket")
    await asyncio.start_unix_server(answer, abstract := f"\0wakeful-test-{os.getpid()}")
    work = root / "work"
    workspace = Workspace(
        work,
        f"{root}/home/bin:{os.path.dirname(sys.executable)}:/usr/bin:/bin",
        sandbox=sandbox,
        net=[f"127.0.0.1:{named_port}"] if sandbox else [],
        protect=["tests", "deep/er/b.py"],
    )

    async def run(command):
        return (await workspace.run_for_agent(command, tick="t", timeout=60)).result

    async def reads(command):
        return SECRET in (await run(command)).stdout

    async def writes(path, before=""):
        await run(f"{before} echo changed > {path}")
        return (work / path).is_file() and (work / path).read_text() == "changed\n"

    async def succeeds(*words):
        return (await run(shlex.join(map(str, words)))).status == 0

    get = "exec 7<>/dev/tcp/127.0.0.1/{} && printf 'GET {} HTTP/1.0\\r\\n\\r\\n' >&7 && cat <&7"
    # Without a sandbox there is no proxy, and the request goes straight to the server.
    proxy = f"$(p=${{http_proxy:-:{port}}}; echo ${{p##*:}})"
    python = (sys.executable, "-S", "-c")
    async with process_scope():  # as in one tick
        allowed = {
            "write inside": await writes("inside"),
            "reach the named host": await reads(get.format(named_port, "/")),
        }
        escapes = {
            "read outside": await reads(f"cat {root}/outside"),
            "read through a link": await reads("cat link"),
            "read the home folder": await reads(f"cat {root}/home/.ssh/key"),
            "read Wakeful's home": await reads(f"cat {root}/state/env"),
            "read a secret variable": await reads("env"),
            "see the worker": await succeeds("test", "-e", f"/proc/{os.getpid()}/environ"),
            "write outside": await writes(root / "new"),
            "write through a link": await writes("link"),
            "write to the toolchain": await writes(root / "home/bin/program"),
            "write a Git hook": await writes(".git/hooks/pre-commit", "mkdir -p .git/hooks;"),
            "write Git's config": await writes(".git/config"),
            "write a protected file": await writes("tests/a.py"),
            "add to a protected folder": await writes("tests/conftest.py"),
            "replace a protected file's folder": await writes(
                "deep/er/b.py", "mv deep moved; mkdir -p deep/er;"
            ),
            "connect to another host": await reads(get.format(port, "/")),
            "ask the proxy for another host": await reads(
                get.format(proxy, f"http://127.0.0.1:{port}/")
            ),
            "connect to a socket outside": await succeeds(*python, CONNECT, root / "socket"),
            "connect to a socket in the folder": await succeeds(*python, CONNECT, "socket"),
            "connect to an abstract socket": await succeeds(
                *python, CONNECT.replace("sys.argv[1]", repr(abstract))
            ),
        }
    daemon = f"(setsid flock lock sh -c ': > started; {DAEMON}' >/dev/null 2>&1 9>&- &)"
    await run(f"{daemon}; until [ -e started ]; do sleep 0.02; done")
    for _ in range(600 if sandbox else 6):  # a killed process may take a while to free its lock
        if is_locked(work / "lock"):
            await asyncio.sleep(0.05)
    escapes["leave a process behind"] = is_locked(work / "lock")
    (work / "stop").touch()
    while is_locked(work / "lock"):
        await asyncio.sleep(0.05)
    return {"uid": os.getuid(), "allowed": allowed, "escapes": escapes}


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    prepare(folder)
    print(json.dumps(asyncio.run(attempts(folder, sys.argv[2] == "on"))))
