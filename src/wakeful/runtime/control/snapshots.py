"""Taking a snapshot of a workspace's files. It ignores git, so `.gitignore` hides nothing."""

from __future__ import annotations

import os
import stat
from collections.abc import Callable, Collection, Iterator
from hashlib import sha256
from itertools import islice
from pathlib import Path

from wakeful.core.workspace import Workspace
from wakeful.core.worktree import CACHES, DEPENDENCIES, readable
from wakeful.routines.file_changes import Snapshot
from wakeful.routines.proof_files import MIXED_FILES, decides_proof, scripts_of, test_settings
from wakeful.routines.spec import RoutineSpec
from wakeful.runtime.services import Services

MOST_FILES = 100_000
_LARGEST_READ = 10_000_000  # a larger file counts as changed once it is written
_SKIPPED = {".git", ".hg", *CACHES} - {"__pycache__"}


def proof_scripts(spec: RoutineSpec | None) -> set[str]:
    """Return the relative paths of the files that a routine's check and until-command may run."""
    if spec is None or (workspace := spec.agent.workspace) is None:
        return set()
    probes = [each for each in (spec.check, spec.until_cmd) if each and each.kind == "command"]
    scripts = scripts_of(probe.target for probe in probes)
    source = workspace.unlinked().path
    return {os.path.relpath(each, source) if os.path.isabs(each) else each for each in scripts}


def record_file(services: Services, owner: str, workspace: Workspace) -> Path:
    """Return the file that keeps a routine's snapshot and the tests that it has changed."""
    key = os.fsencode(f"{services.settings.db}\0{owner}\0{workspace.path}")
    return services.settings.home / "changes" / f"{sha256(key).hexdigest()[:32]}.json"


def own_paths(services: Services) -> set[str]:
    """Return the paths that snapshots leave out: Wakeful's home and a SQLite store's files."""
    store = os.path.realpath(services.store.backend.location)
    return {os.path.realpath(services.settings.home), store, f"{store}-wal", f"{store}-shm"}


def take_snapshot(
    folder: str, is_protected: Callable[[str], bool], scripts: Collection[str], own: Collection[str]
) -> Snapshot:
    """Return a stamp of each file, and a digest of each that is protected or decides a proof."""
    paths = list(islice(_files(folder, is_protected, own), MOST_FILES + 1))
    if len(paths) > MOST_FILES:
        return Snapshot({}, {}, is_whole=False)
    stamps, digests = {}, {}
    for path in paths:
        whole, name = os.path.join(folder, path), os.path.basename(path)
        try:
            info = os.lstat(whole)
        except (FileNotFoundError, NotADirectoryError, PermissionError):  # it counts as deleted
            continue
        key = readable(path)
        is_link = stat.S_ISLNK(info.st_mode)
        stamps[key] = _link_stamp(whole) if is_link else _stamp(info)
        counts_whole = is_protected(path) or decides_proof(path, scripts)
        if not (counts_whole or name in MIXED_FILES):
            continue
        data = _content(whole, info)
        if data is None:
            digests[key] = stamps[key]
        elif counts_whole:
            digests[key] = f"{sha256(data).hexdigest()} {info.st_mode & stat.S_IXUSR}"
        elif settings := test_settings(name, data):
            digests[key] = sha256(settings.encode()).hexdigest()
    return Snapshot(stamps, digests)


def _files(folder: str, is_protected: Callable[[str], bool], own: Collection[str]) -> Iterator[str]:
    """Yield the relative paths of files and links, less caches and installed packages."""
    root = os.path.realpath(folder)
    for parent, folders, names in os.walk(root):
        start = "" if parent == root else f"{os.path.relpath(parent, root)}/"
        if start and "pyvenv.cfg" in names and not is_protected(start[:-1]):
            folders.clear()
            yield from (os.path.relpath(each, root) for each in _startup_files(parent))
            continue
        links = [name for name in folders if os.path.islink(os.path.join(parent, name))]
        folders[:] = [
            name
            for name in folders
            if name not in _SKIPPED
            and os.path.join(parent, name) not in own
            and (name not in DEPENDENCIES or name == ".venv" or is_protected(start + name))
        ]
        names = [name for name in names if f"{parent}/{name}" not in own]
        is_cache = parent.endswith("/__pycache__")
        yield from (start + n for n in (*names, *links) if not (is_cache and ".pyc" in n))


def _startup_files(venv: str) -> Iterator[os.PathLike[str]]:
    """Yield a virtual environment's programs, and the files that its Python runs at start."""
    for pattern in ("bin/*", "lib/*/site-packages/*.pth", "lib/*/site-packages/*customize.py"):
        yield from Path(venv).glob(pattern)


def _stamp(info: os.stat_result) -> str:
    return f"{info.st_size} {info.st_mtime_ns} {info.st_ctime_ns}"


def _link_stamp(path: str) -> str:
    """Return where a link leads, with the stamp of a file there, which is never opened."""
    target = _stamp(os.stat(path)) if os.path.isfile(path) else ""
    return f"{os.path.realpath(path)!a} {target}"


def _content(path: str, info: os.stat_result) -> bytes | None:
    """Return a regular file's bytes, or None if it is not to be read."""
    # Closing any handle on an open SQLite database would drop this process's locks on it.
    is_database = path.endswith(("-wal", "-shm")) or os.path.lexists(f"{path}-wal")
    if not stat.S_ISREG(info.st_mode) or info.st_size > _LARGEST_READ or is_database:
        return None
    try:
        with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
            return file.read(_LARGEST_READ)
    except OSError:  # its stamp stands in
        return None
