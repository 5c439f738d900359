import os

import pytest

from tests.support.provider import Provider
from tests.support.repositories import make_shop


@pytest.fixture
def shop(tmp_path, monkeypatch):
    """The current folder: a repository, on a machine with no git identity."""
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    monkeypatch.chdir(make_shop(tmp_path / "shop"))
    return tmp_path / "shop"


@pytest.fixture
def provider(home, monkeypatch):
    with Provider() as started:
        monkeypatch.setenv("OPENAI_BASE_URL", started.url)
        monkeypatch.setenv("WAKEFUL_MODEL", "openai:mock")
        yield started
