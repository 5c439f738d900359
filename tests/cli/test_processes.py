"""Real processes, signals and kill -9."""

import os
import signal
import sys
import venv
from contextlib import ExitStack

import psutil
import pytest

from tests.support.provider import Provider, Say
from tests.support.shell import Child, eventually, wakeful
from tests.support.sinks import WebhookSink

pytestmark = pytest.mark.slow

HOLD = "echo $$ >> pids; exec sleep 200"  # a command that says it has started, and stays


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("WAKEFUL_MIN_INTERVAL", "1s")
    return tmp_path


def lines(path):
    return path.read_text().split() if path.exists() else []


def shown(name="job"):
    return wakeful("show", name, "--json").json


def ticks(name="job"):
    return wakeful("log", name, "--json").json


def is_gone(pid):
    try:
        return psutil.Process(int(pid)).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def shell(command):
    return Say(calls=[("shell", {"command": command})])


def test_after_kill_9_a_worker_finishes_the_same_tick_and_repeats_no_command(folder):
    with Provider([shell("echo once >> ran"), shell(HOLD), "Finished."]) as provider:
        words = ("loop", "5m", "work", "--times", "1", "--allow", "shell", "--name", "job")
        with Child(*words, env=provider.env(WAKEFUL_LEASE="1s")) as loop:
            (pid,) = eventually(lambda: lines(folder / "pids"))
            loop.kill()
        eventually(lambda: is_gone(pid))
        with Child("worker") as worker:
            worker.wait_for("job: result: Finished.")
            worker.signal(signal.SIGTERM)
            assert worker.finish().code == 0
    assert [(tick["number"], tick["outcome"]) for tick in ticks()] == [(1, "reported")]
    assert (lines(folder / "ran"), lines(folder / "pids")) == (["once"], [pid])
    assert "unknown" in provider.requests[2]["messages"][-1]["content"]


def test_two_workers_never_double_a_tick_and_feed_the_ping(folder):
    record = "echo $WAKEFUL_TICK >> ran; echo $$"
    with WebhookSink() as switch, ExitStack() as stack:
        workers = [stack.enter_context(Child("worker", "--ping", switch.url)) for _ in range(2)]
        switch.wait_for(2)
        for name in "abcde":
            words = ("goal", "go", "--until-cmd", "false", "--times", "4", "--exec", record)
            assert "No worker" not in wakeful(*words, "--name", name, "--detach").err
        eventually(lambda: {each["status"] for each in wakeful("list", "--json").json} == {"done"})
        for worker in workers:
            worker.signal(signal.SIGHUP)
        ended = [worker.finish() for worker in workers]
    assert sorted(lines(folder / "ran")) == [f"{name}:{n}" for name in "abcde" for n in range(1, 5)]
    assert [each.code for each in ended] == [0, 0]
    assert sum(each.err.count(" reported") for each in ended) == 20


def test_the_ping_goes_unfed_while_a_routine_is_overdue():
    wakeful("heartbeat", "--exec", "exit 1", "--grace", "1ms", "--name", "job", "--detach")
    wakeful("fire", "job", "--wait")
    with WebhookSink() as switch, Child("worker", "--ping", switch.url) as worker:
        worker.wait_for("No ping was sent")
        assert "job" in worker.err
    assert switch.requests == []


def test_stop_from_another_process_ends_a_streaming_loop():
    with (
        Provider([Say("Looking", then="hang")]) as provider,
        Child("loop", "5m", "look", "--name", "job", env=provider.env()) as loop,
    ):
        provider.wait_for(1)
        wakeful("stop", "job")
        ran = loop.finish()
    assert (ran.code, ran.out) == (0, "")
    assert "stopped (on request)" in ran.err
    assert [tick["outcome"] for tick in ticks()] == ["interrupted"]


def test_steering_from_another_process_ends_a_sleeping_loop():
    codes = {"stop": 0, "pause": 3, "remove": 0}
    with ExitStack() as stack:
        start = ("loop", "1h", "--say", "Awake", "--name")
        loops = {verb: stack.enter_context(Child(*start, verb)) for verb in codes}
        for verb, loop in loops.items():
            loop.wait_for("tick 1 reported")
            wakeful(verb, verb)
        assert {verb: loop.finish().code for verb, loop in loops.items()} == codes


def test_ctrl_c_pauses_at_once_and_ends_the_program(folder):
    with Child("loop", "work", "--exec", HOLD, "--name", "job") as loop:
        (pid,) = eventually(lambda: lines(folder / "pids"))
        loop.signal(signal.SIGINT)
        ran = loop.finish()
    assert ran.code == 130
    assert "wakeful resume job" in ran.err
    assert (shown()["status"], shown()["running"]) == ("paused", False)
    assert is_gone(pid)


def test_ctrl_c_cancels_a_run_whose_last_line_still_says_what_it_used(folder):
    with (
        Provider([shell(HOLD)]) as provider,
        Child("run", "work", "--allow", "shell", "--json", env=provider.env()) as run,
    ):
        (pid,) = eventually(lambda: lines(folder / "pids"))
        run.signal(signal.SIGINT)
        ran = run.finish()
    last = ran.lines[-1]
    assert (ran.code, last["outcome"], last["usage"]["input_tokens"]) == (130, "cancelled", 10)
    assert is_gone(pid)


