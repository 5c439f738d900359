import random
import tomllib
from dataclasses import fields
from datetime import UTC, date, datetime, timedelta
from pathlib import Path

import msgspec
import pytest
import tomli_w

from tests.support.presets import NOW, notes_of, pinned, spec_from, spec_of, utc
from wakeful.core.codec import encode
from wakeful.core.errors import UsageError
from wakeful.routines.presets import (
    At,
    Cron,
    Goal,
    Heartbeat,
    Loop,
    Preset,
    check_kind,
    check_options,
)
from wakeful.routines.resolve import change_options
from wakeful.routines.spec import Budget, Probe, RoutineSpec
from wakeful.routines.traits import KINDS


def look():
    return True


GOOD = {
    "self_paced": [True],
    "name": ["deploy", "orders:42"],
    "conversation": ["ops"],
    "scope": ["42"],
    "data": [{"ids": (1, 2), "deep": {"a": 1.5}}],
    "every": ["5m", 90.5, timedelta(hours=1), 1800, "1s"],
    "fixed_rate": [True],
    "cron": ["@daily", "0  9 * * *"],
    "pace": [("2m", "1h"), [60, 900]],
    "tz": ["Asia/Tokyo"],
    "active": ["22:00-06:00"],
    "grace": ["10m"],
    "times": [3],
    "count_failed": [False],
    "until": ["it is live"],
    "criteria": ["tested", ["a", "b"]],
    "until_cmd": ["true", look],
    "max_ticks": [0, 20, 100],
    "max_failures": [0, 3],
    "precheck": [look],
    "watch": ["df", "file:a.txt", Path("b"), "https://example.com/", look],
    "check": ["make test"],
    "probe_timeout": [1.5],
    "checklist": ["TODO.md"],
    "allow_actions": [True, False],
    "per_replica": [True],
    "cost_budget": ["0.123456/day", 1e-7],
    "token_budget": ["123457/month", 100],
    "tick_budget": ["48/hour"],
    "shared_budget": ["team"],
    "notify": [[], look, ["ntfy://topic", look]],
    "notify_on": ["always", "failure"],
    "silence": ["strict"],
}


@pytest.mark.parametrize(
    ("preset", "expected"),
    [
        (Loop("a"), ("paced", None, 100, 3, "change", True)),
        (Loop("a", every="5m", times=500), ("delay", 300, 0, 3, "change", True)),
        (Loop("a", fixed_rate=True, max_ticks=0), ("rate", 180, 0, 3, "change", True)),
        (Loop(say="Stretch", every="1h"), ("delay", 3600, 100, 3, "always", True)),
        (Goal("a"), ("continuous", None, 20, 3, "end", True)),
        (Heartbeat(), ("delay", 1800, 0, 0, "change", False)),
        (Cron("@daily", "a"), ("cron", None, 0, 0, "always", True)),
        (At("in 8m", "a"), ("once", 480, 0, 0, "always", True)),
    ],
)
def test_each_preset_has_its_defaults(preset, expected):
    spec = spec_of(preset)
    limits = (spec.max_ticks, spec.max_failures, spec.notify_on, spec.allow_actions)
    assert (spec.schedule.mode, spec.schedule.every, *limits) == expected
    assert spec.conversation == spec.name


def test_adding_the_same_routine_later_gives_the_same_spec():
    for preset in (Loop("Check the deploy, please"), At(timedelta(minutes=8), say="Tea")):
        assert spec_of(preset) == spec_of(preset, now=NOW + 999)


def test_a_derived_name_is_readable_and_tells_routines_apart():
    presets = [Loop("a"), Loop("a", every="5m"), Loop("a", scope="1"), Goal("a"), Loop("b")]
    names = {spec_of(preset).name for preset in presets}
    assert len(names | {spec_of(Loop("a"), directory="/other").name}) == 6
    assert spec_of(Loop("Vérify the deploy, please")).name.startswith("verify-the-deploy-")
    assert spec_of(Loop("检查")).name.startswith("loop-")
    assert spec_of(Heartbeat()).name.startswith("heartbeat-")


def test_an_interval_under_the_minimum_is_raised_with_a_note():
    spec, notes = spec_of(Loop("a", every="5s")), notes_of(Loop("a", every="5s"))
    assert (spec.schedule.every, notes) == (30, ["5s was raised to the minimum interval of 30s."])
    assert spec_of(Loop("a", every="10ms"), min_interval=0).schedule.every == 1
    assert "10s apart" in notes_of(Cron("*/10 * * * * *", "a"))[0]
    assert notes_of(At("5s", "a")) == notes_of(Cron("0 0 29 2 *", "a")) == []


def test_paths_functions_budgets_and_destinations_are_resolved():
    preset = Heartbeat(
        checklist="../list.md", watch="file:a", check=look, cost_budget="2/day", tz="Asia/Tokyo"
    )
    spec = spec_of(preset)
    assert (spec.checklist, spec.agent.guarded) == ("/list.md", ("/list.md",))
    assert (spec.watch, spec.check) == (Probe("file", "/project/a"), Probe("function", "look"))
    assert spec.budgets == (Budget("usd", 2, "day", "Asia/Tokyo"),)
    assert spec_of(Loop("a", notify=[])).notify == ()
    assert spec_of(Loop("a", notify=look)).notify == ("python:look",)


