"""A scripted model and a virtual clock, for testing programs that use Wakeful."""

from wakeful.testing.clock import VirtualClock
from wakeful.testing.model import Call, Say, ScriptedModel

__all__ = ["Call", "Say", "ScriptedModel", "VirtualClock"]
