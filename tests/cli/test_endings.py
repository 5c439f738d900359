"""Exit codes and words at the end of a routine."""

import json

import pytest

from tests.support.provider import Provider, Refuse, Say
from tests.support.shell import Child, wakeful

LOOP = ("loop", "1s", "check the deploy", "--until", "it is live", "--name", "job")
PROGRAM = ("--exec", "echo working", "--name", "job")
NO, YES = (json.dumps({"verdict": word, "reason": "So."}) for word in ("continue", "done"))


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("WAKEFUL_MIN_INTERVAL", "1s")


@pytest.mark.parametrize(
    ("reply", "flags"), [("Rolled back.\nLOOP_COMPLETE", ()), ("Not yet.", ("--times", 1))]
)
def test_a_loop_that_ends_with_its_condition_unmet_exits_with_3(reply, flags):
    with Provider([reply, NO]) as provider:
        ran = wakeful(*LOOP, *flags, env=provider.env())
    assert ran.code == 3
    assert "The condition was not met." in ran.out + ran.err
    assert wakeful("show", "job", "--json").json["met"] is False
    assert wakeful("list", "--json").json[0]["met"] is False
    for shown in (wakeful("list").out, wakeful("show", "job").out, ran.err):
        assert "over (condition not met)" in shown
    assert "the task is finished" not in ran.out + ran.err
    assert "Routines: 1 ended." in wakeful("status").out


def test_log_shows_what_was_reported_and_not_only_the_reply():
    with Provider([Say(calls=[("report", {"text": "Gate 12"})]), "Sent."]) as provider:
        wakeful("loop", "1s", "look", "--times", 1, "--name", "job", env=provider.env())
    assert "Gate 12" in wakeful("log", "job").out


def test_a_server_that_rejects_the_schema_still_judges_and_show_lists_the_criteria():
    goal = ("goal", "fix it", "--until-cmd", "true", "--criteria", "a log exists", "--name", "job")
    with Provider(["Fixed.", Refuse(400, "response_format is not supported"), YES]) as provider:
        ran = wakeful(*goal, env=provider.env())
    assert ran.code == 0, ran.err
    assert ["response_format" in each for each in provider.requests] == [False, True, False]
    assert "a log exists" in wakeful("show", "job").out
    assert wakeful("show", "job", "--json").json["met"] is True


@pytest.mark.parametrize(
    ("flags", "code"),
    [
        (("--until-cmd", "false", "--times", 1), 3),
        (("--until-cmd", "true"), 0),
        (("--until-cmd", "false"), 0),  # it goes on
    ],
)
def test_fire_wait_exits_with_3_if_its_tick_ends_the_routine_unmet(flags, code):
    wakeful("heartbeat", "look", *PROGRAM, *flags, "--detach")
    assert wakeful("fire", "job", "--wait").code == code


@pytest.mark.parametrize("command", ["stop", "remove"])
def test_a_routine_that_is_stopped_before_its_condition_is_met_exits_with_3(command):
    with Child("loop", "1h", "look", *PROGRAM, "--until-cmd", "false") as child:
        child.wait_for("working\n")
        wakeful(command, "job")
        assert child.finish().code == 3


def test_a_routine_that_is_replaced_by_one_without_its_condition_exits_with_3():
    with Child("loop", "1h", "look", *PROGRAM, "--until-cmd", "false") as child:
        child.wait_for("working\n")
        wakeful("loop", "1h", "look", *PROGRAM, "-c", "elsewhere", "--detach")
        assert child.finish().code == 3


def test_a_loop_whose_last_check_failed_exits_with_3():
    check = "test ! -e ran && touch ran"
    assert wakeful("loop", "1s", "look", *PROGRAM, "--check", check, "--times", 2).code == 3


def test_firing_a_reminder_says_that_it_is_used_up():
    wakeful("at", "1h", "--say", "tea", "--name", "job", "--detach")
    assert "will not run again at its own time" in wakeful("fire", "job").err
