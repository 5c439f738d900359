import pytest

from tests.support.turns import Bench


@pytest.fixture
def bench(clock):
    return Bench(clock)
