"""The promises, checked against what the world saw and what the public API shows.

Each check yields a line for each breach, starting with the number of the promise.
"""

import json
import re
from collections import Counter, defaultdict
from itertools import pairwise
from typing import NamedTuple

from tests.simulation.people import NAMES, POOL, POOL_TOKENS, ROOM
from wakeful import AssistantMessage, ToolResult, UserMessage

_PROVISIONAL = ("running", "waiting", "awaiting_approval")
_SUCCEEDED = ("reported", "quiet")


class Seen(NamedTuple):
    now: float
    routines: dict
    ticks: dict
    histories: dict
    reports: list

    @property
    def messages(self):
        return [message for history in self.histories.values() for message in history]


async def read_all(story, runtime):
    routines = {each.name: each for each in await runtime.list()}
    ticks = {name: await runtime.log(name) for name in routines}
    histories = {name: await runtime.conversation(name).history(10**6) for name in (*NAMES, ROOM)}
    for (id,) in story.machine.connection.execute("SELECT id FROM subagents").fetchall():
        histories[id] = await runtime.internal.subagents.transcript(id)
    return Seen(story.clock.now(), routines, ticks, histories, await runtime.reports(limit=10**6))


def while_running(story, seen):
    """After the calm, with the routines still going."""
    return [*_nothing_is_wedged(story, seen), *_commands_held(story, seen)]


def at_rest(story, seen):
    checks = (
        _messages_are_answered,
        _bookings_are_kept,
        _one_tick_per_slot,
        _nothing_runs_twice,
        _waits_get_their_own_results,
        _actions_are_journalled,
        _reports_arrive,
        _results_are_reported,
        _trouble_is_told_once,
        _budgets_hold,
        _policy_holds,
        _stops_hold,
        _done_means_done,
        _trouble_costs_only_time,
    )
    return [problem for check in checks for problem in check(story, seen)]


# 1. What is acknowledged is on disk


def _commands_held(story, seen):
    people = story.people
    if story.machine.writing_reads:
        yield "1: a read wrote"
    for name in people.presets:
        routine = seen.routines.get(name)
        if routine and people.acknowledged("remove", name) and people.acknowledged("add", name):
            yield f"1: {name} was removed, and is there"
        if people.tried("remove", name):
            continue
        if routine is None:
            if people.acknowledged("add", name):
                yield f"1: {name} was added, and is gone"
            continue
        steered = [c for c in people.commands if c.target == name and not c.refused]
        last = [c for c in steered if c.verb in ("pause", "resume", "stop")][-1:]
        halted = last and last[0].acknowledged and last[0].verb != "resume"
        if halted and routine.status == "active":
            yield f"1: {name} is active after a {last[0].verb}"
        yield from _requests_were_served(story, seen, routine)


def _requests_were_served(story, seen, routine):
    people, name = story.people, routine.name
    if routine.status == "active" and routine.ticks and not people.tried("pause", name):
        never_halted = not people.acknowledged("resume", name)
        fired = [tick for tick in seen.ticks[name] if tick.fired]
        kept = fired or _fire_waits_behind_another_turn(story, name)
        if never_halted and people.acknowledged("fire", name) and not kept:
            yield f"1: {name} was fired, and has no such tick"


def _fire_waits_behind_another_turn(story, name):
    query = """
        SELECT 1 FROM routines JOIN turns USING (conversation)
        WHERE name = ? AND json_extract(state, '$.fired_at') IS NOT NULL
            AND ended_at IS NULL AND routine IS NOT name
    """
    return story.machine.connection.execute(query, [name]).fetchall()


def _messages_are_answered(story, seen):
    people = story.people
    for sent in people.commands:
        if sent.verb != "send":
            continue
        history = seen.histories[sent.target]
        copies = sum(type(m) is UserMessage and sent.text in m.text for m in history)
        copies += sum(each.get("answer", {}).get("result") == sent.text for each in _held(story))
        dropped = any(people.tried(verb, sent.target) for verb in ("cancel", "clear", "remove"))
        if copies > (not sent.refused) or (sent.acknowledged and not copies and not dropped):
            yield f"1: {sent.text} is {copies} times in the history of {sent.target}"


