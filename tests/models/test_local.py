import asyncio
import json
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import psutil
import pytest

from tests.support.provider import Provider
from tests.support.proxies import SocksProxy, set_proxies
from wakeful.core.errors import ModelError, UsageError
from wakeful.core.messages import UserMessage
from wakeful.models.base import Request, TextChunk, ToolSchema
from wakeful.models.local.names import choose_files, parse_source
from wakeful.models.local.status import Ready
from wakeful.models.resolve import open_model, pin_model

SMALL = "local:HuggingFaceTB/SmolLM2-135M-Instruct"
PATH = {"type": "object", "properties": {"path": {"type": "string"}}, "required": ["path"]}
CUT_SHORT = b"GGUF\x03\x00\x00\x00"


async def ask(name, tools=()):
    model = open_model(name)
    question = UserMessage("What is the capital of France?")
    request = Request("Be brief.", [question], tools, max_output=12)
    try:
        return [chunk async for chunk in model.stream(request)]
    finally:
        await model.aclose()


async def failure_of(name):
    with pytest.raises(ModelError) as raised:
        await ask(name)
    assert raised.value.refused
    assert "\n" not in raised.value.failure.message
    return raised.value.failure


def servers_of(name):
    children = psutil.Process().children()
    return [c for c in children if c.status() != psutil.STATUS_ZOMBIE and name in c.cmdline()]


class Hub(BaseHTTPRequestHandler):
    """Hugging Face with one repository, acme/tiny, whose files have no weights in them."""

    def do_GET(self):
        if self.path.startswith("/api/models/acme/tiny/tree/"):
            names = ["README.md", "tiny-Q4_K_M.gguf", "tiny-Q8_0.gguf"]
            listing = [{"type": "file", "path": n, "size": 8, "oid": "0"} for n in names]
            self.answer(200, json.dumps(listing).encode())
        elif self.path.startswith("/acme/tiny/resolve/"):
            if self.command == "GET":
                self.server.downloads.append(self.path.rpartition("/")[2])
            self.answer(200, CUT_SHORT, size=self.server.size)
        else:
            self.answer(404, b"{}")

    do_HEAD = do_GET

    def answer(self, status, body, size=None):
        self.send_response(status)
        self.send_header("Content-Length", str(size or len(body)))
        self.send_header("ETag", '"1"')
        self.send_header("X-Repo-Commit", "0" * 40)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("HF_HUB_OFFLINE", raising=False)
    return tmp_path


