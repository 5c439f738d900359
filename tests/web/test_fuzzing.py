import asyncio
import os
import sys
from pathlib import Path

import pytest

from tests.support.runtimes import scripted
from tests.support.web import TOKEN, listening
from wakeful import ConflictError, Loop, Runtime
from wakeful.runtime.worker.worker import Worker

pytestmark = pytest.mark.slow

EXAMPLES = os.environ.get("FUZZ_EXAMPLES", "4")
# Most operations are aimed at a routine that exists, and so it must not be removed.
CONFIG = """
[[operations]]
include-operation-id = "remove_routine"
parameters = { "path.name" = "deploy" }

[[operations]]
include-path-regex = "/routines/.name."
exclude-operation-id = "remove_routine"
parameters = { "path.name" = "known" }
"""


async def test_schemathesis_finds_no_server_error(monkeypatch, tmp_path):
    async def refuse(*_, **__):
        raise ConflictError("Nothing runs here.")

    async with Runtime(scripted("fine")) as runtime, listening(runtime) as address:
        await runtime.add(Loop("look", every="5m", name="known"))
        await runtime.fire("known", wait=True)
        # Generated routines hold commands and URLs. This runtime does not serve, and from here
        # on a caller that waits cannot drive it either.
        monkeypatch.setattr(Worker, "until", refuse)
        monkeypatch.delattr(Worker, "start")
        (tmp_path / "schemathesis.toml").write_text(CONFIG)
        process = await asyncio.create_subprocess_exec(
            Path(sys.executable).with_name("schemathesis"),
            *("run", f"{address}/openapi.json", "--header", f"Authorization: Bearer {TOKEN}"),
            *("--checks", "not_a_server_error,response_schema_conformance"),
            *("--phases", "examples,fuzzing", "--seed", "1", "--max-examples", EXAMPLES),
            *("--exclude-path-regex", "/events|/healthz"),  # one never ends, and one's 503 is right
            *("--suppress-health-check", "all", "--no-color"),
            cwd=tmp_path,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.STDOUT,
        )
        try:
            output = (await process.communicate())[0].decode()
        finally:
            if process.returncode is None:
                process.kill()
    print(output)
    assert process.returncode == 0