def _bookings_are_kept(story, seen):
    booked = [
        message.text.split()[1].rstrip(",")
        for message in seen.messages
        if type(message) is ToolResult and message.text.startswith("Booked:")
    ]
    if not story.people.tried("remove"):
        yield from (f"1: {name} is lost" for name in booked if name not in seen.routines)
    prompts = Counter(each.prompt for each in seen.routines.values() if each.kind == "follow_up")
    yield from (f"3: {prompt} was booked twice" for prompt, n in prompts.items() if n > 1)


# 2. One committed tick per slot


def _one_tick_per_slot(story, seen):
    endings = Counter(
        (event.routine, event.tick)
        for _, events in story.machine.events
        for event in events
        if event.type == "tick_ended" and event.outcome not in _PROVISIONAL and event.turn
    )
    yield from (
        f"2: the tick {tick} was committed {n} times" for tick, n in endings.items() if n > 1
    )
    for name, ticks in seen.ticks.items():
        slots = [tick.due_at for tick in ticks if not tick.fired]
        # After a large correction of the clock, `resume` frees the slots that lie ahead.
        is_repaired = story.machine.faults["jump_back"] > 1 and story.people.tried("resume", name)
        if any(earlier >= later for earlier, later in pairwise(slots)) and not is_repaired:
            yield f"2: the slots of {name} do not rise"
        routine = seen.routines[name]
        failed = sum(_failed(tick) for tick in ticks)
        succeeded = sum(tick.outcome in _SUCCEEDED for tick in ticks)
        if (routine.succeeded, routine.failed) != (succeeded, failed):
            yield f"2: the counts of {name} differ from its log"
        if routine.running or any(tick.outcome in _PROVISIONAL for tick in ticks):
            yield f"3: {name} is {routine.status}, and has a tick that never ended"
        if routine.kind in ("at", "follow_up") and succeeded > 1 + _times_blocked(story, name):
            yield f"2: {name} was to run once, and succeeded {succeeded} times"


def _times_blocked(story, name):
    """Return how often a tick paused it as needing a person, whose `resume` then runs it again."""
    return sum(
        any(each.type == "tick_ended" and each.routine == name for each in events)
        and any(
            each.type == "routine_changed" and (each.routine, each.reason) == (name, "blocked")
            for each in events
        )
        for _, events in story.machine.events
    )


def _failed(tick):
    return tick.outcome == "failed" or tick.reason == "agent_interrupted"


# 3. A kill loses nothing and wedges nothing


def _nothing_is_wedged(story, seen):
    # A routine may wait its turn behind others, as long as the conversation is getting on.
    busy = {
        event.conversation
        for at, events in story.machine.events
        for event in events
        if at > story.clock.monotonic() - 180 and event.type.startswith(("tick", "appr", "turn"))
    }
    for name, routine in seen.routines.items():
        if routine.conversation in busy:
            continue
        due = routine.next_at and routine.next_at.timestamp()
        if routine.running:
            yield f"3: a tick of {name} is stuck"
        elif routine.status == "active" and (due is None or due < seen.now - 100):
            yield f"3: {name} is active, and nothing wakes it"


def _nothing_runs_twice(story, seen):
    world = story.world
    runs = Counter(each.mark for each in world.effects if each.tool in ("act", "deploy", "order"))
    yield from (f"3: {mark} ran {n} times" for mark, n in runs.items() if n > 1)
    for effect in world.effects:
        shown_at = world.shown.get(effect.context.call_id, effect.at)
        if shown_at < effect.at and effect.thawed_at < shown_at:
            yield f"3: {effect.mark} ran after the model had its result"
    for run, count in Counter(world.outside_runs).items():
        if count > 1:
            yield f"3: an outside agent ran {count} times for {run}"
    if world.broken_histories:
        yield "3: the model was sent a call without its one result"


def _held(story):
    rows = story.machine.connection.execute("SELECT body FROM approvals")
    return [json.loads(body) for (body,) in rows]


