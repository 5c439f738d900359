import pytest

from tests.support.proxies import set_proxies
from tests.support.sandbox import need_sandbox


@pytest.fixture
def work(tmp_path, monkeypatch):
    """The current folder, on a machine whose sandbox works."""
    need_sandbox()
    set_proxies(monkeypatch)
    (tmp_path / "work").mkdir()
    (tmp_path / "outside").write_text("private")
    monkeypatch.chdir(tmp_path / "work")
    return tmp_path / "work"
