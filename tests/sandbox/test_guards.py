"""No way out of the sandbox works, as root or as an ordinary user. Without it, each one does."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

import wakeful
from tests.support.sandbox import need_sandbox

NOBODY = 65534
SCRIPT = Path(__file__).with_name("attempts.py")
# The Python may be installed in a folder that only root can enter. In a mount namespace of the
# test's own, such a folder is covered by an empty one that holds only what the script needs.
AS_NOBODY = f"""
import os, subprocess, sys
from pathlib import Path

needed = {{path: os.open(path, os.O_PATH) for path in sys.argv[1].split(":")}}
closed = {{up for path in needed for up in Path(path).parents if not up.stat().st_mode & 1}}
for folder in sorted(closed):
    if folder.exists():
        subprocess.run(["mount", "-t", "tmpfs", "-o", "mode=755", "none", folder], check=True)
os.umask(0o022)
for path, held in needed.items():
    if not os.path.exists(path):
        os.makedirs(path)
        source = f"/proc/{{os.getpid()}}/fd/{{held}}"
        subprocess.run(["mount", "--no-canonicalize", "--bind", source, path], check=True)
os.setgroups([])
os.setgid({NOBODY})
os.setuid({NOBODY})
os.execv(sys.executable, [sys.executable, *sys.argv[2:]])
"""


def as_nobody(folder):
    """Return the start of a command line that runs Python as an ordinary user."""
    if subprocess.run(["unshare", "--mount", "true"], check=False).returncode:
        pytest.skip("root cannot make a mount namespace here, so run the tests as another user")
    os.chown(folder, NOBODY, NOBODY)
    paths = (sys.base_prefix, sys.prefix, Path(wakeful.__file__).parents[1], SCRIPT.parent)
    needed = [*map(str, paths), *(each for each in sys.path if each.endswith("site-packages"))]
    return ["unshare", "--mount", sys.executable, "-S", "-c", AS_NOBODY, ":".join(needed)]


@pytest.fixture(params=["root", "ordinary user"])
def attempt(request):
    need_sandbox()
    is_root = os.getuid() == 0
    if request.param == "root" and not is_root:
        pytest.skip("the tests are not running as root")
    folder = tempfile.mkdtemp()

    def attempt(switch):
        python = as_nobody(folder) if is_root and request.param != "root" else [sys.executable]
        done = subprocess.run(
            [*python, SCRIPT, folder, switch],
            env={"PATH": "/usr/bin:/bin:/usr/sbin:/sbin", "PYTHONDONTWRITEBYTECODE": "1"},
            cwd="/",
            capture_output=True,
            text=True,
            check=False,
        )
        assert done.returncode == 0, done.stderr
        found = json.loads(done.stdout)
        assert (found["uid"] == 0) == (request.param == "root")
        assert found["allowed"] == {"write inside": True, "reach the named host": True}
        assert len(found["escapes"]) == 20
        assert not os.listdir(f"{folder}/tmp")
        return found["escapes"]

    yield attempt
    shutil.rmtree(folder)


def test_no_way_out_of_the_sandbox_works(attempt):
    assert [name for name, worked in attempt("on").items() if worked] == []


def test_each_of_those_ways_works_without_the_sandbox(attempt):
    assert [name for name, worked in attempt("off").items() if not worked] == []