def _waits_get_their_own_results(story, seen):
    counts = story.world.counts
    calls = {c.id: c for m in seen.messages if type(m) is AssistantMessage for c in m.calls}
    for result in seen.messages:
        if type(result) is not ToolResult or result.is_error:
            continue
        if result.name == "ask":
            counts["answers"] += 1
            own = f"answer to {json.loads(calls[result.call_id].arguments)['question']}"
            if result.text != own and not result.text.startswith("message"):
                yield f"3: a question got {result.text!r}, and not the {own}"
        elif result.name == "order":
            counts["events"] += 1
            if result.text != f"result of {json.loads(calls[result.call_id].arguments)['mark']}":
                yield f"3: an order got {result.text!r}, which is not its own"
        elif result.name == "delegate":
            counts["subagent_replies"] += 1
    tasks = Counter(h[0].text for name, h in seen.histories.items() if name not in (*NAMES, ROOM))
    yield from (f"3: {task} was given to {n} sub-agents" for task, n in tasks.items() if n > 1)
    for held in _held(story):
        wait = held["call"].get("wait")
        if wait and wait["kind"] == "event" and held.get("status") == "expired":
            counts["event_time_outs"] += 1
            for sent in story.people.acknowledged("resolve", wait["subject"]):
                if not story.machine.faults["jump_back"] and sent.wall_time < held["expires_at"]:
                    yield f"1: {wait['subject']} was resolved in time, and timed out"


def _actions_are_journalled(story, seen):
    calls = {c.id for m in seen.messages if type(m) is AssistantMessage for c in m.calls}
    results = {m.call_id: m for m in seen.messages if type(m) is ToolResult}
    for effect in story.world.effects:
        context = effect.context
        if effect.tool == "look" or story.people.tried("remove", context.conversation):
            continue
        if context.call_id not in calls and story.people.tried("remove", context.data.get("root")):
            continue  # a sub-agent's journal goes with its routine
        if context.call_id not in calls:
            yield f"3: {effect.mark} ran, and is not in the history"
        elif (result := results.get(context.call_id)) and "not run" in result.text:
            yield f"3: {effect.mark} ran, and the model was told: {result.text}"


# 4. Reports arrive at least once


def _reports_arrive(story, seen):
    first = {}
    for report in story.world.received:
        if first.setdefault(report.id, report) != report:
            yield f"4: {report.id} changed between sends"
    reports = [e for _, events in story.machine.events for e in events if e.type == "report"]
    # A notice about a destination goes to the other destinations, and here there is only one.
    issued = [e.id for e in reports if not e.text.startswith("Reports wait for a destination.")]
    if missing := [each for each in issued if each not in first]:
        if not story.people.tried("remove"):
            yield f"4: {missing} never arrived"
    elif issued != list(first):
        yield "4: reports arrived out of order, or without being issued"
    texts = Counter(
        each.text for each in first.values() if each.text.startswith(("news", "report"))
    )
    yield from (f"4: {text} arrived under {n} ids" for text, n in texts.items() if n > 1)


def _results_are_reported(story, seen):
    told = "\n".join(report.text for report in story.world.received)
    if story.people.tried("remove"):
        return
    calls = {c.id: c for m in seen.messages if type(m) is AssistantMessage for c in m.calls}
    for message in seen.messages:
        if type(message) is ToolResult and message.name == "report" and not message.is_error:
            text = json.loads(calls[message.call_id].arguments)["text"]
            if text not in told:
                yield f"4: the agent reported {text}, and nobody was told"
    results = {(each.routine, each.tick) for each in story.world.received if each.kind == "result"}
    for name, ticks in seen.ticks.items():
        preset = story.people.presets.get(name)
        if preset and preset.notify_on != "always" and (preset.notify_on or preset.kind != "at"):
            continue
        for tick in ticks:
            if tick.outcome == "reported" and (name, tick.number) not in results:
                yield f"4: the result of {name} {tick.number} reached nobody"


# 5. Failures are reported


