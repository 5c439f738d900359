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


class JobKeywords(TypedDict, total=False):
    name: str | None
    conversation: str | None
    agent: str | None
    scope: str | None
    data: Mapping[str, Any] | None
    say: str | None
    allow_actions: bool | None
    per_replica: bool | None
    every: Duration | None
    fixed_rate: bool | None
    cron: str | None
    pace: tuple[Duration, Duration] | None
    self_paced: bool | None
    tz: str | None
    active: str | None
    grace: Duration | None
    precheck: str | Function | None
    watch: Watch | Sequence[Watch] | None
    checklist: str | os.PathLike[str] | None
    times: int | None
    count_failed: bool | None
    until: str | None
    criteria: str | Sequence[str] | None
    until_cmd: str | Function | None
    check: str | Function | None
    probe_timeout: Duration | None
    max_ticks: int | None
    max_failures: int | None
    cost_budget: str | float | None
    token_budget: str | int | None
    tick_budget: str | int | None
    shared_budget: str | None
    notify: str | Function | Sequence[str | Function] | None
    notify_on: NotifyOn | None
    silence: Silence | None
    model: Any
    exec: Any
    acp: Any
    fallback: Any
    judge_model: Any
    instructions: Any
    output_schema: Any
    skills: Any
    project_files: Any
    effort: Any
    context_window: Any
    stop: Any
    tools: Any
    mcp: Any
    allow: Any
    deny: Any
    read_only: Any
    on_ask: Any
    price: Any
    directory: Any
    path: Any
    virtual_env: Any
    sandbox: Any
    net: Any
    worktree: Any
    protect: Any


class EditKeywords(JobKeywords, total=False):
    prompt: str | None
    text: str | None
    expr: str | None
    source: str | None
    at: When | None
    when: When | None


class SettingKeywords(TypedDict, total=False):
    home: Any
    model: Any
    fallback: Any
    project_files: Any
    model_timeout: Any
    prices: Any
    min_interval: Any
    lease: Any
    concurrency: Any
    db_writers: Any
    drain: Any
    retention: Any
    approval_expiry: Any
    max_followup_delay: Any
    max_followup_depth: Any
    max_pending_followups: Any
    webhook_secret: Any
    token: Any
    destinations: Any
    max_guest_routines: Any
    telegram_token: Any
    telegram_users: Any
    telegram_api_url: Any
    temporal: Any
    temporal_namespace: Any
    temporal_task_queue: Any
    temporal_tls: Any
    temporal_api_key: Any
