"""Creating, driving, looking at and steering routines, in this process."""

import re

import psutil
import pytest

from tests.support.provider import Provider, Refuse, Say
from tests.support.shell import wakeful
from tests.support.sinks import MailSink, WebhookSink

MODEL = ("--model", "ollama:qwen3")  # needs no key, and is never called
AT_ONCE = ("goal", "Go on", "--until-cmd", "false", "--name", "job")  # ticks with no delay


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("WAKEFUL_MIN_INTERVAL", "1s")
    return tmp_path


def usual_verdict(name="job"):
    shown = wakeful("show", name, "--json").json
    return shown["status"], shown["reason"]


def outcomes(name="job"):
    return [tick["outcome"] for tick in wakeful("log", name, "--json").json]


def detach(*words, **options):
    ran = wakeful(*words, "--name", "job", "--detach", **options)
    assert (ran.code, ran.out) == (0, "job\n"), ran.err
    return ran.err


# In the foreground


def test_a_loop_reads_a_file_and_ends_when_the_judge_finds_its_condition_met(folder):
    (folder / "status.txt").write_text("live")
    script = [
        "Still rolling out.",
        '{"verdict": "continue", "reason": "not yet"}',
        Say(calls=[("read_file", {"path": "status.txt"})]),
        "It is live.",
        '{"verdict": "done", "reason": "The file says so."}',
    ]
    with Provider(script) as provider:
        words = ("loop", "1s", "check the deploy", "--until", "it is live", "--name", "job")
        ran = wakeful(*words, env=provider.env())
    assert (ran.code, ran.out) == (0, "Still rolling out.\nIt is live.\n")
    assert 'job is done. The judge found this met: "it is live". The judge says: "The' in ran.err
    assert "\x1b" not in ran.err
    assert usual_verdict() == ("done", "until_met")
    first, second = wakeful("log", "job", "--json").json
    assert (first["input_tokens"], first["cost_usd"], second["text"]) == (20, None, "It is live.")
    assert "→ read_file" in wakeful("log", "job", "--tick", "2").out
    assert "It is live." in wakeful("log", "job", "--last", "1").out
    assert "Still rolling" not in wakeful("log", "job", "--last", "1").out


@pytest.mark.parametrize(
    ("reply", "printed"), [("HEARTBEAT_OK", ""), ("Shipped.\nLOOP_COMPLETE", "Shipped.\n")]
)
def test_markers_and_quiet_replies_are_not_results(reply, printed):
    ran = wakeful("loop", "look", "--times=1", "--exec", f"printf '{reply}'")
    assert (ran.code, ran.out) == (0, printed)


@pytest.mark.parametrize(
    ("words", "code", "ending"),
    [
        (("loop", "x", "--exec", "exit 1", "--max-failures", "1"), 1, "consecutive_failures"),
        (("loop", "x", "--exec", "exit 1", "--times", "1"), 1, "max_iterations_reached"),
        (("loop", "x", "--exec", "date", "--check", "no-such-program"), 1, "fatal_error"),
        (("at", "now", "x", "--exec", "exit 1"), 1, "failed"),
        (("at", "now", "x", "--exec", "date", "--precheck", "false"), 0, "precheck"),
        (("goal", "x", "--exec", "date", "--until-cmd", "true"), 0, "until_met"),
        ((*AT_ONCE, "--exec", "date", "--max-ticks", "2"), 3, "max_ticks"),
        ((*AT_ONCE, "--exec", "date", "--tick-budget", "1"), 3, "budget"),
        ((*AT_ONCE, "--exec", "echo same"), 3, "stalled"),
    ],
)
def test_the_exit_code_follows_the_reason(words, code, ending):
    assert wakeful(*words, "--name", "job").code == code
    assert usual_verdict()[1] == ending


def test_a_refused_key_pauses_with_its_cause():
    with Provider([Refuse(401, "Incorrect API key provided.")]) as provider:
        ran = wakeful("loop", "5m", "look", "--name", "job", env=provider.env())
    assert (ran.code, ran.out, usual_verdict()) == (1, "", ("paused", "fatal_error"))
    assert "Incorrect API key" in ran.err
    assert "Traceback" not in ran.err


