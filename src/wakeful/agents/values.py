"""The value types of agent options."""

from __future__ import annotations

import json
import os
import re
from dataclasses import replace
from typing import Any

import msgspec

from wakeful.agents.output import to_output_type
from wakeful.agents.stop_policies import from_flat, parse_stop
from wakeful.core.codec import encode, plain
from wakeful.core.errors import UsageError, suggest
from wakeful.core.files import read_text
from wakeful.core.options import (
    PATH,
    WORD,
    Surroundings,
    ValueType,
    absolute,
    as_list,
    check_text,
    expect,
    list_of,
)
from wakeful.models.base import ModelSpec, Price

_PRICE_WANTED = "dollars per million tokens, such as 1.25,10 or { input = 1.25, output = 10 }"


def read_price(value: Any) -> Price:
    """Return the price in `IN,OUT`, in a table of rates, or in a Price."""
    table = plain(value) if isinstance(value, Price) else value
    if isinstance(value, str):
        try:
            rates = [float(part.strip().removeprefix("$")) for part in value.split(",")]
            table = dict(zip(("input", "output"), rates, strict=True))
        except ValueError:
            table = None
    price: Price = _convert(table, Price, _PRICE_WANTED, value)
    in_range = all(rate is None or 0 <= rate <= 1e9 for rate in msgspec.structs.astuple(price))
    expect(in_range, _PRICE_WANTED, value)
    return price


def read_model(value: Any) -> str | ModelSpec:
    """Return a model's name, or the spec that a table describes."""
    if not isinstance(value, dict):
        return check_text(value)
    if "price" in value:
        value = {**value, "price": plain(read_price(value["price"]))}
    wanted = "a name, or a table with name, base_url, protocol and price"
    spec: ModelSpec = _convert(value, ModelSpec, wanted, value)
    return spec


def _convert(table: object, kind: Any, wanted: str, written: object) -> Any:
    known = kind.__struct_fields__
    for key in table if isinstance(table, dict) else ():
        if key not in known:
            hint = suggest(str(key)[:60], known) or f" It takes {', '.join(known)}."
            raise UsageError(f"it has no key {str(key)[:60]!r}.{hint}")
    try:
        return msgspec.convert(table, kind)
    except msgspec.ValidationError:
        expect(False, wanted, written)


def _read_stop(value: Any) -> dict[str, Any]:
    flat = parse_stop(value) if isinstance(value, str) else value
    from_flat(flat)
    return dict(flat)


def _pin_schema(value: Any, where: Surroundings) -> str:
    """Return a JSON schema as text, from a table, from such text or from a file."""
    source = "The output schema"
    if not isinstance(value, dict):
        if not (text := os.fspath(value)).lstrip().startswith("{"):
            source = absolute(text, where.folder)
            text = read_text(source, what="output schema", limit=1_000_000)
        try:
            value = json.loads(text)
        except (ValueError, RecursionError) as error:
            raise UsageError(f"{source} is not JSON: {error}.") from None
    if not isinstance(value, dict):
        raise UsageError(f"{source} must hold a JSON schema, which is an object.")
    to_output_type(value)
    return encode(value)


def _tool_names(value: Any) -> list[str]:
    names = re.split(r"[\s,]+", " ".join(as_list(value)))
    return [name for name in names if name not in ("", "none")]


PRICE = ValueType(check=read_price, json_types=("string", "object"))
# `agents.configure` pins models, since that needs the settings.
MODEL = ValueType(check=read_model, json_types=("string", "object"))
MODELS = list_of(MODEL)
OPTIONAL_MODEL = replace(
    MODEL,
    check=lambda value: value is False or read_model(value),
    json_types=("string", "object", "boolean"),
)
# The schema itself is stored, as text because TOML has no null.
OUTPUT_SCHEMA = ValueType(
    check=lambda value: isinstance(value, dict) or PATH.check(value),
    pin=_pin_schema,
    json_types=("string", "object"),
)
STOP_POLICIES = list_of(ValueType(check=_read_stop, pin=lambda value, _: _read_stop(value)))
TOOL_NAMES = replace(list_of(WORD), pin=lambda value, _: _tool_names(value))
