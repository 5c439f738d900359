"""The one workflow: ask when a conversation next wakes, and sleep until then or until a poke.

Running workflows are replayed through this code, so any change to what it does, or to the order,
breaks them. Logic belongs in `advance()`. The history holds a conversation's id and some delays.
"""

from __future__ import annotations

from contextlib import suppress
from datetime import timedelta

from temporalio import workflow
from temporalio.common import RetryPolicy

ADVANCE = "wakeful.advance"
HEARTBEAT_TIMEOUT = timedelta(seconds=10)

_ROUNDS = 8  # workers cache no workflow, so a short history keeps each replay cheap
_RETRY = RetryPolicy(maximum_interval=timedelta(seconds=3))


@workflow.defn(name="wakeful.conversation", sandboxed=False)
class ConversationWorkflow:
    def __init__(self) -> None:
        self._poked = False

    @workflow.signal
    def poke(self) -> None:
        self._poked = True

    @workflow.run
    async def run(self, conversation: str) -> None:
        for _ in range(_ROUNDS):
            self._poked = False
            delay: float | None = await workflow.execute_activity(
                ADVANCE,
                conversation,
                start_to_close_timeout=timedelta(days=365),  # a turn has its own time-out
                heartbeat_timeout=HEARTBEAT_TIMEOUT,
                retry_policy=_RETRY,
            )
            if delay is None and not self._poked:
                return
            if delay and not self._poked:
                with suppress(TimeoutError):
                    await workflow.wait_condition(lambda: self._poked, timeout=delay)
        workflow.continue_as_new(conversation)  # which begins by asking, so no poke is lost
