import math
import random
from datetime import timedelta

import pytest

from wakeful.core.durations import format_duration, read_duration, to_seconds
from wakeful.core.errors import UsageError


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("30s", 30), ("1h30m", 5400), ("1D", 86400), ("Every  5m", 300), ("1.5 minutes", 90)],
)
def test_spans_read_as_people_write_them(text, seconds):
    assert read_duration(text) == seconds


@pytest.mark.parametrize("text", ["", "3", "every", "3 things", "-5m", "5m later", "1h30", "1e3s"])
def test_other_text_is_no_span(text):
    assert read_duration(text) is None


@pytest.mark.parametrize("span", ["soon", -1, math.nan, math.inf, True, None, "999999d"])
def test_a_bad_span_is_refused_by_name(span):
    with pytest.raises(UsageError, match="grace"):
        to_seconds(span, "grace")


def test_numbers_timedeltas_and_text_agree():
    assert to_seconds(90) == to_seconds(timedelta(seconds=90)) == to_seconds("1m30s") == 90


def test_what_is_formatted_reads_back():
    chance = random.Random(2)
    for _ in range(2000):
        seconds = chance.choice([chance.randrange(60_000) / 1000, chance.randrange(10**8)])
        assert read_duration(format_duration(seconds)) == seconds


def test_random_text_is_a_sane_span_or_a_usage_error():
    chance = random.Random(3)
    pieces = [*"0159.- \tsmhdwe\0²٣İ", "every ", "min", "9" * 20, "inf", "nan"]
    accepted = 0
    for _ in range(10_000):
        try:
            seconds = to_seconds("".join(chance.choices(pieces, k=chance.randrange(6))))
        except UsageError:
            continue
        accepted += 1
        assert 0 <= seconds <= 100 * 365 * 86400
    assert accepted > 20
