"""What the built-in file tools do, given a path that is known to be in bounds."""

from __future__ import annotations

import fcntl
import io
import os
import re
import shlex
import stat
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import BinaryIO

from wakeful.core.codec import encode, new_id, well_formed
from wakeful.core.files import encoding_of, open_regular
from wakeful.core.process import run_command
from wakeful.core.threads import in_thread
from wakeful.tools import documents
from wakeful.tools.base import Reach, ToolError
from wakeful.tools.nearest_match import describe_nearest
from wakeful.tools.path_guard import PathGuard, holds_secrets

_WHOLE = 50_000  # bytes; the size at which the turn loop cuts a result
_PAGE, _ENDING = 40_000, 8000  # characters and bytes, which together stay under that
_LARGEST_EDIT = 10_000_000
_DECLARED_ENCODING = re.compile(rb"""(?:coding|charset)\s*[:=]\s*["']?([\w.-]+)""", re.IGNORECASE)
_FEED_SUFFIXES = (".rss", ".atom")
_MAX_LISTED = 500
_MAX_SEARCHED = 50_000
_SEARCH_SECONDS = 20.0
_UNSEARCHED = {".git", ".hg", ".venv", "venv", "node_modules", "__pycache__", ".mypy_cache", ".tox"}


def read(path: Path, offset: int | None = None) -> str:
    """Return a page from line `offset`; a negative one counts from the end.

    With no offset, the file's ending follows the page, since that is where a log has its news.
    """
    with open_regular(path, follow_link=False) as opened:
        file, encoding = _as_text(path, opened)
        size = file.seek(0, os.SEEK_END)
        with io.TextIOWrapper(file, encoding, errors="replace") as text:
            first = offset or 1
            if first < 0:
                first = max(sum(1 for _ in _lines(text)) + first + 1, 1)
            page, following = _page(text, first, _WHOLE if size <= _WHOLE else _PAGE)
            if following:
                page += f"[There is more. Read on with offset={following}.]"
            if following and offset is None:
                page += f"\n[The file has {size:,} bytes, and ends:]\n{_ending(file, encoding)}"
    nothing = "(The file is empty.)" if first == 1 else f"(The file ends before line {first}.)"
    return page.removeprefix("\ufeff") or nothing


def _as_text(path: Path, file: BinaryIO) -> tuple[BinaryIO, str]:
    """Return the file, or the text of a PDF or a saved feed, and its encoding.

    HTML and XML stay as they are, since `edit_file` needs their source.
    """
    document = documents.Document(data := file.read(documents.LARGEST + 1))
    if document.format == "pdf" or (document.format == "feed" and path.suffix in _FEED_SUFFIXES):
        return io.BytesIO(documents.to_text(document).encode()), "utf-8"
    is_whole = len(data) <= documents.LARGEST
    encoding = documents.encoding_for(data) if is_whole else encoding_of(data)
    if "\0" in data[:4096].decode(encoding, "replace"):
        raise ToolError(f"{path.name} is not a text file.")
    return file, encoding


def _page(text: io.TextIOWrapper, first: int, room: int) -> tuple[str, int | None]:
    """Return the lines that fit from `first` on, and the number of the one after them."""
    lines: list[str] = []
    for number, line in enumerate(_lines(text), 1):
        if number >= first:
            if (room := room - len(line)) < 0:
                return "".join(lines), number
            lines.append(line)
    return "".join(lines), None


def _ending(file: BinaryIO, encoding: str) -> str:
    """Return the last whole lines, or the end of one long line."""
    start = max(file.seek(0, os.SEEK_END) - _ENDING, 0)
    file.seek(start - start % 4)  # on a character's edge in the wide encodings
    text = file.read(_ENDING + 4).decode(encoding, "replace").replace("\r\n", "\n")
    return text.partition("\n")[2] or text


def _lines(text: io.TextIOWrapper) -> Iterator[str]:
    """Yield every line from the start. One longer than a page counts as several."""
    text.seek(0)
    return iter(lambda: text.readline(_PAGE), "")


def listing(path: Path) -> str:
    folder = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        names = sorted(n + ("/" if os.path.isdir(path / n) else "") for n in os.listdir(folder))
    finally:
        os.close(folder)
    if len(names) > _MAX_LISTED:
        names[_MAX_LISTED:] = [f"[And {len(names) - _MAX_LISTED} more.]"]
    return well_formed("\n".join(names)) or "(The folder is empty.)"


def write(path: Path, content: str) -> str:
    data = well_formed(content).encode()
    if path.is_dir():
        raise ToolError(f"{path.name} is a folder. Name a file.")
    path.parent.mkdir(parents=True, exist_ok=True)
    with _locked(path.parent):
        _replace(path, data)
    return f"Wrote {len(data)} bytes to {path.name}."


def edit(path: Path, old_text: str, new_text: str) -> str:
    """Replace the one occurrence, and keep the file's encoding and line ends."""
    with _locked(path.parent):
        _, text, encoding = _edited(path, old_text, new_text)
        try:
            _replace(path, text.encode(encoding, "surrogateescape"))
        except UnicodeEncodeError as error:
            lacking = error.object[error.start]
            raise ToolError(f"{path.name} is in {encoding}, which has no {lacking!r}.") from None
    return f"Edited {path.name}."


def before_and_after(path: Path, arguments: Mapping[str, str]) -> tuple[str | None, str]:
    """Return a file's text now, or None if it is missing, and after a write or an edit."""
    if "content" not in arguments:
        return _edited(path, arguments["old_text"], arguments["new_text"])[:2]
    if not path.exists():
        return None, arguments["content"]
    data = _whole(path)
    if "\0" in (before := data.decode(encoding_of(data), "replace")):
        raise ToolError(f"{path.name} is not a text file.")
    return before, arguments["content"]


