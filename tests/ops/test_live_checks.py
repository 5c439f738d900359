import json

import pytest

from tests.support.provider import Provider, Refuse, Say
from tests.support.proxies import set_proxies
from tests.support.runtimes import scripted
from tests.support.shell import wakeful
from tests.support.sinks import WebhookSink, unused_port
from wakeful import Heartbeat, Runtime
from wakeful.testing import Call

CALL = Say(calls=[("get_code", {})])


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    set_proxies(monkeypatch)


def capable(body):
    last = body["messages"][-1]
    return last["content"] if last["role"] == "tool" else CALL


def live(env):
    """The exit code, and the level and text of each live finding."""
    ran = wakeful("doctor", "--live", "--json", env=env)
    found = [each for each in json.loads(ran.out) if each["check"].startswith("live")]
    return ran.code, [(each["level"], each["text"]) for each in found]


def test_a_new_user_proves_the_default_model_and_destination_and_nothing_is_stored(home):
    with Provider(capable) as provider, WebhookSink() as sink:
        ran = wakeful("doctor", "--live", env=provider.env(WAKEFUL_NOTIFY=sink.url + "?token=s3cr"))
    assert ran.code == 0, ran
    assert "openai:mock (price unknown" in ran.err and f"127.0.0.1:{sink.port}" in ran.err
    assert "called a tool and read its result" in ran.out and "accepted a test report" in ran.out
    assert "s3cr" not in ran.out + ran.err
    assert len(provider.requests) == 2
    assert [(each["kind"], each["source"]) for each in sink.accepted] == [("notice", "doctor")]
    assert list(home.iterdir()) == []


def test_each_model_judge_fallback_and_destination_in_use_is_tried_once():
    with Provider(capable) as provider, WebhookSink() as sink, WebhookSink() as unused:
        env = provider.env()
        flags = ["--model", "openai:a", "--judge-model", "openai:j", "--fallback", "openai:f"]
        for name in ("one", "two"):
            more = ["--until", "done", "--name", name, "--notify", sink.url, "--detach"]
            assert wakeful("loop", "1h", "go", *flags, *more, env=env).code == 0
        paused = ["--name", "off", "--model", "openai:off", "--notify", unused.url, "--detach"]
        wakeful("heartbeat", *paused, env=env)
        wakeful("pause", "off")
        _, found = live(env)
    assert [level for level, _ in found] == ["ok"] * 5
    assert sorted(each["model"] for each in provider.requests) == sorted([*"afj", "mock"] * 2)
    assert (len(sink.requests), unused.requests) == (1, [])


@pytest.mark.parametrize(
    ("script", "calls", "level", "advice"),
    [
        ([Refuse(401)], 1, "problem", "Set OPENAI_API_KEY to a valid key."),
        ([Refuse(529)], 1, "problem", "Try again later."),
        ([Refuse(400, "No tools here.")], 1, "problem", "Choose another model"),
        (["The code is 42."], 1, "problem", "without calling the tool"),
        ([CALL, Refuse(400)], 2, "problem", "Choose another model"),
        ([CALL, "No idea."], 2, "warning", "did not repeat its result"),
        ([CALL] * 5, 2, "warning", "did not repeat its result"),
    ],
)
def test_a_model_that_fails_gets_a_line_that_says_what_to_do(script, calls, level, advice):
    with Provider(script) as provider:
        code, (model, _) = live(provider.env())
    assert (code, model[0], len(provider.requests)) == (int(level == "problem"), level, calls)
    assert advice in model[1]


def test_a_server_that_is_down_fails_at_once():
    url = f"http://127.0.0.1:{unused_port()}"
    env = {"WAKEFUL_MODEL": "openai:mock", "OPENAI_BASE_URL": url, "WAKEFUL_NOTIFY": url}
    code, (model, report) = live(env)
    assert (code, model[0], report[0]) == (1, "problem", "problem")
    assert "that the server is running" in model[1] and "Check that it is up" in report[1]


def test_a_missing_key_or_a_misspelt_default_is_a_problem():
    for name, cause in (("anthropic:m", "set ANTHROPIC_API_KEY"), ("antropic:m", "Unknown model")):
        code, (model, _) = live({"WAKEFUL_MODEL": name})
        assert (code, model[0], cause in model[1]) == (1, "problem", True)


def test_a_refused_report_is_a_problem_and_leaves_no_dead_letter():
    with Provider(capable) as provider, WebhookSink(status=403) as sink:
        code, (model, report) = live(provider.env(WAKEFUL_NOTIFY=sink.url))
    assert (code, model[0], report[0]) == (1, "ok", "problem")
    assert report[1].endswith("403 Forbidden. Check its URL and token.")
    assert wakeful("resend", "--list", "--json").json == []


def test_a_tick_cannot_spend_outside_its_budget_with_it():
    with Provider() as provider:
        ran = wakeful("doctor", "--live", env=provider.env(WAKEFUL_TICK="x/1"))
    assert ("inside a tick" in ran.refusal(), provider.requests) == (True, [])


async def test_an_application_hears_the_plan_before_its_agent_and_callables_are_tried(clock):
    order = []

    def reply(request):
        order.append("model")
        return request.messages[-1].text if request.messages[1:] else Call("get_code")

    async with Runtime(scripted(reply), clock=clock) as runtime:
        await runtime.add(Heartbeat(notify=lambda report: order.append(report.source)))
        found = await runtime.doctor(live=True, announce=lambda text: order.append("plan"))
    assert [each.level for each in found if each.check.startswith("live")] == ["ok", "ok"]
    assert (order[0], sorted(order[1:])) == ("plan", ["doctor", "model", "model"])
