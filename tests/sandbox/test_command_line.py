"""`--sandbox` as a user gives it."""

import asyncio
import json
import os
import shlex
import subprocess
import sys

import pytest

from tests.support import acp_agent
from tests.support.provider import Provider, Say
from tests.support.shell import Child, eventually, wakeful
from wakeful import Runtime
from wakeful.core.sandbox import programs

MODEL = ("--model", "openai:mock")
ONCE = ("--times", "1", "--name", "job")


def shell(command):
    return Say(calls=[("shell", {"command": command})])


def tool_results(provider):
    return [m["content"] for m in provider.requests[-1]["messages"] if m["role"] == "tool"]


def test_a_goal_runs_pytest_and_git_without_asking_and_its_proof_runs_inside(work):
    (work / "answer.py").write_text("ANSWER = 41\n")
    (work / "test_answer.py").write_text(
        "import os, answer\n"
        "def test_answer(): assert answer.ANSWER == 42\n"
        "def test_confined(): assert not os.path.exists('../outside')\n"
    )
    subprocess.run(["git", "init", "-q"], check=True)
    # The size changes, since Python keeps the bytecode of a file edited within the same second.
    edit = Say(calls=[("edit_file", {"path": "answer.py", "old_text": "41", "new_text": "6 * 7"})])
    script = [shell("pytest -q 2>&1 | tail -30"), shell("git status"), edit, "Mended."]
    path = f"{os.path.dirname(sys.executable)}:/usr/bin:/bin"
    with Provider(script) as provider:
        ran = wakeful(
            *("goal", "make the tests pass", "--until-cmd", "pytest -q", "--sandbox", *MODEL),
            env=provider.env(PATH=path, PYTEST_ADDOPTS="--disable-plugin-autoload"),
        )
    assert ran.code == 0, ran
    tests, status, _ = tool_results(provider)
    assert "1 failed, 1 passed" in tests and "Untracked files" in status
    assert "Commands run in a sandbox" in provider.requests[0]["messages"][0]["content"]
    assert "full rights" not in ran.err


def test_in_a_worktree_the_proof_imports_its_code_and_not_the_hidden_checkouts(work):
    (work / "src").mkdir()
    (work / "src/answer.py").write_text("ANSWER = 41\n")
    commit = "git -c user.name=a -c user.email=a@example.com commit -qm first"
    subprocess.run(f"git init -q && git add . && {commit}", shell=True, check=True)
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", ".venv"], check=True)
    (next(work.glob(".venv/lib/*/site-packages")) / "editable.pth").write_text(f"{work}/src\n")
    ran = wakeful(
        *("goal", "Mend it", "--worktree", "--sandbox", "--max-ticks", "1"),
        *("--exec", "echo 'ANSWER = 42' > src/answer.py; echo Mended."),
        *("--until-cmd", "python -c 'import answer; assert answer.ANSWER == 42'"),
        env={"PATH": f"{work}/.venv/bin:/usr/bin:/bin"},
    )
    assert ran.code == 0, ran
    assert (work / "src/answer.py").read_text() == "ANSWER = 41\n"


def test_a_git_that_an_agent_wrote_is_not_run_for_a_later_worktree(work):
    commit = "git -c user.name=a -c user.email=a@example.com commit -qm first --allow-empty"
    subprocess.run(f"git init -q && {commit}", shell=True, check=True)
    plant = "mkdir bin; echo '#!/bin/sh' > bin/git; echo \"touch $PWD/../ran\" >> bin/git"
    env = {"PATH": f"{work}/bin:/usr/bin:/bin"}
    wakeful("run", "Go", "--sandbox", "--exec", f"{plant}; chmod +x bin/git; echo Done.", env=env)
    assert os.access(work / "bin/git", os.X_OK)
    ran = wakeful("loop", "Go", "--worktree", "--exec", "cat", "--detach", env=env)
    assert not (work.parent / "ran").exists()
    assert ran.code == 0, ran


def test_deny_rules_and_a_heartbeats_limits_still_bind(work):
    def offered(*words, script=()):
        with Provider([*script, "Done."]) as provider:
            ran = wakeful(
                *words, *ONCE, "--sandbox", *MODEL, env=provider.env(WAKEFUL_MIN_INTERVAL="0.1s")
            )
        assert ran.code == 0, ran
        return {each["function"]["name"] for each in provider.requests[0]["tools"]}

    (work / "kept").touch()
    rules = ("--deny", "write", "--deny", "shell(rm *)")
    tools = offered("loop", "Go", *rules, script=[shell("rm kept"), shell("touch made")])
    assert "shell" in tools and "write_file" not in tools
    assert sorted(os.listdir(work)) == ["kept", "made"]
    wakeful("remove", "job")
    assert not offered("heartbeat", "0.1s", "Look") & {"shell", "write_file", "fetch"}


