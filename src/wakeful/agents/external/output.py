"""Parsing a command's output: Claude Code's JSON, Codex's JSON, or plain text."""

from __future__ import annotations

from typing import Any

import msgspec
from msgspec import Struct

from wakeful.core.messages import Usage

_Record = dict[str, Any]


class Denial(Struct, frozen=True):
    """A tool call that Claude Code's own permission settings refused."""

    tool: str
    arguments: _Record


class Output(Struct, frozen=True):
    text: str = ""
    usage: Usage = Usage()
    cost_usd: float | None = None
    error: str | None = None  # set when the JSON reports a failure, whatever the exit status
    denials: tuple[Denial, ...] = ()


def read_output(stdout: str) -> Output:
    """Parse a command's output. Output in no known format is itself the answer."""
    records = _records(stdout) if '"type"' in stdout else []
    # Only the first record decides the format, so that a script may quote such JSON in its answer.
    first = records[0] if records else {}
    if first.get("type") == "thread.started" and "thread_id" in first:
        return _codex(records)
    if first.get("type") in ("system", "result") and {"subtype", "session_id"} <= first.keys():
        return _claude_code(records)
    return Output(stdout.rstrip().lstrip("\r\n"))


def _records(stdout: str) -> list[_Record]:
    """Return the objects of one JSON document or of JSON lines, skipping a truncated line."""
    whole = _decoded(stdout)
    if whole is None:
        lines = stdout.strip().split("\n")
        whole = [_decoded(line) for line in lines] if _decoded(lines[0]) else []
    return [each for each in (whole if isinstance(whole, list) else [whole]) if type(each) is dict]


def _decoded(text: str) -> object:
    try:
        return msgspec.json.decode(text)
    except (msgspec.DecodeError, RecursionError):
        return None


def _claude_code(records: list[_Record]) -> Output:
    """Parse Claude Code's result record: all of `json` output, and the end of `stream-json`."""
    result = next((each for each in reversed(records) if each.get("type") == "result"), None)
    if result is None:
        return Output(error="Claude Code ended without a result.")
    text = str(result.get("result") or "")
    if "structured_output" in result and not text:
        text = msgspec.json.encode(result["structured_output"]).decode()
    cost = result.get("total_cost_usd")
    cost = float(cost) if isinstance(cost, int | float) and 0 <= cost < 1e9 else None
    error = None
    if result.get("is_error") or result.get("subtype") != "success":
        errors = result.get("errors")
        listed = " ".join(map(str, errors)) if isinstance(errors, list) else ""
        text, error = "", text or listed or str(result.get("subtype"))
    return Output(text, _claude_usage(result), cost, error, _claude_denials(result))


def _claude_denials(result: _Record) -> tuple[Denial, ...]:
    listed = result.get("permission_denials")
    return tuple(
        Denial(str(each.get("tool_name") or "a tool"), _table(each, "tool_input"))
        for each in (listed if isinstance(listed, list) else ())
        if isinstance(each, dict)
    )


def _claude_usage(result: _Record) -> Usage:
    """Return the tokens used, from `modelUsage` if present: `usage` leaves out sub-agents."""
    if models := _table(result, "modelUsage"):
        parts = [_table(models, name) for name in models]
        keys = "inputTokens outputTokens cacheReadInputTokens cacheCreationInputTokens"
    else:
        parts = [_table(result, "usage")]
        keys = "input_tokens output_tokens cache_read_input_tokens cache_creation_input_tokens"
    fresh, output, read, written = (sum(_count(p, key) for p in parts) for key in keys.split())
    return Usage(fresh + read + written, output, read, written)


def _codex(records: list[_Record]) -> Output:
    """Parse `codex exec --json`. It has no cost, and a retry may follow an `error` record."""
    text, usage = "", Usage()
    error: str | None = "Codex ended without a result."
    for record in records:
        match record:
            case {"type": "item.completed", "item": {"type": "agent_message", "text": str(said)}}:
                text = said
            case {"type": "turn.completed"}:
                usage, error = usage + _codex_usage(_table(record, "usage")), None
            case {"type": "turn.failed", "error": {"message": str(message)}}:
                error = message
            case {"type": "error", "message": str(message)} if error is not None:
                error = message
    return Output(text, usage, None, error)


def _codex_usage(usage: _Record) -> Usage:
    return Usage(
        input_tokens=_count(usage, "input_tokens"),
        output_tokens=_count(usage, "output_tokens"),
        cache_read_tokens=_count(usage, "cached_input_tokens"),
        cache_write_tokens=_count(usage, "cache_write_input_tokens"),
        reasoning_tokens=_count(usage, "reasoning_output_tokens"),
    )


def _table(record: _Record, key: str) -> _Record:
    value = record.get(key)
    return value if isinstance(value, dict) else {}


def _count(record: _Record, key: str) -> int:
    value = record.get(key)
    return value if type(value) is int and 0 <= value < 10**12 else 0
