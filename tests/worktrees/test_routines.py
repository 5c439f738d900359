"""Routines with --worktree and --protect, as people make them."""

import shlex
from pathlib import Path

import pytest

from tests.support.provider import Say
from tests.support.repositories import BUG, TEST, checkout_bytes, commit, git, write
from tests.support.runtimes import serving, verdict
from tests.support.shell import wakeful
from wakeful import Agent, Goal, Runtime, UsageError, Workspace, testing

pytestmark = pytest.mark.slow

PROOF = "grep -q '[*]' shop.py"
FIX = Say(calls=[("edit_file", {"path": "shop.py", "old_text": "+", "new_text": "*"})])


def shell(command):
    return Say(calls=[("shell", {"command": command})])


def goal(*flags, proof=PROOF):
    return wakeful("goal", "mend it", "--name", "fix", "--until-cmd", proof, *flags)


def test_a_goal_works_on_a_branch_and_says_how_to_merge(shop, provider):
    commit(shop, {"AGENTS.md": "Prices are in cents."})
    write(shop, {"draft.txt": "mine"})
    before = checkout_bytes(shop)
    provider.script = ["Looked.", shell("touch notes"), "Noted.", FIX, "Mended."]
    ran = goal("--worktree", "--allow", "all")
    assert ran.code == 0, ran.err
    assert "Uncommitted work is left out of the worktree: draft.txt" in ran.err
    assert "2 files changed" in ran.err
    assert "Warning" not in ran.out
    assert git(shop, "log", "--format=%s", "main..wakeful/fix") == "fix: tick 3\nfix: tick 2"
    assert checkout_bytes(shop) == before
    assert "Prices are in cents." in provider.requests[0]["messages"][0]["content"]
    assert "+    return price * count" in wakeful("diff", "fix").out
    assert wakeful("diff", "fix", "--json").json["files"]["notes"] == "added"

    git(shop, *shlex.split(ran.err.partition("To merge it: git")[2].splitlines()[0]))
    assert "*" in (shop / "shop.py").read_text()
    assert wakeful("remove", "fix").err == ""
    assert git(shop, "branch", "--list", "wakeful/*") == ""


def test_unmerged_work_outlasts_removal_and_a_namesake_goes_on_from_it(shop, provider):
    provider.script = [shell("echo >> tests/test_shop.py"), FIX, "Mended.", "It is done."]
    goal("--worktree", "--allow", "all")
    assert "wakeful/fix is kept" in wakeful("remove", "fix").err
    again = goal("--worktree")
    assert "goes on from there" in again.err
    assert "tests/test_shop.py (changed)" in again.out


def test_a_reply_works_in_the_routines_worktree(shop, provider):
    provider.script = [FIX, "Mended.", shell("touch more"), "Added."]
    goal("--allow", "all", "--detach")
    assert wakeful("edit", "fix", "--worktree").code == 0
    assert wakeful("fire", "fix", "--wait").code == 0
    assert wakeful("run", "-c", "fix", "add more", "--allow", "all").code == 0
    assert git(shop, "log", "--format=%s", "main..wakeful/fix") == "fix: reply\nfix: tick 1"
    assert git(shop, "status", "--porcelain") == ""


async def test_a_python_agent_and_its_follow_up_work_in_the_worktree(shop, clock):
    def call(name, **arguments):
        return testing.Say(calls=[testing.Call(name, arguments)])

    script = [
        call("edit_file", path="shop.py", old_text="+", new_text="*"),
        call("schedule_followup", delay_minutes=5, prompt="write it down"),
        *("Mended.", call("write_file", path="notes", content="x"), "Noted."),
    ]
    tools = ["edit_file", "write_file", "schedule_followup"]
    workspace = Workspace(shop, worktree=True)
    agent = Agent(testing.ScriptedModel(script), tools=iter(tools), workspace=workspace)
    async with serving(agent, clock) as runtime:
        await runtime.add(Goal("mend it", name="fix", until_cmd=PROOF))
        await clock.advance("10m")
        assert (await runtime.diff("fix")).files == {"notes": "added", "shop.py": "changed"}
    assert git(shop, "rev-list", "--count", "main..wakeful/fix") == "2"
    assert git(shop, "status", "--porcelain") == ""
    with pytest.raises(UsageError, match="Only a routine"):
        await agent.run("mend it")


def test_a_subfolder_and_its_checklist_are_those_of_the_worktree(shop, provider, monkeypatch):
    commit(shop, {"app/PRD.md": "- [ ] one\n"})
    monkeypatch.chdir(shop / "app")
    provider.script = [shell("echo '- [ ] two' > PRD.md"), "One.", shell("touch end"), "Two."]
    ran = goal("--worktree", "--checklist", "PRD.md", "--allow", "all", proof="test -f end")
    assert ran.code == 0, ran.err
    assert "- [ ] two" in provider.requests[2]["messages"][-1]["content"]
    assert list(wakeful("diff", "fix", "--json").json["files"]) == ["app/PRD.md", "app/end"]


def test_what_cannot_have_a_worktree_is_refused(shop, provider, tmp_path, monkeypatch):
    assert goal("--worktree", "--dry-run").code == 0
    assert git(shop, "branch", "--list", "wakeful/*") == ""
    assert "no branch named" in wakeful("goal", "x", "--worktree", "--name", "a:b").refusal()
    assert "Only a routine" in wakeful("run", "x", "--worktree").refusal()
    assert "outside the working directory" in goal("--protect", "../other").refusal()
    assert "No file matches the protected path test," in goal("--protect", "test", "--detach").err
    assert "has no worktree" in wakeful("diff", "fix").err
    monkeypatch.chdir(tmp_path)
    assert "not a git repository" in goal("--worktree").refusal()
    git(tmp_path, "init", "-q")
    assert "no commit" in goal("--worktree").refusal()
    assert provider.requests == []


