import asyncio
import re
import tomllib
from pathlib import Path

import pytest

from tests.support.runtimes import scripted
from tests.support.shell import wakeful
from wakeful import Heartbeat, Runtime

DEPLOY = """
[routines.deploy]
kind = "loop"
prompt = "Check the deploy"
every = "5m"
until = "it is live"
allow = ["write"]
price = "1,2"
"""


@pytest.fixture
def applied():
    Path("routines.toml").write_text(DEPLOY)
    return wakeful("apply", "routines.toml")


def edited(*flags, name="deploy", env=None):
    change = wakeful("edit", name, *flags, "--json", env=env).json
    return {each["key"]: each["new"] for each in change["differences"]}


def test_apply_shows_the_difference_key_by_key(applied):
    assert applied.out.startswith('deploy: created\n  kind = "loop"\n')
    Path("routines.toml").write_text(DEPLOY.replace('every = "5m"', "times = 3"))
    rehearsed = wakeful("apply", "routines.toml", "--dry-run")
    assert rehearsed.out == 'deploy: changed\n  times: (default) -> 3\n  every: "5m" -> (default)\n'
    assert "nothing was changed" in rehearsed.err
    assert wakeful("apply", "routines.toml").out == rehearsed.out
    assert wakeful("apply", "routines.toml").out == "deploy: unchanged\n"


def test_a_change_deep_in_a_long_prompt_is_shown_by_its_line(applied):
    lines = "\n".join(f"Look at server {number}." for number in range(50))
    wakeful("edit", "deploy", "--prompt", lines)
    ran = wakeful("edit", "deploy", "--prompt", lines.replace("server 25", "it"))
    assert ran.out == "deploy: changed\n  prompt:\n    - Look at server 25.\n    + Look at it.\n"


def test_apply_names_what_prune_would_stop(applied):
    Path("routines.toml").write_text(DEPLOY.replace("routines.deploy", "routines.renamed"))
    ran = wakeful("apply", "routines.toml", "--json")
    assert ran.json["undeclared"] == ["deploy"] and "--prune" in ran.err
    assert "deploy: pruned" in wakeful("apply", "routines.toml", "--prune").out


def test_apply_warns_of_what_would_go_unnoticed(applied):
    assert "No worker" in applied.err and "destination" in applied.err
    Path("routines.toml").write_text(DEPLOY + 'notify = "${HOOK}"')
    assert "HOOK" in wakeful("apply", "routines.toml", env={"HOOK": "http://127.0.0.1:9"}).err


def test_a_missing_file_is_one_line_and_exit_code_2():
    assert "No such file" in wakeful("apply", "missing.toml").refusal()


def test_a_tick_may_look_but_not_change_or_see_secrets(applied):
    tick = {"WAKEFUL_TICK": "deploy#1"}
    for words in ("apply routines.toml", "edit deploy --times 1", "export --secrets"):
        assert "inside a tick" in wakeful(*words.split(), env=tick).refusal()
    assert wakeful("export", env=tick).code == 0


@pytest.mark.parametrize(
    "words",
    [
        ["loop", "5m", "look", "--allow", "write", "--stop", "timeout=1m"],
        ["at", "1h", "--say", "x"],
    ],
)
def test_the_export_of_a_typed_routine_changes_nothing(words):
    assert wakeful(*words, "--name", "typed", "--detach").code == 0
    Path("saved.toml").write_text(wakeful("export").out)
    assert wakeful("apply", "saved.toml").out == "typed: unchanged\n"


def test_the_manuals_files_apply():
    manual = (Path(__file__).parents[2] / "docs/guides/files.md").read_text()
    for text in re.findall(r"```toml\n(.*?)```", manual, re.DOTALL):
        Path("manual.toml").write_text(text)
        assert wakeful("apply", "manual.toml").code == 0
    assert set(tomllib.loads(wakeful("export").out)) == {"agents", "budgets", "routines"}


def test_edit_changes_only_what_it_is_given(applied, monkeypatch):
    monkeypatch.delenv("OPENAI_BASE_URL")
    monkeypatch.setenv("PATH", "/elsewhere")
    assert edited("--prompt", "Look", "--deny", "shell") == {"prompt": "Look", "deny": ["shell"]}
    assert edited("--cron", "@daily") == {"cron": "@daily", "every": None}
    assert edited("--clear", "until", "--clear", "allow") == {"until": None, "allow": None}
    assert "price" not in edited("--clear", "price")["model"]
    assert edited("--here")["path"] == "/elsewhere"
    assert wakeful("edit", "deploy", "--prompt", "Look").out == "deploy: unchanged\n"
    assert "routines.toml will undo this" in wakeful("edit", "deploy", "--times", "2").err


def test_edit_takes_a_typed_path_from_where_it_was_typed(applied, tmp_path, monkeypatch):
    (tmp_path / "notes").mkdir()
    monkeypatch.chdir("notes")
    assert edited("--checklist", "a.md", "--watch", "file:b") == {
        "checklist": f"{tmp_path}/notes/a.md",
        "watch": f"file:{tmp_path}/notes/b",
    }


def test_an_applications_routine_can_be_edited_but_its_agent_cannot():
    async def add():
        async with Runtime(scripted("ok")) as runtime:
            await runtime.add(Heartbeat(name="app"))

    asyncio.run(add())
    assert edited("--prompt", "Look", name="app") == {"prompt": "Look"}
    assert "change it there" in wakeful("edit", "app", "--deny", "shell").refusal()


def test_a_reminder_that_is_given_a_prompt_gets_the_default_agent():
    Path("tea.toml").write_text('[routines.tea]\nkind = "at"\nat = "1h"\nsay = "Tea"')
    wakeful("apply", "tea.toml")
    assert edited("--at", "2h", name="tea") == {"at": "2h"}
    assert edited("--prompt", "Brew", name="tea")["model"]["name"] == "openai:mock"


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        ("deploy", "Say what to change"),
        ("deplyo --times 2", "Did you mean 'deploy'"),
        ("deploy --clear untill", "Did you mean 'until'"),
        ("deploy --times 2 --clear times", "both given and cleared"),
        ("deploy --clear prompt", "prompt is missing"),
        ("deploy --at 1h", "'at' for `loop`"),
    ],
)
def test_a_bad_edit_changes_nothing(applied, words, complaint):
    before = wakeful("export").out
    assert complaint in wakeful("edit", *words.split()).refusal()
    assert wakeful("export").out == before
