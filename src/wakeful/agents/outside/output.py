"""What a command printed, read as Claude Code's or Codex's JSON where it is that."""

from __future__ import annotations

from typing import Any

import msgspec
from msgspec import Struct

from wakeful.core.messages import Usage

_Record = dict[str, Any]


class Output(Struct, frozen=True):
    text: str = ""
    usage: Usage = Usage()
    cost_usd: float | None = None
    error: str | None = None  # the agent's own word that it failed, whatever its exit status


def read_output(stdout: str) -> Output:
    """The answer in a command's output. What is in no known format is the answer as it stands."""
    records = _records(stdout) if '"type"' in stdout else []
    # A known format is known by how it opens, so that a script may quote one in its answer.
    first = records[0] if records else {}
    if first.get("type") == "thread.started" and "thread_id" in first:
        return _codex(records)
    if first.get("type") in ("system", "result") and {"subtype", "session_id"} <= first.keys():
        return _claude_code(records)
    return Output(stdout.rstrip().lstrip("\r\n"))


def _records(stdout: str) -> list[_Record]:
    """The objects of one JSON document, or of JSON lines. A cut line in the middle is left out."""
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
    """`--output-format json` is the result record alone; `stream-json` ends with it."""
    result = next((each for each in reversed(records) if each.get("type") == "result"), None)
    if result is None:
        return Output(error="Claude Code ended without a result.")
    text = str(result.get("result") or "")
    if "structured_output" in result and not text:
        text = msgspec.json.encode(result["structured_output"]).decode()
    cost = result.get("total_cost_usd")
    cost = float(cost) if isinstance(cost, int | float) and 0 <= cost < 1e9 else None
    if result.get("is_error") or result.get("subtype") != "success":
        errors = result.get("errors")
        listed = " ".join(map(str, errors)) if isinstance(errors, list) else ""
        return Output("", _claude_usage(result), cost, text or listed or str(result.get("subtype")))
    return Output(text, _claude_usage(result), cost)


def _claude_usage(result: _Record) -> Usage:
    """`modelUsage` also covers sub-agents, which `usage` leaves out."""
    if models := _table(result, "modelUsage"):
        parts = [_table(models, name) for name in models]
        keys = "inputTokens outputTokens cacheReadInputTokens cacheCreationInputTokens"
    else:
        parts = [_table(result, "usage")]
        keys = "input_tokens output_tokens cache_read_input_tokens cache_creation_input_tokens"
    fresh, output, read, written = (sum(_count(p, key) for p in parts) for key in keys.split())
    return Usage(fresh + read + written, output, read, written)


def _codex(records: list[_Record]) -> Output:
    """`codex exec --json`. It reports no cost, and an `error` record may be followed by a retry."""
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
