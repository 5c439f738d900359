import asyncio
from dataclasses import fields

import pytest

from tests.support.internals import services_of
from tests.support.runtimes import outcomes, scripted, serving
from wakeful import At, Loop, Runtime, UsageError
from wakeful.core.messages import Usage
from wakeful.routines.presets import Preset
from wakeful.routines.spec import Budget
from wakeful.runtime.control import guests
from wakeful.store import ledger
from wakeful.testing import Call, Say

OPS = "http://127.0.0.1:9/ops"


@pytest.fixture
async def runtime(clock):
    settings = {"max_guest_routines": 2, "destinations": {"ops": OPS}}
    async with Runtime(scripted([]), clock=clock, **settings) as opened:
        yield opened


async def create(runtime, kind="loop", *, frontend="mcp", to=None, **options):
    host = services_of(runtime)
    drafted = await guests.draft(
        host, kind, {"prompt": "look"} | options, frontend=frontend, conversation=None, notify=to
    )
    routine, _ = await host.store.write(lambda tx: guests.store(tx, host.settings, drafted))
    return routine.spec


async def test_of_all_the_options_a_guest_has_only_the_schedule_and_the_stop_condition(runtime):
    accepted = set()
    for field in fields(Preset):
        with pytest.raises(UsageError) as refusal:
            await create(runtime, **{field.name: object()})
        if "cannot be set from here" not in str(refusal.value):
            accepted.add(field.name)
    schedule = {"every", "fixed_rate", "cron", "pace", "self_paced", "tz", "active", "grace"}
    assert accepted == schedule | {"name", "notify", "times", "until", "criteria"}


@pytest.mark.parametrize(
    ("kind", "options", "cause"),
    [
        ("job", {}, "one of loop"),
        ("cron", {"cron": "* * * * * *"}, "minimum of 30s"),
        ("loop", {"name": "telegram:11"}, "colon"),
        ("loop", {"notify": OPS}, "Choose among: ops"),
        ("loop", {"notify": ["ops", "door:telegram:11"]}, "Choose among: ops"),
        ("loop", {"notify": [["ops"]]}, "Choose among: ops"),
    ],
)
async def test_a_way_round_the_rules_is_refused(runtime, kind, options, cause):
    with pytest.raises(UsageError, match=cause):
        await create(runtime, kind, **options)
    assert await runtime.list() == []


async def test_a_named_destination_joins_the_chats_own(runtime):
    spec = await create(runtime, notify=["ops"], to=["door:telegram:11"])
    assert spec.notify == ("door:telegram:11", OPS)


async def test_a_name_never_replaces_or_joins_what_is_someone_elses(runtime):
    await runtime.add(Loop("the owner's", name="owned", conversation="ops"))
    await create(runtime, name="theirs", frontend="telegram:11")
    for name in ("owned", "ops", "theirs"):
        with pytest.raises(UsageError, match="is taken"):
            await create(runtime, name=name)
    with pytest.raises(UsageError) as refusal:
        await services_of(runtime).store.read(lambda tx: guests.require_own(tx, "mcp", "owne"))
    assert "owned" not in str(refusal.value)


async def test_the_cap_holds_across_doors_and_against_a_race_and_a_stop_makes_room(runtime):
    await runtime.add(Loop("the owner's, which does not count", scope="mcp"))
    racing = [create(runtime, name=f"r{n}", frontend=f"telegram:{n}") for n in range(5)]
    results = await asyncio.gather(*racing, return_exceptions=True)
    first, second = (each for each in results if not isinstance(each, UsageError))
    await create(runtime, name=first.name, frontend=first.origin, every="1h")  # replacing adds none
    await runtime.stop(second.name)
    await create(runtime, name="another")
    with pytest.raises(UsageError, match="Stop one first"):
        await create(runtime, name=second.name, frontend=second.origin)


async def test_the_owners_budget_for_guests_is_kept(runtime):
    store, own = services_of(runtime).store, (Budget("ticks", 3, "day"),)
    await store.write(lambda tx: ledger.set_budgets(tx, "shared:guests", own))
    await create(runtime)
    assert await store.read(ledger.all_budgets) == {"shared:guests": own}


async def test_a_follow_up_spends_the_default_budget_of_every_guest(clock):
    booking = Call("schedule_followup", delay_minutes=5, prompt="again")
    script = [booking, "booked", Say("costly", usage=Usage(500_000, 1))]
    async with serving(scripted(script, tools=["schedule_followup"]), clock) as runtime:
        await create(runtime, "at", at="1m")
        await create(runtime, "at", at="1h", name="late", frontend="telegram:11")
        await clock.advance("2h")
        assert [tick.reason for tick in await runtime.log("late")] == ["budget"]


async def test_a_guests_name_does_not_open_the_memory_of_that_scope(clock):
    agent = scripted(
        [Call("memory", action="add", text="pin 1234"), "kept", "hi"], tools=["memory"]
    )
    async with serving(agent, clock) as runtime:
        await runtime.add(At("1m", "remember", scope="customer"))
        await create(runtime, "at", at="5m", name="customer")
        await clock.advance("1h")
        assert await outcomes(runtime, "customer") == ["reported"]
    assert "pin 1234" not in repr(agent.model.requests[-1])