def test_a_past_time_is_left_for_the_runtime_to_refuse():
    past = At(datetime(2020, 1, 1, tzinfo=UTC), "a")
    assert spec_of(past).schedule.at == utc("2020-01-01 00:00")


def test_a_toml_time_with_no_zone_is_in_the_routines_zone():
    options = tomllib.loads('at = 2027-01-01T09:00:00\nsay = "Hi"\ntz = "Asia/Tokyo"')
    assert spec_from("at", options).schedule.at == utc("2027-01-01 00:00")
    with pytest.raises(UsageError, match="with a zone"):
        At(datetime(2027, 1, 1), "a")


@pytest.mark.parametrize(
    ("kind", "options", "cause"),
    [
        ("loop", {"prompt": " \n"}, "`prompt`.*blank"),
        ("loop", {"prompt": None}, "prompt is missing"),
        ("heartbeat", {"prompt": ""}, "blank"),
        ("loop", {"prompt": "é" * 600_000}, "1 MB"),
        ("loop", {"say": "b"}, "not both"),
        ("loop", {"times": 0}, "`times`"),
        ("loop", {"times": True}, "`times`"),
        ("loop", {"times": "3"}, "`times`"),
        ("loop", {"tims": 3}, "'tims'.*'times'"),
        ("loop", {"every": "0s"}, "`every`"),
        ("loop", {"every": "5m", "cron": "@daily"}, "`cron` and `every`"),
        ("loop", {"name": "a/b"}, "`name`"),
        ("loop", {"name": ".."}, "`name`"),
        ("loop", {"name": "a" * 101}, "`name`"),
        ("loop", {"data": {"a": float("nan")}}, "JSON"),
        ("loop", {"notify_on": "changed"}, "'change'"),
        ("loop", {"cost_budget": "2/week"}, "`cost_budget`"),
        ("heartbeat", {"active": "09:00-09:00"}, "same time"),
        ("heartbeat", {"active": "9-17"}, "`active`"),
        ("heartbeat", {"tz": "Mars/Olympus"}, "time zone"),
        ("heartbeat", {"allow_actions": "no"}, "true or false"),
        ("cron", {}, "`cron` is missing"),
        ("at", {"at": "soon"}, "`at`"),
        ("at", {"at": "5m", "every": "5m"}, "`at` and `every`"),
        ("goal", {"text": "b"}, "twice"),
        ("lop", {}, "'loop'"),
    ],
)
def test_a_bad_option_is_refused_by_name(kind, options, cause):
    with pytest.raises(UsageError, match=cause):
        check_options(check_kind(kind), {"prompt": "a"} | options)


def test_every_option_survives_export_on_every_preset():
    assert set(GOOD) == {field.name for field in fields(Preset)} - {"agent", "say"}
    rng, timing = random.Random(4), {"every", "fixed_rate", "cron", "pace", "self_paced"}
    for _ in range(400):
        kind = rng.choice([*KINDS, "job"])
        keys = set(rng.sample(sorted(GOOD), 8)) - timing
        if kind in ("loop", "goal", "heartbeat"):
            keys |= set(
                rng.choice(
                    [[], ["every"], ["every", "fixed_rate"], ["cron"], ["pace"], ["self_paced"]]
                )
            )
        options = {key: rng.choice(GOOD[key]) for key in sorted(keys)}
        if kind == "on":
            options = {key: each for key, each in options.items() if key != "per_replica"}
            options["source"] = "webhook"
        options["prompt" if kind == "goal" else rng.choice(["prompt", "say"])] = "Look\n here"
        if kind == "cron":
            options["cron"] = "@daily"
        if kind in ("at", "job"):
            options["at"] = rng.choice(["now", "20m", "18:30", "2027-01-01T09:00:00.123456"])
        spec = spec_from(kind, options)
        exported = tomllib.loads(tomli_w.dumps(pinned(kind, options)[0]))
        elsewhere = {"now": NOW + 1e6, "zone": "Europe/Oslo"}
        assert spec_from(kind, exported, directory="/other", **elsewhere) == spec
        assert msgspec.json.decode(encode(spec), type=RoutineSpec) == spec


def test_an_export_leaves_out_the_defaults():
    assert pinned("heartbeat", {"name": "a"})[0] == {"name": "a", "tz": "UTC"}


def test_an_edit_replaces_the_schedule_and_keeps_the_rest():
    options, _ = pinned(
        "loop", {"prompt": "a", "every": "5m", "fixed_rate": True, "times": 3, "until": "b"}
    )
    spec = spec_from("loop", change_options("loop", options, {"cron": "@daily", "until": None}))
    assert (spec.schedule.mode, spec.times, spec.until) == ("cron", 3, None)


def test_any_value_for_any_option_is_stored_faithfully_or_refused():
    odd = [0, -1, 10**400, 1e300, float("nan"), True, "", "\0", "a\ud800", b"a", [], [None], {1: 2}]
    odd += [[[], []], {"a": {1}}, {"a": 2**70}, object(), date(2027, 1, 1), "http://", "file:"]
    stored = 0
    for key in [*GOOD, "prompt", "agent", "at"]:
        for value in odd:
            try:
                options = {"prompt": "a", key: value}
                spec = spec_from("at" if key == "at" else "loop", options)
            except UsageError:
                continue
            assert msgspec.json.decode(encode(spec), type=RoutineSpec) == spec, (key, value)
            stored += 1
    assert 0 < stored < 100
