import sys

import pytest

from benchmarks import kills, soak

pytestmark = pytest.mark.slow


def test_killed_workers_lose_nothing_and_repeat_nothing(home):
    figures, breaches = kills.Trial(home, seed=1).run(kills=4)
    assert breaches == {}
    assert figures["actions"] and figures["deliveries"]


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
async def test_ticks_leave_no_object_task_or_descriptor_behind(tmp_path):
    samples = await soak.soak(tmp_path, 300, routines=6)
    assert samples[-1].reports > 200
    # Earlier tests in this process move its resident size, so only the long soak judges that.
    samples = [each._replace(megabytes=0) for each in samples]
    assert soak.growth(samples) == {}
    leaking = [each._replace(tasks=each.ticks) for each in samples]
    assert list(soak.growth(leaking)) == ["tasks"]
