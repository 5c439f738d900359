"""Running `wakeful` as a user does: in this process, which is quick, or as a child.

    ran = wakeful("list", "--json")              # ran.code, .out, .err, .json, .lines
    ran = wakeful("run", "-", stdin="Hi", env=provider.env())
    with Child("worker", env=provider.env()) as worker:
        worker.wait_for("Working")               # on its standard output or error
        worker.signal(signal.SIGTERM)
        assert worker.finish().code == 0

`wakeful` runs an event loop of its own, so call it from a plain test, not an async one. A Child
that still runs when its block ends is killed. `eventually(look)` polls for what a child does.
"""

import io
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from unittest import mock

from wakeful.cli.main import main


@dataclass
class Ran:
    code: int
    out: str
    err: str

    @property
    def json(self):
        assert self.code == 0, self.err
        return json.loads(self.out)

    @property
    def lines(self):
        """Standard output, read as a JSON value on each line."""
        return [json.loads(line) for line in self.out.splitlines()]

    def refusal(self):
        """The one line of a command that was refused as bad usage."""
        assert (self.code, self.out, self.err.count("\n")) == (2, "", 1), self
        return self.err.strip()


def wakeful(*arguments, stdin="", env=None):
    """Run a command here. `env` adds variables, and the environment is restored afterwards."""
    out, err = io.StringIO(), io.StringIO()
    typed = io.TextIOWrapper(io.BytesIO(stdin.encode() if isinstance(stdin, str) else stdin))
    with (
        mock.patch.dict(os.environ, env or {}),
        mock.patch.object(sys, "stdin", typed),
        redirect_stdout(out),
        redirect_stderr(err),
    ):
        code = main([str(each) for each in arguments])
    return Ran(code, out.getvalue(), err.getvalue())


def eventually(look, timeout=60):
    """The first true value that `look` gives."""
    deadline = time.monotonic() + timeout
    while not (found := look()):
        assert time.monotonic() < deadline, f"it did not happen within {timeout} s"
        time.sleep(0.05)
    return found


class Child:
    """`wakeful` as a process of its own. `env` is its whole environment; by default, this one."""

    def __init__(self, *arguments, env=None, cwd=None):
        self._out, self._err = (tempfile.TemporaryFile("a+b") for _ in range(2))  # noqa: SIM115
        self.process = subprocess.Popen(
            [sys.executable, "-m", "wakeful", *map(str, arguments)],
            stdin=subprocess.DEVNULL,
            stdout=self._out,
            stderr=self._err,
            env=env,
            cwd=cwd,
            start_new_session=True,
            # Under nohup the child would inherit an ignored SIGHUP.
            preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL),
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()
        self._out.close()
        self._err.close()

    @property
    def out(self):
        return _contents(self._out)

    @property
    def err(self):
        return _contents(self._err)

    def wait_for(self, text, timeout=60):
        def look():
            has_ended = self.process.poll() is not None
            found = text in self.out or text in self.err
            assert found or not has_ended, f"it ended without {text!r}:\n{self.out}{self.err}"
            return found

        eventually(look, timeout)

    def signal(self, number):
        self.process.send_signal(number)

    def kill(self):
        """kill -9, of this process alone."""
        self.process.kill()
        self.process.wait()

    def finish(self, timeout=60):
        """Wait for it to end by itself."""
        return Ran(self.process.wait(timeout), self.out, self.err)


def _contents(file):
    return os.pread(file.fileno(), os.fstat(file.fileno()).st_size, 0).decode(errors="replace")
