"""Whether a rule's pattern fits a command, a path or a URL. `*` is the only wildcard.

Doubt counts against the call: a pattern that allows must surely fit, and one that restricts
need only seem to.
"""

from __future__ import annotations

import os
import re
from urllib.parse import unquote

_SHELL_TOKEN = re.compile(
    r"""(?P<operator>[;&|<>\n]+)
      | '[^']*' | "(?:[^"\\$`]|\\[^\n])*+" | \\[^\n]  # quoted, and so only text
      | [^;&|<>\n'"\\$`()\#\0]+
      | (?<=\w)\#  # elsewhere it may begin a comment, in which quotes mean nothing
    """,
    re.VERBOSE,
)
_QUOTING = re.compile(r"""\\\n|['"\\]""")
_COMMAND_BREAK = re.compile(r"[;&|\n`()]")
_URL_PATTERN = re.compile(
    r"(?:(?P<scheme>[a-z*]+)://)?(?P<host>\[[^\]]*\]|[^/:]*)(?::(?P<port>[0-9*]+))?(?P<path>/.*)?",
    re.IGNORECASE,
)


def fits(pattern: str, text: str) -> bool:
    """Return whether the text fits the glob. It never backtracks."""
    if "*" not in pattern:
        return pattern == text
    first, *middle, last = pattern.split("*")
    position = len(first)
    for piece in middle:
        found = text.find(piece, position)
        if found < 0:
            return False
        position = found + len(piece)
    return text.startswith(first) and text.endswith(last) and position <= len(text) - len(last)


def command_is(pattern: str, command: str) -> bool:
    """Return whether the command fits the pattern, with no operator or expansion in a `*`."""
    if command.strip() == pattern:
        return True
    wanted, given = _split(pattern), _split(command.strip())
    if wanted is None or given is None or wanted[1::2] != given[1::2]:
        return False
    return all(map(_simple_command_is, wanted[::2], given[::2]))


def _split(command: str) -> list[str] | None:
    """Return a command's texts and the operators between them; None if it may do more."""
    parts: list[str] = []
    start = position = 0
    while position < len(command):
        token = _SHELL_TOKEN.match(command, position)
        if not token or "<<" in (token["operator"] or ""):
            return None
        position = token.end()
        if token["operator"]:
            parts += [command[start : token.start()].strip(" \t"), token["operator"]]
            start = position
    return [*parts, command[start:].strip(" \t")]


def _simple_command_is(pattern: str, command: str) -> bool:
    if not pattern.startswith("*"):
        # `ls=1 rm x` and `ls/../rm x` begin with `ls`, and run another program.
        wanted, given = (re.split(r"[ \t]", each, maxsplit=1)[0] for each in (pattern, command))
        if any(wanted.count(mark) != given.count(mark) for mark in "=/"):
            return False
    return fits(pattern, command) or fits(pattern, f"{command} ")


def command_holds(pattern: str, command: str) -> bool:
    """Return whether the pattern fits the command from some word on.

    So `rm *` fits `ls; rm x`, `sudo rm x` and `/bin/rm x`.
    """
    wanted = " ".join(_QUOTING.sub("", pattern).split())
    bare = _QUOTING.sub("", command)
    return any(
        fits(f"*{before}{wanted}{after}", f" {' '.join(piece.split())} ")
        for piece in (bare, *_COMMAND_BREAK.split(bare))
        for before in " /"
        for after in ("", " ")
    )


def locate(path: str, directory: str | None) -> tuple[str, str]:
    """Return a path made absolute: as it is written, and with its links resolved."""
    if "\0" in path:
        raise ValueError("a path cannot hold a null character")
    joined = os.path.join(os.path.realpath(directory or "."), os.path.expanduser(path))
    real = os.path.realpath(joined)
    if os.path.realpath(real) != real:  # at a loop it gives up, and leaves later links as they are
        raise ValueError("it leads through a loop of symbolic links")
    return os.path.normpath(joined), real


def path_is(pattern: str, path: str, directory: str | None) -> bool:
    """Return whether the pattern fits the path's real target, or a folder above that."""
    return _path_fits(locate(pattern, directory)[1], locate(path, directory)[1])


def path_may_be(pattern: str, path: str, directory: str | None) -> bool:
    """Return whether any name of the path fits, ignoring case as some file systems do."""
    return any(
        _path_fits(wanted.casefold(), given.casefold())
        for wanted in locate(pattern, directory)
        for given in locate(path, directory)
    )


def _path_fits(pattern: str, path: str) -> bool:
    forms = {pattern, pattern.replace("/**/", "/")}  # `**/` may stand for no folder at all
    return any(fits(form, path) or fits(f"{form.rstrip('/')}/*", path) for form in forms)


def url_is(pattern: str, url: str) -> bool:
    """Return whether each part of the URL fits that part of the pattern.

    So a `*` in the host matches nothing beyond the host.
    """
    from yarl import URL  # the parser of the client that will connect

    wanted, given = _URL_PATTERN.fullmatch(pattern), URL(url.strip())
    if not wanted or not given.raw_host:
        return False
    host = wanted["host"].strip("[]").rstrip(".").lower()
    path = wanted["path"] or "*"
    return (
        fits((wanted["scheme"] or "*").lower(), given.scheme)
        and any(fits(host, each.rstrip(".")) for each in (given.raw_host, given.host or ""))
        and fits(wanted["port"] or "*", str(given.port))
        and fits(unquote(path), unquote(given.raw_path_qs if "?" in path else given.raw_path))
    )


def pattern_of_url(url: str) -> str:
    """Return a pattern that names the URL's scheme, host, port and path. Raises ValueError."""
    from yarl import URL

    given = URL(url.strip())
    return f"{given.scheme}://{given.host_subcomponent}:{given.port}{given.raw_path_qs}"


def names_a_host(pattern: str) -> bool:
    """Return whether the pattern names a host, which `*` and `http://*` do not."""
    parts = _URL_PATTERN.fullmatch(pattern)
    return bool(parts and parts["host"].strip("*."))
