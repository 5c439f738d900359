import asyncio
import os
import shutil
import signal
import sys

import psutil
import pytest

from tests.support.outside import was_killed
from wakeful.core.process import OUTPUT_LIMIT, guarded, run_command
from wakeful.core.settings import load_env_file
from wakeful.core.workspace import Workspace
from wakeful.models.vendors import VENDORS

needs_setsid = pytest.mark.skipif(not shutil.which("setsid"), reason="needs the setsid program")
STUBBORN_TREE = "trap '' TERM; sleep 60 & echo $$ $!; wait"


async def run(command, **options):
    return await run_command(command, **{"cwd": None, "env": os.environ, "timeout": 30} | options)


def all_end(pids):
    assert pids.split()
    return all(map(was_killed, pids.split()))


async def cancel_once_it_prints(command):
    printed = asyncio.Queue()
    call = asyncio.create_task(run(command, on_output=printed.put_nowait))
    text = await printed.get()
    call.cancel()
    with pytest.raises(asyncio.CancelledError):
        await call
    return text


async def test_a_command_gives_its_status_and_both_streams(tmp_path):
    result = await run("pwd -P; cat; echo oops >&2; exit 3", cwd=str(tmp_path), stdin="é\nb")
    assert (result.status, result.stderr, result.truncated) == (3, "oops\n", False)
    assert result.stdout == f"{tmp_path.resolve()}\né\nb"


async def test_without_input_a_command_gets_no_pipe_and_no_arguments():
    assert (await run("test -p /dev/stdin || echo none $#; cat")).stdout == "none 0\n"


@pytest.mark.parametrize(
    ("command", "status"),
    [("no-such-program", 127), ("/dev/null", 126), ("kill -9 $$", 137), ("echo \0", 126)],
)
async def test_statuses_follow_the_shells_conventions(command, status):
    assert (await run(command)).status == status


async def test_a_missing_working_directory_is_named_and_nothing_runs(tmp_path):
    result = await run("echo ran", cwd=str(tmp_path / "gone"))
    assert (result.status, result.stdout) == (127, "")
    assert f"working directory {tmp_path / 'gone'} is missing" in result.stderr


async def test_background_children_end_with_the_call_and_do_not_hold_it_up():
    result = await run("sleep 600 & echo $!")
    assert result.status == 0
    assert all_end(result.stdout)


async def test_a_time_out_ends_the_tree_and_keeps_the_output_so_far():
    result = await run(STUBBORN_TREE, timeout=3)
    assert result.status is None
    assert all_end(result.stdout)


async def test_cancelling_ends_the_command_before_it_returns():
    pids = await cancel_once_it_prints(STUBBORN_TREE)
    assert not psutil.pid_exists(int(pids.split()[0]))
    assert all_end(pids)


@needs_setsid
async def test_a_child_in_a_session_of_its_own_ends_while_its_parent_is_known():
    assert all_end(await cancel_once_it_prints("setsid sh -c 'echo $$; sleep 60' & wait"))


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux lists sessions")
async def test_an_orphan_in_a_group_of_its_own_ends(tmp_path):
    script = "timeout 60 sh -c 'echo $$; touch up; exec sleep 60' &"  # timeout makes a group
    result = await run(f"{script} until test -e up; do sleep 0.01; done", cwd=str(tmp_path))
    assert all_end(result.stdout)


@needs_setsid
async def test_a_daemon_that_escapes_with_the_pipe_does_not_hang_the_call(tmp_path):
    daemon = "setsid sh -c 'echo $$; touch up; exec sleep 600' &"
    result = await run(f"{daemon} until test -e up; do sleep 0.01; done", cwd=str(tmp_path))
    os.kill(int(result.stdout), signal.SIGKILL)
    assert result.status == 0


async def test_the_tree_ends_when_the_worker_is_killed():
    script = (
        "import asyncio, os, sys; from wakeful.core.process import run_command;"
        "asyncio.run(run_command(sys.argv[1], cwd=None, env=os.environ, timeout=60,"
        " on_output=lambda text: print(text, flush=True)))"
    )
    worker = await asyncio.create_subprocess_exec(
        sys.executable, "-c", script, STUBBORN_TREE, stdout=asyncio.subprocess.PIPE
    )
    pids = await worker.stdout.readline()
    worker.kill()
    await worker.wait()
    assert all_end(pids)


