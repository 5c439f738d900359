"""The ten promises and the feed, checked after a trial. Each line begins with its number."""

import json
import re
from collections import Counter

from wakeful.core.codec import encode

# What a kill or a freeze makes a worker log.
_EXPECTED = re.compile(
    r"taken over|idle-in-transaction|closed the connection|connection is lost|never_returns"
    r"|not announced|could not send data"
)


async def check(trial):
    runtime = trial.runtime
    routines = {each.name: each for each in await runtime.list()}
    ticks = [tick for name in routines for tick in await runtime.log(name)]
    reports = await runtime.reports(limit=10**6)
    broken = [
        *[text async for text in _acknowledged(trial)],
        *_slots(ticks),
        *_actions(trial, ticks),
        *_reports(trial, ticks, reports),
        *_notices(routines, reports),
        *_budgets(trial),
        *_idle(trial),
        *_endings(routines),
        *_bad_spells(ticks),
        *_bad_citizens(trial, ticks),
        *_feed(trial),
    ]
    figures = {
        **trial.faults,
        "ticks": sum(tick.outcome != "skipped" for tick in ticks),
        "acts": len(trial.world.noted("acts")),
        "messages": len(trial.sent),
        "approvals": len(trial.answers),
        "reports": len(reports),
        "events": len(trial.watched),
        "budgets_spent": len({r.routine[:5] for r in reports if "is spent" in r.text}),
    }
    return figures, broken


def stored_events(trial):
    rows = trial.ask(f"SELECT body FROM events WHERE id > {trial.feed_began} ORDER BY id")
    return [event for (body,) in rows for event in json.loads(body)]


async def _acknowledged(trial):
    for name in {name for name, _ in trial.sent}:
        history = await trial.runtime.conversation(name).history(10**6)
        said = " ".join(each.text for each in history if each.role == "user")
        for to, text in trial.sent:
            if to == name and (count := said.count(text)) != 1:
                yield f"1: a message to {name} is in its history {count} times"
    deploys = Counter(trial.world.noted("deploys"))
    for routine, tick, counted in trial.answers:
        if len(counted) > 1:
            yield f"1: both answers to {routine} {tick} counted"
        if deploys[routine, tick] > counted.count("approved"):
            yield f"1: {routine} {tick} deployed {deploys[routine, tick]} times, after {counted}"


def _slots(ticks):
    slots = Counter((tick.routine, tick.due_at) for tick in ticks if not tick.fired)
    yield from (f"2: {count} ticks for {slot}" for slot, count in slots.items() if count > 1)
    counts = Counter(tick.routine for tick in ticks)
    for tick in ticks:
        if tick.number > counts[tick.routine]:
            yield f"2: a tick of {tick.routine} before {tick.number} is missing"


def _actions(trial, ticks):
    acts = Counter((routine, tick) for routine, tick, _ in trial.world.noted("acts") if routine)
    yield from (
        f"3: the tool ran {count} times in {act}" for act, count in acts.items() if count > 1
    )
    stored = {(tick.routine, tick.number) for tick in ticks}
    yield from (f"3: {act} acted, and has no tick" for act in acts.keys() - stored)
    yield from (f"3: {name} never finished" for (name,) in trial.stuck)
    yield from (f"3: a worker exited with {code}" for code in trial.exit_codes if code)
    for line in (trial.folder / "log").read_text().splitlines():
        if line.startswith("ERROR") and not _EXPECTED.search(line):
            yield f"3: a worker logged: {line}"


def _reports(trial, ticks, reports):
    arrived = {id for (id,) in trial.world.noted("received")}
    for (id,) in trial.ask("SELECT report FROM outbox WHERE destination !~ 'never_returns'"):
        if id not in arrived:
            yield f"4: the report {id} never arrived"
    results = Counter((each.routine, each.tick) for each in reports if each.kind == "result")
    for tick in ticks:
        if tick.outcome == "reported" and (count := results[tick.routine, tick.number]) != 1:
            yield f"4: {tick.routine} {tick.number} has {count} reports"


def _notices(routines, reports):
    notices = Counter(each.routine for each in reports if each.kind == "notice")
    if notices["fail"] != 1:
        yield f"5: a routine that cannot work sent {notices['fail']} notices"
    told = Counter(each.routine for each in reports if "is spent" in each.text)
    for name, routine in routines.items():  # those of one budget have different destinations
        if routine.reason == "budget" and told[name] != 1:
            yield f"5: {name} told {told[name]} times that its budget is spent"


def _budgets(trial):
    if (billed := sum(n for (n,) in trial.world.noted("bills"))) > trial.tokens_allowed:
        yield f"6: {billed} tokens were billed, of {trial.tokens_allowed}"
    ((begun,),) = trial.ask("SELECT count(*) FROM turns WHERE routine ~ '^count'")
    if begun > trial.ticks_allowed:
        yield f"6: {begun} ticks began, of {trial.ticks_allowed}"
    sums = """
        SELECT account, tokens, tallies.ticks, sum(input_tokens + output_tokens), sum(spend.ticks)
        FROM tallies JOIN spend ON account = 'shared:' || shared AND status <> 'reserved'
        GROUP BY 1, 2, 3
    """
    for account, *figures in trial.ask(sums):
        if figures[:2] != figures[2:]:
            yield f"6: the tally of {account} is {figures[:2]}, and its charges {figures[2:]}"


def _idle(trial):
    if trial.ask("SELECT epoch FROM conversations WHERE id = 'asleep'") != [(0,)]:
        yield "7: a sleeping routine was claimed"


def _endings(routines):
    for name, expected in (("met", True), ("unmet", False)):
        if routines[name].met is not expected:
            yield f"8: `met` is {routines[name].met} for the routine {name}"


def _bad_spells(ticks):
    for tick in ticks:
        is_excused = tick.routine in ("fail", "hang") or tick.reason == "no_progress"
        if tick.outcome in ("failed", "interrupted") and not is_excused:
            yield f"9: {tick.routine} {tick.number} {tick.outcome}: {tick.detail}"


def _bad_citizens(trial, ticks):
    reported = {tick.routine for tick in ticks if tick.outcome == "reported"}
    yield from (f"10: act{n} never reported" for n in range(3) if f"act{n}" not in reported)
    for scopes in set(trial.world.noted("scopes")):
        if len(scopes) > 1:
            yield f"10: one request held the data of {scopes}"


def _feed(trial):
    stored, seen = stored_events(trial), [json.loads(encode(each)) for each in trial.watched]
    if seen != stored:
        yield f"feed: a watcher saw {len(seen)} events, and not the {len(stored)} that are stored"
