import asyncio
import os
import plistlib
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest

from tests.support.internals import services_of
from tests.support.shell import wakeful
from wakeful import Runtime
from wakeful.runtime.manifest.apply import apply_file

ANALYZE = shutil.which("systemd-analyze")
# It logs its call, then prints NAME.says and fails if NAME.FIRST_WORD.fails exists.
STAND_IN = """#!/bin/sh
echo "${0##*/} $*" >> "$HOME/calls"
if [ -f "$0.says" ]; then read -r said < "$0.says"; echo "$said"; fi
if [ -f "$0.$1.fails" ]; then echo "No bus" >&2; exit 1; fi
"""


@pytest.fixture(autouse=True)
def user(tmp_path, monkeypatch):
    """A user whose PATH holds only stand-ins, so that no real service manager is reached."""
    for name in ("systemctl", "loginctl", "launchctl"):
        (tmp_path / name).write_text(STAND_IN)
        (tmp_path / name).chmod(0o755)
    (tmp_path / "loginctl.says").write_text("Linger=yes\n")
    (tmp_path / "launchctl.print.fails").touch()
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)
    return tmp_path


def service(*words, manager="systemd", env=None):
    return wakeful("service", "--manager", manager, *words, env=env)


def calls(user):
    return (user / "calls").read_text().splitlines()


def setting(unit, key):
    return [line.partition("=")[2] for line in unit.splitlines() if line.startswith(f"{key}=")]


def test_the_units_command_is_this_wakeful_with_time_to_drain(user, home):
    (home / "wakeful.toml").write_text('drain = "2m"')
    unit = service().out
    assert setting(unit, "Environment") == [f"WAKEFUL_HOME={home}"]
    assert setting(unit, "Restart") == ["on-failure"]
    assert int(*setting(unit, "TimeoutStopSec")) > 120
    *program, command = shlex.split(*setting(unit, "ExecStart"))
    assert (program[0], command) == (sys.executable, "worker")
    assert subprocess.check_output([*program, "--version"], env={}).startswith(b"wakeful ")
    assert not (user / ".config").exists()


@pytest.mark.skipif(not ANALYZE, reason="systemd-analyze is not installed")
def test_systemd_reads_the_unit_as_it_was_meant(user):
    odd = f'{user}/50% "my" $home\\'
    unit = service("--", "worker", "--name", "a b%h", env={"WAKEFUL_HOME": odd}).out
    (user / "wakeful.service").write_text(unit)
    verify = [ANALYZE, "verify", "--man=no", str(user / "wakeful.service")]
    quiet = subprocess.run(verify, capture_output=True, text=True)
    assert quiet.returncode == 0 and "wakeful" not in quiet.stderr
    debug = {"SYSTEMD_LOG_LEVEL": "debug"}
    parsed = subprocess.run(verify, capture_output=True, text=True, env=debug).stdout
    assert f"Environment: WAKEFUL_HOME={odd}\n" in parsed and '--name "a b%h"' in parsed


def test_installing_writes_the_unit_and_restarts_it_but_spares_anothers_file(user):
    path = user / ".config/systemd/user/wakeful.service"
    assert service("--install").code == service("--install").code == 0
    assert path.read_text() == service().out and not path.stat().st_mode & 0o077
    assert calls(user)[:3] == [
        "systemctl --user daemon-reload",
        "systemctl --user enable wakeful.service",
        "systemctl --user restart wakeful.service",
    ]
    path.write_text("[Unit]")
    assert "not written by this command" in service("--install").refusal()


def test_a_service_manager_that_fails_is_a_failure(user):
    (user / "systemctl.--user.fails").touch()
    ran = service("--install")
    assert ran.code == 1 and "daemon-reload` failed: No bus" in ran.err


def test_the_launchd_agent_is_installed_in_place_of_the_running_one(user, home):
    assert service("--install", "--db", "my.db", manager="launchd").code == 0
    path = user / "Library/LaunchAgents/wakeful.plist"
    agent = plistlib.loads(path.read_bytes())
    assert agent["ProgramArguments"][0] == sys.executable
    assert agent["EnvironmentVariables"] == {
        "WAKEFUL_HOME": str(home),
        "WAKEFUL_DB": str(user / "my.db"),
    }
    assert agent["KeepAlive"] == {"SuccessfulExit": False} and agent["ExitTimeOut"] > 5
    assert calls(user)[0].startswith("launchctl bootout")
    assert calls(user)[-1] == f"launchctl bootstrap gui/{os.getuid()} {path}"


def test_lingering_is_checked(user):
    assert "Lingering" not in service().err
    (user / "loginctl.says").write_text("Linger=no\n")
    assert "Lingering is off" in service().err
    (user / "loginctl").unlink()
    assert "could not be checked" in service().err


def test_it_names_each_variable_that_the_env_file_lacks_and_shows_no_value(home):
    Path("mcp.json").write_text('{"mcpServers": {"x": {"command": "x", "args": ["${MCP_KEY}"]}}}')
    Path("r.toml").write_text(
        '[routines.a]\nkind = "heartbeat"\nmodel = "groq:m"\nmcp = "mcp.json"\nnotify = "${HOOK}"'
    )
    names = ("GROQ_API_KEY", "HOOK", "MCP_KEY", "WAKEFUL_WEBHOOK_SECRET")
    shell = dict.fromkeys(names, "http://127.0.0.1:9/hunter2")

    async def store():  # the command would start the MCP server, to ask for its tools
        async with Runtime() as runtime:
            await apply_file(services_of(runtime), "r.toml")

    with mock.patch.dict(os.environ, shell):
        asyncio.run(store())
    ran = service(env=shell)
    assert ", ".join(names) in ran.err and "hunter2" not in ran.out + ran.err
    assert ", ".join(names[:3]) in service().err

    (home / "env").write_text("".join(f"{name}={value}\n" for name, value in shell.items()))
    (home / "env").chmod(0o644)
    assert "chmod 600" in service().refusal()
    (home / "env").chmod(0o600)
    assert service().err == ""
    (home / "env").write_text("GROQ_API_KEY=\n")
    assert "GROQ_API_KEY" in service().err


@pytest.mark.parametrize(
    ("words", "complaint"),
    [("list", "worker or serve"), ("worker --pign x", "--pign"), ("worker --db x", "itself")],
)
def test_a_command_that_could_not_start_is_not_installed(user, words, complaint):
    assert complaint in service("--install", "--", *words.split()).refusal()
    assert not (user / "calls").exists()
