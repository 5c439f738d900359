import pytest

from benchmarks import fleet_faults

pytestmark = pytest.mark.slow


def test_worker_processes_keep_every_promise_through_a_kill_a_freeze_and_a_restart(
    postgres, tmp_path
):
    """A small run, on the local driver: under Temporal each fault takes ten seconds to notice."""
    faults = ["kill", "freeze", "restart_postgres"]
    sizes = {"routines": 6, "period": 3, "lease": 2}
    figures, broken = fleet_faults.run(postgres, None, tmp_path, faults=faults, **sizes)
    assert broken == []
    assert figures["resumed_after_kill"]["turns"] and figures["resumed_after_freeze"]["turns"]
    assert figures["acts"] >= 6
