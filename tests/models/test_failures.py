import json

import pytest

from tests.support.protocols import endpoint
from tests.support.provider import Provider, Refuse
from tests.support.runtimes import serving
from wakeful import Agent, Loop
from wakeful.models.failures import provider_error

NOW = 1_700_000_000  # 2023-11-14 22:13:20 UTC


def classify(status, body, **headers):
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    return provider_error(
        endpoint("groq:m"), body, refused=True, status=status, headers=headers, now=NOW
    ).failure


def says(message="", **fields):
    return {"error": {"message": message, **fields}}


@pytest.mark.parametrize(
    ("status", "body", "kind"),
    [
        *((status, says("later"), "transient") for status in (408, 409, 429, 500, 503, 529)),
        (502, "<html>\n<h1>Bad gateway</h1>", "transient"),
        (429, [says("You exceeded your current quota", code=429)], "transient"),
        (400, says(code="tool_use_failed"), "transient"),
        (401, says(), "fatal"),
        (402, says(), "fatal"),
        (403, says(), "fatal"),
        (404, says("no such model"), "fatal"),
        (400, [says("API key not valid. Please pass a valid API key.")], "fatal"),
        (400, says("Your credit balance is too low"), "fatal"),
        (429, says(type="insufficient_quota"), "fatal"),
        (429, says(code="credit_balance_exhausted"), "fatal"),
        (429, says(code="project_spend_limit_exceeded"), "fatal"),
        (400, says(code="context_length_exceeded"), "overflow"),
        (400, says("Your input exceeds the context window of this model"), "overflow"),
        (400, says("This endpoint's maximum context length is 8192 tokens"), "overflow"),
        (400, says("prompt is too long: 300000 tokens"), "overflow"),
        (400, says("The input token count (9) exceeds the maximum number"), "overflow"),
        (400, says("Please reduce the length of the messages"), "overflow"),
        (500, says("the request exceeds the available context size"), "overflow"),
        (400, {"error": "This model's maximum prompt length is 131072"}, "overflow"),
        (429, says("Request too large for gpt-5 on tokens per min"), "overflow"),
        (413, "", "overflow"),
        (400, says("Unknown parameter"), "error"),
        (422, {"detail": [{"msg": "Extra inputs"}]}, "error"),
    ],
)
def test_an_error_is_classified_by_what_would_fix_it(status, body, kind):
    failure = classify(status, body)
    assert failure.kind == kind
    assert failure.message.startswith("groq:m ")
    assert "\n" not in failure.message


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"retry_after": "10800"}, 10800),
        ({"retry_after": "2", "retry_after_ms": "1500"}, 1.5),
        ({"retry_after": "Tue, 14 Nov 2023 22:14:20 GMT"}, 60),
        ({"retry_after": "Tue, 14 Nov 2023 22:00:00 GMT"}, 0),
        ({"retry_after": "1e300"}, 31 * 86400),
        ({"retry_after": "nan"}, None),
        ({"retry_after": "soon"}, None),
        ({}, None),
    ],
)
def test_a_wait_is_passed_on_in_whichever_form_it_comes(headers, seconds):
    failure = classify(429, says(), **headers)
    assert (failure.kind, failure.retry_after) == ("transient", seconds)


def test_geminis_wait_is_read_from_the_body():
    assert classify(429, [says(details=[{"retryDelay": "37.5s"}])]).retry_after == 37.5


def test_the_server_may_say_whether_to_retry_but_a_bad_key_stays_fatal():
    assert classify(500, says(), x_should_retry="false").kind == "error"
    assert classify(400, says(), x_should_retry="true").kind == "transient"
    assert classify(401, says(), x_should_retry="true").kind == "fatal"


def test_a_message_names_the_fix_and_is_safe_to_show():
    hostile = "\x1b[2Jsee https://me:hunter2@example.com/\n" + "x" * 100_000
    message = classify(401, says(hostile)).message
    assert "GROQ_API_KEY" in message
    assert "\x1b" not in message
    assert "hunter2" not in message
    assert len(message) < 600


@pytest.mark.parametrize(
    "opening", ['{"id":"1","choices":[{"mess', '{"type": "message", "role": "assistant", "con']
)
def test_a_server_that_does_not_stream_is_named_and_not_paid_again(opening):
    failure = classify(None, opening)
    assert (failure.kind, "without streaming" in failure.message) == ("fatal", True)


def test_an_error_in_the_shape_of_a_reply_is_still_that_error():
    failure = classify(None, '{"choices": [], "error": {"code": 502, "message": "Upstream."}}')
    assert (failure.kind, "Upstream." in failure.message) == ("transient", True)


def relayed(raw, **metadata):
    """An upstream provider's error, as OpenRouter passes it on."""
    return says("Provider returned error", metadata={"raw": raw, **metadata})


@pytest.mark.parametrize(
    ("status", "body", "kind", "shown"),
    [
        (400, relayed(json.dumps(says("prompt is too long"))), "overflow", "too long"),
        (400, relayed(says("Too much.", code="context_length_exceeded")), "overflow", "Too much."),
        (400, relayed('{"message": "Bad tool schema"}'), "error", "Bad tool schema"),
        (429, relayed("m is rate-limited upstream"), "transient", "rate-limited upstream"),
        (429, relayed(says("Pay.", code="insufficient_quota")), "transient", "Pay."),
        (429, relayed(says("Pay.", code="insufficient_quota"), is_byok=True), "fatal", "credit"),
        (500, says("Down.", metadata=["odd"]), "transient", "Down."),
    ],
)
def test_the_cause_that_openrouter_passes_on_is_read_and_shown(status, body, kind, shown):
    failure = classify(status, body)
    assert (failure.kind, shown in failure.message) == (kind, True)


@pytest.mark.parametrize(
    "message",
    [
        "Your prepayment credits are depleted.",
        "Your project has exceeded its monthly spending cap.",
        "Your team has either used all available credits or reached its monthly spending limit.",
    ],
)
def test_geminis_and_xais_used_up_credit_is_no_rate_limit(message):
    for body in ([says(message, code=429)], {"code": "Exhausted", "error": message}):
        failure = classify(429, body)
        assert (failure.kind, "is out of credit" in failure.message) == ("fatal", True)


LIMIT = "You have reached your specified API usage limits. You will regain access on {} UTC."


@pytest.mark.parametrize(
    ("date", "seconds"),
    [("2023-11-15 at 01:00", 10_000), ("2023-11-01 at 00:00", 60), ("2023-13-45 at 00:00", None)],
)
def test_anthropics_usage_limit_is_a_wait_until_its_date(date, seconds):
    failure = classify(400, says(LIMIT.format(date)), x_should_retry="false")
    assert (failure.kind, failure.retry_after) == ("wait", seconds)
    assert date in failure.message


async def test_input_that_openrouter_flags_fails_one_tick_and_pauses_nothing(clock, monkeypatch):
    flagged = Refuse(403, 'm requires moderation on OpenAI. Your input was flagged for "violence".')
    with Provider([flagged, "All well."]) as provider:
        monkeypatch.setenv("OPENROUTER_BASE_URL", provider.url)
        async with serving(Agent("openrouter:m"), clock) as runtime:
            await runtime.add(Loop("Go.", name="a", every="1m", times=2))
            await clock.advance("1h")
            first, second = await runtime.log("a")
    assert (first.outcome, second.outcome) == ("failed", "reported")
    assert "flagged" in first.detail
    assert "API_KEY" not in first.detail
