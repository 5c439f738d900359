"""What a provider's error means: whether to retry, and what to tell a person."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from typing import Any

from msgspec.structs import replace

from wakeful.core.errors import FailureCause, FailureKind, ModelError
from wakeful.core.retry_after import bounded_wait, parse_retry_after
from wakeful.core.text import mask, printable
from wakeful.models.vendors import Endpoint, first_set

_LONGEST_CAUSE = 400
_LONGEST_READ = 4000  # of a server's text, before its white space is folded
_SHORTEST_KEY = 8  # a shorter one is a placeholder, such as "ollama"
_SHORTEST_LIMIT_WAIT = 60.0  # when the date that a usage limit names has already passed

_OVERFLOW = re.compile(
    r"context_length_exceeded|exceeds? the context window|maximum context length is"
    r"|prompt is too long|input token count.{0,80}exceeds the maximum"
    r"|reduce the length of the messages|exceeds? the available context size"
    r"|maximum prompt length is|exceed_context_size|too large for model with"
    r"|exceed context limit|request too large|request_too_large"
)
# Never the bare word "quota": Gemini uses it for throttling that clears within a minute.
_NO_CREDIT = re.compile(
    r"insufficient_quota|credit_balance_exhausted|spend_limit_exceeded|billing_error"
    r"|billing_hard_limit_reached|credit balance is too low"
    r"|prepayment credits are depleted|exceeded its (?:monthly )?spending cap"  # Gemini
    r"|used all available credits"  # xAI
)
# Anthropic, with status 400, when the limit that the account's owner set is reached.
_USAGE_LIMIT = re.compile(r"reached your specified (?:workspace )?api usage limits?")
_ACCESS_RETURNS = re.compile(r"regain access on (\d{4}-\d\d-\d\d)(?: at (\d\d:\d\d) utc)?")
# OpenRouter, with status 403. It concerns this request only.
_FLAGGED = re.compile(r"requires moderation|input was flagged")
# Gemini and xAI refuse a key with status 400.
_BAD_KEY = re.compile(r"invalid_api_key|api key not valid|incorrect api key|valid api key")
_NO_MODEL = re.compile(r"model_not_found|model not exist|invalid model|not a valid model")
# Groq reports a malformed call as a bad request, but the next sample may be sound.
_MODEL_SLIPPED = re.compile(r"tool_use_failed|output_parse_failed")
_NUMBER = re.compile(r"[0-9]+(?:\.[0-9]+)?")
_RETRY_DELAY = re.compile(rf"'retryDelay': '({_NUMBER.pattern})s'")  # Gemini
# How a whole reply opens, in any of the protocols, unless it carries an error.
_UNSTREAMED = re.compile(
    r'(?!.*"error":\s*[{"])\s*\{.*?("choices"|"role":\s*"assistant"|"object":\s*"response")', re.S
)

_CAUSES: dict[str, FailureCause] = {
    "is out of credit": "credit",
    "refused the key": "key",
    "denied access": "key",
    "was not found": "model",
    "is rate limited": "rate_limit",
}

# An error inside a stream has no status of its own.
_STATUS_OF_TYPE = {
    "invalid_request_error": 400,
    "invalid_prompt": 400,
    "authentication_error": 401,
    "permission_error": 403,
    "not_found_error": 404,
}


def provider_error(
    endpoint: Endpoint,
    body: object,
    *,
    refused: bool,
    status: int | None = None,
    headers: Mapping[str, str] | None = None,
    now: float = 0.0,
) -> ModelError:
    """Classify an error response, or with no `status`, an error inside a stream."""
    headers = headers or {}
    error = _unwrap(body)
    cause = str(error.get("message") or error.get("detail") or error.get("code") or "")
    if status is None and isinstance(body, str) and _UNSTREAMED.match(body):
        # Each further attempt would be paid for, and end the same way.
        fix = "Turn streaming on in the server, and in any proxy before it."
        return ModelError("fatal", f"{endpoint.name} answered without streaming. {fix}")
    words = f"{error.get('type')} {error.get('code')} {cause[:_LONGEST_READ]}".lower()
    if _USAGE_LIMIT.search(words):
        message = f"{endpoint.name} has reached a usage limit ({one_line(cause)})"
        return ModelError(
            "wait", f"{message}.", retry_after=_limit_wait(words, now), refused=refused
        )
    upstream = _upstream_cause(error)
    if upstream and _concerns_the_user(error, upstream.lower()):
        words += f" {upstream.lower()}"
    cause = ": ".join(filter(None, [cause, upstream]))
    kind, problem, fix = _classify(endpoint, status or _status_within(error), words)
    if kind in ("transient", "error") and "x-should-retry" in headers:
        kind = "transient" if headers["x-should-retry"] == "true" else "error"
    detail = ": ".join(filter(None, [f"HTTP {status}" if status else "", one_line(cause)]))
    message = f"{endpoint.name} {problem} ({detail or 'no reason given'}). {fix}".rstrip()
    wait = _retry_after(headers, error, now) if kind == "transient" else None
    named = _CAUSES.get(problem)
    return ModelError(kind, message, retry_after=wait, refused=refused, cause=named)


def broken_stream(endpoint: Endpoint, cause: str) -> ModelError:
    return ModelError("transient", f"The response of {endpoint.name} broke off: {one_line(cause)}")


def silent_stream(endpoint: Endpoint, seconds: float) -> ModelError:
    return ModelError("transient", f"{endpoint.name} was silent for {seconds:g} s.")


def unreachable(endpoint: Endpoint, cause: str) -> ModelError:
    place = mask(endpoint.base_url) or "its provider"
    variable = first_set(endpoint.vendor.url_variables)
    fix = "Check the network and that the server is running"
    fix += f", and {variable}." if variable else "."
    message = f"Could not reach {place} for {endpoint.name} ({one_line(cause)}). {fix}"
    return ModelError("unreachable", message, refused=True)


def one_line(text: str) -> str:
    """Return a server's text as one short line, with secrets and control characters removed."""
    line = " ".join(printable(mask(text[:_LONGEST_READ])).split())
    is_whole = len(line) <= _LONGEST_CAUSE and len(text) < _LONGEST_READ
    return line if is_whole else f"{line[:_LONGEST_CAUSE]}…"


