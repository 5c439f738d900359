"""What the parts of one running turn share."""

from __future__ import annotations

from wakeful.agents.base import TurnSetup
from wakeful.agents.config import AgentConfig
from wakeful.agents.history import History
from wakeful.agents.interrupts import Interruptible
from wakeful.agents.observers import emitter
from wakeful.agents.progress import Progress, Stopwatch
from wakeful.agents.toolbox import Toolbox


class TurnState:
    def __init__(self, config: AgentConfig, setup: TurnSetup) -> None:
        self.config, self.setup = config, setup
        self.progress = Progress.restore(setup.checkpoint) if setup.checkpoint else Progress()
        self.stopwatch = Stopwatch(self.progress, setup.clock)
        self.emit = emitter(setup.id or self.progress.turn, setup, config.observers)
        self.history = History(setup.history, setup.journal, self.stopwatch.checkpoint)
        self.toolbox = Toolbox(config, setup, self.emit)
        self.interruptible = Interruptible()
