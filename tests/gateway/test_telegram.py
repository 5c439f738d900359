import asyncio
import importlib
import logging
import sys
from contextlib import asynccontextmanager
from itertools import pairwise

import pytest
from aiohttp import web

from tests.support.internals import services_of
from tests.support.runtimes import scripted, serving
from tests.support.telegram import ALICE, BOB, BOT, GROUP, STRANGER, TOKEN, BotApi, refusal
from wakeful import At, Policy, UsageError, Workspace
from wakeful.core.errors import StoreError
from wakeful.core.messages import Usage
from wakeful.core.tasks import end_tasks
from wakeful.gateway.chats import Chats
from wakeful.gateway.telegram import run_telegram
from wakeful.runtime.conversation import Conversation
from wakeful.runtime.slash import dispatch as slash
from wakeful.store import ledger, outbox
from wakeful.testing import Call, Say

pytestmark = pytest.mark.filterwarnings("ignore::telegram.warnings.PTBDeprecationWarning")


@pytest.fixture
async def api(clock):
    async with BotApi(clock) as server:
        yield server


@asynccontextmanager
async def bot(api, agent, **settings):
    usual = {"telegram_token": TOKEN, "telegram_users": (ALICE, BOB), "telegram_api_url": api.url}
    async with serving(agent, api.clock, **usual | settings) as runtime:
        frontend = asyncio.create_task(run_telegram(runtime))
        try:
            yield runtime
            assert not frontend.done()
        finally:
            await end_tasks(frontend)
    await api.until(lambda: not api.poll)


async def settle(api, span="20s"):
    """Wait until every update is acknowledged, then let time pass."""
    await api.until(lambda: api.poll and not api.updates)
    await api.clock.advance(span)


async def logged(caplog, text):
    async with asyncio.timeout(60):
        while text not in caplog.text:
            await asyncio.sleep(0.005)


def echo():
    return scripted(lambda request: f"{len(request.messages)}: {request.messages[-1].text}")


def deployer(script):
    ran = []

    def deploy(target: str):
        ran.append(target)

    return scripted(script, tools=[deploy], policy=Policy(ask=["write"])), ran


# Listening


async def test_each_chat_and_topic_is_a_conversation_and_gets_its_own_replies(api):
    async with bot(api, echo()):
        api.say("one")
        api.say("two", chat=GROUP, topic=7)
        api.say("three", chat=GROUP)
        await settle(api)
        api.say("four", chat=GROUP, message_thread_id=3)  # a reply, which is no topic
        await settle(api)
    assert {(m["chat_id"], m.get("message_thread_id"), m["text"]) for m in api.sent} == {
        (ALICE, None, "1: one"),
        (GROUP, 7, "1: two"),
        (GROUP, None, "1: three"),
        (GROUP, None, "3: four"),
    }


@pytest.mark.parametrize("users", [(), (ALICE,)])
async def test_an_unlisted_user_is_not_heard_and_their_id_is_logged_once(api, caplog, users):
    agent = echo()
    async with bot(api, agent, telegram_users=users) as runtime:
        api.say("hello", user=STRANGER)
        api.say("/loop 5m look", user=STRANGER, chat=GROUP)
        await settle(api)
        assert (await runtime.list(), api.sent, agent.model.requests) == ([], [], [])
    assert caplog.text.count(f"user {STRANGER}") == 1
    assert ("nobody is heard" in caplog.text) == (not users)


async def test_what_is_not_text_is_declined_and_what_is_not_for_the_bot_is_left_alone(api):
    async with bot(api, echo()) as runtime:
        api.say(None, location={"latitude": 1, "longitude": 2})
        api.say(None, new_chat_title="Ops")
        api.say("/loop@other_bot 5m look")
        api.say("/start")
        await settle(api)
        assert await runtime.list() == []
    declined, welcome = api.texts()
    assert declined == "Only text can be read here."
    assert "/loop" in welcome


async def test_a_loop_and_a_follow_up_return_to_their_chat_after_a_restart(api):
    script = [Call("schedule_followup", delay_minutes=30, prompt="again"), "first"]
    async with bot(api, scripted(script, tools=["schedule_followup"])):
        api.say("/loop@Wakeful_Bot 1h look --name deploy --times 2", chat=GROUP, topic=7)
        await settle(api)
    async with bot(api, scripted(["followed up", "second"], tools=["schedule_followup"])):
        await settle(api, "2h")
    assert {(m["chat_id"], m["message_thread_id"]) for m in api.sent} == {(GROUP, 7)}
    said = "\n".join(api.texts(GROUP))
    for part in ("Loop deploy", "deploy:\nfirst", "\nfollowed up", "deploy:\nsecond"):
        assert said.count(part) == 1