async def test_a_child_is_outside_the_terminals_session():
    async with guarded(["cat"], cwd=None, env=os.environ) as child:
        assert os.getsid(child.pid) == child.pid


async def test_a_long_lived_child_converses_and_ends_with_the_block():
    async with guarded("cat", cwd=None, env=os.environ) as child:
        child.stdin.write(b"ping\n")
        assert await child.stdout.readline() == b"ping\n"
    assert child.returncode is not None


async def test_a_flood_keeps_its_head_and_tail_within_the_limit():
    seen = []
    result = await run("echo first; yes | head -c 20000000; echo last", on_output=seen.append)
    assert result.truncated and len(result.stdout) == len("".join(seen)) == OUTPUT_LIMIT
    assert result.stdout.startswith("first\n") and result.stdout.endswith("last\n")
    assert result.stdout.count("left out") == 1


async def test_output_at_the_limit_is_whole():
    assert not (await run(f"yes | head -c {OUTPUT_LIMIT}")).truncated


async def test_any_bytes_are_allowed():
    assert (await run(r"printf 'a\377\000b'")).stdout == "a\ufffd\ufffdb"


async def test_a_child_that_never_reads_its_input_does_not_hang_the_call(caplog):
    assert (await run("echo done", stdin="x" * 2_000_000)).stdout == "done\n"
    assert not caplog.records


async def test_a_failing_observer_is_logged_and_loses_no_output(caplog):
    assert (await run("echo hi", on_output=lambda _: 1 / 0)).stdout == "hi\n"
    assert "ZeroDivisionError" in caplog.text


async def test_calls_leave_no_descriptor_or_process_behind():
    me = psutil.Process()
    await run("true")
    descriptors, children = me.num_fds(), set(me.children())
    await asyncio.gather(*(run("true") for _ in range(10)))
    for steps in range(12):  # cancelled at each stage of starting
        call = asyncio.create_task(run("sleep 60"))
        for _ in range(steps):
            await asyncio.sleep(0)
        call.cancel()
        await asyncio.wait([call])
    await run("true")
    assert me.num_fds() <= descriptors
    assert set(me.children()) <= children


def test_children_get_the_routines_path_and_no_secrets(monkeypatch):
    secrets = {"OPENAI_API_KEY", "ANTHROPIC_AUTH_TOKEN", "TELEGRAM_BOT_TOKEN", "WAKEFUL_DB"}
    secrets |= {"WAKEFUL_TOKEN", "WAKEFUL_WEBHOOK_SECRET", "WAKEFUL_NOTIFY"}
    secrets |= {"WAKEFUL_DESTINATIONS", "OPENAI_BASE_URL", "OPENAI_CUSTOM_HEADERS"}
    secrets |= {name for vendor in VENDORS.values() for name in vendor.key_variables}
    for name in (*secrets, "DATADOG_API_KEY", "VIRTUAL_ENV"):
        monkeypatch.setenv(name, "postgresql://me:pw@localhost/db")
    env = Workspace("/", "/only/bin").environment(tick="deploy#3")
    assert not {*secrets, "VIRTUAL_ENV"} & set(env)
    assert (env["PATH"], env["WAKEFUL_TICK"]) == ("/only/bin", "deploy#3")
    assert "DATADOG_API_KEY" in env
    assert secrets < set(Workspace("/").environment(tick="t", keep_secrets=True))


def test_children_get_nothing_from_the_env_file(home, monkeypatch):
    monkeypatch.setattr(os, "environ", dict(os.environ))
    (home / "env").write_text("MAIL_PASSWORD_FOR_REPORTS=hunter2\n")
    (home / "env").chmod(0o600)
    load_env_file(home)
    assert os.environ["MAIL_PASSWORD_FOR_REPORTS"] == "hunter2"
    assert "MAIL_PASSWORD_FOR_REPORTS" not in Workspace("/").environment(tick="t")
