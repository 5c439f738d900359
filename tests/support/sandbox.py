"""Skipping a test on a machine with no working sandbox."""

import asyncio
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import pytest

from wakeful.core.sandbox.canary import require_sandbox
from wakeful.core.sandbox.programs import SandboxError


@cache
def _lack():
    if sys.platform != "linux":
        return "The sandbox tests need Linux and bubblewrap."
    with ThreadPoolExecutor(1) as thread:  # the test may have an event loop running
        error = thread.submit(asyncio.run, require_sandbox()).exception()
    if error and not isinstance(error, SandboxError):
        raise error
    return error and str(error)


def need_sandbox():
    """Skip the test, saying why, unless the sandbox works. Under `.ci/run`, fail it instead."""
    if reason := _lack():
        (pytest.fail if os.environ.get("REQUIRE_SERVERS") == "1" else pytest.skip)(reason)
