"""Neither a routine nor memory passes from one owner to another because their names are equal."""

import pytest

from tests.support.runtimes import scripted, serving
from wakeful import ConflictError, Cron, Loop, Runtime
from wakeful.testing import Call

SECRET = "Her PIN is in the drawer."
NOTE = "The disk was full."


def note_taker():
    """Return an agent that saves NOTE whenever its prompt says "take a note"."""

    def reply(request):
        last = request.messages[-1]
        wanted = last.role == "user" and "take a note" in last.text
        return Call("memory", action="add", text=NOTE) if wanted else "ok"

    return scripted(reply, tools=["memory"])


def last_system_prompt(agent):
    return agent.model.requests[-1].system


@pytest.mark.parametrize(("first", "second"), [("ada", "bob"), (None, "bob"), ("ada", None)])
async def test_a_name_that_another_scope_has_is_refused(clock, first, second):
    def brief(scope):
        place = {"scope": scope, "conversation": f"chat-{scope}"}
        return Cron("0 10 * * *", f"Brief {scope}.", tz="UTC", name="brief", **place)

    async with serving(scripted(SECRET), clock) as runtime:
        await runtime.add(brief(first))
        await clock.advance("2h")
        before = await runtime.get("brief")
        with pytest.raises(ConflictError, match="brief"):
            await runtime.add(brief(second))
        assert await runtime.get("brief") == before


async def test_a_scope_can_move_its_own_routine_by_adding_it_again(clock):
    async with Runtime(scripted("ok"), clock=clock) as runtime:
        for conversation in ("one", "two"):
            await runtime.add(Loop("look", scope="ada", conversation=conversation, name="x"))
        assert (await runtime.get("x")).conversation == "two"


async def test_an_unscoped_conversation_is_not_shown_the_memory_of_a_scope(clock):
    agent = note_taker()
    async with Runtime(agent, clock=clock) as runtime:
        await runtime.remember("42", SECRET)
        await runtime.conversation("hers", scope="42").run("Hello")
        assert SECRET in last_system_prompt(agent)
        await runtime.conversation("42").run("Hello")
        assert SECRET not in last_system_prompt(agent)


async def test_an_unscoped_routine_is_not_shown_the_memory_of_a_scope(clock):
    agent = note_taker()
    async with serving(agent, clock) as runtime:
        await runtime.conversation("hers", scope="42").run("Hello")
        await runtime.remember("42", SECRET)
        await runtime.add(Loop("look", times=1, name="42"))
        await clock.advance()
        assert len(agent.model.requests) == 2
        assert SECRET not in last_system_prompt(agent)
        assert await runtime.memory("42") == {"memory": [SECRET]}


@pytest.mark.parametrize("writer", ["conversation", "routine"])
async def test_what_an_unscoped_namesake_remembers_does_not_reach_a_scope(clock, writer):
    agent = note_taker()
    async with serving(agent, clock) as runtime:
        if writer == "routine":
            await runtime.add(Loop("take a note", every="1h", name="42"))
            await clock.advance()
        else:
            await runtime.conversation("42").run("take a note")
        assert await runtime.memory("42") == {"memory": [NOTE]}  # no scope has the name yet

        await runtime.conversation("hers", scope="42").run("Hello")
        assert NOTE not in last_system_prompt(agent)
        await runtime.remember("42", SECRET)
        assert await runtime.memory("42") == {"memory": [SECRET]}

        if writer == "routine":
            await runtime.fire("42", wait=True)
        else:
            await runtime.conversation("42").run("Hello")
        assert NOTE in last_system_prompt(agent)
        assert SECRET not in last_system_prompt(agent)


async def test_what_is_remembered_before_an_unscoped_routine_is_added_reaches_it(clock):
    agent = note_taker()
    async with serving(agent, clock) as runtime:
        await runtime.remember("disks", NOTE)
        await runtime.add(Loop("look", times=1, name="disks"))
        await clock.advance()
        assert NOTE in last_system_prompt(agent)
        assert await runtime.memory("disks") == {"memory": [NOTE]}


async def test_removing_a_routine_deletes_its_own_memory(clock):
    agent = note_taker()
    async with serving(agent, clock) as runtime:
        await runtime.add(Loop("take a note", times=1, name="disks"))
        await clock.advance()
        assert await runtime.memory("disks") == {"memory": [NOTE]}
        await runtime.remove("disks")
        assert (await runtime.memory("disks"), await runtime.memory_scopes()) == ({}, [])
        await runtime.add(Loop("look", times=1, name="disks"))
        await clock.advance()
        assert NOTE not in last_system_prompt(agent)


@pytest.mark.parametrize("scope", ["ada", None])
async def test_removing_a_routine_keeps_the_memory_of_a_scope_of_that_name(clock, scope):
    async with Runtime(note_taker(), clock=clock) as runtime:
        await runtime.conversation("hers", scope="ada").run("take a note")
        await runtime.add(Loop("look", scope=scope, name="ada"))
        await runtime.remove("ada")
        assert await runtime.memory("ada") == {"memory": [NOTE]}


async def test_removing_a_scope_keeps_the_memory_of_an_unscoped_routine_of_that_name(clock):
    async with serving(note_taker(), clock) as runtime:
        await runtime.add(Loop("take a note", times=1, name="42"))
        await clock.advance()
        await runtime.conversation("hers", scope="42").run("Hello")
        await runtime.remove_scope("42")
        assert await runtime.memory("42") == {"memory": [NOTE]}
