"""Bad input gets one line and stores nothing; looking loads little; a tick may only look."""

import os
import subprocess
import sys

import pytest

from tests.support.shell import wakeful
from wakeful.cli.main import COMMANDS

MODEL = ("--model", "ollama:qwen3")  # needs no key, and these tests never call it
REMINDER = ("at", "1h", "--say", "Tea", "--name", "tea", "--detach")


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["lop"], "Did you mean 'loop'?"),
        (["loop", "fix it", "--tims", "3", *MODEL], "--times"),
        (["loop", "fix it", "--times", "0", *MODEL], "--times"),
        (["loop", "fix it", "--times", "many", *MODEL], "whole number"),
        (["loop", "5x", "fix it", *MODEL], "'5x' is not an interval"),
        (["loop", "0s", "fix it", *MODEL], "longer than zero"),
        (["loop", "5m", *MODEL], "prompt is missing"),
        (["loop", "5m", " ", *MODEL], "blank"),
        (["loop", "5m", "x", "--every", "1m", *MODEL], "--every"),
        (["loop", "x", "--model", "gpt-5"], "'openai:gpt-5'"),
        (["loop", "x", "--model", ""], "blank"),
        (["loop", "x", "--model", "openai:gpt-5"], "OPENAI_API_KEY is not set"),
        (["loop", "x", "--judge-model", "anthropic:claude-x", *MODEL], "ANTHROPIC_API_KEY"),
        (["loop", "x", "--deny", "shel", *MODEL], "Did you mean 'shell'?"),
        (["loop", "x", "--tools", "read_fil", *MODEL], "Did you mean 'read_file'?"),
        (["loop", "x", "--notify", "telgram://x", *MODEL], "telgram"),
        (["loop", "x", "--tz", "Europe/Olso", *MODEL], "--tz"),
        (["loop", "x", "--check", "true", "--check", "false", *MODEL], "--check is given twice"),
        (["loop", "x", "--stop", "timout=3", *MODEL], "Did you mean 'timeout'?"),
        (["loop", "x", "--price", "3", *MODEL], "--price"),
        (["loop", "x", "--price", "nan,1", *MODEL], "--price"),
        (["loop", "x", "--effort", "hi", *MODEL], "effort"),
        (["loop", "x", "--mcp", "missing.json", *MODEL], "missing.json"),
        (["loop", "x", "--for", "1d", *MODEL], "only with --dry-run"),
        (["loop", "x", "--exec", "cat", "--allow", "all"], "--allow has no effect"),
        (["loop", "x", "--exec", "cat", "--until", "it is live"], "needs a model to judge it"),
        (["goal", "be done", "--exec", "cat"], "needs a model to judge it"),
        (["cron", "61 * * * *", "x", *MODEL], "61"),
        (["at", "2020-01-01T09:00", "--say", "x"], "past"),
        (["run", *MODEL], "prompt is missing"),
        (["run", " ", *MODEL], "blank"),
        (["run", "x", "--model", "openai:gpt-5"], "OPENAI_API_KEY is not set"),
        (["run", "x", "--allow", "wirte", *MODEL], "wirte"),
        (["run", "x", "--image", __file__, *MODEL], "not a PNG"),
        (["run", "x", "--shared-budget", "team", *MODEL], "no shared budget"),
        (["worker", "--ping", "ftp://127.0.0.1/x"], "--ping"),
        (["worker", "--concurrency", "0"], "concurrency"),
        (["stop", "nobody"], "no routine named 'nobody'"),
        (["show"], "NAME"),
        (["approve", "ask_1", "--arguments", "[1]"], "JSON object"),
        (["list", "--db", ""], "db"),
    ],
    ids=lambda value: " ".join(value)[:50] if isinstance(value, list) else "",
)
def test_bad_usage_gets_one_line_and_stores_nothing(home, words, cause):
    assert cause in wakeful(*words).refusal()
    assert list(home.iterdir()) == []


def test_a_prompt_on_standard_input_is_refused_when_too_long_or_not_text():
    assert "1 MB" in wakeful("run", "-", "--exec", "cat", stdin="x" * 1_000_001).refusal()
    assert "UTF-8" in wakeful("run", "-", "--exec", "cat", stdin=b"caf\xe9").refusal()


def test_a_damaged_store_is_a_failure_and_is_left_untouched(home):
    store = home / "wakeful.db"
    store.write_bytes(b"not a database" * 100)
    for words in (["list"], REMINDER, ["worker"]):
        ran = wakeful(*words)
        assert (ran.code, ran.out, ran.err.count("\n")) == (1, "", 1)
        assert "damaged" in ran.err
    assert store.read_bytes() == b"not a database" * 100


def test_inside_a_tick_commands_may_only_look():
    wakeful(*REMINDER)
    inside = {"WAKEFUL_TICK": "deploy#1"}
    steering = [[verb, "tea"] for verb in ("pause", "resume", "stop", "fire", "remove")]
    others = [["push", "tea", "x"], ["approve", "a"], ["reject", "a"], ["run", "x"], ["worker"]]
    for words in [REMINDER, *steering, *others]:
        assert "inside a tick" in wakeful(*words, env=inside).refusal()
    assert wakeful("list", "--json", env=inside).json[0]["status"] == "active"
    assert wakeful(*REMINDER, "--dry-run", env=inside).code == 0


def test_the_store_flag_wins_before_or_after_the_command(home, tmp_path):
    chosen, other = tmp_path / "chosen.db", {"WAKEFUL_DB": str(tmp_path / "other.db")}
    wakeful("--db", chosen, *REMINDER, env=other)
    assert wakeful("show", "tea", "--json", "--db", chosen, env=other).json["name"] == "tea"
    assert wakeful("list", "--json", env=other).json == []


def test_every_command_reads_the_env_file(home, tmp_path):
    (home / "env").write_text(f"WAKEFUL_DB={tmp_path / 'elsewhere.db'}\n")
    (home / "env").chmod(0o644)
    assert "chmod 600" in wakeful("list").refusal()
    (home / "env").chmod(0o600)
    wakeful(*REMINDER)
    assert (tmp_path / "elsewhere.db").exists()


def test_every_command_is_in_the_overview_and_has_help_of_its_own():
    overview = wakeful("--help").out
    for name, _, summary in (each for group in COMMANDS.values() for each in group):
        assert summary in overview
        ran = wakeful(name, "--help")
        assert ran.code == 0
        assert ran.out.startswith(f"Usage: wakeful {name}")
    assert wakeful("--version").out.startswith("wakeful 0.")


def modules_loaded_by(*words):
    code = f"from wakeful.cli.main import main; main({words}); import sys; print(*sys.modules)"
    ran = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    return set(ran.stdout.splitlines()[-1].split())


def test_the_overview_and_the_list_load_only_what_they_need():
    assert not modules_loaded_by("--help") & {"asyncio", "rich", "sqlalchemy", "typer", "msgspec"}
    wakeful(*REMINDER)
    loaded = modules_loaded_by("list")
    ours = {"wakeful.runtime.worker.worker", "wakeful.agents.agent", "wakeful.models.resolve"}
    ours |= {"wakeful.runtime.control.commands", "wakeful.routines.presets"}
    assert "wakeful.store.routines" in loaded
    assert not loaded & {*ours, "rich", "openai", "aiohttp", "alembic"}


def test_a_closed_pipe_is_quiet():
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "wakeful", "list", "--json"]
    ran = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE, check=False)
    os.close(writer)
    assert (ran.returncode, ran.stderr) == (141, b"")
