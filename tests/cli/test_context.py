"""What the command line sends a model of its situation, its project and its person."""

import asyncio
import json

import pytest

from tests.support.provider import Provider, Say
from tests.support.shell import wakeful
from tests.support.sinks import MailSink, WebhookSink
from wakeful import Loop, Runtime

SKILL = "---\nname: deploy\ndescription: Ship a release\n---\nRun ship.sh.\n"
ONCE = ("--times", "1", "--name", "w")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def project(folder):
    (folder / "AGENTS.md").write_text("Use tabs.")
    (folder / ".claude/skills/deploy").mkdir(parents=True)
    (folder / ".claude/skills/deploy/SKILL.md").write_text(SKILL)


@pytest.fixture
def model():
    """A provider that says what is in its `lines`, and then "Fine."."""
    lines = []
    with Provider(lambda _: lines.pop(0) if lines else "Fine.") as provider:
        provider.lines = lines
        provider.cli = lambda *words, **more: wakeful(*words, env=provider.env(), **more)
        provider.system = lambda: provider.requests[-1]["messages"][0]["content"]
        provider.last = lambda: provider.requests[-1]["messages"][-1]["content"]
        provider.tools = lambda: [t["function"]["name"] for t in provider.requests[-1]["tools"]]
        yield provider


def test_a_quiet_tick_with_no_project_files_sends_under_1500_tokens(model):
    model.lines += ["HEARTBEAT_OK"]
    assert model.cli("loop", "5m", "Is anything wrong?", *ONCE).code == 0
    # The whole body, with every tool. benchmarks/prompt_size.py finds 4 characters to a token.
    assert len(model.requests) == 1
    assert len(json.dumps(model.requests[0], separators=(",", ":"))) / 3.9 < 1500


def test_the_model_is_told_what_would_run_beforehand_and_in_a_denial(model):
    model.lines += [Say(calls=[("shell", {"command": "cd x && pytest"})])]
    model.cli("run", "test it", "--allow", "shell(pytest*)", "--deny", "shell")
    assert model.last().startswith("This call was denied, and not run.")
    for text in (model.system(), model.last()):
        assert "Runs at once: shell(pytest*)" in text
        assert "Denied: any other shell call." in text
        assert "add no cd, &&" in text


def test_project_files_load_on_the_command_line_unless_turned_off(model, project):
    ran = model.cli("loop", "look", *ONCE)
    assert "AGENTS.md and 1 skill (deploy)" in ran.err
    assert "Use tabs." in model.system()
    assert "- deploy: Ship a release" in model.system()
    model.cli("run", "hi", "--no-project-files")
    assert "Use tabs." not in model.system()
    assert "read_skill" not in model.tools()
    model.cli("run", "hi", "--no-project-files", "--skills", ".claude/skills")
    assert "read_skill" in model.tools()
    model.cli("run", "hi", "--tools", "read_file")
    assert model.tools() == ["read_file"]
    assert "deploy" not in model.system()


def test_a_routine_stored_without_project_files_gets_them_only_when_asked(
    model, project, folder, monkeypatch
):
    async def add():
        async with Runtime(model="openai:mock") as runtime:
            await runtime.add(Loop("look", name="w"))

    monkeypatch.setenv("OPENAI_BASE_URL", model.url)
    asyncio.run(add())
    (folder / "all.toml").write_text(model.cli("export").out)
    assert model.cli("apply", "all.toml").code == 0
    assert model.cli("edit", "w", "--effort", "low").code == 0
    model.cli("run", "-c", "w", "hi")
    assert "Use tabs." not in model.system()
    assert model.cli("edit", "w", "--clear", "project-files").code == 0
    model.cli("run", "-c", "w", "hi")
    assert "Use tabs." in model.system()


def test_chats_and_the_routines_made_there_share_one_memory(model):
    model.lines += [Say(calls=[("memory", {"action": "add", "text": "Drinks tea."})])]
    model.cli("chat", "-c", "first", stdin="I drink tea\n")
    model.cli("chat", stdin="What do I drink?\n")
    assert "Drinks tea." in model.system()
    model.cli("chat", stdin="/loop 5m order a drink --times 1 --name order\n")
    assert "Task: order a drink" in model.last()
    assert "Drinks tea." in model.system()
    for name in ("@me", "first", "order"):
        assert model.cli("memory", "show", name, "--json").json == {"memory": ["Drinks tea."]}
    model.cli("chat", "--scope", "work", stdin="What do I drink?\n")
    assert "Drinks tea." not in model.system()


def test_a_stored_conversation_keeps_its_own_memory_in_a_chat(model):
    model.lines += [Say(calls=[("memory", {"action": "add", "text": "Port 8080."})])]
    model.cli("run", "-c", "old", "remember the port")
    model.cli("chat", "-c", "old", stdin="Which port?\n")
    assert "Port 8080." in model.system()


@pytest.mark.parametrize("place", [(), ("-c", "shared")])
def test_a_question_about_a_routine_is_answered_by_its_agent(model, place):
    model.lines += ["The disk is full."]
    own = ("--model", "openai:own", "--instructions", "Watch disks.", "--deny", "fetch")
    ran = model.cli("loop", "look", *ONCE, *own, *place)
    assert 'wakeful run -c w "QUESTION"' in ran.err
    model.cli("edit", "w", "--model", "openai:edited")
    assert model.cli("run", "-c", "w", "since when?", "--deny", "shell").code == 0
    assert model.requests[-1]["model"] == "edited"
    assert model.system().startswith("Watch disks.")
    assert "The disk is full." in json.dumps(model.requests[-1])
    assert not {"fetch", "shell"} & set(model.tools())


def test_a_question_about_a_heartbeat_does_not_act_without_asking(model, folder):
    model.cli("heartbeat", "--name", "w", "--allow", "all", "--detach")
    model.lines += [Say(calls=[("shell", {"command": "touch ran"})])]
    assert model.cli("run", "-c", "w", "fix it").code == 3
    assert not (folder / "ran").exists()


def test_creation_says_that_ticking_a_checklist_asks_and_how_to_allow_it(model, folder):
    (folder / "PRD.md").write_text("- [ ] one\n")
    tick = ("edit_file", {"path": "PRD.md", "old_text": "[ ]", "new_text": "[x]"})
    words = ("loop", "work", "--checklist", "PRD.md", "--allow", "all", *ONCE)
    told = model.cli(*words, "--detach").err
    assert "edit_file(PRD.md)" in next(line for line in told.splitlines() if "will ask" in line)
    assert "add: --allow 'edit_file(PRD.md)' --allow 'write_file(PRD.md)'" in told
    model.lines += [Say(calls=[tick])]
    ran = model.cli(*words, "--allow", "edit_file(PRD.md)")
    assert (ran.code, (folder / "PRD.md").read_text()) == (0, "- [x] one\n")
    assert "approves: write_file(PRD.md)." in model.system()


def test_a_report_tells_a_person_how_to_ask_and_gives_a_program_the_same_text(model):
    with MailSink() as mail, WebhookSink() as hook:
        model.cli("at", "now", "look", "--name", "w", "--notify", mail.url, "--notify", hook.url)
    command = 'wakeful run -c w "QUESTION"'
    assert f"To ask: {command}" in mail.messages[0].get_body().get_content()
    report = hook.accepted[0]
    assert (report["text"], report["how_to_ask"]) == ("Fine.", command)
