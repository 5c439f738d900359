"""Labels a turn's events, shows them to its observers, and hands them to the caller."""

from __future__ import annotations

from collections.abc import Sequence

from wakeful.agents.base import TurnSetup
from wakeful.agents.config import Observer
from wakeful.agents.telemetry import telemetry_observer
from wakeful.core.events import Emit, Event
from wakeful.core.logs import log


def emitter(turn: str, setup: TurnSetup, observers: Sequence[Observer]) -> Emit:
    if telemetry := telemetry_observer():
        observers = (telemetry, *observers)
    deliver, context = setup.emit, setup.context
    conversation, routine, tick = context.conversation, context.routine, context.tick

    def emit(event: Event) -> None:
        event.turn, event.conversation = turn, conversation
        event.routine, event.tick = routine, tick
        if observers:
            show(observers, event)
        deliver(event)

    return emit


def show(observers: Sequence[Observer], event: Event) -> None:
    for observer in observers:
        try:
            observer(event)
        except Exception:
            log.exception("The observer %r raised on %s.", observer, event.type)
