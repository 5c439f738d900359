"""A scripted model and a virtual clock, for testing programs that use Wakeful."""

from wakeful.testing.clock import VirtualClock

__all__ = ["VirtualClock"]