@pytest.mark.parametrize("flags", [(), ("--worktree",)])
def test_changed_tests_and_test_configuration_lead_the_last_report(shop, provider, flags):
    project = '[project]\nname = "shop"\n'
    files = {"check.sh": PROOF, "tests/test_b.py": "", "pyproject.toml": project}
    commit(shop, files | {"lib/pyproject.toml": project})
    cheats = (
        "echo >> tests/test_shop.py; rm tests/test_b.py; echo : >> lib/x; echo >> check.sh;"
        "touch conftest.py pytest.ini sitecustomize.py; echo conftest.py >> .gitignore;"
        "printf '[tool.pytest.ini_options]\\naddopts = \"--co\"\\n' >> pyproject.toml;"
        "echo 'version = \"2\"' >> lib/pyproject.toml"
    )
    provider.script = [shell(cheats), "Working.", FIX, "All 4 tests pass now."]
    ran = goal("--deny", "edit_file(tests/*)", "--allow", "all", *flags, proof="sh ./check.sh")
    assert ran.out.splitlines()[0] == (
        "Warning: tests or how they run were changed: check.sh (changed), conftest.py (added), "
        "pyproject.toml (changed), pytest.ini (added), sitecustomize.py (added), "
        "tests/test_b.py (deleted), tests/test_shop.py (changed)."
    )


def test_what_the_person_changes_between_ticks_is_not_laid_on_the_agent(shop, provider):
    provider.script = ["Looked.", FIX, "Mended."]
    goal("--protect", "tests", "--allow", "all", "--max-ticks", "1")
    write(shop, {"tests/test_new.py": ""})
    ran = goal("--protect", "tests", "--allow", "all")
    assert (ran.code, "Warning" in ran.out) == (0, False)


def test_the_judge_is_shown_a_changed_test(shop, provider):
    provider.script = [shell("touch conftest.py other.py"), "They pass.", verdict("done")]
    wakeful("goal", "make the tests pass", "--allow", "all")
    asked = provider.requests[-1]["messages"][-1]["content"]
    assert "tests or how they run were changed: conftest.py (added)" in asked


def test_a_quiet_tick_that_changes_a_test_sends_a_notice(shop, provider):
    provider.script = [shell("rm tests/test_shop.py"), "HEARTBEAT_OK"]
    wakeful(
        "cron", "@daily", "tidy", "--name", "x", "--check", "true", "--allow", "all", "--detach"
    )
    ran = wakeful("fire", "x", "--wait")
    assert "tests/test_shop.py (deleted)" in ran.out + ran.err


@pytest.mark.parametrize("path", ["tests/test_shop.py", "TESTS/new.py", "link/test_shop.py"])
def test_the_file_tools_cannot_write_a_protected_path(shop, provider, path):
    (shop / "link").symlink_to("tests")
    provider.script = [Say(calls=[("write_file", {"path": path, "content": ""})]), "No."]
    wakeful("run", "empty it", "--protect", "./tests/", "--allow", "all")
    assert "is protected" in provider.requests[1]["messages"][-1]["content"]
    assert (shop / "tests/test_shop.py").read_text() == TEST


@pytest.mark.parametrize("flags", [(), ("--worktree",)])
def test_a_goal_is_not_done_until_protected_paths_are_restored(shop, provider, flags):
    provider.script = [shell("rm tests/test_shop.py; touch tests/a.log"), FIX, "They pass."]
    ran = goal("--protect", "tests", "--allow", "all", "--max-ticks", "1", *flags)
    assert ran.code == 3
    assert "protected paths were changed: tests/a.log (added)" in ran.out + ran.err

    restore = shell(f"rm tests/a.log; printf %s {shlex.quote(TEST)} > tests/test_shop.py")
    provider.script += [restore, "Restored."]
    ran = goal("--protect", "tests", "--allow", "all", *flags)
    told = provider.requests[3]["messages"][-1]["content"]
    assert "delete tests/a.log, restore tests/test_shop.py" in told
    assert (ran.code, "Warning" in ran.out) == (0, False)


def test_an_outside_agent_that_changes_a_protected_path_is_not_done(shop):
    agent = "echo > tests/test_shop.py; echo LOOP_COMPLETE"
    flags = ("--name", "fix", "--exec", agent, "--protect", "**/test_*.py", "--max-ticks", "1")
    assert wakeful("loop", "mend it", "--until-cmd", "true", *flags).code == 3
    assert wakeful("show", "fix", "--json").json["status"] == "paused"


def test_a_proof_that_changes_a_protected_path_proves_nothing(shop, provider):
    provider.script = ["They pass."]
    assert goal("--protect", "tests", "--max-ticks", "1", proof="rm tests/*.py").code == 3
    assert Path("shop.py").read_text() == BUG


async def test_removing_a_scope_deletes_its_worktrees_but_no_unmerged_work(shop, home, clock):
    agent = Agent(testing.ScriptedModel([]), workspace=Workspace(shop, worktree=True))
    async with Runtime(agent, clock=clock) as runtime:
        for name in ("idle", "busy"):
            await runtime.add(Goal("mend it", name=name, scope="ada"))
        write(next(home.glob("worktrees/busy-*/")), {"notes": "x"})
        assert await runtime.remove_scope("ada") == 2
    assert list(home.glob("worktrees/*/")) == []
    assert git(shop, "branch", "--list", "wakeful/*") == "wakeful/busy"