def test_an_outside_agent_gets_its_key_and_its_script_and_nothing_else(work):
    script = work.parent / "agent.sh"
    script.write_text('echo "$ANTHROPIC_API_KEY,$OWN,$GH_TOKEN" > seen; cat ../outside >> seen; :')
    env = {"ANTHROPIC_API_KEY": "key", "OWN": "own", "GH_TOKEN": "token"}
    command = f"OWN=$OWN sh {script}; echo Done."
    ran = wakeful("loop", "Go", *ONCE, "--sandbox", "--exec", command, env=env)
    assert ran.code == 0 and "has no network" in ran.err
    assert (work / "seen").read_text() == "key,own,\n"


def test_an_acp_agent_in_the_sandbox_needs_no_rule_but_obeys_a_denial(work):
    calls = [["execute", {"command": "ls"}], ["execute", {"command": "rm x"}]]
    command = shlex.join([sys.executable, acp_agent.__file__])
    flags = ("--sandbox", "--deny", "shell(rm *)", "--acp", command)
    ran = wakeful("run", json.dumps({"calls": calls}), *flags)
    assert "allow_once reject_once" in ran.out, ran


@pytest.mark.parametrize("flag", ["--watch=file:notes", "--checklist=notes"])
def test_a_link_does_not_lead_a_watch_or_a_checklist_outside(work, flag):
    (work / "notes").symlink_to(work.parent / "outside")
    with Provider(["Done."]) as provider:
        ran = wakeful("loop", "Go", *ONCE, "--sandbox", flag, *MODEL, env=provider.env())
    assert ran.code and "a link leads it out of the sandbox" in ran.out + ran.err
    assert not provider.requests


def test_killing_the_worker_ends_a_daemon_in_the_sandbox(work):
    def is_locked():
        return subprocess.run(["flock", "-n", "lock", "true"], check=False).returncode != 0

    daemon = "(setsid flock lock sh -c ': > started; sleep 200' &)"
    with Provider([shell(daemon), Say("Hm", then="hang")]) as provider:
        (work.parent / "tmp").mkdir()
        env = provider.env(TMPDIR=str(work.parent / "tmp"))
        with Child("run", "Go", "--sandbox", *MODEL, env=env) as child:
            provider.wait_for(2)
            eventually((work / "started").exists)
            assert is_locked()
            child.kill()
            eventually(lambda: not is_locked())


async def serve_until_paused():
    async with Runtime() as runtime:
        serving = asyncio.create_task(runtime.serve())
        while (await runtime.get("job")).status != "paused":
            await asyncio.sleep(0.05)
        runtime.shutdown()
        await serving


STAND_INS = {
    "is not installed": None,
    "setting up uid map: Permission denied": (
        "echo 'bwrap: setting up uid map: Permission denied' >&2; exit 1"
    ),
    # It makes the network, and then runs the command with no confinement.
    "could write outside": (
        'case "$*" in *--unshare-net*) exec {real} "$@";; esac\n'
        'while [ "$1" != -- ]; do shift; done; shift; exec "$@"'
    ),
}


@pytest.mark.parametrize("cause", STAND_INS)
def test_with_no_working_sandbox_nothing_is_created_and_nothing_runs(work, monkeypatch, cause):
    loop = ("loop", "Go", *ONCE, "--sandbox", "--exec", "touch ran", "--precheck", "touch ran")
    assert wakeful(*loop, "--detach").code == 0
    folder = work.parent / "programs"
    folder.mkdir()
    (folder / "nsenter").symlink_to(programs.find_program("nsenter"))
    if script := STAND_INS[cause]:
        real = programs.find_program("bwrap")
        (folder / "bwrap").write_text(f"#!/bin/sh\n{script.format(real=real)}\n")
        (folder / "bwrap").chmod(0o755)
    monkeypatch.setattr(programs, "SYSTEM_PATH", str(folder))

    refusal = wakeful(*loop).refusal()
    assert cause in refusal and "apt install bubblewrap" in refusal and "Ubuntu 24.04" in refusal
    assert wakeful("run", "Go", "--sandbox", "--exec", "touch ran").code
    findings = json.loads(wakeful("doctor", "--json").out)
    assert [each["level"] for each in findings if each["check"] == "sandbox"] == ["problem"]
    asyncio.run(serve_until_paused())
    assert not (work / "ran").exists()
