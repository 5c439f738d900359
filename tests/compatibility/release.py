"""The released 0.1.0, unpacked from this clone's history and run in child processes."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.shell import Child

COMMIT = "d259a17"

# Several command lines share one process, since starting Python costs more than they do.
_RUN_EACH = """
import contextlib, io, json, sys
import wakeful
from wakeful.cli.main import main

source, lines, printed = sys.argv[1], json.loads(sys.argv[2]), []
assert wakeful.__file__.startswith(source), wakeful.__file__
for line in lines:
    with contextlib.redirect_stdout(io.StringIO()) as out:
        code = main(line)
    assert code == 0, (line, code)
    printed.append(out.getvalue())
print(json.dumps(printed))
"""


class Release:
    def __init__(self, folder):
        """Unpack it into the folder, or skip the test if the clone lacks the commit."""
        root = Path(__file__).parents[2]
        archive = subprocess.run(["git", "archive", COMMIT, "src"], cwd=root, capture_output=True)
        if archive.returncode:
            reason = f"this clone lacks the release's commit {COMMIT} (git fetch --unshallow)"
            (pytest.fail if os.environ.get("REQUIRE_SERVERS") == "1" else pytest.skip)(reason)
        subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
        self._source = str(folder / "src")

    def env(self):
        """Return this process's environment, changed so that Python imports the release."""
        return {**os.environ, "PYTHONPATH": self._source, "PYTHONDONTWRITEBYTECODE": ""}

    def run(self, *lines):
        """Run each command line, a list of words, and return what each printed."""
        words = [[str(word) for word in line] for line in lines]
        return python("-c", _RUN_EACH, self._source, json.dumps(words), env=self.env())

    def worker(self):
        return Child("worker", env=self.env())


def python(*arguments, env=None):
    """Run Python, and return the JSON that it printed."""
    command = [sys.executable, *arguments]
    ran = subprocess.run(command, env=env, capture_output=True, text=True, timeout=60)
    assert ran.returncode == 0, ran.stderr
    return json.loads(ran.stdout)
