from contextlib import AsyncExitStack, aclosing

import pytest

from wakeful.core.clock import Clock
from wakeful.store.store import Store


@pytest.fixture(params=["sqlite", "postgres"])
def new_location(request, tmp_path_factory):
    """Makes places where there is no store yet, on each kind of database."""
    if request.param == "postgres":
        return request.getfixturevalue("postgres").new_schema
    return lambda: str(tmp_path_factory.mktemp("store") / "wakeful.db")


@pytest.fixture
async def open_store():
    async with AsyncExitStack() as stack:

        async def opened(location):
            store = Store(str(location), Clock(), worker="test", publish=lambda event: None)
            return await stack.enter_async_context(aclosing(store))

        yield opened