async def test_a_chat_is_a_guest_and_steers_only_its_own_routines(api):
    async with bot(api, echo()) as runtime:
        api.say("/at 5h look --name mine")
        await settle(api)
        for text in ("/loop 5m look --watch date", "/model openai:x", "/at stop mine"):
            api.say(text, user=BOB)
        api.say("/at 1h other --name mine", user=BOB)
        await settle(api)
        assert [(r.name, r.prompt, r.status) for r in await runtime.list()] == [
            ("mine", "look", "active")
        ]
    watch, model, _, taken = api.texts(BOB)
    assert "cannot be set" in watch and "cannot be used" in model and "taken" in taken


async def test_chat_turns_spend_the_guests_budget(api):
    agent = scripted([Say("costly", usage=Usage(500_000, 1)), "never said"])
    async with bot(api, agent) as runtime:
        for user in (ALICE, BOB):
            api.say("hello", user=user)
            await settle(api)
        assert "shared:guests" in await services_of(runtime).store.read(ledger.all_budgets)
    assert len(agent.model.requests) == 1
    assert "guests" in "".join(api.texts(BOB))


async def test_redelivered_updates_count_once_after_a_restart(api):
    async with bot(api, echo()):
        updates = [api.say("hello"), api.say(" /at 5h look --name x"), api.say("/at stop x")]
        await settle(api)
    before = api.texts()
    async with bot(api, echo()) as runtime:
        for update in updates[:2]:
            api.deliver(update)
        await settle(api)
        assert (await runtime.get("x")).status == "stopped"
    assert api.texts() == before and len(before) == 3


async def test_an_update_is_not_acknowledged_until_it_is_stored(api, caplog, monkeypatch):
    async def full(*_, **__):
        raise StoreError("The disk is full.")

    async with bot(api, echo()):
        with monkeypatch.context() as patch:
            patch.setattr(Conversation, "send", full)
            update = api.say("hello")
            await logged(caplog, "The disk is full")
            assert api.updates == [update]
        await api.clock.advance("1s")
        await settle(api)
    assert api.texts() == ["1: hello"]


async def test_a_command_cut_off_by_a_shutdown_is_not_repeated_and_the_chat_is_told(
    api, monkeypatch
):
    begun = asyncio.Event()

    async def hang(*_):
        begun.set()
        await asyncio.Future()

    with monkeypatch.context() as patch:
        patch.setattr(slash, "dispatch", hang)
        async with bot(api, echo()):
            api.say("/at 5h look")
            await begun.wait()
    async with bot(api, echo()) as runtime:
        await settle(api)
        assert await runtime.list() == []
    assert api.texts() == ["This was interrupted, and may not have taken effect: /at 5h look"]


async def test_a_command_that_waits_for_a_turn_does_not_block_the_next(api):
    async with bot(api, scripted([Say("thinking", hang=True)])):
        api.say("hello")
        await settle(api)
        api.say("/compact")
        api.say("/cancel")
        await settle(api)
    assert "Cancelled." in api.texts() and len(api.texts()) == 2


async def test_ids_that_start_afresh_after_a_silence_are_heard(api):
    async with bot(api, echo()):
        old = api.say("one")
        await settle(api)
        api.end_poll()
        api.deliver(old | {"update_id": 3})
        await settle(api)
    assert api.texts() == ["1: one", "3: one"]


# Approvals


async def test_a_button_counts_once_for_a_listed_user_in_the_chat_that_was_asked(api):
    agent, ran = deployer([Call("deploy", target="pro\u202ed"), "deployed"])
    async with bot(api, agent):
        api.say("ship it", chat=GROUP)
        await settle(api)
        (request,) = api.sent
        assert 'deploy with:\n{"target":"pro\\u202ed"}' in request["text"]
        approve = request["buttons"]["Approve"]
        api.press(approve, user=STRANGER, chat=GROUP)
        api.press(approve, user=BOB)
        api.press("approve \0", chat=GROUP)
        await settle(api)
        assert ran == []
        api.press(approve, user=BOB, chat=GROUP)
        api.press(request["buttons"]["Reject"], chat=GROUP)
        await settle(api)
    assert ran == ["pro\u202ed"]
    assert api.toasts[:4] == [
        "You may not answer this.",
        *["This chat has no such approval."] * 2,
        "Approved.",
    ]
    assert "already approved" in api.toasts[4]
    assert len(api.cleared) == 4  # a stranger's press leaves the buttons for the others
    assert api.texts(GROUP)[-1] == "deployed"


