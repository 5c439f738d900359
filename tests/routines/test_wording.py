import ast
from pathlib import Path
from typing import get_args

import wakeful
from wakeful.core.errors import FailureKind
from wakeful.routines import wording
from wakeful.routines.state import AWAITING, Status, TickOutcome

SOURCE = Path(wakeful.__file__).parent
# The functions that take a reason, and its position among their arguments.
TAKERS = {"Outcome": 1, "Ending": 1, "_ended": 2, "skip": 2, "interrupt": 2, "stop": 2, "_halt": 1}
ENDED = ("paused", "done", "stopped")


def texts(node):
    if isinstance(node, ast.IfExp):
        return texts(node.body) + texts(node.orelse)
    if isinstance(node, ast.BoolOp):
        return [text for each in node.values for text in texts(each)]
    return [node.value] if isinstance(node, ast.Constant) and isinstance(node.value, str) else []


def reasons_in(node):
    """The reasons that this piece of code gives, or compares one with."""
    if isinstance(node, ast.Call):
        at = TAKERS.get(getattr(node.func, "id", None) or getattr(node.func, "attr", ""), 99)
        given = [each.value for each in node.keywords if each.arg in ("reason", "skip")]
        return [text for each in [*node.args[at : at + 1], *given] for text in texts(each)]
    if isinstance(node, ast.Return) and isinstance(node.value, ast.Tuple):
        parts = node.value.elts
        is_ending = len(parts) == 3 and set(texts(parts[0])) & set(ENDED)
        return texts(parts[1]) if is_ending else []
    if isinstance(node, ast.Assign) and getattr(node.targets[0], "id", "") == "reason":
        return texts(node.value)
    if isinstance(node, ast.Compare) and getattr(node.left, "attr", "") == "reason":
        other = node.comparators[0]
        return [text for each in getattr(other, "elts", [other]) for text in texts(each)]
    return []


def test_every_status_outcome_and_reason_has_words():
    assert set(wording.STATUSES) == set(get_args(Status))
    assert set(wording.OUTCOMES) == set(get_args(TickOutcome))
    assert set(wording.REASONS) == set(get_args(wording.Reason))
    assert not [
        text for text in (*wording.REASONS.values(), *wording.OUTCOMES.values()) if "_" in text
    ]


def test_every_reason_that_the_code_gives_is_a_known_one():
    files = [
        p for folder in ("routines", "runtime", "agents") for p in (SOURCE / folder).rglob("*.py")
    ]
    nodes = (node for path in files for node in ast.walk(ast.parse(path.read_text("utf-8"))))
    given = {text for node in nodes for text in reasons_in(node) if text.isidentifier()}
    assert {"until_met", "precheck", "empty_reply", "repeat"} < given
    assert {*given, *AWAITING, *get_args(FailureKind)} - set(wording.REASONS) == set()


def test_an_applications_own_reason_is_shown_without_underscores():
    assert wording.outcome_words("stopped", "too_expensive") == "stopped (too expensive)"
