"""The README's goal, with real git, a real sandbox, real pytest and kill -9."""

import os
import shlex
import signal
import sys
from pathlib import Path

import pytest

from tests.faults.processes import Forked
from tests.support.provider import Say
from tests.support.repositories import TEST, checkout_bytes, git, write
from tests.support.sandbox import need_sandbox
from tests.support.shell import Child, eventually, wakeful
from wakeful.core.worktree import Worktree

pytestmark = pytest.mark.slow

README = (Path(__file__).parents[2] / "README.md").read_text()
COMMAND = next(line for line in README.splitlines() if line.startswith("wakeful goal"))


def die_after_the_second_commit():
    """Kill this worker once tick 2 is on the branch, before the store knows of it."""
    commit = Worktree.commit

    def commit_and_die(self, subject, body, *, key):
        commit(self, subject, body, key=key)
        if subject.endswith("tick 2"):
            os.kill(os.getpid(), signal.SIGKILL)

    Worktree.commit = commit_and_die


def test_a_goal_that_is_killed_leaves_one_branch_and_the_checkout_as_it_was(
    shop, provider, monkeypatch
):
    need_sandbox()
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    monkeypatch.setenv("WAKEFUL_LEASE", "2s")
    monkeypatch.setenv("PYTEST_ADDOPTS", "--disable-plugin-autoload")
    monkeypatch.setenv("PYTHONPATH", str(shop))  # as an editable install would have it
    write(shop, {"draft.txt": "mine"})
    before = checkout_bytes(shop)
    look = "echo > tests/test_shop.py; git status --short; pytest -q 2>&1 | tail -30"
    provider.script = [
        Say(calls=[("shell", {"command": f"echo found > notes; {look}"})]),
        Say("It adds", then="hang"),
        "It adds where it should multiply.",
        Say(calls=[("edit_file", {"path": "shop.py", "old_text": "+", "new_text": "*"})]),
        "Mended.",
    ]
    with Child(*shlex.split(COMMAND)[1:], "--name", "fix") as first:
        provider.wait_for(2)
        first.kill()  # in the middle of tick 1
    seen = provider.requests[1]["messages"][-1]["content"]
    assert all(each in seen for each in ("Read-only", "?? notes", "assert 5 == 6")), seen

    with Forked("worker", before=die_after_the_second_commit) as second:
        assert second.finish() == -9
    assert wakeful("show", "fix", "--json").json["status"] == "active"

    with Child("worker") as third:
        eventually(lambda: wakeful("show", "fix", "--json").json["status"] != "active")
        third.wait_for("merge wakeful/fix")
    assert wakeful("show", "fix", "--json").json["met"] is True
    assert git(shop, "branch", "--format=%(refname:short)") == "main\nwakeful/fix"
    assert git(shop, "log", "--format=%s", "main..wakeful/fix") == "fix: tick 2\nfix: tick 1"
    assert git(shop, "diff", "--name-only", "main", "wakeful/fix") == "notes\nshop.py"
    assert git(shop, "show", "wakeful/fix:tests/test_shop.py") == TEST.strip()
    assert checkout_bytes(shop) == before
