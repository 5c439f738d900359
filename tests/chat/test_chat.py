"""`wakeful chat`, from a pipe and in a real terminal."""

import os
import re
import shlex
import shutil
import stat
import subprocess
import sys
import tempfile

import pytest

from tests.support.provider import Provider, Refuse, Say, typed
from tests.support.shell import eventually, wakeful
from wakeful.cli.chat.markdown import finished_length, render

WRITE = Say(calls=[("write_file", {"path": "a.txt", "content": "hi"})])
HOSTILE = "\x1b]0;title\x07\x1b[2J"


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def piped(provider, text, *flags):
    return wakeful("chat", *flags, stdin=text, env=provider.env())


def said(request):
    return [typed(message) for message in request["messages"][1:]]


def test_piped_lines_are_answered_one_by_one_in_plain_text():
    with Provider([f"**one**{HOSTILE}", Say("half", then="break"), "two"]) as provider:
        ran = piped(provider, "first\r\n\n/effort low\nsecond")
    assert (ran.code, ran.out) == (0, "**one**\nThe reasoning effort is low.\ntwo\n")
    assert provider.requests[-1]["reasoning_effort"] == "low"
    assert "To come back: wakeful chat -c chat-" in ran.err


def test_coming_back_keeps_the_history_and_the_agent_and_a_flag_outranks_an_earlier_model():
    with Provider(lambda body: "ok") as provider:
        piped(provider, "first\n/model openai:other", "-c", "ops", "--instructions", "Be terse.")
        piped(provider, "second", "-c", "ops")
        piped(provider, "third", "-c", "ops", "--model", "openai:flagged")
    assert [each["model"] for each in provider.requests] == ["mock", "other", "flagged"]
    assert provider.requests[-1]["messages"][0]["content"].startswith("Be terse.")
    assert said(provider.requests[-1]) == ["first", "ok", "second", "ok", "third"]


@pytest.mark.parametrize(
    ("line", "code", "cause"), [("/lop look", 2, "Did you mean /loop"), ("boom", 1, "HTTP 400")]
)
def test_a_line_that_fails_sets_the_exit_code_and_the_next_is_still_answered(line, code, cause):
    with Provider(lambda body: Refuse(400) if said(body)[-1] == "boom" else "ok") as provider:
        ran = piped(provider, f"{line}\nhello\n")
    assert (ran.code, ran.out) == (code, "ok\n")
    assert cause in ran.err


@pytest.mark.parametrize(
    ("text", "cause"),
    [(b"\xff\xfeh\0", "not UTF-8"), (b"x" * (2**20 + 1), "1 MB")],
    ids=["utf-16", "huge"],
)
def test_input_that_is_no_text_is_refused(text, cause):
    with Provider() as provider:
        assert cause in piped(provider, text).refusal()


def test_a_call_waits_for_approval_across_chats_and_then_runs(workspace):
    with Provider([WRITE, "written"]) as provider:
        asked = piped(provider, "write it\n", "-c", "ops")
        assert (asked.code, (workspace / "a.txt").exists()) == (3, False)
        assert "wakeful approve ask_" in asked.err
        ran = piped(provider, "/approve\n", "-c", "ops")
    assert (ran.code, ran.out.splitlines()[1:]) == (0, ["written"])
    assert (workspace / "a.txt").read_text() == "hi"


def test_a_loops_reply_is_shown_once_without_its_marker():
    with Provider(["It is live.\nLOOP_COMPLETE"]) as provider:
        ran = piped(provider, "/loop 5m look --name x\n")
    _, runs, asks, *said = ran.out.splitlines()
    assert runs.startswith("Will run: ") and asks.startswith("Will ask: ")
    assert said == ["It is live."]
    assert "x is done" in ran.err


@pytest.mark.parametrize(("reply", "shown"), [("HEARTBEAT_OK", []), ("Disk full", ["Disk full"])])
def test_a_heartbeat_is_heard_only_when_it_has_something_to_say(reply, shown):
    with Provider([Say(calls=[("list_files", {})]), reply]) as provider:
        ran = piped(provider, "/heartbeat --name beat\n/heartbeat pause\n/heartbeat resume\n")
    assert len(provider.requests) == 2
    _, runs, withheld, _, _, *said = ran.out.splitlines()
    assert runs.startswith("Will run: ") and withheld.startswith("Withheld: ")
    assert said == shown
    assert "list_files" not in ran.err
    assert "Still here: heartbeat beat" in ran.err
    assert "wakeful worker" in ran.err


def test_a_block_is_finished_only_once_nothing_can_change_it():
    text = "One.\n\n```\na\n\nb\n```\n\n1. x\n\n2. y\n\n   more\n\nEnd.\n"
    cuts = {finished_length(text[:size]) for size in range(len(text) + 1)}
    assert cuts == {0, text.index("```"), text.index("End.")}