def test_sigterm_hands_the_tick_back_and_a_second_one_does_not_wait():
    with Provider([Say("Half", then="hang"), "Whole."]) as provider:
        words = ("loop", "work", "--times", "1", "--name", "job")
        with Child(*words, env=provider.env(WAKEFUL_DRAIN="10m")) as loop:
            provider.wait_for(1)
            loop.signal(signal.SIGTERM)
            loop.wait_for("Signal again")
            loop.signal(signal.SIGTERM)
            assert loop.finish().code == 130
        assert shown()["status"] == "active"
        assert wakeful(*words, env=provider.env()).out == "Whole.\n"
    assert [(tick["number"], tick["outcome"]) for tick in ticks()] == [(1, "reported")]


def test_the_foreground_stands_by_and_shows_a_tick_that_a_draining_worker_finishes(folder):
    waits = "touch started; until [ -e go ]; do sleep 0.05; done; echo Elsewhere."
    words = ("at", "now", "work", "--exec", waits, "--name", "job")
    wakeful(*words, "--detach")
    with Child("worker", env=os.environ | {"WAKEFUL_DRAIN": "10m"}) as worker:
        eventually((folder / "started").exists)
        with Child(*words) as foreground:
            foreground.wait_for("Standing by")
            worker.signal(signal.SIGTERM)
            worker.wait_for("Signal again")
            (folder / "go").touch()
            ran = foreground.finish()
        assert worker.finish().code == 0
    assert (ran.code, ran.out) == (0, "Elsewhere.\n")


def test_an_approval_outlives_kill_9_and_two_answers_run_the_call_once(folder):
    with Provider([shell("echo deployed >> ran"), "Deployed."]) as provider:
        words = ("at", "now", "deploy", "--name", "job")
        with Child(*words, env=provider.env()) as first:
            first.wait_for("wakeful approve ask_")
            first.kill()
        with Child("worker") as worker:
            worker.wait_for("Working")
            (waiting,) = wakeful("approvals", "--json").json
            assert lines(folder / "ran") == []
            assert wakeful("approve", waiting["id"]).code == 0
            assert "does not count" in wakeful("approve", waiting["id"]).refusal()
            worker.wait_for("job: result: Deployed.")
    assert lines(folder / "ran") == ["deployed"]


def test_a_report_keeps_its_id_through_failures_and_kill_9_and_the_agent_runs_once(folder):
    with WebhookSink(503, 503) as sink:
        words = ("at", "now", "work", "--exec", "echo once >> ran; echo Found it.")
        with Child(*words, "--notify", sink.url) as first:
            first.wait_for("will be tried again")
            first.kill()
        with Child("worker"):
            sink.wait_for(3)
    assert [request.status for request in sink.requests] == [503, 503, 200]
    (report,) = sink.accepted
    assert {request.headers["webhook-id"] for request in sink.requests} == {report["id"]}
    assert (report["text"], lines(folder / "ran")) == ("Found it.", ["once"])


def test_a_program_cut_off_by_a_restart_is_not_run_again_and_is_told_of_once(folder, monkeypatch):
    monkeypatch.setenv("WAKEFUL_LEASE", "1s")
    with WebhookSink() as sink:
        with Child(
            "loop", "1h", "x", "--exec", HOLD, "--notify", sink.url, "--name", "job"
        ) as loop:
            eventually(lambda: lines(folder / "pids"))
            loop.kill()
        for _ in range(2):
            with Child("worker") as worker:
                worker.wait_for("Working")
                sink.wait_for(1)
                # A worker that has run this has also seen whatever else was due.
                wakeful("at", "now", "--say", "Caught up", "--detach")
                worker.wait_for("Caught up")
                worker.signal(signal.SIGTERM)
                worker.finish()
    assert [tick["outcome"] for tick in ticks()] == ["interrupted"]
    assert [(each["kind"], each["outcome"]) for each in sink.accepted] == [
        ("notice", "interrupted")
    ]
    assert len(lines(folder / "pids")) == 1


def test_a_routine_made_in_a_virtual_environment_runs_under_a_bare_worker(home, folder):
    venv.create(folder / "env", symlinks=True)
    (home / "env").write_text("OPENAI_API_KEY=sk-from-the-file\n")
    (home / "env").chmod(0o600)
    command = "python -c 'import sys; print(sys.prefix)'; echo key=$OPENAI_API_KEY"
    with Provider([shell(command), "Seen."]) as provider:
        activated = {"PATH": f"{folder}/env/bin:/usr/bin:/bin", "VIRTUAL_ENV": f"{folder}/env"}
        wakeful("at", "now", "look", "--allow", "shell", "--detach", env=provider.env(**activated))
        with Child("worker", env={"WAKEFUL_HOME": str(home)}, cwd=sys.prefix) as worker:
            worker.wait_for("result: Seen.")
    assert provider.requests[1]["messages"][-1]["content"].split() == [f"{folder}/env", "key="]
    assert provider.headers[0]["authorization"] == "Bearer sk-from-the-file"
