import re
import shlex
import sys
from pathlib import Path

from tests.support.runtimes import scripted, serving
from tests.support.shell import wakeful
from wakeful import Loop


def edit(editor, *flags):
    return wakeful("memory", "edit", "ann", *flags, env={"VISUAL": "", "EDITOR": editor})


def remembered():
    return wakeful("memory", "show", "ann", "--json").json


def kept_draft(ran):
    draft = Path(re.search(r"kept in (.+)\.$", ran.refusal())[1])
    text = draft.read_text()
    draft.unlink()
    return text


async def test_what_a_person_writes_reaches_only_that_scopes_agent(clock):
    agent = scripted("ok", tools=["memory"])
    async with serving(agent, clock) as runtime:
        await runtime.remember("ann", "drinks coffee", block="user")
        await runtime.remember("ann", "drinks tea", block="user", replacing="coffee")
        for scope in ("ann", "bob"):
            await runtime.add(Loop("go", times=1, name=scope, scope=scope))
            await clock.advance()
    assert ["drinks tea" in request.system for request in agent.model.requests] == [True, False]


def test_entries_are_added_replaced_and_removed():
    for text in ("likes tea", "likes cats"):
        wakeful("memory", "add", "ann", text)
    assert "2 entries" in wakeful("memory", "remove", "ann", "likes").refusal()
    assert "- likes dogs" in wakeful("memory", "replace", "ann", "cats", "likes dogs").out
    wakeful("memory", "remove", "ann", "tea")
    assert (remembered(), wakeful("memory").out) == ({"memory": ["likes dogs"]}, "ann\n")
    wakeful("memory", "remove", "ann", "dogs")
    assert wakeful("memory", "list", "--json").json == []


def test_bad_entries_are_refused():
    assert (
        "it holds 1,375" in wakeful("memory", "add", "a", "x" * 1376, "--block", "user").refusal()
    )
    assert "blank" in wakeful("memory", "add", "ann", " ").refusal()
    assert "Did you mean 'user'?" in edit("true", "--block", "users").refusal()


def test_the_editor_rewrites_a_block_unless_it_fails():
    wakeful("memory", "add", "ann", "likes tea")
    assert edit(r"printf '\r\n has  a cat\r\n' >>").code == 0
    assert "status 1" in edit("false").refusal()
    assert remembered() == {"memory": ["likes tea", "has a cat"]}


def test_an_edit_that_is_too_long_or_crosses_another_is_refused_and_kept():
    assert len(kept_draft(edit("printf %03000d 0 >"))) == 3000
    meanwhile = f"{shlex.quote(sys.executable)} -m wakeful memory add ann theirs"
    assert kept_draft(edit(f"{meanwhile}; echo mine >")) == "mine\n"
    assert remembered() == {"memory": ["theirs"]}
