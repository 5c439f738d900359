"""The errors that Wakeful raises on purpose. Each message is one line that names the cause."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Literal

from msgspec import Struct

from wakeful.core.messages import Usage


class WakefulError(Exception):
    """The base of every error that Wakeful raises on purpose."""


class UsageError(WakefulError, ValueError):
    """Bad input or settings. Nothing was stored."""


class NotFoundError(UsageError):
    """No routine, approval or report has that name."""


class ConflictError(UsageError):
    """The present state does not allow the request, such as resuming a routine that is done."""


class StoreError(WakefulError):
    """The store could not be read or written."""


class LeaseLostError(WakefulError):
    """Another worker owns the conversation now, so this one may write nothing more."""


class BudgetSpentError(WakefulError):
    """A budget has no room for the next model call."""


class BudgetReservedError(WakefulError):
    """A budget will have room for the next model call only when other calls have ended."""


FailureKind = Literal[
    "transient",  # worth another attempt soon: overload, throttling, a broken stream
    "unreachable",  # no connection could be made
    "wait",  # the provider asks for a pause too long to sit through
    "overflow",  # the request does not fit the context window
    "fatal",  # only a person can mend it: a bad key, no credit, no such model
    "interrupted",  # an outside agent was cut off, and must not run again
    "error",  # anything else
]

# What a provider named as the cause, where that decides who else could serve the call.
FailureCause = Literal[
    "budget",  # other calls have reserved what a budget has left
    "rate_limit",  # the account sends too fast
    "key",  # the key is missing, is refused, or may not use the model
    "credit",  # the account's credit is used up
    "model",  # the model is retired or unknown
]


class Failure(Struct, frozen=True, omit_defaults=True):
    """Why a turn failed, in a form that can be stored."""

    kind: FailureKind
    message: str
    retry_after: float | None = None
    cause: FailureCause | None = None

    @property
    def is_trouble(self) -> bool:
        """Whether the provider or the network is at fault, so that a later try may succeed."""
        return self.kind in ("transient", "unreachable", "wait")


class ModelError(WakefulError):
    """One attempt at a model call failed.

    `refused` means that the provider never began to answer, so the attempt cost nothing.
    `usage` and `billed_usd` are set when the provider said what the attempt used and cost.
    """

    usage: Usage | None = None
    billed_usd: float | None = None

    def __init__(
        self,
        kind: FailureKind,
        message: str,
        *,
        retry_after: float | None = None,
        refused: bool = False,
        cause: FailureCause | None = None,
    ) -> None:
        super().__init__(message)
        self.failure = Failure(kind, message, retry_after, cause)
        self.refused = refused

    @classmethod
    def of(cls, failure: Failure) -> ModelError:
        """Return an earlier failure as the error of a call that was not sent."""
        kind, message, wait = failure.kind, failure.message, failure.retry_after
        return cls(kind, message, retry_after=wait, refused=True, cause=failure.cause)


def describe_error(error: BaseException) -> str:
    """Return one line for any exception. Ours need no class name; other people's often do."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    text = " ".join(str(error).split())
    if isinstance(error, WakefulError):
        return text
    return f"{type(error).__name__}: {text}" if text else type(error).__name__


def suggest(word: str, known: Iterable[str]) -> str:
    """Return the end of an error message: the nearest known word, if one is near."""
    from difflib import get_close_matches

    nearest = get_close_matches(word, list(known), n=1)
    return f" Did you mean {nearest[0]!r}?" if nearest else ""


class Refused(WakefulError):
    """The destination will not take this report, however often it is asked."""


class NotSent(WakefulError):
    """The report may not have arrived, and a later attempt may succeed."""

    def __init__(self, message: str, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.retry_after = retry_after
