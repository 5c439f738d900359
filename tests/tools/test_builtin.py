import asyncio
import os
import sqlite3
from contextlib import closing

import pytest

from wakeful.core.workspace import Workspace
from wakeful.tools import file_tools
from wakeful.tools.base import ToolContext, ToolError
from wakeful.tools.builtin import BUILTIN_TOOLS, builtin_tools
from wakeful.tools.policy import command_line_policy


@pytest.fixture
def work(tmp_path):
    (tmp_path / "work/state").mkdir(parents=True)
    (tmp_path / "work/state/env").write_text("needle")
    (tmp_path / "outside").write_text("needle")
    return tmp_path / "work"


def tools_in(work, rules=()):
    made = builtin_tools(
        Workspace(str(work)), home=work / "state", guarded=["todo.md"], rules=rules
    )
    return dict(zip(BUILTIN_TOOLS, made, strict=True))


@pytest.fixture
def call(work):
    async def call(name, **arguments):
        context = ToolContext(routine="deploy", tick=3)
        return (await tools_in(work)[name].call(arguments, context)).text

    return call


async def test_files_are_written_edited_listed_searched_and_read(call):
    await call("write_file", path="a/b.txt", content="one\ntwo\n")
    await call("edit_file", path="a/b.txt", old_text="two", new_text="três")
    assert await call("list_files") == "a/\nstate/"
    assert await call("list_files", path="a") == "b.txt"
    assert await call("search_files", pattern="^tr.s$") == "a/b.txt:2: três"
    assert await call("read_file", path="a/b.txt") == "one\ntrês\n"


async def test_a_long_file_is_read_page_by_page_or_from_its_end(call, work):
    text = "".join(f"line {number}\n" for number in range(6000))
    (work / "log").write_text(text)
    first, _, offset = (await call("read_file", path="log", offset=1)).partition(
        "[There is more. Read on with offset="
    )
    assert first + await call("read_file", path="log", offset=offset.rstrip(".]")) == text
    assert await call("read_file", path="log", offset=-1) == "line 5999\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize("middle", ["é\n" * 100_000, "x" * 300_001], ids=["lines", "one line"])
async def test_a_long_file_shows_its_head_and_its_tail(call, work, middle, encoding):
    (work / "log").write_text(f"HEAD{middle}TAIL\n", encoding)
    text = await call("read_file", path="log")
    assert text.startswith("HEAD") and text.endswith("TAIL\n")
    assert "Read on with offset=" in text and "\ufffd" not in text and len(text) < 50_000


async def test_a_file_of_50_kb_is_read_whole(call, work):
    (work / "log").write_text(text := "123456789\n" * 5000)
    assert await call("read_file", path="log") == text


async def test_a_store_in_the_working_directory_is_closed_to_tools(call, work):
    with closing(sqlite3.connect(work / "agents.db")) as store:
        store.executescript("PRAGMA journal_mode=WAL; CREATE TABLE t(a);")
        for path in ("agents.db", "agents.db-wal", "agents.db-shm", "agents.db-journal"):
            with pytest.raises(ToolError, match="closed to tools"):
                await call("write_file", path=path, content="x")
        assert await call("write_file", path="agents.db.txt", content="x")


@pytest.mark.parametrize(
    ("path", "cause"),
    [
        ("../outside", "outside the working directory"),
        ("link", "outside the working directory"),
        ("up/new", "outside the working directory"),
        ("state/env", "closed to tools"),
        ("pipe", "not a regular file"),
        ("loop", "symbolic links"),
        ("a\0b", "not a path"),
    ],
)
async def test_file_tools_stay_in_bounds(call, work, path, cause):
    (work / "link").symlink_to("../outside")
    (work / "up").symlink_to("..")
    (work / "loop").symlink_to("loop")
    os.mkfifo(work / "pipe")
    for name, arguments in {
        "read_file": {},
        "search_files": {"pattern": "."},
        "write_file": {"content": "x"},
        "edit_file": {"old_text": "needle", "new_text": "x"},
    }.items():
        with pytest.raises(ToolError, match=cause):
            await call(name, path=path, **arguments)


async def test_a_link_loop_cannot_hide_a_link_that_leads_out(call, work):
    (work / "link").symlink_to("../outside")
    (work / "loop").symlink_to("loop")
    with pytest.raises(ToolError):
        await call("read_file", path="loop/../link")


@pytest.mark.parametrize(
    ("name", "path", "rule", "verdict"),
    [
        ("read_file", ".env.local", "all", "ask"),
        ("read_file", "innocent", "all", "ask"),
        ("read_file", "keys/ID_RSA", "read_file", "ask"),
        ("read_file", "keys/id_rsa.pub", "all", "allow"),
        ("list_files", ".ssh", "all", "ask"),
        ("search_files", ".env", "all", "ask"),
        ("read_file", "src/.env", "read_file(src/*)", "ask"),
        ("read_file", ".env.local", "read_file(.env*)", "allow"),
        ("write_file", ".env", "read_file(.env)", "ask"),
        ("read_file", ".git/config", "all", "allow"),
        ("write_file", ".git/hooks/pre-commit", "all", "ask"),
        ("write_file", ".git/info/exclude", "write_file(.git/info/*)", "allow"),
        ("read_file", "todo.md", "all", "allow"),
        ("edit_file", "./todo.md", "edit_file(*.md)", "ask"),
        ("edit_file", "./todo.md", "edit_file(todo.md)", "allow"),
    ],
)
def test_sensitive_paths_ask_unless_a_rule_names_them(work, name, path, rule, verdict):
    (work / "innocent").symlink_to(".env")
    policy = command_line_policy(["all", rule], [], [])
    assert policy.decide(tools_in(work, [rule])[name], {"path": path}).verdict == verdict


