"""Which paths a workspace's `protect` globs cover."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable
from fnmatch import translate

from wakeful.core.errors import UsageError


def relative_glob(glob: str, folder: str) -> str:
    """Return the glob as it reads from the folder. Raises UsageError if it leads out of that."""
    whole = os.path.join(folder, os.path.expanduser(glob))
    for path, start in ((whole, folder), (os.path.realpath(whole), os.path.realpath(folder))):
        relative = os.path.relpath(path, start)
        if relative.split("/")[0] != "..":
            return relative
    raise UsageError(f"Bad `protect`: {glob} is outside the working directory, {folder}.")


def matcher(globs: Iterable[str]) -> Callable[[str], bool]:
    """Return a test of whether a relative path fits a glob, or lies in a folder that does.

    As in rules, `*` also matches `/`. Case is ignored, since some file systems ignore it.
    """
    forms = {
        form
        for glob in globs
        for form in (glob, f"/{glob}".replace("/**/", "/")[1:])  # `**/` may be no folder at all
    }
    patterns = [translate("*" if f == "." else f + end) for f in forms for end in ("", "/*")]
    patterns += [re.escape(form) + r"(/|\Z)" for form in forms]  # a name such as `[id].tsx`
    compiled = re.compile("|".join(patterns) or "(?!)", re.IGNORECASE)
    return lambda path: bool(compiled.match(path))


def protected_in(folder: str, globs: Iterable[str]) -> Callable[[str], bool]:
    """Return `matcher` for a folder, in which a glob that names a link covers its target too."""
    root = os.path.realpath(folder)
    relative = [relative_glob(glob, folder) for glob in globs]
    targets = [os.path.relpath(os.path.realpath(os.path.join(root, g)), root) for g in relative]
    return matcher([*relative, *targets])
