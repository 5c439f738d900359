import os
from contextlib import aclosing

import pytest

from tests.support.chat_services import DISCORD, SLACK, text_in
from tests.support.internals import services_of
from tests.support.runtimes import scripted, serving
from tests.support.sandbox import need_sandbox
from tests.support.sinks import MailSink
from wakeful import At, Loop, Policy, Workspace
from wakeful.core.sandbox import reserved
from wakeful.runtime.delivery import stored_send
from wakeful.runtime.delivery.destinations import Sender
from wakeful.store import attachments
from wakeful.testing import Call

BRIEF = """\
# Two deploys failed

1. See [the log](https://ci.example.com/7) of `api`
2. <script>alert(1)</script> ![pixel](https://example.com/p.png) [x](javascript:alert(1))

| Service | Errors |
|---|--:|
| api | 12 |
"""


@pytest.fixture(scope="module")
def server():
    with MailSink() as sink:
        yield sink


@pytest.fixture
def mail(server):
    server.messages.clear()
    return server


@pytest.fixture
def folder(tmp_path):
    (folder := tmp_path / "work").mkdir()
    (folder / "out.csv").write_bytes(b"a,b\n\xff\x00")
    return folder


async def send(url, text, **more):
    async with aclosing(Sender(None)) as sender:
        await sender.send(
            url, {"id": "1", "kind": "result", "routine": "brief", "text": text} | more
        )


def reporter(folder, script, tools=("read_file", "write_file", "report"), sandbox=False, **more):
    return scripted(script, tools=tools, workspace=Workspace(folder, sandbox=sandbox), **more)


def attach(*files, **more):
    return Call("report", text="The figures.", files=list(files), **more)


def files_in(message):
    return {
        each.get_filename(): each.get_payload(decode=True) for each in message.iter_attachments()
    }


async def run(agent, clock, notify):
    async with serving(agent, clock) as runtime:
        await runtime.add(At("1s", "Work.", notify=notify))
        await clock.advance("1m")


async def test_markdown_arrives_as_html_with_a_text_part_and_a_telling_subject(mail):
    await send(mail.url, BRIEF)
    [message] = mail.messages
    assert message["subject"] == "brief: Two deploys failed"
    html, text = (message.get_body([kind]).get_content() for kind in ("html", "plain"))
    for wanted in (">Two deploys failed</h1>", '<a href="https://ci.example.com/7"', ">12</td>"):
        assert wanted in html
    assert not any(each in html for each in ("<script", "<img", 'href="javascript'))
    assert "1. See the log (https://ci.example.com/7) of api\r\n2. <script>" in text
    assert "Service | Errors\r\napi | 12" in text


async def test_format_text_gives_a_mail_with_no_html(mail):
    await send(f"{mail.url}&format=text", BRIEF)
    assert mail.messages[0].get_content().startswith("Two deploys failed")


@pytest.mark.parametrize(
    ("text", "subject"),
    [
        ("Hi\r\nBcc: eve@example.com", "brief: Hi"),
        ("Hi\u2028Bcc: eve@example.com", "brief: Hi"),
        ("=?utf-8?q?a=0ABcc:_e?=", "brief: = ?utf-8?q?a=0ABcc:_e?="),
        ("---\n\n- **Blåbær** is `live`:\n", "brief: Blåbær is live"),
        ("brief is failing.", "brief is failing."),
        ("word " * 99, "brief:" + " word" * 16 + "…"),
        ("語" * 200, "brief: " + "語" * 82 + "…"),
        ("???", "brief"),
    ],
    ids=range(8),
)
async def test_the_subject_is_one_short_line_that_adds_no_header(mail, text, subject):
    await send(mail.url, text)
    assert (mail.messages[0]["subject"], mail.messages[0]["bcc"]) == (subject, None)


async def test_a_file_is_sent_as_it_was_when_reported_by_a_later_worker(mail, clock, folder):
    (folder / 'å"\nBcc: e.txt').write_text("Odd.")
    overwrite = Call("write_file", path="out.csv", content="later")
    agent = reporter(folder, [attach("out.csv", 'å"\nBcc: e.txt'), overwrite, "Done."])
    mail.script.append("451 Later")
    async with serving(agent, clock) as runtime:
        name = (await runtime.add(At("1s", "Work.", notify=mail.url))).name
        await clock.advance(1.1)
        await runtime.remove(name)
    assert (mail.messages, (folder / "out.csv").read_text()) == ([], "later")
    async with serving(agent, clock):
        await clock.advance("1m")
    assert files_in(mail.messages[0]) == {"out.csv": b"a,b\n\xff\x00", "å__Bcc: e.txt": b"Odd."}


