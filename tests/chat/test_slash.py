import asyncio
from contextlib import asynccontextmanager

import pytest
from msgspec.structs import replace

from tests.support.internals import services_of
from tests.support.runtimes import outcomes, scripted, serving
from wakeful import Loop, Policy, Price, Runtime, UsageError
from wakeful.core.messages import Usage
from wakeful.runtime.slash.caller import Caller
from wakeful.runtime.slash.dispatch import dispatch
from wakeful.runtime.slash.syntax import COMMANDS
from wakeful.store import routines
from wakeful.testing import Call, Say


class Typist:
    def __init__(self, runtime, conversation="ops", *, guest=None, **options):
        self.runtime = runtime
        self.conversation = runtime.internal.conversations.open(conversation, **options)
        self.caller = Caller(self.conversation, guest)

    async def __call__(self, text):
        return await dispatch(self.caller, text)

    async def live(self):
        return await self.runtime.list(conversation=self.conversation.id, status="active")

    async def spec(self, name):
        return (await services_of(self.runtime).store.read(lambda tx: routines.get(tx, name))).spec


@asynccontextmanager
async def typing(agent, clock, **options):
    async with serving(agent, clock) as runtime:
        yield Typist(runtime, **options)


@pytest.fixture
async def idle(clock, monkeypatch):
    """The command line's agent, and no worker: nothing that is made here runs."""
    monkeypatch.setenv("OPENAI_BASE_URL", "http://127.0.0.1:9/v1")
    async with Runtime(clock=clock, model="openai:first") as runtime:
        yield Typist(runtime)


def judged(verdict, reply="working"):
    """Answers each turn after a minute, and the judge with whatever `verdict(question)` gives."""

    def script(request):
        if request.purpose == "judge":
            return f'{{"verdict": "{verdict(request.messages[0].text)}"}}'
        return Say(f"{reply} {len(request.messages)}", delay=60)

    return script


def gated(script, ran):
    def deploy(target: str):
        ran.append(target)

    return scripted(script, tools=[deploy], policy=Policy(ask=["write"]))


async def test_text_that_is_no_command_is_left_for_the_agent(idle):
    for text in ["hello", "/etc/hosts is wrong", "/tmp is full", "use /loop", "/", ""]:
        assert await idle(text) is None


async def test_help_lists_every_command_and_explains_each(idle):
    overview = await idle("/help")
    for name, summary in COMMANDS.items():
        assert f"/{name} " in overview
        assert (await idle(f"/help {name}")).startswith(summary)
    assert await idle("/LOOP@some_bot help") == await idle("/help /loop")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("/lop 5m look", "Did you mean /loop"),
        ("/nonsense", "/help lists them"),
        ("/loop stpo", "Did you mean /loop stop"),
        ("/loop 5m", "prompt is missing"),
        ("/loop fix it --tims 3", "--times"),
        ("/loop look --scope other", "does not fit"),
        ("/loop stop", "no loop"),
        ("/loop 5m /loop 1m look", "cannot run"),
        ("/loop 5m /approve all", "cannot run"),
        ("/loop 5m /model openai:dear", "cannot run"),
        ("/at 5m /loop resume", "cannot run"),
        ("/loop 5m /compact --token-budget 1k/day", "budget"),
        ("/cron 61 * * * * look", "61"),
        ("/goal wait 15", "pid 15"),
        ("/goal also lint passes", "no goal"),
        ("/routines explode", "cannot 'explode'"),
        ("/clear the cache please", "takes nothing"),
        ("/effort hgih", "Did you mean 'high'"),
        ("/model opnai:x", "openai"),
        ("/approve", "No call"),
        ("/approve ask_1 {oops", "not JSON"),
    ],
)
async def test_bad_input_names_its_cause_and_stores_nothing(idle, text, cause):
    with pytest.raises(UsageError, match=cause):
        await idle(text)
    assert await idle.runtime.list() == []


async def test_a_loop_joins_the_conversation_and_is_paused_resumed_and_stopped(clock):
    agent = scripted("fine")
    async with typing(agent, clock) as say:
        await say.conversation.run("the deploy is called blue")
        assert "every 5m" in await say("/loop 5m check the deploy --name d")
        await clock.advance("6m")
        assert agent.model.requests[1].messages[0].text == "the deploy is called blue"
        assert "2/100 ticks · next in 4m" in await say("/loop")
        await say("/loop pause")
        await clock.advance("1h")
        assert "paused" in await say("/loop status")
        await say("/loop resume")
        await clock.advance("1m")
        assert await say("/loop cancel") == "Stopped d."
        await clock.advance("1h")
        assert await outcomes(say.runtime, "d") == ["reported"] * 3
        assert "stopped (on request)" in await say("/loop")


async def test_creation_lists_the_tools_that_will_run_ask_and_be_withheld(idle):
    _, runs, asks = (await idle("/loop 5m look")).splitlines()
    assert runs.startswith("Will run: ")
    assert {"read_file", "report"} <= set(runs.split(", "))
    assert asks == "Will ask: edit_file, fetch, shell, write_file."
    assert "Withheld: edit_file, fetch, shell, write_file." in await idle("/heartbeat 30m")
    assert "\n" not in await idle("/at 5m --say tea")