async def test_a_rejection_counts_even_if_telegram_will_not_confirm_the_press(api):
    agent, ran = deployer([Call("deploy", target="prod"), "left alone"])
    async with bot(api, agent):
        api.say("ship it")
        await settle(api)
        api.faults["answerCallbackQuery"].append(refusal(400, "Bad Request: query is too old"))
        api.press(api.sent[0]["buttons"]["Reject"])
        await settle(api)
    assert (ran, api.texts()[-1]) == ([], "left alone")


async def test_the_owners_routine_can_report_to_a_chat_which_cannot_approve_for_it(api):
    agent, ran = deployer([Call("deploy", target="prod")])
    async with bot(api, agent) as runtime:
        await runtime.add(At("1s", "ship", notify=f"door:telegram:{ALICE}"))
        await settle(api)
        (approval,) = await runtime.approvals()
        api.press(f"approve {approval.id}")
        await settle(api)
    assert (ran, api.sent[0]["buttons"]) == ([], {})
    assert f"wakeful approve {approval.id}" in api.sent[0]["text"]


# Sending


@pytest.mark.parametrize(("chat", "gap"), [(ALICE, 1), (GROUP, 3)])
async def test_a_long_reply_is_cut_by_utf16_units_paced_and_plain(api, chat, gap):
    text = "a" + "😀" * 4500 + " <b>*hi*</b> https://example.com"
    async with bot(api, scripted([text])):
        api.say("hello", chat=chat)
        await settle(api)
    assert "".join(api.texts(chat)) == text
    assert [later["at"] - first["at"] for first, later in pairwise(api.sent)] == [gap, gap]
    for message in api.sent:
        assert message["link_preview_options"] == {"is_disabled": True}
        assert "parse_mode" not in message


async def test_a_very_long_reply_arrives_whole_as_a_file(api):
    text = "😀 a line\n" * 20_000 + "end"
    async with bot(api, scripted([text])):
        api.say("hello")
        await settle(api)
    assert [message["document"] for message in api.sent] == [text]


async def test_a_reports_file_follows_its_text(api, tmp_path):
    (folder := tmp_path / "work").mkdir()
    (folder / "out.csv").write_text("a,b")
    script = [Call("report", text="The figures.", files=["out.csv"]), "Done."]
    agent = scripted(script, tools=["report", "read_file"], workspace=Workspace(folder))
    async with bot(api, agent) as runtime:
        await runtime.add(At("1s", "Work.", notify=f"door:telegram:{ALICE}"))
        await settle(api)
    assert [message.get("document") for message in api.sent] == [None, "a,b"]


async def test_after_a_429_the_rest_follows_no_sooner_than_asked_even_across_a_restart(api):
    api.faults["sendMessage"] += [None, refusal(429, "Too Many Requests", retry_after=120)]
    lines = [letter * 4000 for letter in "abc"]
    async with bot(api, scripted(["\n".join(lines)])):
        api.say("hello")
        await settle(api)
    async with bot(api, echo()):
        await settle(api, "5m")
    assert [text.strip() for text in api.texts()] == lines
    assert api.sent[1]["at"] - api.sent[0]["at"] >= 120


async def test_many_approvals_in_a_group_outlast_one_attempt_and_each_arrives_once(api):
    agent, _ = deployer([[Call("deploy", target=str(n)) for n in range(8)]])
    async with bot(api, agent):
        api.say("ship them", chat=GROUP)
        await settle(api, "2m")
    assert len({message["buttons"]["Approve"] for message in api.sent}) == len(api.sent) == 8
    assert all(later["at"] - first["at"] >= 3 for first, later in pairwise(api.sent))


async def test_any_apps_send_that_hangs_is_given_up_after_10_s_and_tried_again(clock):
    attempts = []

    class Pager:
        name, longest = "pager", 160

        def pace(self, address):
            return address, 0

        async def send(self, address, post):
            attempts.append((clock.monotonic(), address, post.text))
            if len(attempts) == 1:
                await asyncio.Future()

    async with serving(echo(), clock) as runtime:
        chats = Chats(runtime, Pager(), {"ann"})
        async with chats.open():
            await chats.hear("pager 1", "desk", "ann", "hello")
            await clock.advance("1m")
    assert attempts == [(0, "desk", "1: hello"), (11, "desk", "1: hello")]


