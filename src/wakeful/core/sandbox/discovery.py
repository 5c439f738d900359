"""Looking at the disk to decide a workspace's layout."""

from __future__ import annotations

import os
import re
import stat
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path

from wakeful.core.errors import UsageError
from wakeful.core.files import open_regular
from wakeful.core.sandbox import reserved
from wakeful.core.sandbox.layout import Access, Layout, is_within, parents
from wakeful.core.sandbox.toolchain import passes_through, program, toolchain, trace

_SYSTEM = (
    ("/usr", "/bin", "/sbin", "/opt", "/etc", "/System/Library", "/System/Cryptexes", "/Library")
    if sys.platform == "darwin"
    else ("/usr", "/bin", "/sbin", "/opt", "/etc", "/lib", "/lib32", "/lib64", "/libx32")
)
_MORE_SYSTEM = (
    *("/nix/store", "/run/current-system/sw", "/sys/devices/system/cpu"),
    *("/Applications/Xcode.app", "/private/var/db/timezone", "/private/var/select"),
)
# These hold other people's files and the host's sockets, so none of them is shown whole.
_SHARED = ("/tmp", "/var/tmp", "/run", "/home", "/mnt", "/media", "/proc", "/dev", "/sys")
_UNSEARCHED = {"node_modules", "site-packages", "__pycache__"}
_WORD = re.compile(r"""'([^']*)'|"([^"]*)"|([^\s'";&|<>()=]+)""")
_MAX_READ_ONLY = 1000  # bubblewrap takes at most 9,000 arguments


def user_home() -> str:
    return os.path.realpath(os.path.expanduser("~"))


def check_folder(workspace: str) -> None:
    """Raise UsageError for a folder that is too wide to be writable in a sandbox."""
    real = os.path.realpath(workspace)
    wide = {
        user_home(): "your home folder",
        os.path.realpath(tempfile.gettempdir()): "the folder for temporary files",
    }
    for path, what in wide.items():
        if is_within(path, [real]):
            raise UsageError(
                f"A sandbox in {workspace} could write all of {what}. Work in a project's folder."
            )
    if real in reserved.hidden():
        raise UsageError(f"A sandbox cannot work in {workspace}, which is Wakeful's home.")


def discover(
    workspace: str,
    env: Mapping[str, str],
    is_protected: Callable[[str], bool],
    *,
    in_worktree: bool = False,
) -> Layout:
    """Return the layout for a workspace and the toolchain that `env` names.

    Args:
        is_protected: Says whether a path, relative to the workspace, must stay as it is.
        in_worktree: The workspace may be a folder in a worktree, all of which it may then read.
    """
    check_folder(workspace)
    root, links = trace(workspace)
    readable = [*_SYSTEM, *_MORE_SYSTEM, *toolchain(env, workspace=root, home=user_home())]
    readable += _repository(root, in_worktree)
    layout = _reading(Layout({root: "write"}, links), readable)

    access = dict(layout.access)
    own = [path for path in reserved.read_only() if is_within(path, [root]) and path != root]
    fixed = [*filter(os.path.exists, own), *_restricted(root, is_protected, skip=own)]
    if len(fixed) > _MAX_READ_ONLY:
        raise UsageError(
            f"The sandbox can protect at most {_MAX_READ_ONLY:,} separate paths, and there are "
            f"{len(fixed):,}. Protect their folders instead."
        )
    access |= dict.fromkeys(fixed, "read")
    return _hiding(Layout(access, layout.links), [*_private_settings(), *_sockets_among(fixed)])


def with_files(layout: Layout, workspace: str, command: str) -> Layout:
    """Return the layout, with the files that a command names by full path made readable."""
    root, home = os.path.realpath(workspace), user_home()
    words = (next(filter(None, groups), "") for groups in _WORD.findall(command))
    paths = filter(os.path.isabs, words)
    named = [each for path in paths for each in program(path, workspace=root, home=home)]
    return _hiding(_reading(layout, named), ()) if named else layout


def leads_outside(path: str, workspace: str) -> bool:
    """Return whether a path goes through the workspace, and ends where a sandbox cannot read."""
    root, real = os.path.realpath(workspace), os.path.realpath(path)
    hidden = [each for each in reserved.hidden() if is_within(each, [root])]
    return passes_through(path, root) and (not is_within(real, [root]) or is_within(real, hidden))


