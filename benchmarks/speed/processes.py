"""Each measurement gets a fresh process and folder, and each peer its own environment."""

import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from platformdirs import user_cache_path

HERE = Path(__file__).parent
_NO_PHONING_HOME = {
    "AGNO_TELEMETRY": "false",
    "DO_NOT_TRACK": "1",
    "LANGSMITH_TRACING": "false",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "PYDANTIC_AI_NO_BANNER": "1",
    "PYDANTIC_AI_NO_VERSION_CHECK": "1",
}


def python_of(peer):
    """The interpreter of a peer's environment, which is made on first use."""
    if peer == "wakeful":
        return sys.executable
    lines = [line.split() for line in (HERE / "peers.txt").read_text().splitlines()]
    packages = next(line[1:] for line in lines if line[0] == peer)
    folder = user_cache_path("wakeful-benchmarks") / peer
    python, stamp = folder / "bin" / "python", folder / "installed"
    if not stamp.exists() or stamp.read_text().split() != packages:
        print(f"Installing {peer} into {folder}", file=sys.stderr)
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", *packages], check=True)
        stamp.write_text(" ".join(packages))
    return str(python)


@contextmanager
def provider():
    with subprocess.Popen([sys.executable, HERE / "provider.py"], stdout=subprocess.PIPE) as server:
        try:
            yield server.stdout.readline().decode().strip()
        finally:
            server.terminate()


@contextmanager
def scratch():
    """In the cache, since the temporary folder may be in memory and a journal belongs on disk."""
    parent = user_cache_path("wakeful-benchmarks", ensure_exists=True)
    with tempfile.TemporaryDirectory(dir=parent) as folder:
        yield folder


def run(command, folder, **variables):
    own = {name: value for name, value in os.environ.items() if not name.startswith("WAKEFUL_")}
    own.pop("PYTHONDONTWRITEBYTECODE", None)
    env = own | _NO_PHONING_HOME | {"WAKEFUL_HOME": folder} | variables
    return subprocess.run(command, cwd=folder, env=env, stdout=subprocess.PIPE, check=True).stdout


def figures(peer, script, *arguments, folder=None, **variables):
    command = [python_of(peer), HERE / script, *map(str, arguments)]
    with scratch() as fresh:
        return json.loads(run(command, folder or fresh, **variables).splitlines()[-1])


def milliseconds(command, folder):
    start = time.perf_counter()
    run(command, folder)
    return (time.perf_counter() - start) * 1e3
