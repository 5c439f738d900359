import pytest

from wakeful.tools.mcp.client import mcp_toolsets


@pytest.fixture
def log(tmp_path):
    return tmp_path / "received.jsonl"


@pytest.fixture
async def connect():
    """Makes the toolset of one server, named `s`, and closes it after the test."""
    made = []

    def make(entry, workspace=None):
        made.extend(mcp_toolsets({"mcpServers": {"s": entry}}, workspace))
        return made[-1]

    yield make
    for toolset in made:
        await toolset.aclose()
