"""Run the manual's examples with real coding agents, and check that each edits a file.

    npm install --prefix /tmp/agents @anthropic-ai/claude-code @openai/codex @google/gemini-cli
    python -m benchmarks.coding_agents /tmp/agents/node_modules/.bin

The command lines are read from the manual and run by the real `wakeful` command. Only
the model is scripted: it asks for one edit and one run of the tests. Everything runs in a Linux
network namespace that has only loopback, with scratch homes, a clean environment and dummy keys.
Further runs check a refused key, a missing login, a denied call and a used-up quota. It exits with
1 if a check fails.
"""

import argparse
import json
import re
import shlex
import socket
import subprocess
import sys
import tempfile
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

ROOT = Path(__file__).parents[1]
KEY, SPENT_KEY = "dummy-key", "spent-key"
BROKEN, FIXED = "return a - b", "return a + b"
TEST = "from calc import add\n\n\ndef test_add():\n    assert add(1, 2) == 3\n"
CODEX_SETTINGS = """model_provider = "loopback"
[model_providers.loopback]
name = "loopback"
base_url = "{url}/v1"
env_key = "OPENAI_API_KEY"
"""
GEMINI_SETTINGS = {
    "security": {"auth": {"selectedType": "gemini-api-key"}, "folderTrust": {"enabled": False}},
    "model": {"name": "gemini-2.5-pro"},  # without one, it first asks a model which to use
}
DAILY_QUOTA = {
    "@type": "type.googleapis.com/google.rpc.QuotaFailure",
    "violations": [{"quotaId": "GenerateRequestsPerDayPerProjectPerModel"}],
}


def claude_events(request, project):
    """Return the Messages stream for the next step: read, edit, run the tests, answer."""
    path = str(project / "calc.py")
    calls = [
        ("Read", {"file_path": path}),
        ("Edit", {"file_path": path, "old_string": BROKEN, "new_string": FIXED}),
        ("Bash", {"command": "pytest -q"}),
    ]
    step = sum(message["role"] == "assistant" for message in request["messages"])
    if request.get("tools") and step < len(calls):
        name, arguments = calls[step]
        block = {"type": "tool_use", "id": f"toolu_{step}", "name": name, "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(arguments)}
    else:
        block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": "Fixed add."}
    usage = {"input_tokens": 100, "output_tokens": 10}
    message = {"id": f"msg_{step}", "role": "assistant", "model": request["model"], "content": []}
    stop = "tool_use" if block["type"] == "tool_use" else "end_turn"
    return [
        {"type": "message_start", "message": {"type": "message", "usage": usage, **message}},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": usage},
        {"type": "message_stop"},
    ]


def codex_events(request):
    """Return the Responses stream for the next step: edit, run the tests, answer."""
    commands = [f"sed -i 's/{BROKEN}/{FIXED}/' calc.py", "pytest -q"]
    step = sum(item.get("type") == "function_call_output" for item in request["input"])
    if step < len(commands):
        item = {"type": "function_call", "call_id": f"call_{step}", "name": "exec_command"}
        item["arguments"] = json.dumps({"cmd": commands[step], "login": False})
    else:
        content = [{"type": "output_text", "text": "Fixed add."}]
        item = {"type": "message", "id": "msg_1", "role": "assistant", "content": content}
    usage = {"input_tokens": 100, "output_tokens": 10, "total_tokens": 110}
    return [
        {"type": "response.created", "response": {"id": f"resp_{step}"}},
        {"type": "response.output_item.done", "output_index": 0, "item": item},
        {"type": "response.completed", "response": {"id": f"resp_{step}", "usage": usage}},
    ]


def gemini_events(request, project):
    """Return the stream for the next step: edit, run the tests, run something else, answer."""
    fixed = {"file_path": str(project / "calc.py"), "content": f"def add(a, b):\n    {FIXED}\n"}
    calls = [
        {"name": "write_file", "args": fixed},
        {"name": "run_shell_command", "args": {"command": "pytest -q"}},
        {"name": "run_shell_command", "args": {"command": "touch forbidden"}},
    ]
    step = sum(content["role"] == "model" for content in request["contents"])
    part = {"functionCall": calls[step]} if step < len(calls) else {"text": "Fixed add."}
    return [
        {"candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}]}
    ]


class Provider(BaseHTTPRequestHandler):
    """The three vendors' streaming APIs, as far as their programs need them."""

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.last_request = body.decode()
        path = self.path.partition("?")[0]
        bearer = self.headers.get("Authorization", "").removeprefix("Bearer ")
        key = self.headers["x-api-key"] or self.headers["x-goog-api-key"] or bearer
        if key == SPENT_KEY:
            error = {"code": 429, "message": "Quota exceeded.", "details": [DAILY_QUOTA]}
            self.reply(429, "application/json", json.dumps({"error": error}))
        elif key != KEY:
            error = {"type": "authentication_error", "message": "invalid x-api-key"}
            self.reply(401, "application/json", json.dumps({"type": "error", "error": error}))
        elif path == "/v1/messages":
            self.stream(claude_events(json.loads(body), self.server.project))
        elif path == "/v1/responses":
            self.stream(codex_events(json.loads(body)))
        elif path.endswith(":streamGenerateContent"):
            [event] = gemini_events(json.loads(body), self.server.project)
            self.reply(200, "text/event-stream", f"data: {json.dumps(event)}\n\n")
        else:
            self.send_error(404)

    def stream(self, events):
        text = "".join(f"event: {each['type']}\ndata: {json.dumps(each)}\n\n" for each in events)
        self.reply(200, "text/event-stream", text)

    def reply(self, status, content_type, text):
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(text.encode())))
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        """Print nothing for a request."""


