"""Rewrites of JSON schemas into the forms that providers accept. No function changes its input."""

from __future__ import annotations

from typing import Any

from wakeful.core.codec import encode

Schema = dict[str, Any]

_COMBINATORS = ("allOf", "anyOf", "oneOf")
_REFUSED_AT_ROOT = (*_COMBINATORS, "not", "enum", "const", "$ref")
_NAMED_SUBSCHEMAS = ("properties", "patternProperties", "$defs", "definitions")
_SUBSCHEMAS = (*_COMBINATORS, "items", "prefixItems", "additionalProperties")
# Keywords that only narrow a value, so a schema without them still describes it.
_CONSTRAINTS = (
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
    *("minLength", "maxLength", "pattern", "format", "minItems", "maxItems", "uniqueItems"),
    "default",
)


class UnfitSchemaError(Exception):
    """The schema cannot be put in the form that was asked for. The message says why."""


def as_parameters(schema: Schema) -> Schema:
    """Return a tool's schema as one object with properties, in which every array has `items`.

    Providers refuse a union at the root. Its branches are merged, so the result accepts more than
    the original, and the tool's own validation has the last word.
    """
    return _with_items(_flattened(schema, schema, ()))  # type: ignore[no-any-return]


def with_plain_root(schema: Schema) -> Schema:
    """Return the schema with a `$ref` at its root replaced by what it refers to."""
    return _resolved(schema, schema, ())[0]


def closed(schema: Schema) -> Schema:
    """Return the schema in the subset that OpenAI and Anthropic can enforce.

    References are inlined, objects take no other properties, and constraints such as `minimum`
    move into the description.
    """
    return _closed(schema, schema, ())


def requires_everything(schema: Schema) -> bool:
    """Return whether no property of a closed schema is optional, as OpenAI's strict mode needs."""
    properties = schema.get("properties", {})
    children = [*properties.values(), *schema.get("anyOf", ())]
    children += [schema["items"]] if "items" in schema else []
    all_required = set(properties) == set(schema.get("required", ()))
    return all_required and all(map(requires_everything, children))


def _resolved(node: Any, root: Schema, path: tuple[str, ...]) -> tuple[Schema, tuple[str, ...]]:
    """Follow the node's `$ref`. `path` holds the references that were followed to get here."""
    if not isinstance(node, dict):
        raise UnfitSchemaError("a part of its schema is not an object")
    if (reference := node.get("$ref")) is None:
        return node, path
    if reference in path:
        raise UnfitSchemaError("its schema refers to itself")
    document, *steps = str(reference).split("/")
    target: Any = root if document == "#" else None
    for step in steps:
        key = step.replace("~1", "/").replace("~0", "~")
        target = target.get(key) if isinstance(target, dict) else None
    if not isinstance(target, dict):
        raise UnfitSchemaError(f"its schema refers to {reference}, which it does not hold")
    siblings = {key: value for key, value in node.items() if key != "$ref"}
    return _resolved({**target, **siblings}, root, (*path, reference))


def _flattened(node: Any, root: Schema, path: tuple[str, ...]) -> Schema:
    node, path = _resolved(node, root, path)
    if not _may_be(node, "object", default=True):
        raise UnfitSchemaError("its arguments are not an object")
    flat = {key: value for key, value in node.items() if key not in _REFUSED_AT_ROOT}
    flat |= {"type": "object", "properties": _field(node, "properties", dict)}
    for keyword in _COMBINATORS:
        branches = [
            _flattened(branch, root, path)
            for branch in _field(node, keyword, list)
            if _may_be(_resolved(branch, root, path)[0], "object", default=True)
        ]
        if branches:
            flat = _merged(flat, branches, all_apply=keyword == "allOf")
    return flat


def _merged(base: Schema, branches: list[Schema], *, all_apply: bool) -> Schema:
    variants: dict[str, list[Any]] = {}
    for branch in branches:
        for name, value in branch["properties"].items():
            if value not in variants.setdefault(name, []):
                variants[name].append(value)
    added = {name: v[0] if len(v) == 1 else {"anyOf": v} for name, v in variants.items()}
    needs = [_field(branch, "required", list) for branch in branches]
    common = [n for names in needs for n in names if all_apply or all(n in each for each in needs)]
    required = dict.fromkeys(map(str, [*_field(base, "required", list), *common]))
    merged = {**base, "properties": added | base["properties"], "required": list(required)}
    if not all_apply and any(name not in common for names in needs for name in names):
        choices = " or ".join(map(encode, needs))
        merged["description"] = f"{base.get('description', '')} Give {choices}.".strip()
    return merged


def _with_items(node: Any) -> Any:
    if isinstance(node, list):
        return [_with_items(each) for each in node]
    if not isinstance(node, dict):
        return node
    fitted = dict(node)
    for key, value in node.items():
        if key in _SUBSCHEMAS:
            fitted[key] = _with_items(value)
        elif key in _NAMED_SUBSCHEMAS and isinstance(value, dict):
            fitted[key] = {name: _with_items(each) for name, each in value.items()}
    if _may_be(node, "array", default=False):
        fitted.setdefault("items", {})
    return fitted


def _closed(node: Any, root: Schema, path: tuple[str, ...]) -> Schema:
    node, path = _resolved(node, root, path)
    kept = {key: node[key] for key in ("type", "enum", "const", "description") if key in node}
    if branches := node.get("anyOf") or node.get("oneOf"):
        kept["anyOf"] = [_closed(each, root, path) for each in branches]
    elif "type" not in node:
        values = [node["const"]] if "const" in node else node.get("enum", ())
        if not values or not all(isinstance(each, str) for each in values):
            raise UnfitSchemaError("a part of it has no type")
        kept["type"] = "string"
    if "allOf" in node or "prefixItems" in node:
        raise UnfitSchemaError("it uses allOf or prefixItems")
    if _may_be(node, "object", default=False):
        if "properties" not in node or node.get("additionalProperties"):
            raise UnfitSchemaError("an object in it takes any keys")
        kept["properties"] = {k: _closed(v, root, path) for k, v in node["properties"].items()}
        kept |= {"required": node.get("required", []), "additionalProperties": False}
    if _may_be(node, "array", default=False):
        kept["items"] = _closed(node.get("items"), root, path)
    if constraints := {key: node[key] for key in _CONSTRAINTS if key in node}:
        kept["description"] = f"{kept.get('description', '')} {encode(constraints)}".strip()
    return kept


def _may_be(node: Schema, kind: str, *, default: bool) -> bool:
    """Return whether the node's `type` includes `kind`, or `default` if it has no type."""
    if (declared := node.get("type")) is None:
        return default
    return kind in declared if isinstance(declared, list) else bool(declared == kind)


def _field(node: Schema, key: str, kind: type) -> Any:
    value = node.get(key) or kind()
    if not isinstance(value, kind):
        raise UnfitSchemaError(f"`{key}` in its schema is malformed")
    return value
