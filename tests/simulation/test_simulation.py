"""The simulation runs in a process of its own, since it fixes the hash seed and replaces much."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow


def simulate(*flags):
    command = [sys.executable, "-m", "tests.simulation", *map(str, flags)]
    ran = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert not ran.stderr, ran.stderr
    return ran.returncode, ran.stdout


def test_the_promises_hold_through_random_faults():
    code, output = simulate("--seeds", 100)
    assert code == 0, output
    assert "0 of 100 seeds failed" in output
    for what in (
        "kill_before",
        "kill_after",
        "stall_after",
        "failed_write",
        "jump_back",
        "effects",
        "overload",
        "fallback_calls",
        "parked_ticks",
        "answers",
        "events",
        "subagent_replies",
        "endings_met",
        "endings_unmet",
    ):
        assert re.search(rf"[1-9]\d+ {what}", output), output
    assert re.search(r"[1-9]\d* event_time_outs", output), output


@pytest.mark.parametrize(
    ("part", "promise"),
    [("fencing", "[1-4]"), ("journal", "3"), ("parking", "9"), ("conditions", "8")],
)
def test_a_broken_part_is_noticed_and_its_seed_fails_the_same_way_again(part, promise):
    code, output = simulate("--seeds", 200, "--sabotage", part)
    assert code == 1
    assert re.search(rf"^  {promise}: ", output, re.MULTILINE), output
    replay = re.search(r"python -m tests.simulation (.*) --trace", output)[1]
    assert simulate(*replay.split())[1].splitlines()[:-2] == output.splitlines()[:-2]
