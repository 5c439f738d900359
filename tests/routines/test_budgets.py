import random

import pytest

from tests.support.presets import NOW, utc
from wakeful.core.errors import ModelError, UsageError
from wakeful.models.base import Price
from wakeful.routines.budgets import (
    FOREVER,
    Balance,
    Grant,
    exhausted,
    format_amount,
    format_budget,
    grant,
    parse_budget,
    window,
)
from wakeful.routines.spec import Budget

PRICE = Price(input=10, output=100)


def balance(unit, limit, spent=0, reserved=0, period=None):
    budget = Budget(unit, limit, period)
    return Balance("account", budget, spent, reserved, *window(budget, NOW))


def ask(*balances, max_output=2000, price=PRICE):
    return grant(balances, input_tokens=10_000, max_output=max_output, price=price)


@pytest.mark.parametrize(
    ("unit", "text", "limit", "shown"),
    [
        ("usd", "2/day", 2, "$2.00/day"),
        ("usd", "$0.50", 0.5, "$0.50"),
        ("usd", 0.00001, 0.00001, "$0.00001"),
        ("tokens", "100K / Day", 100_000, "100k tokens/day"),
        ("tokens", "1.1m/month", 1_100_000, "1.1m tokens/month"),
        ("ticks", 48, 48, "48 ticks"),
        ("ticks", "1 per hour", 1, "1 tick/hour"),
    ],
)
def test_a_budget_is_read_and_shown(unit, text, limit, shown):
    budget = parse_budget(unit, text, "UTC")
    assert (budget.limit, format_budget(budget)) == (limit, shown)
    assert parse_budget(unit, shown, "UTC") == budget


@pytest.mark.parametrize(
    ("unit", "text"),
    [
        *[("usd", text) for text in ("0", "-1", "5m", "2/week", "1,50", "", "5 tokens", True)],
        *[("usd", float(text)) for text in ("nan", "inf")],
        ("tokens", "$5"),
        ("ticks", "1.5/day"),
    ],
)
def test_a_doubtful_budget_is_refused(unit, text):
    with pytest.raises(UsageError, match="budget"):
        parse_budget(unit, text, "UTC")


def test_a_fraction_of_a_cent_does_not_read_as_free():
    assert [format_amount("usd", usd) for usd in (0, 0.0012, 9.8)] == ["$0.00", "$0.0012", "$9.80"]


def test_periods_turn_in_the_budgets_zone():
    def period(name, tz):
        return window(Budget("usd", 1, name, tz), utc("2026-03-29 12:10"))

    assert period("day", "Europe/Oslo") == (utc("2026-03-28 23:00"), utc("2026-03-29 22:00"))
    assert period("month", "Europe/Oslo") == (utc("2026-02-28 23:00"), utc("2026-03-31 22:00"))
    assert period("hour", "Asia/Kolkata") == (utc("2026-03-29 11:30"), utc("2026-03-29 12:30"))
    assert period(None, "UTC") == (0, FOREVER)


@pytest.mark.parametrize("tz", ["Australia/Lord_Howe", "America/Havana", "America/Santiago"])
@pytest.mark.parametrize("period", ["hour", "day", "month"])
def test_periods_neither_overlap_nor_leave_gaps(tz, period):
    budget = Budget("usd", 1, period, tz)
    end = window(budget, utc("2026-01-01 00:00"))[1]
    while end < utc("2027-01-01 00:00"):
        start, later = window(budget, end)
        assert start == end < later
        assert window(budget, later - 0.5) == (start, later)
        end = later


def test_the_cap_is_lowered_to_what_is_left():
    assert ask() == Grant(2000, pytest.approx(0.3), 12_000)
    assert ask(balance("usd", 1, spent=0.8)).max_output == 1000
    assert ask(balance("usd", 1), balance("tokens", 10_256)).max_output == 256
    assert ask(balance("usd", 0.25), price=Price(10, 100, cache_write=20)).max_output == 500
    assert ask(balance("usd", 1), price=Price(0, 0)) == Grant(2000, 0, 12_000)


def test_a_budget_with_no_room_for_a_useful_answer_is_spent():
    low = balance("tokens", 10_255)
    assert ask(balance("usd", 1), low) is low
    assert ask(low, max_output=100).max_output == 100


def test_what_others_have_reserved_only_delays_a_call():
    assert isinstance(ask(balance("usd", 1, reserved=0.6)), Grant)
    assert ask(balance("usd", 1, reserved=0.9)) is None


def test_an_unknown_price_is_not_free():
    assert ask(balance("tokens", 50_000), price=None).tokens == 12_000
    with pytest.raises(ModelError, match="price is unknown"):
        ask(balance("usd", 1), price=None)


def test_calls_billed_to_their_cap_never_pass_the_limit():
    rng = random.Random(3)
    for _ in range(100):
        limit, spent, flying, answer = rng.uniform(0.1, 5), 0, [], None
        while not isinstance(answer, Balance):
            answer = ask(balance("usd", limit, spent, sum(flying)), max_output=rng.randint(1, 9000))
            if isinstance(answer, Grant):
                flying.append(answer.usd)
            if answer is None or (flying and rng.random() < 0.3):
                spent += flying.pop(0)
            assert spent + sum(flying) <= limit + 1e-9


def test_the_gate_names_the_budget_that_stays_spent_longest():
    hour = balance("ticks", 2, spent=2, period="hour")
    day = balance("usd", 0.8, spent=0.1 + 0.7, period="day")
    life = balance("tokens", 10, spent=11)
    assert exhausted([balance("ticks", 2, spent=1), balance("usd", 1, reserved=1)]) is None
    assert exhausted([hour, day]) is day
    assert exhausted([hour, life, day]) is life
