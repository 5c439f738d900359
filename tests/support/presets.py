"""Stored settings and instants, for tests of the pure rules."""

from datetime import datetime

from wakeful.agents.spec import AgentSpec
from wakeful.routines.presets import to_spec


def utc(text):
    return datetime.fromisoformat(text + "Z").timestamp()


NOW = utc("2026-06-03 12:00")


def settle(preset, **surroundings):
    """The preset's spec and notes, on a machine in UTC."""
    usual = {
        "now": NOW,
        "zone": "UTC",
        "agent": AgentSpec(),
        "directory": "/project",
        "min_interval": 30,
        "default_notify": (),
        "name_function": lambda function: function.__name__,
    }
    return to_spec(preset, **usual | surroundings)


def spec_of(preset, **surroundings):
    return settle(preset, **surroundings)[0]
