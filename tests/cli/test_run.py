"""`wakeful run`, against a provider on loopback."""

import json

import pytest

from tests.support.provider import Provider, Refuse, Say, typed
from tests.support.shell import wakeful
from tests.support.sinks import WebhookSink, unused_port

WRITE = Say(calls=[("write_file", {"path": "note.txt", "content": "hello"})])


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def run(script, *words, **options):
    with Provider(script) as provider:
        return wakeful("run", *words, env=provider.env(), **options), provider


def test_only_the_answer_goes_to_standard_output(folder):
    (folder / "status.txt").write_text("live since noon")
    looking = Say("Let me look.", calls=[("read_file", {"path": "status.txt"})])
    ran, provider = run([looking, Say(["It is ", "live."])], "Is", "it live?")
    assert (ran.code, ran.out) == (0, "It is live.\n")
    assert "read_file" in ran.err
    assert "\x1b" not in ran.err
    assert provider.requests[0]["messages"][-1]["content"].startswith("Is it live?\n\n[Now: ")
    assert "live since noon" in provider.requests[1]["messages"][-1]["content"]


def test_json_is_an_event_a_line_and_ends_with_the_turn():
    ran, _ = run([Say(calls=[("list_files", {})]), Say(["No", "ne."])], "Any files?", "--json")
    events = ran.lines
    assert "".join(e["text"] for e in events if e["type"] == "text_delta") == "None."
    called = [(e["name"], e["arguments"]) for e in events if e["type"] == "tool_called"]
    assert called == [("list_files", {})]
    assert [e for e in events if e["type"] == "turn_ended"] == [last := events[-1]]
    assert (last["outcome"], last["reason"], last["text"]) == ("completed", None, "None.")
    assert (last["usage"]["input_tokens"], last["usage"]["output_tokens"]) == (20, 10)


def test_the_text_of_a_broken_stream_is_not_printed():
    ran, _ = run([Say("Half of a wrong", then="break"), "Whole."], "Hello")
    assert (ran.code, ran.out) == (0, "Whole.\n")


def test_model_text_cannot_command_the_terminal():
    text = "\x1b]0;title\x07\x1b[2J[bold]red[/bold]\x9b31m\r"
    ran, _ = run([text], "Hello")
    assert ran.out == "[bold]red[/bold]31m\n"
    ran, _ = run([text], "Hello", "--json")
    assert ran.out.isascii()
    assert ran.lines[-1]["text"] == text


def test_a_conversation_goes_on_with_its_model_but_not_its_rules(folder):
    with Provider(["Noted.", WRITE]) as provider:
        address = {"OPENAI_BASE_URL": provider.url}
        first = ("--model", "openai:mock", "--allow", "all")
        wakeful("run", "I am Ada.", "-c", "talk", *first, env=address)
        ran = wakeful("run", "Write my name.", "-c", "talk")
    said = [typed(message) for message in provider.requests[1]["messages"][1:]]
    assert said == ["I am Ada.", "Noted.", "Write my name."]
    assert ran.code == 3
    assert not (folder / "note.txt").exists()


def test_the_prompt_can_come_from_standard_input_with_a_picture(folder):
    (folder / "shot.jpg").write_bytes(b"\x89PNG\r\n\x1a\n")
    _, provider = run(["A graph."], "-", "--image", "shot.jpg", stdin="What is\nthis?\n")
    message = json.dumps(provider.requests[0]["messages"][-1])
    assert "What is\\nthis?" in message
    assert "data:image/png;base64," in message


def test_the_agent_flags_reach_the_model():
    flags = ("--instructions", "Be terse.", "--tools", "read_file,shell", "--deny", "shell")
    ran, provider = run(["Yes."], "Hi", *flags, "--effort", "low", "--price", "1000,2000", "--json")
    (request,) = provider.requests
    assert request["messages"][0]["content"].startswith("Be terse.")
    assert [tool["function"]["name"] for tool in request["tools"]] == ["read_file"]
    assert request["reasoning_effort"] == "low"
    assert ran.lines[-1]["cost_usd"] == pytest.approx(0.02)


def test_an_unanswered_approval_exits_3_and_is_sent_and_listed(folder):
    with WebhookSink() as sink:
        ran, _ = run([WRITE], "Write it", "--notify", sink.url)
    (waiting,) = wakeful("approvals", "--json").json
    assert (ran.code, ran.out) == (3, "")
    assert (waiting["tool"], waiting["arguments"]) == WRITE.calls[0]
    assert f"wakeful approve {waiting['id']}" in ran.err
    assert [report["kind"] for report in sink.accepted] == ["approval"]
    assert "note.txt" in wakeful("approvals").out
    assert not (folder / "note.txt").exists()


def test_a_limit_exits_3_and_a_stop_that_was_wanted_exits_0():
    listing = [Say(calls=[("list_files", {})])]
    ran, _ = run(listing, "Go", "--stop", "max_rounds=1")
    assert ran.code == 3
    assert "out of steps" in ran.err
    assert run(listing, "Go", "--stop", "stop_on_tool=list_files")[0].code == 0


def test_a_bad_key_gives_its_cause_in_one_line():
    ran, _ = run([Refuse(401, "Incorrect API key provided.")], "Hello")
    assert (ran.code, ran.out, ran.err.count("\n")) == (1, "", 1)
    assert "Incorrect API key" in ran.err


def test_an_unreachable_server_gives_its_address(monkeypatch):
    monkeypatch.setattr("wakeful.agents.model_calls._FIRST_DELAY", 0.001)
    address = f"127.0.0.1:{unused_port()}"
    env = {"OPENAI_BASE_URL": f"http://{address}/v1"}
    ran = wakeful("run", "Hello", "--model", "openai:mock", env=env)
    assert (ran.code, ran.out) == (1, "")
    assert address in ran.err.splitlines()[-1]
    assert "Traceback" not in ran.err


def test_a_follow_up_is_stored_and_the_lack_of_a_worker_is_said():
    booking = Say(calls=[("schedule_followup", {"delay_minutes": 5, "prompt": "Look again"})])
    ran, _ = run([booking, "I will."], "Check later")
    assert [each["kind"] for each in wakeful("list", "--json").json] == ["follow_up"]
    assert "No worker is running" in ran.err
