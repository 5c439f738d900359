from tests.support.runtimes import scripted, serving
from tests.support.web import api_of
from wakeful import At, Pending
from wakeful.testing import Call


async def test_a_question_is_answered_and_an_event_resolved_within_their_scope(clock):
    def charge():
        return Pending("payment:17")

    script = [[Call("ask", question="Red or blue?"), Call("charge")], "Done."]
    agent = scripted(script, tools=["ask", charge])
    async with serving(agent, clock) as runtime:
        api = api_of(runtime)
        await runtime.add(At("1m", "Go.", name="x", scope="ada"))
        await clock.advance("2m")
        (question,) = (await api.get("/approvals")).json()
        assert question["question"] == "Red or blue?"
        for scope, status, awaited in (("bob", 404, False), ("ada", 204, True)):
            body = {"text": f"{scope} says red", "scope": scope}
            answered = await api.post(f"/approvals/{question['id']}/answer", json=body)
            assert answered.status_code == status
            body = {"key": "payment:17", "result": {"by": scope}, "scope": scope}
            assert (await api.post("/resolve", json=body)).json() == {"awaited": awaited}
        await clock.advance()
    results = [each.text for each in agent.model.requests[1].messages[-2:]]
    assert results == ["ada says red", '{"by":"ada"}']