def _reading(layout: Layout, paths: Iterable[str]) -> Layout:
    """Return the layout with these paths readable, but for any that is too wide."""
    access, links = dict(layout.access), dict(layout.links)
    root = next(path for path, kind in access.items() if kind == "write")
    private = [user_home(), os.path.realpath(tempfile.gettempdir()), *_SHARED]
    system = {os.path.realpath(each) for each in _SYSTEM}
    for path in dict.fromkeys(paths):
        real, on_the_way = trace(path)
        is_wide = real not in system and any(is_within(each, [real]) for each in private)
        # The agent may have made a link in the workspace. Only a venv's `python` is followed.
        is_doubtful = passes_through(path, root) and not path.endswith("/bin/python")
        if is_wide or is_doubtful or not (os.path.isdir(real) or os.path.isfile(real)):
            continue
        links |= on_the_way
        if Layout(access).access_to(real) is None and real not in reserved.hidden():
            access[real] = "read"
    return Layout(access, links)


def _hiding(layout: Layout, more: Iterable[str]) -> Layout:
    """Return the layout with both homes, the store and `more` hidden wherever they would show."""
    access: dict[str, Access] = dict(layout.access)
    for path in sorted({user_home(), *reserved.hidden(), *more}):
        is_system = any(is_within(os.path.realpath(each), [path]) for each in _SYSTEM)
        shows = Layout(access).access_to(path) in ("read", "write")
        if shows and os.path.exists(path) and not is_system:
            access[path] = "hidden" if os.path.isdir(path) else "hidden_file"
    return Layout(access, layout.links)


def _restricted(root: str, is_protected: Callable[[str], bool], skip: list[str]) -> Iterator[str]:
    """Yield Git's data, the protected paths and the sockets in a workspace. No link is followed."""
    folders, skipped = [root], {*skip, *reserved.hidden()}
    while folders:
        for entry in _entries(folders.pop()):
            if entry.is_symlink() or entry.path in skipped:
                continue
            is_special = not (entry.is_dir() or entry.is_file())
            if entry.name == ".git" or is_special or is_protected(entry.path[len(root) + 1 :]):
                yield entry.path
            elif entry.is_dir() and entry.name not in _UNSEARCHED:
                folders.append(entry.path)


def _sockets_among(paths: Iterable[str]) -> list[str]:
    """Return the sockets and pipes, which a read-only mount would leave usable."""
    return [path for path in paths if not (os.path.isdir(path) or os.path.isfile(path))]


def _private_settings() -> Iterator[str]:
    """Yield what in /etc is closed to other users, such as the password hashes that root reads."""
    folders = [os.path.realpath("/etc")]
    while folders:
        for entry in _entries(folders.pop()):
            if entry.is_symlink() or not os.access(entry, os.R_OK):
                continue
            if not entry.stat().st_mode & stat.S_IROTH:
                yield entry.path
            elif entry.is_dir():
                folders.append(entry.path)


def _repository(root: str, in_worktree: bool) -> list[str]:
    """Return what Git reads outside a linked worktree: the repository's own Git folder."""
    candidates = [root, *parents(root)] if in_worktree else [root]
    top = next((each for each in candidates if os.path.lexists(f"{each}/.git")), root)
    git_folder = Path(_pointer(f"{top}/.git"))
    # The agent could have written that file. It cannot have written the one that points back.
    points_back = _pointer(f"{git_folder}/gitdir") == f"{top}/.git"
    if points_back and git_folder.parent.name == "worktrees":
        return [] if is_within(str(git_folder), [root]) else [top, str(git_folder.parents[1])]
    return []


def _pointer(file: str) -> str:
    """Return the real path that one of Git's one-line files names, or "" if it is no such file."""
    try:
        with open_regular(file) as opened:
            target = os.fsdecode(opened.read(4096)).removeprefix("gitdir: ").rstrip("\n")
        return os.path.realpath(os.path.join(os.path.dirname(file), target))
    except (OSError, ValueError):
        return ""


def _entries(folder: str) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            return list(entries)
    except (FileNotFoundError, PermissionError):
        return []  # it has gone, or is closed to this user
