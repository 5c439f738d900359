"""Templates, and the filters through which every outside text reaches a page."""

from __future__ import annotations

import json
import shlex
from pathlib import Path
from typing import Any
from urllib.parse import quote

import jinja2
from fastapi import Request
from fastapi.responses import HTMLResponse

from wakeful.core.clock import to_datetime
from wakeful.core.codec import well_formed
from wakeful.core.durations import format_duration
from wakeful.core.text import clip, counted, mask, spelled_out
from wakeful.routines.budgets import budget_text, describe_account, format_amount, format_budget
from wakeful.routines.option_words import limits_words, reports_words, value_words
from wakeful.routines.traits import TRAITS
from wakeful.routines.wording import group_words, outcome_words, reason_words, status_words
from wakeful.runtime.views import TickInfo
from wakeful.web import filters, forms
from wakeful.web.markdown import markdown
from wakeful.web.site import root_of

STATIC = Path(__file__).with_name("static")


def exact_json(value: Any) -> str:
    """Return JSON with invisible and reordering characters spelled out."""
    return spelled_out(json.dumps(value, indent=2, ensure_ascii=False))


def dollars(amount: float | None) -> str:
    if amount is None:
        return "unknown"
    return format_amount("usd", amount) if 0 < amount < 0.1 else f"${amount:,.2f}"


def spent_in(tick: TickInfo, unit: str) -> float:
    return (tick.cost_usd or 0) if unit == "usd" else tick.input_tokens + tick.output_tokens


_templates = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__ or ""),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.globals["removed"] = frozenset()  # a page that may name removed routines gives its own
_templates.filters |= {
    "amount": lambda amount, unit: (
        dollars(amount) if unit == "usd" else format_amount(unit, amount)
    ),
    "account": describe_account,
    "argument": filters.argument,
    "as_time": to_datetime,
    "budget": format_budget,
    "budget_text": budget_text,
    "changed_values": filters.changed_values,
    "diff_lines": filters.diff_lines,
    "excerpt": filters.excerpt,
    "group_words": group_words,
    "in_zone": filters.in_zone,
    "label": forms.label,
    "limits_words": limits_words,
    "noun": lambda kind: TRAITS[kind].noun,
    "outcome_words": outcome_words,
    "proposed_routine": filters.proposed_routine,
    "report_view": filters.report_view,
    "reports_words": reports_words,
    "sentence": filters.sentence,
    "status_words": status_words,
    "value_words": value_words,
    "clip": clip,
    "counted": counted,
    "dollars": dollars,
    "duration": lambda seconds: format_duration(seconds, parts=2),
    "exact_json": exact_json,
    "markdown": markdown,
    "mask": mask,
    "number": "{:,}".format,
    "segment": lambda text: quote(text, safe=""),
    "shell_word": shlex.quote,
    "spent_in": spent_in,
    "without_commands": filters.without_commands,
    "words": reason_words,
}


def render(request: Request, template: str, *, status: int = 200, **values: Any) -> HTMLResponse:
    return HTMLResponse(fragment(request, template, **values), status)


def fragment(request: Request, template: str, **values: Any) -> str:
    """Return a template's HTML."""
    return well_formed(_templates.get_template(template).render(root=root_of(request), **values))
