"""A rule that names a private host or a sensitive file allows it in Python, as in a flag."""

import pytest

from tests.support.sinks import WebhookSink
from wakeful import Agent, Policy
from wakeful.testing import Call, ScriptedModel


async def result_of(call, policy):
    """Return what the model was told of the call, or None if the call waits for approval."""
    model = ScriptedModel([call, "Done."])
    await Agent(model, tools=[call.name], policy=policy).run("Go.")
    return model.requests[1].messages[-1] if model.requests[1:] else None


@pytest.mark.parametrize("as_list", [False, True])
async def test_a_rule_that_names_a_local_host_lets_fetch_reach_it(as_list):
    with WebhookSink() as server:
        policy = Policy(allow=[f"fetch(127.0.0.1:{server.port})"])
        result = await result_of(Call("fetch", url=server.url), [policy] if as_list else policy)
    assert not result.is_error, result.text
    assert [each.path for each in server.requests] == ["/hook"]


async def test_a_local_host_that_no_rule_names_is_still_refused():
    with WebhookSink() as named, WebhookSink() as other:
        policy = Policy(allow=["fetch", f"fetch(127.0.0.1:{named.port})"])
        result = await result_of(Call("fetch", url=other.url), policy)
    assert (result.is_error, other.requests) == (True, [])
    assert f"fetch(127.0.0.1:{other.port})" in result.text


async def test_a_rule_that_names_a_sensitive_file_lets_it_be_read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / ".env").write_text("COLOUR=blue")
    read = Call("read_file", path=".env")
    assert await result_of(read, Policy(allow=["read_file"])) is None
    result = await result_of(read, Policy(allow=["read_file(.env)"]))
    assert result and "COLOUR=blue" in result.text
