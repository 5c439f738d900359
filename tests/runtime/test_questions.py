import pytest

from tests.support.runtimes import outcomes, scripted, serving
from wakeful import At, ConflictError, Loop, NotFoundError, Policy, UsageError
from wakeful.testing import Call

QUESTION = "Your parcel is late. Would you like a refund or a new one?"


def asking(first=None, **options):
    def reply(request):
        results = [each.text for each in request.messages if each.role == "tool"]
        if request.messages[-1].role == "tool":
            return f"Heard: {' | '.join(results)}"
        return first or Call("ask", question=QUESTION)

    return scripted(reply, **{"tools": ["ask"], **options})


async def asked(runtime, clock, routine=None):
    await runtime.add(routine or At("1m", "Sort it out.", name="x", scope="ada"))
    await clock.advance("2m")
    return (await runtime.approvals())[0]


async def test_a_question_is_answered_hours_later_after_a_restart_and_counts_once(clock):
    async with serving(asking(), clock) as runtime:
        question = await asked(runtime, clock)
        (report,) = await runtime.reports()
        assert (await runtime.get("x")).reason == "awaiting_answer"
        assert f"wakeful answer {question.id}" in (await runtime.why("x")).fix
    assert question.question == QUESTION
    assert (report.kind, report.text, report.calls[0].id) == ("question", QUESTION, question.id)
    await clock.advance("6h")
    async with serving(asking(), clock) as runtime:
        await runtime.answer(question.id, "A refund, please.")
        with pytest.raises(ConflictError, match="already answered"):
            await runtime.answer(question.id, "No, a new one.")
        await clock.advance()
        (tick,) = await runtime.log("x")
    assert (tick.outcome, tick.text) == ("reported", "Heard: A refund, please.")


async def test_a_waiting_question_holds_no_slot_and_its_routine_skips_meanwhile(clock):
    agents = {"default": asking(), "other": scripted("Done.")}
    async with serving(agents, clock, concurrency=1) as runtime:
        await asked(runtime, clock, Loop("Sort it out.", every="5m", name="x"))
        await runtime.add(At("1m", "Work.", name="y", agent="other"))
        await clock.advance("20m")
        assert await outcomes(runtime, "y") == ["reported"]
        log = [(tick.outcome, tick.reason) for tick in await runtime.log("x")]
    assert log == [("awaiting_approval", "awaiting_answer"), ("skipped", "awaiting_answer")]


async def test_the_agent_goes_on_when_nobody_answers_in_time(clock):
    async with serving(asking(), clock, approval_expiry="1h") as runtime:
        question = await asked(runtime, clock)
        await clock.advance("1h")
        (tick,) = await runtime.log("x")
        with pytest.raises(ConflictError, match="already expired"):
            await runtime.answer(question.id, "Late.")
    assert tick.outcome == "reported"
    assert tick.text == "Heard: The question was not answered. Nobody answered in time."


async def test_a_question_can_be_declined_but_not_approved_or_answered_with_nothing(clock):
    async with serving(asking(), clock) as runtime:
        question = await asked(runtime, clock)
        with pytest.raises(UsageError, match="is a question"):
            await runtime.approve(question.id)
        for bad, cause in ((" ", "blank"), (7, "is text"), ("x" * 1_000_001, "1 MB")):
            with pytest.raises(UsageError, match=cause):
                await runtime.answer(question.id, bad)
        await runtime.reject(question.id, "Ask Bob.")
        await clock.advance()
        assert (await runtime.log("x"))[0].text.endswith("not answered. Ask Bob.")


async def test_a_scope_cannot_answer_approve_or_reject_for_another(clock):
    def refund():
        return "refunded"

    both = [Call("ask", question=QUESTION), Call("refund")]
    agent = asking(both, tools=["ask", refund], policy=Policy(ask=["refund"]))
    async with serving(agent, clock) as runtime:
        approval = await asked(runtime, clock)
        with pytest.raises(UsageError, match="not a question"):
            await runtime.answer(approval.id, "yes")
        for decide in (runtime.approve, runtime.reject):
            with pytest.raises(NotFoundError):
                await decide(approval.id, scope="bob")
        await runtime.approve(approval.id, scope="ada")
        await clock.advance()
        (question,) = await runtime.approvals()
        with pytest.raises(NotFoundError):
            await runtime.answer(question.id, "Mine.", scope="bob")
        await runtime.answer(question.id, "Hers.", scope="ada")
        await clock.advance()
        assert (await runtime.log("x"))[0].text == "Heard: Hers. | refunded"


async def test_the_next_message_in_the_conversation_is_the_answer(clock):
    async with serving(asking(), clock) as runtime:
        talk = runtime.conversation("ada")
        first = await clock.run(talk.run("Where is it?"))
        second = await clock.run(talk.run("A refund."))
        said = [each.text for each in await talk.history() if each.role == "user"]
    assert (first.outcome, first.reason) == ("awaiting_approval", "awaiting_answer")
    assert (second.outcome, second.text) == ("completed", "Heard: A refund.")
    assert said == ["Where is it?"]


async def test_a_message_that_is_delivered_again_answers_no_later_question(clock):
    agent = scripted([Call("ask", question=q) for q in ("Which?", "When?")], tools=["ask"])
    async with serving(agent, clock) as runtime:
        talk = runtime.conversation("ada")
        await clock.run(talk.run("Book it."))
        for _ in range(2):
            await talk.send("The red one.", key="m1")
            await clock.advance()
        assert [each.question for each in await runtime.approvals()] == ["When?"]


async def test_of_several_questions_the_slash_command_answers_the_one_named(clock):
    agent = asking([Call("ask", question="Which?"), Call("ask", question="When?")])
    async with serving(agent, clock) as runtime:
        talk = runtime.conversation("ada")
        await clock.run(talk.run("Book it."))
        ids = {each.question: each.id for each in await runtime.approvals()}
        command = runtime.internal.conversations.command
        with pytest.raises(UsageError, match="Say which"):
            await command(talk, "/answer red")
        with pytest.raises(NotFoundError, match="No call awaits approval"):
            await command(talk, "/approve all")
        await command(talk, f"/answer {ids['When?']} at noon")
        await command(talk, "/answer the red one")
        await clock.advance()
        assert (await talk.history())[-1].text == "Heard: the red one | at noon"


async def test_an_agent_made_in_python_is_offered_only_what_it_names(clock):
    agent = scripted("Done.", tools=["report"])
    async with serving(agent, clock) as runtime:
        await runtime.add(At("1m", "Work.", name="x"))
        await clock.advance("2m")
    assert [each.name for each in agent.model.requests[0].tools] == ["report"]