def test_rendered_markdown_loses_no_text_and_holds_only_colours():
    lines = render(f"<name> **b** &#13;&#x202e;{HOSTILE} [a](http://x.test)\nnext", 80)
    plain = [re.sub(r"\x1b\[[0-9;]*m", "", line) for line in lines]
    assert plain == ["<name> b  a (http://x.test)", "next"]


class Terminal:
    """A tmux server of this test's own."""

    def __init__(self, socket, env):
        self._command, self._env = ["tmux", "-u", "-f", os.devnull, "-S", socket], env

    def tmux(self, *words):
        command = [*self._command, *words]
        return subprocess.check_output(command, env=self._env, encoding="utf-8")

    @property
    def screen(self):
        return self.tmux("capture-pane", "-p", "-S", "-200")

    def type(self, text, *keys):
        self.tmux("send-keys", "-l", text, *((";", "send-keys", *keys) if keys else ()))

    def wait_for(self, pattern):
        try:
            eventually(lambda: re.search(pattern, self.screen, re.MULTILINE))
        except AssertionError:
            pytest.fail(f"{pattern!r} did not appear:\n{self.screen}")


@pytest.fixture
def provider():
    def script(body):
        last = body["messages"][-1]
        if last["role"] == "tool":
            return "It is written."
        if last["content"].startswith("Tick"):
            return Say(["Still **roll", f"ing**{HOSTILE} out."], gap=0.05)
        replies = {"hang": Say("Let me think", then="hang"), "write": WRITE}
        return replies.get(typed(last), f"Heard: {typed(last)}")

    with Provider(script) as opened:
        yield opened


@pytest.fixture
def terminal(provider):
    if not shutil.which("tmux") and os.environ.get("REQUIRE_SERVERS") != "1":
        pytest.skip("tmux is not installed")
    with tempfile.TemporaryDirectory() as folder:  # a socket's path must be short
        env = provider.env(WAKEFUL_MIN_INTERVAL="1s", LANG="C.UTF-8")
        terminal = Terminal(f"{folder}/tmux", env)
        chat = shlex.join([sys.executable, "-m", "wakeful", "chat", "-c", "ops"])
        terminal.tmux("new", "-d", "-x", "90", "-y", "30", f"{chat}; echo Exit $?; {chat}")
        yield terminal
        terminal.tmux("kill-server")


def test_a_person_types_steers_approves_and_comes_back_while_a_loop_fires(
    terminal, provider, home, workspace
):
    terminal.wait_for("context 0%")
    terminal.type("/loop 1s check the deploy --name deploy", "Enter")
    terminal.type("typed bef")
    terminal.wait_for(
        r"deploy · tick (?!1 )\d+ .*\n\nStill rolling out\.\n\n> typed bef\n.*loop (in 1s|is due)"
    )
    terminal.type("ore and after", "Enter")
    terminal.wait_for("^Heard: typed before and after$")
    terminal.type("/loop pause", "Enter")
    terminal.wait_for("loop paused")

    terminal.type("hang", "Enter")
    terminal.wait_for(r"Let me think\n\n>\nworking")
    terminal.tmux("send-keys", "Escape")
    terminal.wait_for("^Cancelled")

    terminal.type("hang", "Enter")
    terminal.wait_for(r"Let me think\n\n>\nworking")
    terminal.type("write", "Enter")
    terminal.wait_for("1 waiting")
    terminal.type("y")  # begun before the question, so it is no answer to it
    provider.release()
    terminal.wait_for(
        r"asks to call write_file.*\n(.*\n){0,2}.*a\.txt\n(.*\n)+.*\+hi\n(.+\n)?\n> y$"
    )
    terminal.tmux("send-keys", "BSpace")
    terminal.wait_for(r"^Allow write_file\? y/n >")
    terminal.type("y", "Enter")
    terminal.wait_for("^It is written")
    assert (workspace / "a.txt").read_text() == "hi"

    terminal.type("/at 1h --say tea --name tea", "Enter", "C-d")
    terminal.wait_for(r"-c ops\nStill here: loop deploy.*\nStill here: at tea(?s:.*)Exit 0")
    terminal.wait_for(r"Exit 0(?s:.*)> write\n\nIt is written\.\n\n>\n.*context")
    terminal.tmux("send-keys", "Up")
    terminal.wait_for(r"^> /at 1h .*\n.*context")
    assert stat.S_IMODE((home / "chat_history").stat().st_mode) == 0o600
    assert terminal.tmux("display", "-p", "#{pane_title}").strip() != "title"
