"""Where `wakeful serve` listens, so that other commands can give a webhook's address."""

from __future__ import annotations

from pathlib import Path

from wakeful.core.files import read_text

DEFAULT_HOST, DEFAULT_PORT = "127.0.0.1", 8420

_FILE = "address"


def save_address(home: Path, address: str) -> None:
    """Record the address in Wakeful's home."""
    home.mkdir(mode=0o700, parents=True, exist_ok=True)
    (home / _FILE).write_text(f"{address}\n")


def last_address(home: Path) -> str:
    """Return the address at which `serve` last listened, or else its default one."""
    saved = read_text(home / _FILE, what="address file") if (home / _FILE).exists() else ""
    return saved.strip() or f"http://{DEFAULT_HOST}:{DEFAULT_PORT}"
