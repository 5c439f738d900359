"""Makes Python import a worktree's code where it would import that of the original checkout.

Commands in a worktree have this folder on PYTHONPATH, because an editable install points at the
original. This file runs in the project's Python, so it imports nothing of Wakeful's.
"""

from __future__ import annotations

import os
import sys
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import module_from_spec, spec_from_file_location

_ORIGINAL = os.environ.get("WAKEFUL_REPOSITORY", "")
_WORKTREE = os.environ.get("WAKEFUL_WORKTREE", "")


def _is_in(path: str, folder: str) -> bool:
    return f"{path}/".startswith(f"{folder}/")


def _moved(path: str) -> str:
    """Return the worktree's counterpart of a path in the original, and any other path as it is."""
    real = os.path.realpath(path)
    if not _is_in(real, _ORIGINAL) or _is_in(real, _WORKTREE) or "/site-packages/" in f"{real}/":
        return path
    prefixes = {os.path.realpath(each) for each in (sys.prefix, sys.base_prefix)}
    if any(_is_in(real, each) and _is_in(each, _ORIGINAL) for each in prefixes - {_ORIGINAL}):
        return path  # a Python that is installed in the checkout
    return _WORKTREE + real[len(_ORIGINAL) :]


class _Redirect:
    """Moves what the other finders find, for installs that use import hooks or trees of links."""

    def find_spec(self, name: str, path: None = None, target: None = None) -> ModuleSpec | None:
        if path is not None:  # a submodule is found through its package
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:  # type: ignore[arg-type]
            spec = finder.find_spec(name, None) if hasattr(finder, "find_spec") else None
            if spec is None:
                continue
            if not (spec.has_location and spec.origin) or _moved(spec.origin) == spec.origin:
                return spec
            if not os.path.exists(moved := _moved(spec.origin)):
                raise ModuleNotFoundError(f"No module named {name!r} in the worktree", name=name)
            return spec_from_file_location(name, moved)
        return None


def _hidden_folders() -> list[str]:
    """Return the worktree's folders for the `.pth` lines that Python skipped, as in a sandbox."""
    lines: list[str] = []
    for folder in sys.path:
        if folder.endswith("-packages") and os.path.isdir(folder):
            for name in sorted(each for each in os.listdir(folder) if each.endswith(".pth")):
                with open(os.path.join(folder, name), errors="replace") as file:
                    lines += (line.rstrip() for line in file if line.startswith("/"))
    found = []
    for path in (_moved(line) for line in lines if not os.path.exists(line)):
        project, is_link_tree, _ = path.partition("/build/__editable__.")
        candidates = (f"{project}/src", project) if is_link_tree else (path,)
        found += [each for each in candidates if os.path.isdir(each)][:1]
    return found


def _redirect() -> None:
    # A folder that the worktree lacks, such as a tree of links under build/, is left to the finder.
    sys.path[:] = [_moved(p) if p and os.path.exists(_moved(p)) else p for p in sys.path]
    sys.path += _hidden_folders()
    for name, module in list(sys.modules.items()):
        if name.startswith("__editable__"):  # setuptools' finder, which a sandbox would blind
            mapping = getattr(module, "MAPPING", {})
            mapping.update({package: _moved(path) for package, path in mapping.items()})
            for paths in getattr(module, "NAMESPACES", {}).values():
                paths[:] = map(_moved, paths)
    sys.meta_path.insert(0, _Redirect())  # type: ignore[arg-type]


def _run_shadowed() -> None:
    """Run the `sitecustomize` that Python would have run in place of this one."""
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [each for each in sys.path if each != here]
    spec = PathFinder.find_spec("sitecustomize")
    if spec and spec.loader:
        spec.loader.exec_module(module_from_spec(spec))


if __name__ == "sitecustomize":
    if _ORIGINAL and _WORKTREE:
        _redirect()
    _run_shadowed()
