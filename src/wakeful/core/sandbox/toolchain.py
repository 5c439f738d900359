"""Finding the files that the programs on a PATH need, without the rest of the home folder."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from wakeful.core.files import open_regular
from wakeful.core.sandbox.layout import is_within

_MAX_LINKS = 40
_FOLDER_LISTS = ("PYTHONPATH", "NODE_PATH", "LD_LIBRARY_PATH", "SSL_CERT_DIR", "RUSTUP_HOME")
_FILES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS")
# A folder with one of these is all toolchain: a venv, conda, pyenv and its like, Go, a JDK.
_INSTALLATION_MARKS = ("pyvenv.cfg", "conda-meta", "shims", "pkg/tool", "lib/modules")
_LIBRARIES = ("lib", "lib64", "libexec", "include")
_SYSTEM_PROGRAMS = ("/usr/bin", "/usr/sbin", "/bin", "/sbin")
_PYTHON = re.compile(r"(python|pypy)[\d.]*t?")


def trace(path: str) -> tuple[str, dict[str, str]]:
    """Return the real path, and each symbolic link on the way with its target."""
    links: dict[str, str] = {}
    real, rest = "/", list(reversed(path.split("/")))
    followed = 0
    while rest:
        step = os.path.normpath(os.path.join(real, rest.pop()))
        if followed < _MAX_LINKS and os.path.islink(step):
            followed += 1
            links[step] = target = os.readlink(step)
            rest += reversed(target.split("/"))
            real = "/" if os.path.isabs(target) else real
        else:
            real = step
    return real, links


def passes_through(path: str, folder: str) -> bool:
    """Return whether the path, or a link on the way to it, lies in this real folder."""
    real, links = trace(path)
    return any(is_within(each, [folder]) for each in (real, *links))


def locations(env: Mapping[str, str], home: str) -> dict[str, str]:
    """Return variables for the toolchains that are looked for in $HOME, which the sandbox moves."""
    path = env.get("PATH", "").split(os.pathsep)
    found = {}
    if f"{home}/.local/bin" in path:
        found["PYTHONUSERBASE"] = f"{home}/.local"
    if f"{home}/.cargo/bin" in path:
        found["RUSTUP_HOME"] = f"{home}/.rustup"
    return found


def toolchain(env: Mapping[str, str], *, workspace: str, home: str) -> Iterator[str]:
    """Yield the paths that the toolchain in `env` needs. Some may not exist.

    The agent can write in the workspace, so a link there leads only to an installation of Python.
    """
    folders = _absolute(env.get("PATH", "").split(os.pathsep))
    venvs = _absolute([env.get("VIRTUAL_ENV", ""), f"{workspace}/.venv", f"{workspace}/venv"])
    for folder in dict.fromkeys([*folders, *(f"{each}/bin" for each in venvs)]):
        if passes_through(folder, workspace):
            if not is_within(os.path.realpath(f"{folder}/python"), [workspace]):
                yield from _python_of(folder, home)
        elif os.path.realpath(folder) not in _SYSTEM_PROGRAMS:
            yield from _installation(folder, home)
            for link in _links_in(folder):
                yield from program(link, workspace=workspace, home=home)
    listed = [each for name in _FOLDER_LISTS for each in env.get(name, "").split(os.pathsep)]
    yield from _absolute([*listed, *(env.get(name, "") for name in _FILES)])


def program(path: str, *, workspace: str, home: str) -> Iterator[str]:
    """Yield a file outside the workspace and, if it is a program, the rest of its installation."""
    if not os.path.isfile(path) or passes_through(path, workspace):
        return
    yield path
    if not os.access(path, os.X_OK):
        return
    real, links = trace(path)
    for file in (real, *filter(os.path.isfile, links)):
        if "/node_modules/" in file:
            yield file.partition("/node_modules/")[0] + "/node_modules"
        elif os.path.basename(folder := os.path.dirname(file)) == "bin":
            yield from _installation(folder, home)
            yield from _python_of(folder, home)


def _installation(folder: str, home: str) -> Iterator[str]:
    """Yield a folder of programs, and the folders beside it that hold their libraries."""
    yield folder
    prefix, name = os.path.split(folder)
    if name not in ("bin", "sbin", "shims", ".bin") or is_within(home, [os.path.realpath(prefix)]):
        return
    is_marked = any(os.path.exists(f"{prefix}/{mark}") for mark in _INSTALLATION_MARKS)
    if name == ".bin" or (is_marked and os.path.basename(prefix) != ".local"):
        yield prefix
        yield from _other_site_packages(prefix)
    else:
        yield from (f"{prefix}/{each}" for each in _LIBRARIES)


def _python_of(folder: str, home: str) -> Iterator[str]:
    """Yield the installation that the folder's `python` links to, if it really is one."""
    real = Path(os.path.realpath(f"{folder}/python"))
    if not (_PYTHON.fullmatch(real.name) and real.parent.name == "bin"):
        return
    if any(real.parent.parent.glob("lib*/p*/os.py")):
        yield f"{folder}/python"
        yield from _installation(str(real.parent), home)


def _other_site_packages(venv: str) -> Iterator[str]:
    """Yield the packages of other environments that this one includes through a .pth file."""
    for file in Path(venv).glob("lib/python*/site-packages/*.pth"):
        try:
            with open_regular(file) as opened:
                lines = os.fsdecode(opened.read(2**16)).splitlines()
        except OSError:
            continue  # Python skips it too
        yield from (each for each in _absolute(lines) if each.endswith("/site-packages"))


def _links_in(folder: str) -> list[str]:
    try:
        with os.scandir(folder) as entries:
            return [entry.path for entry in entries if entry.is_symlink()]
    except OSError:
        return []  # a PATH often names folders that are missing


def _absolute(paths: Iterable[str]) -> list[str]:
    return [os.path.normpath(each) for each in paths if os.path.isabs(each)]
