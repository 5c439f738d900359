"""Small git repositories for tests."""

import subprocess
from pathlib import Path

BUG = "def total(price, count):\n    return price + count\n"
TEST = "from shop import total\n\n\ndef test_total():\n    assert total(2, 3) == 6\n"


def git(folder, *arguments):
    identity = ("-c", "user.name=Ada", "-c", "user.email=ada@example.com")
    command = ["git", "-C", str(folder), *identity, *arguments]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()


def write(folder, files):
    for name, text in files.items():
        path = Path(folder, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)


def commit(folder, files):
    write(folder, files)
    git(folder, "add", "-A")
    git(folder, "commit", "-qm", "Work")


def make_shop(folder):
    """Make a repository with one bug and the test that finds it."""
    folder.mkdir(exist_ok=True)
    git(folder, "init", "-qb", "main")
    commit(folder, {"shop.py": BUG, "tests/test_shop.py": TEST, ".gitignore": "*.log\n"})
    return folder


def checkout_bytes(folder):
    """Return every file of a checkout, with its index and HEAD."""
    paths = [p for p in folder.rglob("*") if ".git" not in p.parts and p.is_file()]
    return {p: p.read_bytes() for p in (*paths, folder / ".git/index", folder / ".git/HEAD")}