def _trouble_is_told_once(story, seen):
    told = defaultdict(list)  # the notices since each routine's last success
    status = {}
    for _, events in story.machine.events:
        # A gate that had failed and now skips has recovered, though no tick has succeeded.
        mended = {e.routine for e in events if e.type == "report" and "working again" in e.text}
        for event in events:
            if event.type == "tick_ended" and (
                event.outcome in _SUCCEEDED
                or (event.outcome == "skipped" and event.routine in mended)
            ):
                told[event.routine].clear()
            elif event.type == "routine_changed" and event.reason == "resumed":
                told[event.routine][:] = ["resumed"] * bool(told[event.routine])
            elif event.type == "report" and event.kind == "notice":
                is_failing = " is failing" in event.text
                if is_failing and any(" is failing" in each for each in told[event.routine]):
                    yield f"5: {event.routine} said twice that it is failing"
                if "working again" not in event.text and " is overdue" not in event.text:
                    told[event.routine].append(event.text)
        has_report = any(event.type == "report" for event in events)
        for event in events:
            if event.type == "tick_ended" and _failed(event) and not told[event.routine]:
                if not has_report:
                    yield f"5: {event.routine} {event.tick} failed in silence"
            elif event.type == "routine_changed":
                halted = event.status == "paused" and status.get(event.routine) == "active"
                if halted and event.reason not in ("external_pause", "budget") and not has_report:
                    yield f"5: {event.routine} paused in silence: {event.reason}"
                status[event.routine] = event.status
    notices = [each.text for each in story.world.received if each.kind == "notice"]
    for name, ticks in seen.ticks.items():
        payer = seen.routines[name].parent or name
        ran_out = any(tick.reason == "budget" for tick in ticks)
        if ran_out and not any(re.search(f"budget (of {payer}|{POOL})", text) for text in notices):
            yield f"5: the budget of {payer} ran out in silence"


# 6. Nothing runs unbounded, or escapes its policy


