"""Each limit on input, just under and far over, in a process that cannot hold what is far over."""

import asyncio
import http.client
import json
import re
import resource
import select
import sys
from functools import partial
from pathlib import Path

import pytest

from tests.faults.processes import Forked
from tests.support.shell import eventually, wakeful
from wakeful import At, Runtime, UsageError

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform != "linux", reason="it needs RLIMIT_AS and /proc"),
]

MB = 1_000_000
ROOM = 400 * MB  # of address space, most of which goes to the threads' stacks and arenas
FAR_OVER = 8000 * MB
OFF = {"mcpServers": {"one": {"command": "false", "disabled": True}}}


def cap_memory(stdin=None):
    used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used + ROOM,) * 2)
    if stdin:
        sys.stdin = Path(stdin).open()  # noqa: SIM115


def capped(*arguments, stdin=None):
    with Forked(*arguments, before=partial(cap_memory, stdin)) as command:
        return command.finish(), command.output


def assert_refused(outcome, cause):
    code, output = outcome
    assert (code, output.count("\n")) == (2, 1), output
    assert cause in output
    assert wakeful("list", "--json").json == []


def write(path, start, size):
    """A file of that size: padded with a comment, or if it is enormous, with a hole."""
    with path.open("w") as file:
        file.write(start if size == FAR_OVER else start.ljust(size))
        file.truncate(size)
    return path


def test_the_cap_is_too_small_for_what_is_far_over():
    code, output = capped(bytearray, 2 * ROOM)
    assert code == 1
    assert "MemoryError" in output


def test_a_prompt_may_have_a_megabyte(tmp_path):
    create = partial(capped, "at", "1h", "-", "--exec", "cat", "--name", "long", "--detach")
    assert_refused(create(stdin=write(tmp_path / "far", "x", FAR_OVER)), "limit of 1 MB")
    (prompt := tmp_path / "prompt").write_text("é" * (MB // 2) + "x")
    assert_refused(create(stdin=prompt), "limit of 1 MB")
    prompt.write_text("é" * (MB // 2))
    assert create(stdin=prompt)[0] == 0
    assert wakeful("show", "long", "--json").json["prompt"] == prompt.read_text()


def test_a_file_of_routines_may_have_ten_megabytes(tmp_path):
    assert wakeful("cron", "@daily", "--say", "Hello", "--name", "hello", "--detach").code == 0
    routines = wakeful("export").out + "#"
    assert wakeful("remove", "hello").code == 0
    for size in (FAR_OVER, 10 * MB + 1):
        assert_refused(capped("apply", write(tmp_path / "a.toml", routines, size)), "10 MB")
    assert capped("apply", write(tmp_path / "a.toml", routines, 10 * MB))[0] == 0
    assert wakeful("show", "hello", "--json").json["prompt"] == "Hello"


def test_the_settings_and_an_mcp_file_may_have_ten_megabytes(home, tmp_path):
    create = ("at", "1h", "Look", "--model", "ollama:any", "--detach")
    assert_refused(capped(*create, "--mcp", write(tmp_path / "m.json", "{", FAR_OVER)), "10 MB")
    write(home / "wakeful.toml", "#", FAR_OVER)
    refusal = capped("list")
    write(home / "wakeful.toml", 'lease = "20s"\n#', 10 * MB)
    assert_refused(refusal, "10 MB")
    servers = write(tmp_path / "m.json", json.dumps(OFF), 10 * MB)
    assert capped(*create, "--mcp", servers)[0] == 0


def test_a_request_may_have_a_megabyte(monkeypatch):
    monkeypatch.setenv("WAKEFUL_TOKEN", token := "a-token-that-is-long-enough")
    with Forked("serve", "--port", 0, before=cap_memory) as server:
        port = int(eventually(lambda: re.search(r"127\.0\.0\.1:(\d+)", server.output))[1])

        def post(pieces, length):
            connection = http.client.HTTPConnection("127.0.0.1", port, timeout=60)
            connection.putrequest("POST", "/api/v1/routines")
            connection.putheader("Authorization", f"Bearer {token}")
            connection.putheader("Content-Type", "application/json")
            connection.putheader(*length)
            connection.endheaders()
            for piece in pieces:
                if not select.select([connection.sock], [], [], 0)[0]:  # until it answers
                    connection.send(piece)
            with connection.getresponse() as response:
                answer = response.status, response.read().decode()
            connection.close()
            return answer

        chunk = b"10000\r\n" + b" " * 0x10000 + b"\r\n"
        for status, text in (
            post([b"{"], ("Content-Length", FAR_OVER)),
            post([chunk] * 10_000, ("Transfer-Encoding", "chunked")),
        ):
            assert status == 413
            assert "limit of 1 MB" in text
        body = json.dumps({"kind": "at", "at": "1h", "say": "x" * (MB - 100), "name": "a"}).encode()
        assert post([body], ("Content-Length", len(body)))[0] in (200, 201)


def fill_a_backlog():
    async def fill():
        async def agent(prompt):
            return prompt

        async with Runtime(agent) as runtime:
            await runtime.add(At("1h", "Work.", name="queue"))
            pushes = (runtime.push("queue", f"item {n}") for n in range(10_050))
            answers = await asyncio.gather(*pushes, return_exceptions=True)
        assert answers[:10_000] == list(range(1, 10_001))
        assert all(isinstance(answer, UsageError) for answer in answers[10_000:])

    asyncio.run(fill())


def test_a_backlog_may_have_ten_thousand_items():
    assert capped(fill_a_backlog) == (0, "")
    assert "10,000 items" in wakeful("push", "queue", "one more").refusal()


@pytest.mark.parametrize("size", [MB - 100, ROOM + 100 * MB])
def test_a_commands_output_is_kept_up_to_a_megabyte_whatever_its_bytes(size):
    program = f"printf 'first \\377'; head -c {size} /dev/zero; printf ' last'"
    code, output = capped("loop", "Go", "--times", 1, "--name", "a", "--exec", program)
    assert code == 0, output[-2000:]
    (tick,) = wakeful("log", "a", "--json").json
    assert tick["text"].startswith("first \ufffd")
    assert tick["text"].endswith(" last")
    assert len(tick["text"]) < min(size, MB) + 1000
