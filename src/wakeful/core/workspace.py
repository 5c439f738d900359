"""Where a routine's commands run, as it was when the routine was made."""

from __future__ import annotations

import os

from msgspec import Struct, field


class Workspace(Struct, frozen=True, omit_defaults=True):
    path: str = field(name="directory")
    search_path: str | None = field(default=None, name="path")
    virtual_env: str | None = None

    @classmethod
    def here(cls) -> Workspace:
        return cls(os.getcwd(), os.environ.get("PATH"), os.environ.get("VIRTUAL_ENV"))