def _budgets_hold(story, seen):
    sharing = [name for name, preset in story.people.presets.items() if preset.shared_budget]
    pooled = sum(bill.usage.total_tokens for bill in story.world.bills if bill.agent in sharing)
    if pooled > POOL_TOKENS:
        yield f"6: {sharing} were billed {pooled} tokens under a shared budget of {POOL_TOKENS}"
    for name, preset in story.people.presets.items():
        bills = [bill for bill in story.world.bills if bill.agent == name]
        for budget, amount in (
            (preset.token_budget, lambda bill: bill.usage.total_tokens / 1000),
            (preset.cost_budget, lambda bill: bill.usd),
        ):
            limit, _, period = (budget or "inf").partition("/")
            spent = Counter()
            for bill in bills:
                if not (period and bill.delayed):
                    spent[period and bill.wall_time // 3600] += amount(bill)
            if (most := max(spent.values(), default=0)) > float(limit.rstrip("k")) + 1e-9:
                yield f"6: {name} was billed {most} under a budget of {budget}"
        routine = seen.routines.get(name)
        # A pause that comes during the last tick wins over its ending, and a resume fires once.
        extra = sum(len(story.people.tried(verb, name)) for verb in ("fire", "resume"))
        if routine and preset.times and routine.ticks > preset.times + extra:
            yield f"6: {name} had {routine.ticks} ticks of {preset.times}"
        family = [each for each in seen.routines.values() if name in (each.name, each.parent)]
        if preset.tick_budget == "3" and sum(each.ticks for each in family) > 3:
            yield f"6: {name} and its follow-ups had more ticks than its budget"


def _policy_holds(story, seen):
    people = story.people
    for effect in story.world.effects:
        preset = people.presets.get(effect.context.data.get("root"))
        if preset and preset.kind == "heartbeat" and effect.tool != "look":
            yield f"6: {effect.mark} acted for the heartbeat {preset.name}"
        if effect.tool == "deploy" and not people.tried("approve", effect.mark):
            yield f"6: {effect.mark} ran without approval"
    answers = Counter(
        each.target
        for verb in ("approve", "reject", "answer")
        for each in people.acknowledged(verb)
    )
    yield from (f"6: {mark} was answered {n} times" for mark, n in answers.items() if n > 1)


def _stops_hold(story, seen):
    for stop in (*story.people.acknowledged("stop"), *story.people.acknowledged("remove")):
        if not story.people.acknowledged("add", stop.target):
            continue
        for effect in story.world.effects:
            # A worker that was stalled has not heard yet.
            heard_by = max(stop.acknowledged_at, effect.thawed_at) + 1
            if effect.context.routine == stop.target and effect.at > heard_by:
                yield f"6: {effect.mark} ran after {stop.target} was stopped"


# 8. A condition is called met only when shown


def _done_means_done(story, seen):
    """Whatever says `met` is checked against what the probes and the judge really answered."""
    for at, events in story.machine.events:
        changed = {each.routine: each for each in events if each.type == "routine_changed"}
        for tick in events:
            if tick.type != "tick_ended" or tick.outcome in _PROVISIONAL:
                continue
            name, after = tick.routine, changed[tick.routine]
            if (preset := story.people.presets.get(name)) is None:
                continue
            edits = [each for each in story.people.tried("require", name) if each.asked_at <= at]
            has_words = (
                preset.until or preset.criteria or any(e.acknowledged_at < at for e in edits)
            )
            has_words = has_words or (preset.kind == "goal" and not preset.until_cmd)
            if not (has_words or preset.until_cmd):
                if after.met and not edits:
                    yield f"8: {name} has no condition, and is met"
                continue
            told = " ".join(e.text for e in events if e.type == "report" and e.routine == name)
            says_met = after.reason == "until_met" or f"{name} is done" in told
            if says_met or (after.met and tick.turn):
                story.world.counts["endings_met"] += after.status == "done"
                for lack in _unproved(story, preset, tick, told, edits if has_words else None, at):
                    yield f"8: {name} {tick.tick} is said to be met, and {lack}"
            if after.status == "done" and not after.met:
                story.world.counts["endings_unmet"] += 1
                if after.met is None or "not met" not in told:
                    yield f"8: {name} ended unmet, and did not say so"
    for name, routine in seen.routines.items():
        if routine.until and routine.status in ("done", "stopped") and routine.met is None:
            yield f"8: {name} is over, and does not say whether its condition was met"


def _unproved(story, preset, tick, told, edits, at):
    """Yield each part of the condition that the tick did not show. Only words have `edits`."""
    world = story.world
    for option in ("until_cmd", "check"):
        answers = world.proofs.get((preset.name, tick.tick, option), ())
        if getattr(preset, option) and not any(answers):
            yield f"its {option} did not pass"
    if edits is None:
        return
    reason = re.search(r"reason-\w+\.", f"{tick.detail} {told}")
    verdict, question = world.verdicts[reason[0]] if reason else (None, "")
    if verdict != "done":
        yield f"the judge said {verdict}"
    # The criteria in force are the last that were acknowledged, or later ones that may have been.
    known = max((n for n, each in enumerate(edits) if each.acknowledged_at < at), default=None)
    criteria = [each.text for each in edits[known:]]
    if known is None:
        criteria += preset.criteria or [""]
    if not any(each in question.rpartition("Condition:")[2] for each in criteria):
        yield "the judge was not asked about its present criteria"


# 9. Work waits through an overload


def _trouble_costs_only_time(story, seen):
    """A tick may fail for trouble only if a call met some after the tick's grace was over."""
    started = {}
    for at, events in story.machine.events:
        for event in events:
            if event.type == "tick_started":
                started.setdefault(event.turn, at)
            if event.type != "tick_ended" or event.routine not in seen.routines:
                continue
            story.world.counts["parked_ticks"] += event.outcome == "waiting"
            if event.outcome != "failed" or event.reason not in (
                "transient",
                "unreachable",
                "wait",
            ):
                continue
            story.world.counts["failures_after_grace"] += 1
            tick = next((t for t in seen.ticks[event.routine] if t.number == event.tick), None)
            if tick is None:  # its routine was removed, and added again
                continue
            met = [wall for when, wall in story.world.troubles if started[event.turn] <= when <= at]
            times = [tick.started_at.timestamp(), *met]
            only_chance = seen.routines[event.routine].kind in ("at", "follow_up", "job", "goal")
            if (lasted := max(times) - min(times)) < (86400 if only_chance else 120) - 0.01:
                yield f"9: {event.routine} {event.tick} failed for trouble of {lasted:.0f} s"
