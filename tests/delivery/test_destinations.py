import base64
from email.utils import formatdate
from time import time

import pytest
from standardwebhooks.webhooks import Webhook

from tests.support.sinks import DROP, HANG, MailSink, WebhookSink, unused_port
from wakeful.core.errors import NotSent, Refused, UsageError
from wakeful.core.text import variables_in
from wakeful.runtime.delivery import destinations
from wakeful.runtime.delivery.destinations import Sender, check_destination

REPORT = {
    "id": "rep_1",
    "kind": "result",
    "source": "loop",
    "routine": "deploy",
    "tick": 3,
    "conversation": "deploy",
    "scope": None,
    "outcome": "reported",
    "text": "Blåbær <b>is</b> *live*",
    "calls": [],
}
KEY = base64.b64encode(b"a key of some length").decode()


async def send(url, secret=None, **changes):
    sender = Sender(secret)
    try:
        await sender.send(url, REPORT | changes)
    finally:
        await sender.aclose()


async def test_a_webhook_gets_the_report_as_json_under_the_same_id_each_time():
    with WebhookSink(503, DROP) as sink:
        for _ in range(2):
            with pytest.raises(NotSent):
                await send(sink.url)
        await send(sink.url)
    assert sink.accepted == [REPORT]
    assert [each.headers["webhook-id"] for each in sink.requests] == ["rep_1"] * 3
    assert "webhook-signature" not in sink.requests[-1].headers


@pytest.mark.parametrize(
    ("secret", "receivers_key"),
    [(f"whsec_{KEY}", f"whsec_{KEY}"), (KEY, KEY), ("open sesame!", b"open sesame!")],
)
async def test_a_standard_receiver_verifies_the_signature(secret, receivers_key):
    with WebhookSink() as sink:
        await send(sink.url, secret)
    [request] = sink.requests
    assert Webhook(receivers_key).verify(request.body, request.headers) == REPORT


def test_a_damaged_whsec_secret_is_refused():
    with pytest.raises(UsageError, match="not base64"):
        Sender("whsec_!")


@pytest.mark.parametrize(
    ("status", "error"), [(400, Refused), (410, Refused), (408, NotSent), (429, NotSent)]
)
@pytest.mark.parametrize("scheme", ["http", "json"])
async def test_only_a_lasting_refusal_is_final(scheme, status, error):
    with WebhookSink(status=status) as sink, pytest.raises(error, match=str(status)):
        await send(sink.url.replace("http", scheme))


async def test_a_redirect_is_not_followed():
    with (
        WebhookSink() as elsewhere,
        WebhookSink((307, {"location": elsewhere.url})) as sink,
        pytest.raises(Refused, match="307"),
    ):
        await send(sink.url)
    assert elsewhere.requests == []


async def test_retry_after_is_passed_on_as_seconds():
    delays = []
    headers = ["120", formatdate(time() + 3600, usegmt=True), "soon"]
    with WebhookSink(*((429, {"retry-after": each}) for each in headers)) as sink:
        for _ in headers:
            with pytest.raises(NotSent) as caught:
                await send(sink.url)
            delays.append(caught.value.retry_after)
    assert delays == [120, pytest.approx(3600, abs=200), None]


@pytest.mark.parametrize("scheme", ["http", "json"])
async def test_a_destination_that_never_answers_is_given_up_on(scheme, monkeypatch):
    monkeypatch.setattr(destinations, "SEND_TIMEOUT", 0.1)
    with WebhookSink(HANG) as sink, pytest.raises(NotSent):
        await send(sink.url.replace("http", scheme))


async def test_the_virtual_clock_stands_still_during_a_send(clock):
    start = clock.now()
    clock.call_later(60, lambda: None)
    with WebhookSink() as sink:
        await clock.run(send(sink.url))
    assert (clock.now(), sink.accepted) == (start, [REPORT])


async def test_variables_are_expanded_when_sending(monkeypatch):
    with WebhookSink() as sink:
        url = sink.url + "/${HOOK_KEY}"
        assert variables_in(url) == {"HOOK_KEY"}
        with pytest.raises(NotSent, match="HOOK_KEY"):
            await send(url)
        monkeypatch.setenv("HOOK_KEY", "k1")
        await send(url)
    assert [each.path for each in sink.requests] == ["/hook/k1"]


@pytest.mark.parametrize(
    "shape",
    [
        "http://me:s3cret@127.0.0.1:{port}/hook?token=s3cret",
        "json://me:s3cret@127.0.0.1:{port}/hook",
        "http://me:s3cret@127.0.0.1:port/",
        "telgram://123456789:s3cretAAAAAAAAAAAAAAAAAAAAAAAAAAAAA/1",
    ],
)
@pytest.mark.parametrize("in_variable", [False, True])
async def test_no_error_shows_a_secret(shape, in_variable, monkeypatch):
    with WebhookSink(status=401) as sink:
        for port in (sink.port, unused_port()):
            monkeypatch.setenv("HOOK", url := shape.format(port=port))
            with pytest.raises((Refused, NotSent)) as caught:
                await send("${HOOK}" if in_variable else url)
            assert "s3cret" not in str(caught.value)


@pytest.mark.parametrize(
    ("url", "complaint"),
    [
        ("telgram://x", "no service is called 'telgram'"),
        ("slak://x", "Did you mean 'slack'?"),
        ("tgram://x", "not a complete Telegram URL"),
        ("ops@example.com", "not a URL"),
        ("", "not a URL"),
        ("https://", "not a valid URL"),
        ("http://127.0.0.1:99999/", "not a valid URL"),
        ("http://[::1/", "not a valid URL"),
        ("http://127.0.0.1/a\nb", "not a valid URL"),
        ("http://127.0.0.1/${UNSET_KEY}", "UNSET_KEY"),
    ],
)
def test_a_bad_destination_is_refused_before_anything_is_paid_for(url, complaint):
    with pytest.raises(UsageError) as caught:
        check_destination(url)
    assert complaint in str(caught.value)


def test_checking_a_good_destination_sends_nothing():
    with WebhookSink() as sink:
        check_destination(sink.url)
        check_destination(sink.url.replace("http", "json"))
    assert sink.requests == []


async def test_mail_arrives_with_a_title_and_model_text_stays_text():
    with MailSink("451 Try later") as sink:
        with pytest.raises(NotSent):
            await send(sink.url)
        await send(sink.url, kind="approval")
    [mail] = sink.messages
    assert mail["subject"] == "Wakeful: deploy needs approval"
    assert REPORT["text"] in mail.get_body(["plain"]).get_content()
    assert "Blåbær &lt;b&gt;is&lt;/b&gt; *live*" in mail.get_body(["html"]).get_content()


async def test_markdown_services_get_escaped_text_without_control_sequences():
    with WebhookSink() as sink:
        await send(sink.url.replace("http", "json") + "?format=markdown", text="\x1b[2J*a* [b](c)")
    assert sink.accepted[0]["message"].startswith(r"\*a\* \[b\]")


async def test_a_report_without_text_still_arrives():
    with WebhookSink() as sink:
        await send(sink.url.replace("http", "json"), text="", outcome="failed")
    assert "failed" in sink.accepted[0]["message"]