async def test_creation_says_when_the_agent_has_the_users_full_rights(idle):
    agent = replace(await idle.caller.answering(), allow=("shell",))
    assert "your full rights" in await Typist(idle.runtime, agent=agent)("/loop 5m look")


async def test_a_new_loop_replaces_the_last_one_and_says_so(idle):
    await idle("/loop 5m first --name one")
    await idle("/heartbeat --name beat")
    assert "replaces one" in await idle("/loop 10m second --name two")
    assert [each.name for each in await idle.live()] == ["beat", "two"]
    assert "already running" in await idle("/loop 10m second --name two")


async def test_a_loop_that_is_refused_leaves_the_last_one_running(idle):
    await idle("/loop 5m first --name one")
    with pytest.raises(UsageError, match="no shared budget"):
        await idle("/loop 5m second --shared-budget none")
    assert [each.name for each in await idle.live()] == ["one"]


@pytest.mark.parametrize(
    "text",
    ["/loop stop the server if it hangs", "/loop stop nginx", "/goal wait for CI, then merge"],
)
async def test_a_prompt_may_begin_with_a_verb(idle, text):
    await idle(text)
    assert [each.prompt for each in await idle.live()] == [text.split(None, 1)[1]]


async def test_cron_jobs_and_reminders_coexist_and_are_stopped_by_name(idle):
    await idle("/cron 0 7 * * * brief --name a")
    await idle("/cron @daily tidy --name b")
    assert "in 20m" in await idle("/at 20m --say tea --name c")
    with pytest.raises(UsageError, match="Say which, or all: a, b"):
        await idle("/cron stop")
    await idle("/cron stop a")
    assert [line.split(" ·")[0] for line in (await idle("/routines")).splitlines()[::2]] == [
        "cron b",
        "at c",
    ]
    await idle("/routines stop all")
    assert await idle.live() == []


async def test_another_conversations_routine_can_be_neither_steered_nor_taken_over(idle):
    await idle.runtime.add(Loop("theirs", name="theirs"))
    await idle("/loop 5m mine")
    with pytest.raises(UsageError, match="has no 'theirs'"):
        await idle("/routines stop theirs")
    with pytest.raises(UsageError, match="another conversation"):
        await idle("/loop 5m look --name theirs")
    theirs = await idle.runtime.get("theirs")
    assert (theirs.status, theirs.prompt) == ("active", "theirs")


async def test_a_routine_keeps_the_model_and_effort_that_the_conversation_had(idle):
    await idle("/model openai:second")
    await idle("/effort HIGH")
    await idle("/loop 5m look --name x")
    assert "openai:first" in await idle("/model default")
    await idle("/effort default")
    agent = (await idle.spec("x")).agent
    assert (agent.model.name, agent.effort) == ("openai:second", "high")


async def test_a_routine_takes_the_conversations_scope_and_destinations(idle):
    hook = "http://127.0.0.1:9/hook"
    theirs = idle.runtime.conversation("theirs", scope="42", notify=hook)
    await dispatch(Caller(theirs), "/at 5m look")
    (info,) = await idle.runtime.list()
    assert (info.scope, info.notify) == ("42", (hook,))


async def test_a_criterion_added_during_a_turn_is_judged_before_the_goal_is_done(clock):
    agent = scripted(judged(lambda asked: "continue" if "docs" in asked else "done"), clock)
    async with typing(agent, clock) as say:
        await say("/goal fix the tests --name g")
        await clock.advance("30s")
        assert "- the docs are updated" in await say("/goal also the docs are updated")
        await clock.advance("2m")
        assert (await say.runtime.get("g")).status == "active"
    assert "the docs are updated" in agent.model.requests[-1].messages[-1].text


async def test_a_goal_told_to_wait_during_a_turn_makes_no_calls_until_then(clock):
    async with typing(scripted(judged(lambda _: "continue"), clock), clock) as say:
        await say("/goal fix the tests --name g")
        await clock.advance("30s")
        assert await say("/goal wait 15m") == "g waits for 15m."
        await clock.advance("14m")
        assert len(await outcomes(say.runtime, "g")) == 1
        await clock.advance("90s")
        assert len(await outcomes(say.runtime, "g")) == 2


async def test_cancelling_a_goals_turn_pauses_the_goal(clock):
    async with typing(scripted(judged(lambda _: "continue"), clock), clock) as say:
        assert await say("/cancel") == "Nothing is running."
        await say("/goal fix the tests --name g")
        await clock.advance("30s")
        assert "/goal resume" in await say("/cancel")
        await clock.advance("1h")
        assert await outcomes(say.runtime, "g") == ["interrupted"]


async def test_follow_ups_are_listed_and_cancelled(clock):
    script = [Call("schedule_followup", delay_minutes=5, prompt="look again"), "booked"]
    agent = scripted(script, tools=["schedule_followup"])
    async with typing(agent, clock) as say:
        await say.conversation.run("check later")
        assert "look again" in await say("/followups")
        await say("/followups cancel")
        await clock.advance("1h")
    assert len(agent.model.requests) == 2