def test_the_same_command_again_restarts_what_is_done_and_judges_only_the_new_ticks(folder):
    words = ("loop", "x", "--times", "1", "--exec", "cat reply", "--name", "job")
    (folder / "reply").write_text("fine")
    assert wakeful(*words).code == 0
    (folder / "reply").unlink()
    again = wakeful(*words)
    assert again.code == 1
    assert "replaced" in again.err
    assert outcomes() == ["reported", "failed"]


def test_the_foreground_stays_until_its_report_has_arrived():
    with WebhookSink(503) as sink:
        ran = wakeful("at", "now", "--say", "Tea", "--notify", sink.url)
    assert (ran.code, ran.out) == (0, "Tea\n")
    assert [request.status for request in sink.requests] == [503, 200]


def test_a_report_goes_out_as_mail():
    with MailSink() as mail:
        assert wakeful("at", "now", "--say", "The tea is ready", "--notify", mail.url).code == 0
    (message,) = mail.messages
    assert "The tea is ready" in message.get_body().get_content()


def test_a_program_takes_its_judge_from_the_settings():
    with Provider(['{"verdict": "done", "reason": "Yes."}']) as provider:
        ran = wakeful("goal", "be live", "--exec", "echo It is live.", env=provider.env())
    assert (ran.code, ran.out) == (0, "It is live.\n")
    assert "It is live." in provider.requests[0]["messages"][-1]["content"]


def test_a_timeout_ends_the_program_before_anything_else_happens(folder):
    slow = "echo $$ > pid; sleep 60; touch late"
    ran = wakeful("at", "now", "x", "--exec", slow, "--stop", "timeout=3", "--name", "job")
    assert (ran.code, outcomes()) == (1, ["failed"])
    assert not psutil.pid_exists(int((folder / "pid").read_text()))
    assert not (folder / "late").exists()


# Creation


def test_creation_says_what_was_understood():
    words = ("cron", "0 7 * * *", "brief me", "--tz", "Asia/Tokyo", "--deny", "shell")
    said = detach(*words, "--cost-budget", "2/day", "--price", "1,2", *MODEL)
    lines = dict(re.findall(r"(?m)^  (\S.*?)  +(.*)", said))
    assert "07:00 JST, in " in lines["next"]
    assert "grace 2h" in lines["when"]
    assert {"read_file", "memory"} <= set(lines["will run"].split(", "))
    assert lines["will ask"] == "edit_file, fetch, write_file"
    assert lines["withheld"] == "shell"
    assert lines["budgets"] == "$2.00/day"
    assert wakeful("list", "--json").json[0]["next_at"].endswith("T22:00:00Z")


def test_a_heartbeat_withholds_what_acts_even_when_all_is_allowed():
    said = detach("heartbeat", "--allow", "all", *MODEL)
    assert "withheld  edit_file, fetch, shell, write_file" in said
    assert "full rights" not in said
    assert "would reach nobody" not in said


@pytest.mark.parametrize(
    ("flags", "warns"),
    [
        (("--allow", "shell"), True),
        (("--allow", "write", "--check", "pytest"), True),
        (("--allow", "write_file(src/*)", "--until-cmd", "pytest"), True),
        (("--allow", "write"), False),
        (("--allow", "shell(git status*)", "--deny", "shell"), False),
    ],
)
def test_creation_warns_when_the_agent_has_the_users_full_rights(flags, warns):
    assert ("full rights" in detach("loop", "x", *flags, *MODEL)) == warns


def test_creation_says_what_happens_to_an_acp_agents_requests():
    said = detach("loop", "x", "--acp", "true", "--allow", "shell(touch*)")
    assert "a call that no --allow covers is rejected" in said
    assert "wakeful approvals" not in said


