"""`wakeful` as real processes that start quickly: each is forked from one that has the imports."""

import multiprocessing
import os
import sys
import threading

_forking = multiprocessing.get_context("forkserver")
_forking.set_forkserver_preload(
    [
        __name__,
        "aiohttp",
        "genai_prices.data",
        "httpcore2",
        "openai",
        "wakeful.agents.build",
        "wakeful.agents.external.command",
        "wakeful.cli.parser",
        "wakeful.cli.commands.create",
        "wakeful.cli.commands.worker",
        "wakeful.models.openai",
        "wakeful.runtime.worker.worker",
        "wakeful.tools.builtin",
    ]
)


class Forked:
    """A command, or a function, in a process of its own. `before` runs there first.

    Its output comes through a pipe, which a limit on the size of files does not touch.
    """

    def __init__(self, *arguments, env=None, before=None):
        reading, writing = _forking.Pipe(duplex=False)
        env = dict(os.environ if env is None else env)
        self._process = _forking.Process(target=_run, args=(arguments, env, before, writing))
        self._process.start()
        writing.close()
        self.pid, self.output = self._process.pid, ""
        self._reader = threading.Thread(target=self._read, args=(reading,), daemon=True)
        self._reader.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()

    @property
    def lives(self):
        return self._process.is_alive()

    def kill(self):
        """kill -9, of this process alone."""
        if self.lives:
            self._process.kill()
        self._process.join()

    def finish(self, timeout=120):
        """Wait for it to end by itself, and give its exit code."""
        self._process.join(timeout)
        assert not self.lives, f"it still runs after {timeout} s:\n{self.output}"
        self._reader.join(timeout)
        return self._process.exitcode

    def _read(self, pipe):
        with pipe:
            while data := os.read(pipe.fileno(), 65536):
                self.output += data.decode(errors="replace")


def _run(arguments, env, before, pipe):
    from wakeful.cli.main import main

    os.dup2(pipe.fileno(), 1)
    os.dup2(pipe.fileno(), 2)
    os.environ.clear()
    os.environ.update(env)
    if before:
        before()
    first, *rest = arguments
    sys.exit(first(*rest) if callable(first) else main([str(each) for each in arguments]))