async def test_the_store_lets_go_of_a_file_once_it_is_sent(mail, clock, folder):
    async with serving(reporter(folder, [attach("out.csv"), "Done."]), clock) as runtime:
        await runtime.add(At("1s", "Work.", notify=mail.url))
        await clock.advance("1m")
        [report], store = await runtime.reports(), services_of(runtime).store
        assert list(files_in(mail.messages[0])) == ["out.csv"]
        await clock.advance("25h")
        assert not await store.read(lambda tx: attachments.of_report(tx, report.id))


async def test_a_file_written_in_the_same_step_is_attached(mail, clock, folder):
    step = [Call("write_file", path="out.csv", content="new"), attach("out.csv")]
    await run(reporter(folder, [step, "Done."]), clock, mail.url)
    assert files_in(mail.messages[0]) == {"out.csv": b"new"}


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        (["../outside.txt"], "outside the working directory"),
        (["link"], "outside the working directory"),
        ([".env"], "may hold secrets"),
        (["out.csv", "private.txt"], "is denied by the rule"),
        (["missing"], "No such file"),
        (["."], "It is a folder"),
        (["pipe"], "not a regular file"),
        (["empty"], "is empty"),
        (["out.csv", "large"], "over 8 MB"),
        (list("abcdef"), "at most 5 paths"),
        ([{"path": "out.csv"}], "at most 5 paths"),
    ],
)
async def test_a_file_that_cannot_be_attached_stops_the_report(mail, clock, folder, files, cause):
    for name in ("../outside.txt", ".env", "private.txt"):
        (folder / name).write_text("secret")
    (folder / "link").symlink_to("../outside.txt")
    (folder / "empty").touch()
    os.mkfifo(folder / "pipe")
    with open(folder / "large", "wb") as large:
        large.truncate(8_000_000)
    agent = reporter(folder, [attach(*files), "No file."], policy=Policy(deny=["read_file(priv*)"]))
    await run(agent, clock, mail.url)
    result = agent.model.requests[-1].messages[-1]
    assert result.is_error and "Not sent." in result.text and cause in result.text
    assert [(each["subject"][-8:], files_in(each)) for each in mail.messages] == [("No file.", {})]


async def test_a_sandbox_closes_the_same_files_to_a_report_as_to_read_file(
    mail, clock, folder, monkeypatch
):
    need_sandbox()
    (folder / "own.toml").write_text("secret")
    monkeypatch.setattr(reserved, "hidden", lambda: {str(folder / "own.toml")})
    script = [attach("own.toml"), attach("out.csv"), "Done."]
    await run(agent := reporter(folder, script, sandbox=True), clock, mail.url)
    assert "belongs to Wakeful" in agent.model.requests[1].messages[-1].text
    assert [list(files_in(each)) for each in mail.messages] == [["out.csv"]]


@pytest.mark.parametrize(
    ("tools", "to", "is_offered"),
    [
        (["report", "read_file"], SLACK, True),
        (["report"], SLACK, False),
        (["report", "read_file"], "http://127.0.0.1:9/hook", False),
        (["report", "read_file"], (), False),
    ],
)
async def test_files_cost_tokens_only_where_they_can_be_used(
    service, clock, folder, tools, to, is_offered
):
    await run(agent := reporter(folder, "HEARTBEAT_OK", tools), clock, to)
    [schema] = [each for each in agent.model.requests[0].tools if each.name == "report"]
    assert ("files" in schema.parameters["properties"]) == is_offered


async def test_a_chat_gets_the_file_after_the_text_or_is_told_its_name(service, clock, folder):
    await run(reporter(folder, [attach("out.csv"), "Done."]), clock, [DISCORD, SLACK])
    text, file = (each for each in service.requests if each.headers["x-host"] == "discord.com")
    [slack] = (each for each in service.requests if "slack" in each.headers["x-host"])
    assert "The figures." in text_in(text)
    assert b'filename="out.csv"' in file.body
    assert "Not attached, since this service cannot take it: out.csv" in text_in(slack)


async def test_a_slow_upload_has_longer_and_is_not_sent_twice(service, clock, folder, monkeypatch):
    monkeypatch.setattr(stored_send, "SEND_TIMEOUT", 0.001)
    (folder / "large").write_bytes(b"x" * 1_000_000)
    await run(
        reporter(folder, [attach("large"), "Done."]), clock, service.url.replace("http", "json")
    )
    assert len(service.requests) == 1


async def test_the_same_words_with_a_changed_file_are_no_repeat(mail, clock, folder):
    agent = reporter(folder, [attach("out.csv"), "Done."] * 3)
    async with serving(agent, clock) as runtime:
        await runtime.add(Loop("Work.", every="1m", notify=mail.url))
        await clock.advance("90s")
        (folder / "out.csv").write_text("new")
        await clock.advance("1m")
    assert [files_in(each)["out.csv"] for each in mail.messages] == [b"a,b\n\xff\x00", b"new"]
