"""What the manual has a reader type: command lines, slash commands and files."""

import json
import re
import shlex
import subprocess
import tomllib
from itertools import takewhile

import pytest

from scripts.reference import commands
from tests.manual.pages import blocks, for_each
from tests.support.sandbox import need_sandbox
from tests.support.shell import wakeful
from wakeful import Runtime
from wakeful.core.settings import env_file_names, load_settings
from wakeful.runtime.slash.caller import Caller
from wakeful.runtime.slash.dispatch import dispatch
from wakeful.tools.mcp.config import read_mcp_file

pytestmark = pytest.mark.usefixtures("desk")

PRESETS = {"loop", "goal", "heartbeat", "cron", "at", "on"}
# These need nothing but the store. The rest serve, ask, or name something of the reader's.
RUNNABLE = {"list", "usage", "approvals", "budget", "memory"}

_INVOKED = re.compile(
    r"(?:^|[|;&(]) *(?:\w+=\S+ +|opentelemetry-instrument |exec )*(?:\S*bin/)?wakeful +(.*)"
)


def command_lines(block):
    """The words after each `wakeful`. In a session, only lines that have a prompt are typed."""
    lines = block.text.replace("\\\n", " ").splitlines()
    for line in [line[2:] for line in lines if line.startswith("$ ")] or lines:
        if found := _INVOKED.search(line):
            words = shlex.shlex(found[1], posix=True, punctuation_chars=True)
            words.whitespace_split = True
            yield list(takewhile(lambda word: word.strip("|;&<>()") or not word, words))


def parse(words):
    if words in (["--help"], ["--version"]):
        return
    named = [name for name in commands() if name.split()[0] == words[0]]
    assert named, f"There is no command {words[0]}."
    name = " ".join(words[:2]) if " ".join(words[:2]) in named else named[0]
    rest = words[len(name.split()) :] if name.split() == words[:2] else words[1:]
    commands()[name].parser.make_context(name, [word for word in rest if word != "--help"])
    if name == "service" and "--" in rest:
        parse(rest[rest.index("--") + 1 :])


@for_each(block for block in blocks("sh", "bash", "console") if any(command_lines(block)))
def test_command_lines_are_taken(block, monkeypatch):
    exported = re.findall(r"^export (?!WAKEFUL_)(\w+)=(\S+)$", block.text, re.MULTILINE)
    for name, value in [*exported, ("VISUAL", "true")]:
        monkeypatch.setenv(name, value)
    for words in command_lines(block):
        parse(words)
        if "--sandbox" in words:
            need_sandbox()
        if "--worktree" in words:
            commit = "git -c user.name=a -c user.email=a@example.com commit -qm a --allow-empty"
            subprocess.run(f"git init -q && {commit}", shell=True, check=True)
        if words[0] in PRESETS | RUNNABLE:
            # A later line of the block may name an `on` routine as its source, so that is stored.
            ran = wakeful(*words, *["--dry-run"] * (words[0] in PRESETS - {"on"}))
            assert ran.code == 0, f"{shlex.join(words)}\n{ran.err}"


@for_each(block for block in blocks("text") if block.text.startswith("/"))
async def test_slash_commands_are_taken(block):
    async with Runtime() as runtime:
        caller = Caller(runtime.conversation("reader"))
        for line in block.text.splitlines():
            assert await dispatch(caller, line), line


@for_each(blocks("toml"))
def test_toml_is_read_as_settings_or_as_routines(block, home, desk):
    if block.text.startswith("# wakeful.toml"):
        (home / "wakeful.toml").write_text(block.text)
        settings, defaults = load_settings(), load_settings(home=desk)
        keys = tomllib.loads(block.text)
        assert any(getattr(settings, key) != getattr(defaults, key) for key in keys)
    else:
        (desk / "routines.toml").write_text(block.text)
        assert wakeful("apply", "routines.toml", "--dry-run", "--json").json["changes"]


@for_each(blocks("json"))
def test_json_is_read_as_an_mcp_file(block, desk):
    (desk / "mcp.json").write_text(block.text)
    servers = json.loads(block.text)["mcpServers"]
    assert [each.name for each in read_mcp_file(desk / "mcp.json")] == list(servers)
    for server in servers.values():
        if server.get("command") == "wakeful":
            parse(server["args"])


@for_each(block for block in blocks("sh") if block.text.startswith("# env"))
def test_an_env_file_is_read(block, home):
    (home / "env").write_text(block.text)
    assert env_file_names(home) == set(re.findall(r"^(\w+)=", block.text, re.MULTILINE))