async def test_a_blocked_bot_is_a_dead_letter(api):
    api.faults["sendMessage"].append(refusal(403, "Forbidden: bot was blocked by the user"))
    told = []
    async with bot(api, echo(), notify=told.append) as runtime:
        api.say("hello")
        await settle(api, "1h")
        (dead,) = await services_of(runtime).store.read(
            lambda tx: outbox.find_sends(tx, 9, status="dead")
        )
    assert "blocked" in dead.error and api.calls["sendMessage"] == 1
    assert "blocked" in told[0].text


# When Telegram says no


async def test_a_second_poller_is_reported_once_and_listening_goes_on(api, caplog):
    conflict = "Conflict: terminated by other getUpdates request"
    api.faults["getUpdates"] += [refusal(409, conflict), refusal(409, conflict)]
    told = []
    async with bot(api, echo(), notify=told.append):
        api.say("hello")
        await api.clock.run(api.until(lambda: api.sent))
    assert caplog.text.count("Only one can listen") == len(told) == 1


async def test_an_answer_that_is_not_telegrams_does_not_end_the_worker(api, caplog):
    api.faults["getUpdates"] += [web.json_response({}), web.Response(text="<html>")]
    async with bot(api, echo()):
        api.say("hello")
        await api.clock.run(api.until(lambda: api.sent))
    assert "Telegram: Invalid server response" in caplog.text


@pytest.mark.parametrize("token", ["123456:wrong-Secret", "123456:wrong Secret\n"])
async def test_a_bad_token_is_reported_and_routines_go_on(api, caplog, token):
    caplog.set_level(logging.DEBUG)
    told = []
    async with bot(api, echo(), telegram_token=token, notify=told.append) as runtime:
        await logged(caplog, "refuses the bot's token")
        await runtime.add(At("1m", say="tea"))
        await api.clock.advance("2m")
    assert "telegram_token" in told[0].text and told[1].text == "tea" and len(told) == 2
    assert "Secret" not in caplog.text


async def test_the_token_is_in_no_log_even_if_a_proxy_echoes_it(api, caplog):
    caplog.set_level(logging.DEBUG)
    api.faults["sendMessage"].append(web.Response(status=502, text=f"No route to /bot{TOKEN}/x"))
    async with bot(api, echo()):
        api.say("hello")
        await settle(api)
    assert api.texts() == ["1: hello"]
    assert "/bot***/sendMessage" in caplog.text
    assert TOKEN.partition(":")[2] not in caplog.text


def test_a_missing_library_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "telegram", None)
    monkeypatch.delitem(sys.modules, "wakeful.gateway.telegram")
    with pytest.raises(UsageError, match=r"wakeful\[telegram\]"):
        importlib.import_module("wakeful.gateway.telegram")


# Questions


async def test_a_question_arrives_alone_and_the_next_message_answers_it(api):
    agent = scripted([Call("ask", question="Red or blue?"), "Red it is."], tools=["ask"])
    async with bot(api, agent):
        api.say("Paint it.")
        await settle(api)
        api.say("Red")
        await settle(api)
    assert api.texts() == ["Red or blue?", "Red it is."]
    assert api.sent[0]["reply_markup"]["force_reply"]
    assert agent.model.requests[1].messages[-1].text == "Red"


async def test_a_reply_answers_its_own_question_once_and_none_of_another_chat(api):
    script = [[Call("ask", question="Which?"), Call("ask", question="When?")], "Hi.", "Booked."]
    agent = scripted(script, tools=["ask"])

    def reply(text, question, user=ALICE):
        to = {"message_id": 1, "date": 0, "chat": {"id": user, "type": "private"}, "from": BOT}
        return api.say(text, user=user, reply_to_message=to | {"text": question})

    async with bot(api, agent):
        api.say("Book it.")
        await settle(api)
        reply("Never", "When?", user=BOB)
        update = reply("At noon", "When?")
        await settle(api)
        api.deliver(update)
        reply("The red one", "Which?")
        await settle(api)
    results = [each.text for each in agent.model.requests[-1].messages[-2:]]
    assert (results, api.texts()[-1]) == (["The red one", "At noon"], "Booked.")