async def test_a_search_leaks_nothing_that_a_read_would_ask_for_or_refuse(call, work):
    (work / ".aws").mkdir()
    for name in (".env", "server.key", ".aws/credentials", "plain"):
        (work / name).write_text("needle")
    (work / "alias").symlink_to(".env")
    (work / "up").symlink_to("..")
    os.mkfifo(work / "pipe")
    assert await call("search_files", pattern="needle") == "plain:1: needle"


async def test_a_runaway_or_broken_pattern_is_an_error_for_the_model(call, work, monkeypatch):
    (work / "text").write_text("a" * 60 + "!")
    with pytest.raises(ToolError, match="not a valid regular expression"):
        await call("search_files", pattern="(")
    monkeypatch.setattr(file_tools, "_SEARCH_SECONDS", 0.3)
    with pytest.raises(ToolError, match="took too long"):
        await call("search_files", pattern="(a+)+$")


async def test_parallel_edits_of_one_file_all_land(call, work):
    (work / "list").write_text("".join(f"<{n}>" for n in range(20)))
    await asyncio.gather(
        *(call("edit_file", path="list", old_text=f"<{n}>", new_text=f"[{n}]") for n in range(20))
    )
    assert (work / "list").read_text() == "".join(f"[{n}]" for n in range(20))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "latin-1"])
async def test_an_edit_keeps_encoding_line_ends_and_mode(call, work, encoding):
    (work / "run").write_text("é\none\ntwo\n", encoding, newline="\r\n")
    (work / "run").chmod(0o750)
    await call("edit_file", path="run", old_text="one\ntwo", new_text="1\n2")
    assert (work / "run").read_bytes() == "é\r\n1\r\n2\r\n".encode(encoding)
    assert (work / "run").stat().st_mode & 0o777 == 0o750


@pytest.mark.parametrize(
    ("old", "cause"), [("b", "not in"), ("aa", "more than once"), ("", "empty")]
)
async def test_an_unclear_edit_changes_nothing(call, work, old, cause):
    (work / "text").write_text("aaa")
    with pytest.raises(ToolError, match=cause):
        await call("edit_file", path="text", old_text=old, new_text="x")
    assert (work / "text").read_text() == "aaa"


async def test_a_write_that_fails_leaves_the_old_file_and_no_draft(call, work, monkeypatch):
    def full_disk(_):
        raise OSError(28, "No space left on device")

    (work / "text").write_text("old")
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(ToolError, match="text: No space left"):
        await call("write_file", path="text", content="new")
    assert ((work / "text").read_text(), sorted(os.listdir(work))) == ("old", ["state", "text"])


async def test_the_shell_shows_output_and_status_and_holds_no_keys(call, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-test")
    command = 'ls; echo "$WAKEFUL_TICK [$OPENAI_API_KEY]" >&2; exit 2'
    assert await call("shell", command=command) == "state\ndeploy#3 []\n[Exit status 2.]"
    with pytest.raises(ToolError, match=r"not found\n\[Exit status 127"):
        await call("shell", command="no-such-program")


async def test_an_edit_never_puts_two_encodings_in_a_file(call, work):
    (work / "menu").write_bytes(legacy := "café: yes\n".encode("cp1252"))
    with pytest.raises(ToolError, match="not UTF-8"):
        await call("edit_file", path="menu", old_text="yes", new_text="não")
    assert (work / "menu").read_bytes() == legacy
    await call("edit_file", path="menu", old_text="yes", new_text="no")
    assert (work / "menu").read_bytes() == "café: no\n".encode("cp1252")


async def test_an_edit_uses_the_encoding_that_a_file_declares(call, work):
    (work / "menu.py").write_bytes("# coding: cp1252\n# café: yes\n".encode("cp1252"))
    await call("edit_file", path="menu.py", old_text="café: yes", new_text="café: não")
    assert (work / "menu.py").read_text("cp1252").endswith("# café: não\n")
    with pytest.raises(ToolError, match="in cp1252, which has no '茶'"):
        await call("edit_file", path="menu.py", old_text="café", new_text="茶")


@pytest.mark.parametrize(
    ("old", "told"),
    [
        ("all:\n    cc main.c", "line 2. Line 3 has tabs where old_text has spaces"),
        ("    cc main", "Line 3 has tabs where old_text has spaces: '\\tcc main.c'"),
        ("all:\n\tcc mian.c", "Line 3 differs: '\\tcc main.c', not '\\tcc mian.c'"),
        ("# biuld it", "The file has:\n# build it"),
        ("something else entirely", "Nothing like it"),
    ],
)
async def test_a_failed_edit_shows_the_nearest_match(call, work, old, told):
    (work / "Makefile").write_text("# build it\nall:\n\tcc main.c\n")
    with pytest.raises(ToolError) as raised:
        await call("edit_file", path="Makefile", old_text=old, new_text="x")
    assert told in str(raised.value)