def _whole(path: Path) -> bytes:
    with open_regular(path, follow_link=False) as file:
        data = file.read(_LARGEST_EDIT + 1)
    if len(data) > _LARGEST_EDIT:
        raise ToolError(f"{path.name} is over {_LARGEST_EDIT / 1e6:g} MB, too large to edit.")
    return data


def _edited(path: Path, old_text: str, new_text: str) -> tuple[str, str, str]:
    """Return the file's text before and after the edit, and its encoding."""
    if not old_text:
        raise ToolError("old_text is empty. Give the text to replace, or use write_file.")
    data, old, new = _whole(path), well_formed(old_text), well_formed(new_text)
    encoding = _encoding_to_edit(path.name, data, is_ascii=(old + new).isascii())
    text = data.decode(encoding, "surrogateescape")
    if "\r\n" in text and ("\n" not in old or old not in text):
        old, new = (each.replace("\r\n", "\n").replace("\n", "\r\n") for each in (old, new))
    if old not in text:
        hint = describe_nearest(old, well_formed(text)) or "Nothing like it is. Read the file."
        raise ToolError(f"old_text is not in {path.name}. {hint}")
    if text.find(old) != text.rfind(old):
        raise ToolError(f"old_text is in {path.name} more than once. Add the lines around it.")
    return text, text.replace(old, new), encoding


def _encoding_to_edit(name: str, data: bytes, *, is_ascii: bool) -> str:
    """Return the encoding in which an edit leaves the file with one encoding throughout.

    Legacy encodings cannot be told apart for sure, so one is used only if the file declares it.
    """
    encoding = encoding_of(data)
    if is_ascii or encoding != "utf-8" or documents.is_mostly_utf8(data):
        return encoding
    if declared := _DECLARED_ENCODING.search(data[:1024]):
        with suppress(LookupError, UnicodeError):  # a false declaration is as good as none
            if data.decode(legacy := declared[1].decode()).encode(legacy) == data:
                return legacy
    raise ToolError(
        f"{name} is not UTF-8 and does not declare its encoding, so it is unchanged. "
        "Use only ASCII in old_text and new_text, or convert the file first."
    )


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """Lock a file against other threads and workers.

    The lock is elsewhere, since a write replaces it.
    """
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
        os.fsync(descriptor)  # the rename must be on disk before the journal says that it is
    finally:
        os.close(descriptor)


def _replace(path: Path, data: bytes) -> None:
    """Replace a file atomically, so that a reader or a crash sees the old one or the new one."""
    before = path.stat() if os.path.lexists(path) else None
    if before and not stat.S_ISREG(before.st_mode):
        raise OSError(0, "It is not a regular file")
    if before and not os.access(path, os.W_OK):
        raise OSError(0, "It is read-only")  # which a rename would not notice
    draft = path.with_name(new_id(".wakeful"))
    try:
        with open(draft, "xb") as file:
            if before:
                if os.geteuid() == 0:
                    os.fchown(file.fileno(), before.st_uid, before.st_gid)
                os.fchmod(file.fileno(), stat.S_IMODE(before.st_mode))
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, path)
    finally:
        draft.unlink(missing_ok=True)


async def search(guard: PathGuard, path: Path, pattern: str, may_reach: Reach) -> str:
    """Search files with a regex.

    It runs in a child, since a slow regex cannot be interrupted here.
    """
    candidates = islice(_searchable(guard, path, may_reach), _MAX_SEARCHED + 1)
    files = await in_thread(lambda: list(candidates))
    script = Path(__file__).with_name("search_child.py")
    result = await run_command(
        shlex.join([sys.executable, "-I", "-S", "-X", "utf8", str(script)]),
        cwd=guard.directory,
        env={name: value for name, value in os.environ.items() if name == "LD_LIBRARY_PATH"},
        timeout=_SEARCH_SECONDS,
        stdin=encode({"pattern": pattern, "files": files[:_MAX_SEARCHED]}),
    )
    if result.status is None:
        raise ToolError("The search took too long. Use a simpler pattern or a smaller folder.")
    if result.status:
        raise ToolError(result.stderr.strip() or f"The search ended with status {result.status}.")
    found = result.stdout.rstrip("\n") or "No matches."
    if len(files) > _MAX_SEARCHED:
        found += f"\n[Only {_MAX_SEARCHED} files were searched. Name a smaller folder.]"
    return found


def _searchable(guard: PathGuard, start: Path, may_reach: Reach) -> Iterator[str]:
    """Yield regular files, relative to the working directory. Links are not followed."""
    root = os.path.realpath(guard.directory)
    if not start.is_dir():
        open_regular(start).close()
        yield os.path.relpath(start, root)
        return
    approved = holds_secrets(str(start))  # then the call itself had to be asked for

    def is_open(folder: str, name: str) -> bool:
        path = os.path.join(folder, name)
        return not (
            os.path.islink(path)
            or guard.is_closed(path)
            or (holds_secrets(path) and not approved)
            or not may_reach({"path": path})
        )

    for folder, folders, names in os.walk(start):
        folders[:] = sorted(name for name in set(folders) - _UNSEARCHED if is_open(folder, name))
        for name in sorted(names):
            if is_open(folder, name) and os.path.isfile(path := os.path.join(folder, name)):
                yield os.path.relpath(path, root)
