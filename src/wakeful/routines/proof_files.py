"""Which files can decide a proof: tests, test configuration, and the proof's own script."""

from __future__ import annotations

import json
import posixpath
import re
import shlex
import tomllib
from collections.abc import Iterable

_TEST_FOLDER = re.compile(r"(^|/)(tests?|specs?|testdata|__tests__|__snapshots__|__mocks__)/")
_TEST_FILE = re.compile(
    r"test_.*\.\w+|.*_(test|spec)\.\w+|.*\.(test|spec)\.\w+|.*Tests?\.(java|kt|cs|php|swift)"
    r"|tests?\.py|conftest\.py|\.?pytest\.(ini|toml)|tox\.(ini|toml)|noxfile\.py|\.coveragerc"
    r"|(site|user)customize(\.py)?|(jest|vitest|playwright|karma)\.conf(ig)?\.\w+"
    r"|\.mocharc.*|\.rspec|phpunit\.xml.*"
)
_STARTUP_FILE = re.compile(r"site-packages/[^/]*\.pth$|(^|/)(site|user)customize/")
_PYTEST_SECTION = re.compile(r"^\[tool:pytest\].*?(?=^\[|\Z)", re.MULTILINE | re.DOTALL)
# A word that comes before the program that a command is really about.
_LEAD_IN = re.compile(
    r"-.*|\w+=.*|[\d.]+[smh]?|[!.]|env|time|timeout|nice|exec|source|uv|poetry|pdm|run|npx"
    r"|(.*/)?((ba|z|da)?sh|python[\d.]*|node|ruby|perl)"
)
_RECIPES = {"make": ("Makefile", "makefile", "GNUmakefile"), "just": ("justfile", "Justfile")}

MIXED_FILES = ("pyproject.toml", "setup.cfg", "package.json")  # only a part configures tests


def scripts_of(commands: Iterable[str]) -> set[str]:
    """Return the paths of the files that these shell commands would run, if those exist."""
    found: set[str] = set()
    for command in commands:
        lexer = shlex.shlex(command.replace("\n", ";"), posix=True, punctuation_chars=True)
        lexer.whitespace_split = True
        try:
            words = list(lexer)
        except ValueError:  # quoting that only a real shell can read
            words = command.split()
        expects_program = True
        for before, word in zip(["", *words], words, strict=False):
            if word and not word.strip(";&|()"):
                expects_program = True
            elif expects_program and not _LEAD_IN.fullmatch(word):
                expects_program = False
                if before == "-m":
                    module = word.replace(".", "/")
                    found |= {f"{module}.py", f"{module}/__main__.py", f"{module}/__init__.py"}
                elif before == "-c":
                    found |= scripts_of([word])
                else:
                    found |= {posixpath.normpath(word), *_RECIPES.get(word, ())}
    return found


def decides_proof(path: str, scripts: Iterable[str]) -> bool:
    """Return whether the whole of a file is a test, test configuration or one of the scripts."""
    return bool(
        _TEST_FOLDER.search(path)
        or _TEST_FILE.fullmatch(posixpath.basename(path))
        or _STARTUP_FILE.search(path)
        or any(f"/{path}".endswith(f"/{script}") for script in scripts)
    )


def test_settings(name: str, data: bytes) -> str:
    """Return the part of one of `MIXED_FILES` that configures tests; all of it if unreadable."""
    text = data.decode("utf-8-sig", "replace")
    if name == "setup.cfg":
        return "".join(_PYTEST_SECTION.findall(text)).strip()
    try:
        if name == "package.json":
            parts = [json.loads(text).get(key) for key in ("scripts", "jest", "mocha", "ava")]
        else:
            table = tomllib.loads(text)
            parts = [table.get("tool", {}).get(key) for key in ("pytest", "tox", "coverage")]
            parts.append(table.get("project", {}).get("entry-points", {}).get("pytest11"))
    except (ValueError, AttributeError, RecursionError):
        return text
    return json.dumps(parts, sort_keys=True, default=str) if any(parts) else ""
