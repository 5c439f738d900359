"""What a person sees and answers on a real terminal."""

import os
import pty
import select
import subprocess
import sys
from contextlib import contextmanager

from tests.support.provider import Provider, Say
from tests.support.shell import eventually, wakeful


class Terminal:
    def __init__(self, process, descriptor):
        self.process, self._descriptor, self.shown = process, descriptor, ""

    def wait_for(self, text, times=1):
        def look():
            while select.select([self._descriptor], [], [], 0)[0]:
                self.shown += os.read(self._descriptor, 65536).decode(errors="replace")
            return self.shown.count(text) >= times

        eventually(look)

    def type(self, line):
        os.write(self._descriptor, f"{line}\n".encode())


@contextmanager
def on_a_terminal(*words, env, cwd):
    ours, theirs = pty.openpty()
    process = subprocess.Popen(
        [sys.executable, "-m", "wakeful", *words],
        **dict.fromkeys(("stdin", "stdout", "stderr"), theirs),
        env=env | {"TERM": "xterm", "COLUMNS": "200"},
        cwd=cwd,
        start_new_session=True,
    )
    try:
        yield Terminal(process, ours)
    finally:
        process.kill()
        process.wait()
        os.close(ours)
        os.close(theirs)


def shell(command):
    return Say(calls=[("shell", {"command": command})])


def test_run_asks_on_the_spot_and_hides_nothing_in_the_call(tmp_path):
    script = [shell("touch a # \x1b[2K"), shell("touch b"), Say(["One of ", "two."])]
    with (
        Provider(script) as provider,
        on_a_terminal("run", "Go", env=provider.env(), cwd=tmp_path) as terminal,
    ):
        terminal.wait_for("Allow it?")
        terminal.type("y but not really")  # only a plain yes approves
        terminal.wait_for("Allow it?", 2)
        terminal.type("y")
        terminal.wait_for("Allow it?", 3)
        terminal.type("no, one is enough")
        terminal.wait_for("Conversation run_")
        assert terminal.process.wait(60) == 0
    assert [each.name for each in tmp_path.iterdir()] == ["a"]
    assert "one is enough" in provider.requests[2]["messages"][-1]["content"]
    assert 'command  "touch a # \\u001b[2K"' in terminal.shown
    assert terminal.shown.count("One of two.") == 1


def test_a_loop_streams_takes_an_answer_from_elsewhere_and_counts_down_to_its_follow_up(tmp_path):
    booking = Say(calls=[("schedule_followup", {"delay_minutes": 90, "prompt": "Look again"})])
    script = [shell("touch a"), booking, Say("Booked \x1b[2Jit.", then="hang"), "Looked again."]
    words = ("loop", "Go", "--times", "1", "--price", "1000,2000")
    with (
        Provider(script) as provider,
        on_a_terminal(*words, env=provider.env(), cwd=tmp_path) as terminal,
    ):
        terminal.wait_for("Allow it?")
        wakeful("approve", wakeful("approvals", "--json").json[0]["id"])
        terminal.wait_for("Booked it.")  # while the reply is still open
        provider.release()
        terminal.wait_for("next in 1h")
        (booked,) = (each for each in wakeful("list", "--json").json if each["parent"])
        wakeful("fire", booked["name"])
        terminal.wait_for("60 tokens, $0.08")
        assert terminal.process.wait(60) == 0
    assert (tmp_path / "a").exists()
    assert terminal.shown.count("Booked it.") == terminal.shown.count("Looked again.") == 1