@pytest.fixture
def nobody():
    """A URL at which nothing listens."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{held.getsockname()[1]}"


@pytest.fixture
def hub(cache, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.downloads, server.size = [], None
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


async def test_a_real_model_answers_for_free_and_starts_again_offline_after_a_crash(
    nobody, monkeypatch
):
    try:
        *chunks, reply = await ask(SMALL)
    except ModelError as error:
        if error.failure.message.startswith("Cannot fetch"):
            pytest.skip(error.failure.message)
        raise
    assert "Paris" in "".join(chunk.text for chunk in chunks if isinstance(chunk, TextChunk))
    assert reply.usage.input_tokens > 0
    assert open_model(SMALL).cost(reply.usage) == 0

    monkeypatch.setenv("http_proxy", nobody)  # which must never be sent a local model's prompts
    monkeypatch.setenv("no_proxy", "")
    tools = [ToolSchema("now", "", {"type": "object"}), ToolSchema("read", "Read.", PATH)]
    assert (await ask(SMALL, tools))[-1].usage.input_tokens > reply.usage.input_tokens + 50
    [server] = servers_of(SMALL)
    assert {c.laddr.ip for c in server.net_connections()} == {"127.0.0.1"}

    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    server.kill()
    while server.is_running():
        await asyncio.sleep(0.01)
    assert (await ask(SMALL))[-1].usage.output_tokens > 0


async def test_each_call_has_a_connection_of_its_own(monkeypatch):
    with Provider(["One.", "Two.", "Three."]) as server:
        ready = Ready(server.url, "key", 8192)
        monkeypatch.setattr("wakeful.models.local.chat.serving", lambda _: asyncio.sleep(0, ready))
        model = open_model("local")
        for _ in range(3):
            assert [chunk async for chunk in model.stream(Request("", [UserMessage("hi")]))]
        await model.aclose()
    assert server.connections == 3


async def test_a_repository_is_downloaded_once_and_only_its_model_is_kept(hub, cache, capsys):
    failures = await asyncio.gather(failure_of("local:acme/tiny"), failure_of("local:acme/tiny"))
    failures.append(await failure_of("local:acme/tiny"))

    assert hub.downloads == ["tiny-Q4_K_M.gguf"]
    assert [file.read_bytes() for file in cache.rglob("*.gguf")] == [CUT_SHORT]
    assert not list(cache.rglob("*.partial"))
    assert all(f.kind == "fatal" and "llama.cpp cannot load" in f.message for f in failures)
    shown = capsys.readouterr()
    assert (shown.out, shown.err.count("100%\n"), "\x1b" in shown.err) == ("", 1, False)


async def test_the_download_follows_the_proxy_variables(hub, monkeypatch):
    set_proxies(monkeypatch, ALL_PROXY="socks://127.0.0.1:9")
    assert "ALL_PROXY starts with socks://" in (await failure_of("local:acme/tiny")).message
    with SocksProxy() as proxy:
        monkeypatch.setenv("HTTP_PROXY", proxy.url)
        await failure_of("local:acme/tiny")  # the file has no weights
    assert hub.downloads == ["tiny-Q4_K_M.gguf"]
    assert set(proxy.targets) == {f"127.0.0.1:{hub.server_port}"}


async def test_an_unknown_repository_is_a_fatal_error_that_names_it(hub):
    failure = await failure_of("local:acme/absent")
    assert failure.kind == "fatal"
    assert "acme/absent: Hugging Face has no such model" in failure.message


async def test_a_model_too_large_for_the_disk_is_refused_before_it_is_downloaded(hub):
    hub.size = 10**17
    failure = await failure_of("local:acme/tiny:Q8_0")
    assert (failure.kind, hub.downloads) == ("fatal", [])
    assert "free disk space" in failure.message


async def test_no_network_is_an_unreachable_model_and_leaves_nothing(cache, nobody, monkeypatch):
    monkeypatch.setenv("HF_ENDPOINT", nobody)
    failure = await failure_of("local")
    assert failure.kind == "unreachable"
    assert not list(cache.rglob("*.partial"))


async def test_one_caller_that_cancels_does_not_cancel_the_start_for_another(hub):
    cancelled = asyncio.create_task(ask("local:acme/absent"))
    patient = asyncio.create_task(failure_of("local:acme/absent"))
    await asyncio.sleep(0)
    cancelled.cancel()
    assert "no such model" in (await patient).message
    assert cancelled.cancelled()


def test_pinning_a_file_makes_its_path_absolute(tmp_path, monkeypatch):
    (tmp_path / "mine.gguf").write_bytes(CUT_SHORT)
    monkeypatch.chdir(tmp_path)
    assert pin_model("local:mine.gguf").name == f"local:{tmp_path}/mine.gguf"


@pytest.mark.parametrize(
    ("name", "complaint"),
    [
        ("local:", "local:OWNER/REPO"),
        ("local:qwen", "local:OWNER/REPO"),
        ("local:../up", "local:OWNER/REPO"),
        ("local:a/b:", "local:OWNER/REPO"),
        (f"{SMALL}:Q4_0", "one size only"),
        ("local:absent.gguf", "no model file"),
        ("local:page.gguf", "not a GGUF file"),
    ],
)
def test_a_bad_name_is_refused_with_its_cause(name, complaint, tmp_path, monkeypatch):
    (tmp_path / "page.gguf").write_text("<html>")
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UsageError, match=complaint):
        pin_model(name)


SPLIT = ["F16/m-F16-00001-of-00002.gguf", "F16/m-F16-00002-of-00002.gguf"]
FILES = ["README.md", "m-BF16.gguf", "m.q4_k_m.gguf", "m-Q8_0.gguf", "mmproj-F16.gguf", *SPLIT]


@pytest.mark.parametrize(
    ("quant", "files", "chosen"),
    [
        ("", FILES, ["m.q4_k_m.gguf"]),
        ("", ["only.gguf", "README.md"], ["only.gguf"]),
        (":q8_0", FILES, ["m-Q8_0.gguf"]),
        (":F16", FILES, SPLIT),
    ],
)
def test_the_quant_chooses_among_the_files_of_a_repository(quant, files, chosen):
    assert choose_files(parse_source(f"local:a/b{quant}"), files) == chosen


def test_a_repository_without_the_wanted_file_says_what_it_has():
    with pytest.raises(UsageError, match="one of BF16, F16, Q8_0, q4_k_m"):
        choose_files(parse_source("local:a/b:Q4"), FILES)
    with pytest.raises(UsageError, match="holds no GGUF file"):
        choose_files(parse_source("local:a/b"), ["model.safetensors"])
