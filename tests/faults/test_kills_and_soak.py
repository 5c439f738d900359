import sys

import pytest

from benchmarks import kills, soak


def test_killed_workers_lose_nothing_and_repeat_nothing(home):
    figures, breaches = kills.Trial(home, seed=1).run(kills=4)
    assert breaches == {}
    assert figures["actions"] and figures["deliveries"]


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
async def test_ticks_leave_no_memory_task_or_descriptor_behind(tmp_path):
    samples = await soak.soak(tmp_path, 300, routines=6)
    assert samples[-1].reports > 200
    assert soak.growth(samples) == {}
    leaking = [each._replace(tasks=each.ticks) for each in samples]
    assert list(soak.growth(leaking)) == ["tasks"]
