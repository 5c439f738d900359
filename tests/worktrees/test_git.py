"""A worktree against real git."""

import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

import pytest

from tests.support.repositories import checkout_bytes, commit, git, write
from tests.support.sandbox import need_sandbox
from wakeful.core.git import GitError
from wakeful.core.workspace import Workspace
from wakeful.core.worktree import Worktree


@pytest.fixture
def tree(shop, home):
    worktree = Worktree.plan("fix", str(shop), home)
    worktree.create()
    return worktree


def subjects(shop):
    return git(shop, "log", "--format=%s", "main..wakeful/fix").splitlines()


def test_a_turn_has_one_commit_however_often_it_is_committed(shop, tree):
    tree.commit("nothing", "", key="0")
    for text in ("a", "a", "b"):
        write(tree.root, {"new.txt": text})
        tree.commit("one", "Did it.", key="1")
    write(tree.root, {"new.txt": "c", "__pycache__/a.pyc": "", "run.log": ""})
    tree.commit("two", "", key="2")
    assert subjects(shop) == ["two", "one"]
    assert git(shop, "show", "wakeful/fix^:new.txt") == "b"
    assert tree.diff().files == {"new.txt": "added"}
    assert git(tree.root, "status", "--porcelain", "-uno") == ""


def test_files_that_change_their_kind_or_have_odd_names_are_committed(shop, tree):
    root = Path(tree.root)
    shutil.rmtree(root / "tests")
    (root / "tests").symlink_to(shop / "tests")
    (root / "shop.py").unlink()
    write(root, {"shop.py/inner": "", "-a b\n:(x)*": ""})
    tree.commit("odd", "", key="1")
    assert tree.diff().files == {
        "-a b\n:(x)*": "added",
        "shop.py": "deleted",
        "shop.py/inner": "added",
        "tests": "added",
        "tests/test_shop.py": "deleted",
    }


def test_git_runs_nothing_that_an_agent_could_write(shop, home, tmp_path):
    ran, script = tmp_path / "ran", tmp_path / "script"
    script.write_text(f'#!/bin/sh\necho "$0 $*" >> {ran}\ncat\n')
    script.chmod(0o755)

    def plant(repository):
        for hook in ("post-checkout", "pre-commit", "reference-transaction", "post-index-change"):
            shutil.copy(script, repository / ".git/hooks" / hook)
        keys = ("core.fsmonitor", "filter.a.b.clean", "filter.a.b.smudge", "diff.x.textconv")
        for key in (*keys, "diff.external", "gpg.program"):
            git(repository, "config", key, str(script))
        git(repository, "config", "commit.gpgSign", "true")

    attributes = {".gitattributes": "* filter=a.b diff=x\n"}
    git(shop, "init", "-q", "module")
    commit(shop / "module", {"a": "1"} | attributes)
    commit(shop, attributes)
    plant(shop)
    tree = Worktree.plan("fix", str(shop), home)
    assert (tree.uncommitted(), tree.has_filtered_files()) == ([], True)
    tree.create()
    root = Path(tree.root)
    plant(shop / "module")
    for name in ("module", "nested"):
        shutil.copytree(shop / "module", root / name, dirs_exist_ok=True)
    write(root, {".git": f"gitdir: {root}/nested/.git", "shop.py": "mended", "module/a": "2"})

    tree.commit("one", "", key="1")
    assert "+mended" in tree.diff(patch=True).patch
    assert "are kept" in tree.remove()[0]
    assert not ran.exists()
    git(shop, "status")
    assert ran.exists()  # plain git does run them


def test_the_diff_shows_what_is_unmerged_whatever_the_checkout_does(shop, tree):
    before = checkout_bytes(shop)
    write(tree.root, {"shop.py": "mended\n"})
    assert "+mended" in tree.diff(patch=True).patch
    assert subjects(shop) == []
    tree.commit("one", "", key="1")
    assert checkout_bytes(shop) == before
    commit(shop, {"other": ""})
    assert tree.diff().files == {"shop.py": "changed"}
    git(shop, "merge", "wakeful/fix")
    assert tree.diff().files == {}
    assert tree.remove() == []
    assert git(shop, "for-each-ref", "--format=%(refname)") == "refs/heads/main"
    assert not os.path.exists(tree.root)


def test_removal_keeps_uncommitted_work_on_the_branch(shop, tree):
    write(tree.root, {"new.txt": "work"})
    assert "unmerged" in tree.remove()[0]
    git(shop, "switch", "wakeful/fix")
    assert (shop / "new.txt").read_text() == "work"
    with pytest.raises(GitError, match="already"):
        tree.create()


def test_removal_keeps_a_folder_with_ignored_files(tree):
    write(tree.root, {"findings.log": "work"})
    assert "findings.log" in tree.remove()[0]
    assert Path(tree.root, "findings.log").exists()


def test_a_folder_that_was_deleted_by_hand_is_made_again(tree):
    write(tree.root, {"new.txt": "work"})
    tree.commit("one", "", key="1")
    shutil.rmtree(tree.root)
    assert tree.diff().files == {"new.txt": "added"}
    tree.create()
    assert Path(tree.root, "new.txt").read_text() == "work"


FINDER = """
import importlib.util, sys
class Finder:
    def find_spec(self, name, path=None, target=None):
        if name == "pkg":
            return importlib.util.spec_from_file_location(name, "{}/src/pkg/__init__.py")
sys.meta_path.insert(0, Finder())
"""


@pytest.mark.parametrize(
    "installed", [{"a.pth": "{}/src"}, {"a.pth": "import hook", "hook.py": FINDER}]
)
@pytest.mark.parametrize("sandbox", [False, True])
async def test_python_imports_the_worktree_and_not_an_editable_install(
    shop, home, installed, sandbox
):
    if sandbox:
        need_sandbox()
    commit(shop, {"src/pkg/__init__.py": "", "src/pkg/part.py": "", ".gitignore": ".venv"})
    venv.create(shop / ".venv", symlinks=True)
    site = shop / ".venv/lib/python{}.{}/site-packages".format(*sys.version_info)
    write(site, {name: text.format(shop) for name, text in installed.items()} | {"dep.py": ""})
    command = [f"{shop}/.venv/bin/python", "-Bc", "import dep, pkg.part; print(pkg.part.__file__)"]
    assert subprocess.check_output(command, text=True) == f"{shop}/src/pkg/part.py\n"

    tree = Worktree.plan("fix", str(shop), home)
    tree.create()
    workspace = Workspace(tree.folder, None, f"{shop}/.venv", sandbox, worktree=True, linked=tree)
    async with workspace.start(command, tick="fix") as process:
        assert await process.stdout.read() == f"{tree.root}/src/pkg/part.py\n".encode()


def test_node_modules_are_copied_and_their_links_lead_to_the_worktrees_packages(shop, home):
    commit(shop, {".gitignore": "node_modules\n", "packages/cart/index.js": "old"})
    installed = ("node_modules/jest/bin.js", "packages/cart/node_modules/pad/index.js")
    write(shop, dict.fromkeys(installed, "code"))
    (shop / "node_modules/cart").symlink_to("../packages/cart")
    before = checkout_bytes(shop)
    tree = Worktree.plan("fix", str(shop), home)
    tree.create()
    assert [Path(tree.root, each).read_text() for each in installed] == ["code", "code"]
    write(tree.root, {"node_modules/cart/index.js": "new", installed[0]: "changed"})
    assert tree.diff().files == {"packages/cart/index.js": "changed"}
    tree.remove()
    assert (checkout_bytes(shop), os.path.exists(tree.root)) == (before, False)
