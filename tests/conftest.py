import os

import pytest
from hypothesis import settings

from wakeful.testing import VirtualClock

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def home(request, tmp_path_factory, monkeypatch):
    """An empty Wakeful home, and none of the developer's own settings, keys or skills."""
    for name in list(os.environ):
        if name.startswith("WAKEFUL_") or name.endswith(("_API_KEY", "_BASE_URL")):
            monkeypatch.delenv(name)
    folder = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("WAKEFUL_HOME", str(folder))
    monkeypatch.setattr("wakeful.agents.project_files._USER_HOME", str(folder / "user"))
    if os.environ.get("TEST_STORE") == "postgres":
        monkeypatch.setenv("WAKEFUL_DB", request.getfixturevalue("postgres").new_schema())
    return folder


@pytest.fixture(scope="session")
def postgres():
    from tests.support.servers import PostgresServer

    with PostgresServer() as server:
        yield server


@pytest.fixture
def clock():
    return VirtualClock()