def hide_key(error: ModelError, key: str) -> None:
    """Mask the key in an error, since some servers quote the key that they refuse."""
    if len(key) < _SHORTEST_KEY:
        return
    message = str(error).replace(key, "***")
    for length in range(len(key) - 1, 0, -1):  # the start of it that `one_line` left
        message = message.replace(f"{key[:length]}…", "***…")
    if message != str(error) or any(key in str(cause) for cause in causes(error)):
        error.failure = replace(error.failure, message=message)
        error.args, error.__cause__ = (message,), None


def causes(error: BaseException | None) -> Iterator[BaseException]:
    """Yield the error and then each of its causes."""
    while isinstance(error, Exception):
        yield error
        error = error.__cause__


def _classify(endpoint: Endpoint, status: int | None, words: str) -> tuple[FailureKind, str, str]:
    """Return the kind of failure, the problem and its fix."""
    unnamed = "api_key" if endpoint.base_url else "the provider's key"
    key = endpoint.vendor.key_variable() or unnamed
    if status == 402 or _NO_CREDIT.search(words):
        return "fatal", "is out of credit", f"Add credit to the account of {key}."
    if status == 413 or _OVERFLOW.search(words):
        return "overflow", "cannot take a request this long", ""
    if status == 401 or (status in (400, None) and _BAD_KEY.search(words)):
        return "fatal", "refused the key", f"Set {key} to a valid key."
    if status == 403 and _FLAGGED.search(words):
        return "error", "refused the input, which moderation flagged", ""
    if status == 403:
        return "fatal", "denied access", f"Check that {key} may use this model."
    if status == 404 or (status in (400, None) and _NO_MODEL.search(words)):
        place = f", and that {mask(endpoint.base_url)} serves it" if endpoint.base_url else ""
        return "fatal", "was not found", f"Check the model's name{place}."
    if status == 429:
        return "transient", "is rate limited", ""
    if status is None or status in (408, 409) or status >= 500 or _MODEL_SLIPPED.search(words):
        return "transient", "failed", ""
    return "error", "rejected the request", ""


def _unwrap(body: object) -> dict[str, Any]:
    """Return the error object of a body: JSON text, an array (Gemini), or a bare string."""
    if isinstance(body, str):
        try:
            body = json.loads(body)
        except (ValueError, RecursionError):
            return {"message": body}
    if isinstance(body, list) and body:
        body = body[0]
    if isinstance(body, dict) and body.get("error"):
        body = body["error"]
    return body if isinstance(body, dict) else {"message": body}


def _upstream_cause(error: Mapping[str, Any]) -> str:
    """Return the upstream provider's own words, which OpenRouter passes on in `metadata.raw`."""
    metadata = error.get("metadata")
    if not isinstance(metadata, dict) or not metadata.get("raw"):
        return ""
    raw = _unwrap(metadata["raw"])
    said = raw.get("message") or raw.get("detail") or metadata["raw"]
    code = raw.get("code") if isinstance(raw.get("code"), str) else None
    return f"{said} ({code})"[:_LONGEST_READ] if code else str(said)[:_LONGEST_READ]


def _concerns_the_user(error: Mapping[str, Any], upstream: str) -> bool:
    """Return False for trouble with a gateway's own upstream account, which the user cannot fix."""
    about_an_account = _NO_CREDIT.search(upstream) or _BAD_KEY.search(upstream)
    return not about_an_account or bool(error["metadata"].get("is_byok"))


def _status_within(error: Mapping[str, Any]) -> int | None:
    for value in (error.get("status_code"), error.get("code"), error.get("type")):
        if re.fullmatch(r"[45][0-9][0-9]", str(value)):
            return int(str(value))
        if str(value) in _STATUS_OF_TYPE:
            return _STATUS_OF_TYPE[str(value)]
    return None


def _retry_after(headers: Mapping[str, str], error: Mapping[str, Any], now: float) -> float | None:
    """Return the wait that a provider asks for, from the most exact form in which it gives one."""
    if _NUMBER.fullmatch(milliseconds := headers.get("retry-after-ms", "")):
        return bounded_wait(float(milliseconds) / 1000)
    if (wait := parse_retry_after(headers.get("retry-after"), now)) is not None:
        return wait
    in_body = _RETRY_DELAY.search(str(error.get("details")))
    return bounded_wait(float(in_body[1])) if in_body else None


def _limit_wait(words: str, now: float) -> float | None:
    """Return the seconds until the date that a usage limit names, or None if that is not known."""
    if not now or not (found := _ACCESS_RETURNS.search(words)):
        return None
    try:
        date = datetime.fromisoformat(f"{found[1]}T{found[2] or '00:00'}").replace(tzinfo=UTC)
    except ValueError:
        return None
    return bounded_wait(max(date.timestamp() - now, _SHORTEST_LIMIT_WAIT))
