"""A routine's git worktree and branch: making them, committing, comparing and removing.

Everything here blocks. Git is told where its data is, so the worktree's `.git` file is never read.
"""

from __future__ import annotations

import fcntl
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from hashlib import sha256
from pathlib import Path

from msgspec import Struct

from wakeful.core.git import Git, GitError

PYTHON_SITE = str(Path(__file__).with_name("worktree_site"))
# Never committed unless already tracked, and not worth keeping.
CACHES = ("__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".hypothesis")
DEPENDENCIES = ("node_modules", ".venv", ".tox", ".nox")

_EXCLUDES = [f"--exclude={name}" for name in (*CACHES, *DEPENDENCIES)]
_DIFF = ("diff-tree", "-r", "--no-ext-diff", "--no-textconv")
_IDENTITY = {"NAME": "Wakeful", "EMAIL": "wakeful@localhost"}
_LARGEST_PATCH = 20_000_000  # characters


class Diff(Struct, frozen=True, kw_only=True):
    """The work in a routine's worktree that is not merged yet."""

    branch: str
    repository: str  # the person's checkout
    base: str  # the commit that it is compared with
    files: dict[str, str]  # each path from the repository's top: added, changed or deleted
    stat: str
    patch: str = ""


class Worktree(Struct, frozen=True, kw_only=True):
    """Where one routine works in place of the person's checkout. It may not exist yet."""

    name: str  # the routine's
    root: str
    repository: str  # the top of the person's checkout
    source: str  # the folder that the person named, in that checkout

    @classmethod
    def plan(cls, name: str, source: str, home: Path) -> Worktree:
        """Return the worktree for a routine in that folder. Raises GitError if it can have none."""
        git = Git(source)
        repository = os.path.realpath(git.run("rev-parse", "--show-toplevel"))
        if not git.ask("rev-parse", "--verify", "--quiet", "HEAD"):
            raise GitError(f"The repository {repository} has no commit to start from.")
        if git.ask("check-ref-format", f"refs/heads/wakeful/{name}") is None:
            raise GitError(f"Git allows no branch named wakeful/{name}. Choose another name.")
        folder = f"{name}-{sha256(os.fsencode(repository)).hexdigest()[:8]}"
        root = str(_all_worktrees(home) / folder)
        return cls(name=name, root=root, repository=repository, source=source)

    @property
    def branch(self) -> str:
        return f"wakeful/{self.name}"

    @property
    def folder(self) -> str:
        """The folder in the worktree that corresponds to `source`."""
        return self.counterpart(self.source) or self.root

    def counterpart(self, path: str) -> str | None:
        """Return where a path of the checkout is in the worktree. None for any other path."""
        real = Path(os.path.realpath(path))
        if not real.is_relative_to(self.repository):
            return None
        return str(self.root / real.relative_to(self.repository))

    def python_variables(self, python_path: str | None) -> dict[str, str]:
        """Return the variables that make Python import this worktree's code, not the checkout's."""
        return {
            "PYTHONPATH": os.pathsep.join(filter(None, (PYTHON_SITE, python_path))),
            "WAKEFUL_REPOSITORY": self.repository,
            "WAKEFUL_WORKTREE": self.root,
        }

    def has_branch(self) -> bool:
        return self._tip(Git(self.repository)) is not None

    def uncommitted(self) -> list[str]:
        """Return the checkout's changed and untracked paths, which a new worktree lacks."""
        flags = ("--porcelain", "--no-renames", "--ignore-submodules=all", "-unormal")
        paths = [entry[3:] for entry in Git(self.repository).fields("status", *flags)]
        return [path for path in paths if os.path.basename(path.rstrip("/")) not in CACHES]

    def ignores(self, path: str) -> bool:
        """Return whether the checkout has this file and git ignores it."""
        return os.path.isfile(path) and bool(Git(self.repository).ask("check-ignore", "--", path))

    def tracks(self, path: str) -> bool:
        """Return whether a path of the checkout is in its last commit."""
        relative = os.path.relpath(os.path.realpath(path), self.repository)
        return Git(self.repository).ask("cat-file", "-e", f"HEAD:{relative}") is not None

    def has_filtered_files(self) -> bool:
        """Return whether a tracked file has a filter, as with Git LFS."""
        git = Git(self.repository)
        paths = git.run("ls-files", "-z")
        values = git.run("check-attr", "-z", "--stdin", "filter", stdin=paths).split("\0")[2::3]
        return bool(set(values) - {"unspecified", "unset"})

    def create(self) -> None:
        """Make whichever of the branch and the worktree is missing."""
        with self._locked() as git:
            data = self._data_folder(git)
            if not os.path.isdir(self.root):
                if data:  # the folder was deleted by hand
                    shutil.rmtree(data)
                if self._tip(git) is None:
                    git.run("update-ref", self._start_ref, "HEAD")
                    git.run("update-ref", self._ref, self._start_ref, "")
                git.run("worktree", "add", "--no-checkout", self.root, self.branch)
            with self._index(git, keep=True) as inside:
                if not os.path.exists(inside.variables["GIT_INDEX_FILE"]):
                    inside.run("read-tree", "--reset", "-u", self._ref)
                    self._copy_node_modules(git)
            os.makedirs(self.folder, exist_ok=True)

    def commit(self, subject: str, body: str, *, key: str) -> None:
        """Commit the worktree's files if they changed. A second call with one key amends."""
        with self._locked() as git:
            self._commit(git, f"{subject}\n\n{body}".strip(), key)

    def diff(self, *, patch: bool = False) -> Diff:
        """Return the unmerged work, committed or not."""
        with self._locked() as git:
            tree = self._tip(git)
            if tree is None:
                raise GitError(f"{self.repository} has no branch {self.branch}.")
            if os.path.isdir(self.root):
                with self._index(git, keep=False) as inside:
                    tree = self._write_tree(inside)
            # The newest commit that the branch shares with its start or with the checkout.
            others = [r for r in (self._start_ref, "HEAD") if git.ask("rev-parse", "--verify", r)]
            base = git.run("merge-base", self._ref, *others)
            listed = git.fields(*_DIFF, "--name-status", base, tree)
            stat = git.run(*_DIFF, "-M", "--stat=80", "--stat-count=20", base, tree)
            text = git.run(*_DIFF, "-M", "--patch", base, tree) if patch and listed else ""
        if len(text) > _LARGEST_PATCH:
            text = f"[The diff is over 20 MB. To see it: git diff {base[:12]} {self.branch}]"
        words = {"A": "added", "D": "deleted"}
        pairs = zip(listed[::2], listed[1::2], strict=True)
        files = {readable(path): words.get(status, "changed") for status, path in pairs}
        return Diff(
            branch=self.branch,
            repository=self.repository,
            base=base,
            files=files,
            stat=readable(stat),
            patch=readable(text),
        )

    def remove(self) -> list[str]:
        """Delete the folder and the branch, unless that would lose work. Returns what is kept."""
        kept = []
        with self._locked() as git:
            if os.path.isdir(self.root):
                self._commit(git, f"{self.name}: work left when it was removed", "removal")
                with self._index(git, keep=False) as inside:
                    left = inside.fields(
                        "ls-files", "--others", "--directory", "--no-empty-directory", *_EXCLUDES
                    )
                    left += self._filled_submodules(inside)
                if left:
                    return [
                        f"The branch {self.branch} and its worktree {self.root} are kept, since "
                        f"that holds files that git does not track, such as {left[0]}."
                    ]
                shutil.rmtree(self.root)
            if data := self._data_folder(git):
                shutil.rmtree(data)
            if self._tip(git) and not self._is_merged(git):
                kept.append(f"The branch {self.branch} is kept, since it holds unmerged work.")
            elif self._tip(git):
                git.run("branch", "-D", self.branch)  # which refuses one that is checked out
            if not kept:
                git.run("update-ref", "-d", self._start_ref)
        return kept

    @property
    def _ref(self) -> str:
        return f"refs/heads/{self.branch}"

    @property
    def _start_ref(self) -> str:
        return f"refs/wakeful-start/{self.name}"

    def _copy_node_modules(self, git: Git) -> None:
        """Copy the checkout's untracked `node_modules` folders, without which no test would run.

        They are not linked: in a copy, a monorepo's relative links lead to the worktree's packages.
        """
        draft = f"{self.root}.copy"
        for path in git.fields("ls-files", "--others", "--directory"):
            target = Path(self.root, path)
            if not f"/{path}".endswith("/node_modules/") or os.path.lexists(target):
                continue
            # On a branch that exists already, an agent may have made its folder a link.
            if target.parent.is_dir() and target.parent.resolve() == target.parent:
                if os.path.isdir(draft):  # an earlier copy was cut off
                    shutil.rmtree(draft)
                shutil.copytree(Path(self.repository, path), draft, symlinks=True)
                os.rename(draft, target)

    def _tip(self, git: Git) -> str | None:
        return git.ask("rev-parse", "--verify", "--quiet", self._ref)

    def _is_merged(self, git: Git) -> bool:
        """Return whether another branch, which is no routine's, has all of this one's commits."""
        holders = git.run("for-each-ref", "--format=%(refname)", "--contains", self._ref)
        wanted = re.compile(r"refs/(heads/(?!wakeful/)|remotes/(?![^/]+/wakeful/))")
        return any(wanted.match(ref) for ref in holders.split())

    @contextmanager
    def _locked(self) -> Iterator[Git]:
        """Yield git in the checkout, once no other thread or process works on this worktree."""
        try:
            os.makedirs(os.path.dirname(self.root), mode=0o700, exist_ok=True)
            with open(f"{self.root}.lock", "w") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                yield Git(self.repository, lock=lock.fileno())
        except OSError as error:
            raise GitError(f"Cannot use the worktree {self.root}: {error}.") from error

    def _data_folder(self, git: Git) -> Path | None:
        """Return the repository's folder for this worktree's HEAD and index, if it has one."""
        common = Path(git.run("rev-parse", "--path-format=absolute", "--git-common-dir"))
        for link in common.glob("worktrees/*/gitdir"):
            with suppress(FileNotFoundError):  # another worktree is being removed
                target = os.fsdecode(link.read_bytes()).removesuffix("\n")
                if os.path.normpath(link.parent / target) == f"{self.root}/.git":
                    return link.parent
        return None

    @contextmanager
    def _index(self, git: Git, *, keep: bool) -> Iterator[Git]:
        """Yield git in the worktree, on a copy of its index. `keep` then puts the copy in place."""
        if (data := self._data_folder(git)) is None:
            raise GitError(f"{self.root} is not a worktree of {self.repository}. Move it away.")
        index, copy = data / "index", data / "index.wakeful"
        for stale in (copy, data / "index.wakeful.lock"):
            stale.unlink(missing_ok=True)
        if index.exists():
            shutil.copy2(index, copy)  # git compares the files' times with the index's own
        places = {"GIT_DIR": str(data), "GIT_WORK_TREE": self.root, "GIT_INDEX_FILE": str(copy)}
        yield Git(self.root, places, git.lock)
        if keep:
            copy.replace(index)

    def _write_tree(self, inside: Git) -> str:
        """Stage each change and return the tree. `git add` would run git in nested repositories."""
        listed = inside.fields("diff-files", "--name-status", "--ignore-submodules=all")
        statuses = dict(zip(listed[1::2], listed[::2], strict=True))
        new = inside.fields("ls-files", "--others", "--exclude-standard", *_EXCLUDES)
        present = {
            path
            for path in (*statuses, *new)
            if statuses.get(path) != "D" and _is_file_or_link(os.path.join(self.root, path))
        }
        for flag, paths in (("--force-remove", statuses.keys() - present), ("--add", present)):
            if paths:
                names = "".join(f"{path}\0" for path in sorted(paths))
                inside.run("update-index", flag, "--replace", "-z", "--stdin", stdin=names)
        return inside.run("write-tree")

    def _commit(self, git: Git, message: str, key: str) -> None:
        with self._index(git, keep=True) as inside:
            tree = self._write_tree(inside)
            if inside.ask("symbolic-ref", "HEAD") != self._ref:  # the agent switched branches
                inside.run("symbolic-ref", "HEAD", self._ref)
        tip = git.run("rev-parse", "--verify", self._ref)
        last = git.run("cat-file", "commit", tip)
        if last.startswith(f"tree {tree}\n"):
            return
        trailer = f"Wakeful-Turn: {key}"
        is_repeat = last.endswith(f"\n{trailer}") and not self._is_merged(git)
        identity = {
            f"GIT_{role}_{field}": value
            for role in ("AUTHOR", "COMMITTER")
            for field, value in _IDENTITY.items()
        }
        new = Git(self.repository, identity, git.lock).run(
            *("commit-tree", "--no-gpg-sign", "-p", f"{tip}^" if is_repeat else tip, tree),
            stdin=f"{message}\n\n{trailer}\n",
        )
        git.run("update-ref", "-m", "wakeful: commit", self._ref, new, tip)

    def _filled_submodules(self, inside: Git) -> list[str]:
        entries = inside.fields("ls-files", "--stage")
        paths = [each.partition("\t")[2] for each in entries if each.startswith("160000")]
        return [path for path in paths if any(Path(self.root, path).glob("*"))]


def worktree_around(folder: str, home: Path) -> str | None:
    """Return the top of the routine's worktree that the folder is in, if it is in one."""
    real, parent = Path(os.path.realpath(folder)), _all_worktrees(home)
    return next((str(each) for each in (real, *real.parents) if each.parent == parent), None)


def _all_worktrees(home: Path) -> Path:
    return Path(os.path.realpath(home / "worktrees"))


def readable(text: str) -> str:
    """Return a path or git's output with an escape for each byte that is not UTF-8."""
    return os.fsencode(text).decode(errors="backslashreplace")


def _is_file_or_link(path: str) -> bool:
    return os.path.islink(path) or os.path.isfile(path)
