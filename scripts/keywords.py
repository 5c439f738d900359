"""Write the types of `Runtime`'s keywords from the declarations: python -m scripts.keywords"""

from dataclasses import fields
from pathlib import Path

from wakeful.agents.spec import AGENT_OPTIONS
from wakeful.core.settings import Settings
from wakeful.routines.presets import Preset

FILE = Path(__file__).parents[1] / "src/wakeful/runtime/keywords.py"

_OPENING = '''\
"""The keywords of `Runtime`'s methods, for type checkers. `scripts/keywords.py` writes this."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any, TypedDict

from wakeful.core.durations import Duration
from wakeful.core.options import Function
from wakeful.routines.presets import Watch, When
from wakeful.routines.spec import Silence
from wakeful.routines.traits import NotifyOn
'''
_POSITIONAL = {"prompt": "str", "text": "str", "expr": "str", "source": "str"}
_OWN_PARAMETERS = ("db", "notify", "judge_model")
_TIMES = {"at": "When", "when": "When"}


def _typed_dict(name: str, base: str, keys: dict[str, str]) -> str:
    lines = [f"class {name}({base}, total=False):"]
    for key, kind in keys.items():
        optional = kind == "Any" or kind.endswith("| None")
        lines.append(f"    {key}: {kind}{'' if optional else ' | None'}")
    return "\n\n" + "\n".join(lines) + "\n"


def fresh() -> str:
    """Return the file as it should be."""
    options = {each.name: str(each.type) for each in fields(Preset)}
    # The settings and the agent options each take several written forms.
    settings = [name for name in Settings.__struct_fields__ if name not in _OWN_PARAMETERS]
    return (
        _OPENING
        + _typed_dict("JobKeywords", "TypedDict", options | dict.fromkeys(AGENT_OPTIONS, "Any"))
        + _typed_dict("EditKeywords", "JobKeywords", _POSITIONAL | _TIMES)
        + _typed_dict("SettingKeywords", "TypedDict", dict.fromkeys(settings, "Any"))
    )


if __name__ == "__main__":
    FILE.write_text(fresh())