def test_detaching_warns_of_what_would_keep_it_from_working(home):
    shell = {"OPENAI_API_KEY": "sk-test", "HOOK": "http://127.0.0.1:9/hook"}
    words = ("loop", "x", "--model", "openai:gpt-5")
    said = detach(*words, env=shell)
    for cause in (
        "No worker",
        "no destination",
        "would reach nobody",
        "OPENAI_API_KEY is set only",
    ):
        assert cause in said
    (home / "env").write_text("OPENAI_API_KEY=sk-test\n")
    (home / "env").chmod(0o600)
    said = detach(*words, "--notify", "${HOOK}", env=shell)
    warnings = [line for line in said.splitlines() if line.startswith("Warning")]
    assert [line.split()[1] for line in warnings] == ["HOOK", "No"]
    assert "sk-test" not in said


def test_an_interval_under_the_minimum_is_raised_with_a_note():
    said = detach("loop", "every", "5", "seconds", "look", *MODEL, env={"WAKEFUL_MIN_INTERVAL": ""})
    assert "5s was raised to the minimum interval of 30s" in said
    assert wakeful("show", "job", "--json").json["prompt"] == "look"


def test_a_dry_run_rehearses_and_stores_nothing(home, folder):
    words = ("heartbeat", "30m", "--active", "08:00-22:00", "--tz", "UTC", "--exec", "touch ran")
    span = ("--from", "2030-01-07T08:00", "--for", "7d", "--cost-per-tick", "0.05")
    rehearsal = wakeful(*words, "--dry-run", *span, "--json").json
    assert (len(rehearsal["ticks"]), rehearsal["cost_usd"]) == (196, pytest.approx(9.8))
    assert "196" in wakeful(*words, "--dry-run", *span).out
    assert [*home.iterdir(), *folder.iterdir()] == []


# Steering


def test_a_routine_is_paused_resumed_stopped_and_removed():
    detach("heartbeat", "--exec", "date")
    wakeful("pause", "job")
    assert usual_verdict() == ("paused", "external_pause")
    assert "No worker" in wakeful("resume", "job").err
    assert usual_verdict()[0] == "active"
    wakeful("stop", "job")
    assert "stopped (on request)" in wakeful("list").out
    assert "failure streak 0" in wakeful("show", "job").out
    assert "it is stopped" in wakeful("resume", "job").refusal()
    wakeful("remove", "job")
    assert wakeful("list", "--json").json == []


def test_fire_waits_for_the_tick_which_takes_what_was_pushed():
    detach("heartbeat", "--exec", "grep '^Task' | grep -o 'order.*'", "--precheck", "false")
    assert "holds 1 item" in wakeful("push", "job", "order", "7").out
    wakeful("push", "job", "-", stdin="order 7")
    for _ in range(2):  # the second report is held back as a repeat, but whoever fired wants it
        ran = wakeful("fire", "job", "--wait")
        assert (ran.code, ran.out) == (0, "order 7\n")
    assert wakeful("fire", "job", "--wait").code == 1


def test_answers_reach_the_agent_with_edited_arguments_or_a_reason(folder):
    calls = [("write_file", {"path": name, "content": "draft"}) for name in ("a", "b")]
    with Provider([Say(calls=calls), "Done."]) as provider:
        words = ("at", "1h", "write", "--name", "job")
        wakeful(*words, "--detach", env=provider.env())
        assert wakeful("fire", "job", "--wait").code == 3
        ids = {
            each["arguments"]["path"]: each["id"] for each in wakeful("approvals", "--json").json
        }
        approved = wakeful("approve", ids["a"], "--arguments", '{"path": "a", "content": "final"}')
        assert ids["b"] in approved.err
        wakeful("reject", ids["b"], "--reason", "One is enough.")
        ran = wakeful(*words, env=provider.env())
    assert (ran.code, ran.out) == (0, "Done.\n")
    assert [(each.name, each.read_text()) for each in folder.iterdir()] == [("a", "final")]
    assert "One is enough." in provider.requests[1]["messages"][-1]["content"]
