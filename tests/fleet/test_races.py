import pytest

from benchmarks.fleet_races.trial import Trial

pytestmark = pytest.mark.slow


@pytest.mark.timeout(240)
async def test_racing_workers_keep_every_promise_and_no_event_is_skipped(postgres, tmp_path):
    figures, broken = await Trial(postgres, tmp_path, seed=1, seconds=5).run()
    assert broken == []
    assert all(figures[each] for each in ("kill", "freeze", "acts", "messages", "approvals"))


@pytest.mark.timeout(420)
async def test_the_trial_fails_without_the_lock_on_a_conversations_row(postgres, tmp_path):
    # It ends at the first doubled lease, so `seconds` only bounds the wait for one.
    _, broken = await Trial(postgres, tmp_path, seed=1, seconds=180, sabotage="row_lock").run()
    assert broken and all(each.startswith("2: two workers held") for each in broken)
