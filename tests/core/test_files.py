import os

import pytest

from wakeful.core.errors import UsageError
from wakeful.core.files import read_text


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, encoding, newline):
    (tmp_path / "list.md").write_text("# Café\n- 日本\n", encoding, newline=newline)
    assert read_text(tmp_path / "list.md", what="checklist") == "# Café\n- 日本\n"


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda path: None, "No such file"),
        (os.mkdir, "is a folder"),
        (os.mkfifo, "not a regular file"),
        (lambda path: path.write_bytes(b"ok\ncaf\xe9"), "line 2 is not valid UTF-8"),
        (lambda path: path.write_bytes(b"abcd\0"), "not text"),
        (lambda path: path.write_bytes(b"x" * 101), "larger than the limit"),
    ],
)
def test_an_unreadable_file_is_named_with_the_cause(tmp_path, make, cause):
    make(tmp_path / "list.md")
    with pytest.raises(UsageError, match=f"checklist .*list.md: .*{cause}"):
        read_text(tmp_path / "list.md", what="checklist", limit=100)
