"""Where a routine's commands run, as it was when the routine was made."""

from __future__ import annotations

import os

from msgspec import Struct


class Workplace(Struct, frozen=True, omit_defaults=True):
    directory: str
    path: str | None = None
    virtual_env: str | None = None

    @classmethod
    def here(cls) -> Workplace:
        return cls(os.getcwd(), os.environ.get("PATH"), os.environ.get("VIRTUAL_ENV"))
