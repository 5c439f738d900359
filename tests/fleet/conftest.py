import pytest

from tests.support.servers import TemporalServer


@pytest.fixture(scope="session")
def temporal():
    with TemporalServer() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgres", "temporal"])
def fleet(request, tmp_path):
    """The settings of workers on a new store: on SQLite, on PostgreSQL, and with Temporal too."""
    settings = {"db": tmp_path / "wakeful.db", "min_interval": 1}
    if request.param != "sqlite":
        settings["db"] = request.getfixturevalue("postgres").new_schema()
    if request.param == "temporal":
        settings["temporal"] = request.getfixturevalue("temporal").address
    return settings
