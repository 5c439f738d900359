"""Stored settings and instants, for tests of the pure rules."""

from datetime import datetime

from wakeful.agents.spec import AgentSpec
from wakeful.core.options import Surroundings
from wakeful.routines.presets import check_options, options_of
from wakeful.routines.resolve import pin_options, raise_to_minimum, resolve


def utc(text):
    return datetime.fromisoformat(text + "Z").timestamp()


NOW = utc("2026-06-03 12:00")


def pinned(kind, given, *, now=NOW, zone="UTC", directory="/project", min_interval=30):
    """The stored options and the notes, on a machine in UTC."""
    stored = pin_options(
        kind,
        check_options(kind, given),
        Surroundings(folder=directory, now=now, zone=zone),
        agent=AgentSpec(),
        name_callable=lambda routine, option, function: function.__name__,
    )
    return stored, raise_to_minimum(kind, stored, min_interval, now)


def spec_from(kind, given, **surroundings):
    return resolve(kind, pinned(kind, given, **surroundings)[0], AgentSpec())


def notes_of(preset):
    return pinned(preset.kind, options_of(preset))[1]


def spec_of(preset, **surroundings):
    return spec_from(preset.kind, options_of(preset), **surroundings)