def manual_example(program):
    """Return the words of the manual's first command line that runs this program."""
    manual = (
        (ROOT / "docs/guides/outside-agents.md").read_text(encoding="utf-8").replace("\\\n", " ")
    )
    return shlex.split(
        re.search(rf"^wakeful .*--(?:exec|acp) \"{program} .*$", manual, re.MULTILINE)[0]
    )


class Trial:
    """A scratch home, and a repository with one failing test, for one run of one program."""

    def __init__(self, server, scratch, programs, key):
        home = Path(tempfile.mkdtemp(dir=scratch))
        self.project = server.project = home / "project"
        url = f"http://127.0.0.1:{server.server_port}"
        for directory in (self.project, home / ".codex", home / ".gemini", home / "tmp"):
            directory.mkdir()
        (home / ".codex/config.toml").write_text(CODEX_SETTINGS.format(url=url))
        (home / ".gemini/settings.json").write_text(json.dumps(GEMINI_SETTINGS))
        (self.project / "calc.py").write_text(f"def add(a, b):\n    {BROKEN}\n")
        (self.project / "test_calc.py").write_text(TEST)
        self.env = {
            "HOME": str(home),
            "TMPDIR": str(home / "tmp"),  # Codex does not work from a home below TMPDIR
            "PATH": f"{programs}:{Path(sys.executable).parent}:/usr/local/bin:/usr/bin:/bin",
            "LANG": "C.UTF-8",
            "PYTHONDONTWRITEBYTECODE": "1",
            "ANTHROPIC_BASE_URL": url,
            "ANTHROPIC_API_KEY": key,
            "OPENAI_API_KEY": key,
            "GOOGLE_GEMINI_BASE_URL": url,
            "GEMINI_API_KEY": key,
            "CLAUDE_CODE_MAX_RETRIES": "1",  # it would retry a refused key for minutes
        }
        self.run("git", "init", "-q")

    def run(self, *words):
        return subprocess.run(
            words,
            cwd=self.project,
            env=self.env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=120,
            check=False,
        )

    def routine(self, words):
        """Run one tick of the routine, print its output, and return its row of `wakeful list`."""
        ran = self.run(*words, "--times", "1")
        self.output = ran.stdout + ran.stderr
        print(self.output)
        return self.row()

    def first_tick(self, words):
        """Return the routine's row once its first tick has a reason, without waiting further."""
        self.run(*words, "--detach")
        worker = subprocess.Popen(["wakeful", "worker"], cwd=self.project, env=self.env)
        try:
            deadline = time.monotonic() + 120
            while not (row := self.row())["reason"] and time.monotonic() < deadline:
                time.sleep(1)
            return row
        finally:
            worker.terminate()
            worker.wait()

    def row(self):
        [row] = json.loads(self.run("wakeful", "list", "--json").stdout)
        return row

    @property
    def edited(self):
        return FIXED in (self.project / "calc.py").read_text()


def checks(server, scratch, programs):
    """Yield what was checked, and whether it held."""
    for program in ("claude", "codex", "gemini"):
        words = manual_example(program)
        trial = Trial(server, scratch, programs, KEY)
        name = f"{program} ({trial.run(program, '--version').stdout.strip()})"
        row = trial.routine(words)
        yield f"{name} edits the file", trial.edited
        yield f"{name} runs the tests", "1 passed" in server.last_request
        yield f"{name} ends the loop", row["reason"] == "until_met"
        if program == "gemini":
            rejected = "shell(touch forbidden)" in trial.output
            obeyed = not (trial.project / "forbidden").exists()
            yield f"{name} is refused a command outside the pattern", rejected and obeyed
            row = Trial(server, scratch, programs, SPENT_KEY).first_tick(words)
            yield f"{name} waits on a used-up quota", row["reason"] == "quota"
        else:
            row = Trial(server, scratch, programs, "refused-key").routine(words)
            yield f"{name} pauses on a refused key", row["reason"] == "fatal_error"

    words = manual_example("claude")
    row = Trial(server, scratch, programs, "").routine(words)
    yield "Claude Code pauses when not logged in", row["reason"] == "fatal_error"
    words[words.index("--exec") + 1] = "claude -p --output-format json"
    trial = Trial(server, scratch, programs, KEY)
    trial.routine(words)
    reported = "denied permission" in trial.output
    yield "Claude Code's denied edit is reported", reported and not trial.edited


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("programs", type=Path, help="the directory that holds the three programs")
    parser.add_argument("--inside", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    programs = options.programs.absolute()
    if not options.inside:
        isolated = ["env", "-i", "PATH=/usr/sbin:/usr/bin:/sbin:/bin", "unshare", "-r", "--net"]
        again = [sys.executable, "-u", "-m", __spec__.name, str(programs), "--inside"]
        return subprocess.run([*isolated, *again], cwd=ROOT, check=False).returncode
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        return "This network namespace has more than loopback."
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    with (
        ThreadingHTTPServer(("127.0.0.1", 0), Provider) as server,
        tempfile.TemporaryDirectory() as scratch,
    ):
        threading.Thread(target=server.serve_forever, daemon=True).start()
        results = list(checks(server, scratch, programs))
        server.shutdown()
    for what, held in results:
        print("ok    " if held else "FAILED", what)
    return 0 if all(held for _, held in results) else 1


if __name__ == "__main__":
    sys.exit(main())