async def test_status_gives_the_context_and_the_cost_until_the_context_is_cleared(clock):
    agent = scripted([Say("hi", usage=Usage(64_000, 1000))], price=Price(10, 100))
    async with typing(agent, clock) as say:
        await say.conversation.run("hello")
        assert "scripted · context 50% of 128k · $0.74" in await say("/status")
        await say("/clear")
        assert "context 0% of 128k · $0.74" in await say("/status")
        assert await say("/compact") == "There is too little to compact."


async def test_only_this_conversations_calls_can_be_answered(clock):
    ran = []
    calls = [Call("deploy", target="a"), Call("deploy", target="b")]
    async with typing(gated([calls, "done"], ran), clock) as say:
        await say.conversation.run("ship")
        first, second = sorted(await say.runtime.approvals(), key=lambda a: a.arguments["target"])
        with pytest.raises(UsageError, match="No call"):
            await Typist(say.runtime, "other")(f"/approve {first.id}")
        with pytest.raises(UsageError, match="Say which"):
            await say("/approve")
        await say(f'/approve {first.id} {{"target": "edited"}}')
        assert second.id in await say("/reject not that one")
        await clock.advance()
        results = [each.text for each in await say.conversation.messages() if each.role == "tool"]
    assert ran == ["edited"]
    assert "not that one" in results[1]


@pytest.mark.parametrize(
    "text",
    [
        "/model openai:dear",
        "/effort max",
        "/goal wait pid 1",
        "/loop 5m look --check true",
        "/heartbeat --allow-actions",
        "/loop 5m look --notify http://127.0.0.1:9/",
        '/approve ask_1 {"command": "true"}',
        "/approve ask_1 --always",
    ],
)
async def test_a_guest_chooses_no_model_command_process_or_destination(idle, text):
    guest = Typist(idle.runtime, "telegram:1", guest="telegram:1")
    await guest("/goal tidy up --name g")
    with pytest.raises(UsageError, match=r"cannot|owner"):
        await guest(text)
    assert [each.name for each in await idle.runtime.list()] == ["g"]


async def test_a_guest_at_the_cap_can_still_replace_their_loop(clock):
    async with Runtime(scripted("ok"), clock=clock, max_guest_routines=1) as runtime:
        guest = Typist(runtime, "telegram:1", guest="telegram:1", notify=["door:telegram:1"])
        await guest("/loop 5m first")
        await guest("/loop 5m second --name two")
        with pytest.raises(UsageError, match="Stop one first"):
            await guest("/at 5m third")
        spec = await guest.spec("two")
    assert (spec.origin, spec.shared_budget) == ("telegram:1", "guests")
    assert spec.notify == ("door:telegram:1",)


async def test_a_loop_can_run_a_command_without_a_model_call(clock):
    agent = scripted([])
    async with typing(agent, clock) as say:
        await say("/loop 5m /status --name x")
        await say("/at 12m /loop stop")
        await clock.advance("1h")
        ticks = await say.runtime.log("x")
    assert [tick.text.splitlines()[0] for tick in ticks] == ["Conversation ops"] * 3
    assert agent.model.requests == []


async def test_a_loop_can_compact_and_clear_the_conversation_whose_lease_it_holds(clock):
    agent = scripted(lambda r: "the gist" if r.purpose == "compaction" else "word " * 2000)
    async with typing(agent, clock) as say:
        for number in range(4):
            await say.conversation.run(f"question {number}")
        await say("/loop 1h /compact --name x")
        await say("/at 30m /clear")
        await asyncio.wait_for(clock.advance("1m"), 20)
        assert "the gist" in (await say.conversation.messages())[0].text
        await clock.advance("30m")
        assert await say.conversation.messages() == []
        assert await outcomes(say.runtime, "x") == ["reported"]


async def test_a_refused_command_is_refused_at_creation_through_any_door(clock):
    async with serving(scripted([]), clock) as runtime:
        with pytest.raises(UsageError, match="cannot run that /loop"):
            await runtime.add(Loop("/loop 1m spread", every="5m", name="x"))
        assert await runtime.list() == []


async def test_a_command_that_the_agent_books_as_a_follow_up_is_only_text(clock):
    script = [Call("schedule_followup", delay_minutes=5, prompt="/clear"), "booked", "no"]
    async with typing(scripted(script, tools=["schedule_followup"]), clock) as say:
        await say.conversation.run("hello")
        await clock.advance("1h")
        messages = await say.conversation.messages()
    assert (messages[0].text, messages[-1].text) == ("hello", "no")


async def test_a_criterion_added_to_a_goal_with_an_until_command_must_hold_too(clock):
    async with typing(scripted(judged(lambda _: "continue"), clock), clock) as say:
        await say("/goal fix the tests --until-cmd true --times 2 --name g")
        await say("/goal also the docs are updated")
        await clock.advance("1h")
        assert "over (condition not met)" in await say("/goal")
