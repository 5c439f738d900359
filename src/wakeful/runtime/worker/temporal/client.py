"""The connection to Temporal: reaching it, taking its tasks, and poking workflows."""

from __future__ import annotations

import asyncio
import functools
from collections.abc import Awaitable, Callable, Sequence
from datetime import timedelta

from temporalio import runtime
from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.client import Client
from temporalio.service import RPCError, RPCStatusCode
from temporalio.worker import PollerBehaviorSimpleMaximum, Worker

from wakeful.core.errors import UsageError, describe_error
from wakeful.core.logs import log
from wakeful.core.tasks import end_tasks
from wakeful.runtime.services import Services
from wakeful.runtime.worker.temporal.mask import Mask
from wakeful.runtime.worker.temporal.workflow import ConversationWorkflow

Activity = Callable[[str], Awaitable[float | None]]

_CALL_TIMEOUT = timedelta(seconds=10)
_TASK_TIMEOUT = timedelta(seconds=5)
_TRY_AGAIN = 1.0
_LEAVING = 3.0
_REFUSALS = (
    RPCStatusCode.NOT_FOUND,
    RPCStatusCode.UNAUTHENTICATED,
    RPCStatusCode.PERMISSION_DENIED,
)


class UnreachableError(UsageError):
    """Temporal does not answer."""


async def connect(services: Services) -> Client:
    """Connect once. Raises `UnreachableError` for no answer, and `UsageError` for a refusal."""
    settings = services.settings
    where = settings.temporal
    assert where
    try:
        client = await Client.connect(
            where,
            namespace=settings.temporal_namespace,
            api_key=settings.temporal_api_key,
            # A key never travels in the clear.
            tls=settings.temporal_tls or bool(settings.temporal_api_key),
            identity=services.worker,
            connect_timeout=_CALL_TIMEOUT,
            runtime=_runtime(),
        )
        request = DescribeNamespaceRequest(namespace=settings.temporal_namespace)
        await client.workflow_service.describe_namespace(request, timeout=_CALL_TIMEOUT)
    except ValueError as error:
        raise UsageError(f"Temporal at {where} cannot be used: {error}.") from None
    except (RuntimeError, RPCError) as error:
        if isinstance(error, RPCError) and error.status in _REFUSALS:
            raise UsageError(
                f"Temporal at {where} refuses this worker: {error} "
                "Check temporal_namespace and temporal_api_key."
            ) from None
        raise UnreachableError(describe_error(error)) from None
    return client


class TemporalClient:
    """A worker's connection. It logs an outage once, and waits for its end."""

    def __init__(self, services: Services, mask: Mask) -> None:
        self._services, self._settings, self._mask = services, services.settings, mask
        # Another store's workers, in the same namespace, must not be given this one's tasks.
        self._queue = f"{services.settings.temporal_task_queue}-{mask.store}"
        self._client: Client
        self._away = False

    async def connect(self) -> None:
        """Wait until Temporal answers. Raises `UsageError` if it refuses."""
        while True:
            try:
                self._client = await connect(self._services)
                return self._reached()
            except UnreachableError as error:
                await self._wait_after(error)

    async def work(self, activity: Activity) -> None:
        """Take workflow and activity tasks until cancelled."""
        while True:
            worker = self._new_worker(activity)
            running = asyncio.create_task(worker.run())
            try:
                await asyncio.shield(running)
            except RuntimeError as error:
                await self._wait_after(error)
            finally:
                if not running.done():
                    leaving = asyncio.create_task(worker.shutdown())
                    await asyncio.wait([running], timeout=_LEAVING)  # it waits for a dead server
                    await end_tasks(leaving, running)

    async def poke(self, conversations: Sequence[str]) -> list[str]:
        """Signal each conversation's workflow, starting it if need be.

        Returns those that were reached.
        """
        errors = await asyncio.gather(*map(self._poke, conversations))
        if error := next(filter(None, errors), None):
            await self._wait_after(error)
        elif conversations:
            self._reached()
        return [name for name, error in zip(conversations, errors, strict=True) if error is None]

    async def _poke(self, conversation: str) -> RPCError | None:
        shown = self._mask.hide(conversation)
        try:
            await self._client.start_workflow(
                ConversationWorkflow.run,
                shown,
                id=f"{self._queue}/{shown}",
                task_queue=self._queue,
                task_timeout=_TASK_TIMEOUT,
                start_signal="poke",
                rpc_timeout=_CALL_TIMEOUT,
            )
        except RPCError as error:
            return error
        return None

    def _new_worker(self, activity: Activity) -> Worker:
        return Worker(
            self._client,
            task_queue=self._queue,
            workflows=[ConversationWorkflow],
            activities=[activity],
            max_concurrent_activities=self._settings.concurrency,
            # A sleeping routine takes no memory, and its next task waits for no particular worker.
            max_cached_workflows=0,
            # Each poll that a frozen worker has left open swallows a task until that times out.
            activity_task_poller_behavior=PollerBehaviorSimpleMaximum(1),
            workflow_task_poller_behavior=PollerBehaviorSimpleMaximum(2),
            max_heartbeat_throttle_interval=timedelta(seconds=2),
        )

    async def _wait_after(self, error: Exception) -> None:
        if not self._away:
            where, cause = self._settings.temporal, describe_error(error)
            log.error("Temporal at %s cannot be used, and ticks wait for it: %s", where, cause)
        self._away = True
        await asyncio.sleep(_TRY_AGAIN)

    def _reached(self) -> None:
        if self._away:
            log.warning("Temporal at %s answers again.", self._settings.temporal)
        self._away = False


@functools.cache
def _runtime() -> runtime.Runtime:
    """Return a Temporal runtime that, unlike the default, does not print each failed call."""
    logging = runtime.LoggingConfig(
        runtime.TelemetryFilter(core_level="ERROR", other_level="ERROR"),
        runtime.LogForwardingConfig(log.getChild("temporal")),
    )
    return runtime.Runtime(telemetry=runtime.TelemetryConfig(logging=logging))
