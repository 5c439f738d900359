import random
from datetime import datetime
from zoneinfo import ZoneInfo, available_timezones

import pytest
from cronsim import CronSim

from tests.support.presets import NOW, utc
from wakeful.core.errors import UsageError
from wakeful.routines.cron import check_cron
from wakeful.routines.schedule import (
    cadence,
    first_due,
    grace,
    in_hours,
    latest_slot,
    next_due,
    next_opening,
    next_pace,
    period,
)
from wakeful.routines.spec import Schedule
from wakeful.routines.times import check_zone, local_time, parse_instant, parse_when

NEW_YORK = "America/New_York"
ODD_ZONES = ["Australia/Lord_Howe", "America/Havana", "America/Nuuk", "America/Santiago"]
EXPRESSIONS = ["30 2 * * *", "*/20 * * * *", "0 0 * * *", "15,45 30 0-3,23 * * *", "0 * * * 0"]


def cron(expression, tz="UTC", **options):
    return Schedule(mode="cron", cron=expression, tz=tz, **options)


def every(seconds, mode="delay", tz="UTC", **options):
    return Schedule(mode=mode, every=seconds, tz=tz, **options)


def after(schedule, instant):
    return next_due(schedule, due_at=instant, now=instant, pace=60)


def slots_between(schedule, start, end):
    found = []
    while (start := after(schedule, start)) <= end:
        found.append(start)
    return found


def clock_changes(tz):
    """Instants within a day before each change of the zone's clocks in 2026."""
    days = [utc("2026-01-01 00:00") + day * 86400 for day in range(366)]
    offsets = [datetime.fromtimestamp(day, ZoneInfo(tz)).utcoffset() for day in days]
    return [days[i] for i in range(365) if offsets[i] != offsets[i + 1]]


@pytest.mark.parametrize("sunday", ["0", "7", "sun"])
def test_weekday_zero_and_seven_are_sunday(sunday):
    assert first_due(cron(f"0 3 * * {sunday}"), NOW, at_once=False) == utc("2026-06-07 03:00")


def test_an_interval_loses_no_hour_when_the_clocks_change():
    schedule = every(30, tz="America/Los_Angeles")
    assert after(schedule, utc("2026-03-08 09:59:50")) == utc("2026-03-08 10:00:20")


@pytest.mark.parametrize("seconds", ["", "0 "])
@pytest.mark.parametrize(
    ("fields", "day", "slot"),
    [("30 1 * * *", "2026-11-01", "05:30"), ("30 2 * * *", "2027-03-14", "07:00")],
)
def test_a_fixed_time_fires_once_in_a_repeated_hour_and_in_a_gap(seconds, fields, day, slot):
    schedule = cron(seconds + fields, NEW_YORK)
    fired = slots_between(schedule, utc(f"{day} 00:00"), utc(f"{day} 23:59"))
    assert fired == [utc(f"{day} {slot}")]


def test_from_inside_the_repeated_hour_the_next_slot_is_tomorrow():
    assert after(cron("30 1 * * *", NEW_YORK), utc("2026-11-01 06:10")) == utc("2026-11-02 06:30")


def test_an_hourly_expression_fires_in_both_repeated_hours():
    fired = slots_between(
        cron("@hourly", NEW_YORK), utc("2026-11-01 04:30"), utc("2026-11-01 07:30")
    )
    assert fired == [utc(f"2026-11-01 0{hour}:00") for hour in (5, 6, 7)]


def test_a_daily_time_follows_its_zone_and_a_delay_does_not():
    schedule, start = cron("0 9 * * *", "America/Toronto"), utc("2026-03-07 00:00")
    fired = slots_between(schedule, start, start + 2 * 86400)
    assert fired == [utc("2026-03-07 14:00"), utc("2026-03-08 13:00")]
    assert period(schedule, fired[0]) == 86400
    night = utc("2026-03-08 06:00")
    assert parse_when("2h", now=night, tz="America/Toronto") == night + 7200


def test_the_time_shown_is_the_time_that_runs():
    due = after(cron("0 7 * * *", "America/Chicago"), utc("2026-06-10 00:00"))
    assert due == utc("2026-06-10 12:00")
    assert local_time(due, "America/Chicago") == "Wed 2026-06-10 07:00 CDT"


def test_a_year_of_office_hours_in_oslo_fires_at_the_right_instants():
    start, end = utc("2026-01-01 00:00"), utc("2027-01-01 00:00")
    halves = (
        datetime.fromtimestamp(t, ZoneInfo("Europe/Oslo"))
        for t in range(int(start), int(end), 1800)
    )
    expected = [at.timestamp() for at in halves if at.weekday() < 5 and 8 <= at.hour <= 18]
    assert slots_between(cron("0 */30 8-18 * * Mon-Fri", "Europe/Oslo"), start, end) == expected


def test_the_next_time_is_always_strictly_later_in_any_zone():
    rng = random.Random(1)
    for tz in sorted(available_timezones()):
        changes = clock_changes(tz) or [NOW]
        active = rng.choice([None, "02:00-02:30", "23:30-01:15", "00:00-24:00"])
        interval = every(rng.uniform(1, 9000), rng.choice(["delay", "rate"]), tz, active=active)
        for schedule in (cron(rng.choice(EXPRESSIONS), tz), interval):
            now = rng.choice(changes) + rng.uniform(0, 86400)
            for _ in range(6):
                due = after(schedule, now)
                assert due > now, (schedule, now)
                assert in_hours(schedule, due), (schedule, now)
                now = due


@pytest.mark.parametrize("tz", [NEW_YORK, *ODD_ZONES])
def test_missed_slots_are_counted_as_they_would_have_fired(tz):
    rng = random.Random(tz)
    for change in clock_changes(tz):
        for expression in EXPRESSIONS:
            schedule = cron(expression, tz)
            due = after(schedule, change - 86400)
            for now in (due + rng.uniform(0, 3 * 86400) for _ in range(5)):
                fired = [due, *slots_between(schedule, due, now)]
                assert latest_slot(schedule, due, now) == (fired[-1], len(fired) - 1)


@pytest.mark.parametrize(
    "expression", ["5 4 L * *", "0 12 13 * 5", "*/7 1-3 * 2 1#2", "*/25 7 3 * * *"]
)
def test_slots_agree_with_cronsim_where_clocks_never_change(expression):
    theirs, now = CronSim(expression, datetime.fromtimestamp(NOW, ZoneInfo("UTC"))), NOW
    for _ in range(40):
        now = after(cron(expression), now)
        assert now == next(theirs).timestamp()


def test_years_of_downtime_on_a_per_second_expression_merge_into_one_slot():
    gone = 10 * 365 * 86400
    slot, merged = latest_slot(cron("* * * * * *", "Europe/Oslo"), NOW, NOW + gone + 0.5)
    assert slot == NOW + gone
    assert merged == pytest.approx(gone, rel=0.001)


def test_a_late_tick_keeps_its_slot():
    due = utc("2026-06-03 08:30")
    assert latest_slot(cron("30 8 * * *"), due, due + 60) == (due, 0)
    assert latest_slot(every(600), due, due + 1900) == (due + 1800, 3)
    assert latest_slot(every(600, "once"), due, due + 1900) == (due, 0)


@pytest.mark.parametrize(
    ("mode", "delay"), [("delay", 1000), ("rate", 900), ("paced", 820), ("continuous", 700)]
)
def test_each_mode_counts_from_its_own_point(mode, delay):
    schedule = every(None if mode in ("paced", "continuous") else 300, mode)
    assert next_due(schedule, due_at=NOW, now=NOW + 700, pace=120) == NOW + delay


def test_a_reminder_fires_once_and_a_loop_at_once():
    assert first_due(every(480, "once"), NOW, at_once=False) == NOW + 480
    assert after(every(480, "once"), NOW) is None
    assert first_due(every(300), NOW, at_once=True) == NOW
    assert first_due(every(300), NOW, at_once=False) == NOW + 300


def test_a_clock_set_back_repeats_no_slot():
    for schedule in (cron("@hourly"), every(3600, "rate")):
        assert next_due(schedule, due_at=NOW, now=NOW - 5000, pace=60) == NOW + 3600


def test_active_hours_span_midnight_and_exclude_their_end():
    night = every(60, active="22:00-06:00")
    ticks = [utc(f"2026-06-03 {clock}") for clock in ("21:59", "22:00", "05:59", "06:00")]
    assert [in_hours(night, tick) for tick in ticks] == [False, True, True, False]
    assert after(night, ticks[2]) == first_due(night, NOW, at_once=True) == ticks[1]
    assert after(cron("@hourly", active="22:00-06:00"), NOW) == NOW + 3600


def test_hours_that_a_gap_swallows_open_the_next_day():
    start = utc("2027-03-14 05:00")
    assert next_opening(every(60, tz=NEW_YORK, active="02:10-02:40"), start) == utc(
        "2027-03-15 06:10"
    )
    assert next_opening(every(60, tz=NEW_YORK, active="02:10-04:00"), start) == utc(
        "2027-03-14 07:00"
    )


def test_grace_is_half_the_period_within_bounds():
    schedules = [every(60), every(1800), cron("@daily"), cron("@daily", grace=600)]
    assert [grace(schedule, NOW) for schedule in schedules] == [120, 900, 7200, 600]


def test_the_pace_doubles_while_nothing_changes():
    schedule, pace, paces = every(None, "paced"), None, []
    for changed in [True, *[False] * 5, True]:
        paces.append(pace := next_pace(schedule, pace, changed=changed))
    assert paces == [60, 120, 240, 480, 900, 900, 60]


def test_a_cadence_reads_as_words():
    assert cadence(every(300)) == "every 5m"
    assert cadence(every(None, "paced")) == "self-paced"
    assert cadence(cron("0 9 * * *", "Europe/Oslo")) == "cron 0 9 * * * (Europe/Oslo)"
    assert cadence(every(300, active="08:00-22:00")) == "every 5m, 08:00-22:00 (UTC)"


@pytest.mark.parametrize("text", ["0 0 30 2 *", "* * *", "61 * * * *", "@reboot", ""])
def test_an_expression_that_cannot_fire_is_refused(text):
    with pytest.raises(UsageError, match="cron expression"):
        check_cron(text)


@pytest.mark.parametrize(
    ("text", "instant"),
    [
        ("in 8m", "2026-06-03 06:17"),
        ("18:30", "2026-06-03 16:30"),
        ("6:30 PM", "2026-06-03 16:30"),
        ("08:00", "2026-06-04 06:00"),
        ("2026-12-01T09:00", "2026-12-01 08:00"),
        ("2026-12-01 09:00Z", "2026-12-01 09:00"),
    ],
)
def test_times_are_read_in_the_routines_zone(text, instant):
    assert parse_when(text, now=utc("2026-06-03 06:09"), tz="Europe/Oslo") == utc(instant)


def test_the_past_can_be_named_but_not_booked():
    assert parse_instant("2026-06-03T11:59", now=NOW, tz="UTC") == NOW - 60
    with pytest.raises(UsageError, match="in the past"):
        parse_when("2026-06-03T11:59", now=NOW, tz="UTC")


@pytest.mark.parametrize("name", ["Mars/Olympus", "", "Europe", "../x", "a\0b", "x" * 5000])
def test_an_unknown_zone_is_refused(name):
    with pytest.raises(UsageError, match="Unknown time zone"):
        check_zone(name)


def test_a_zone_is_found_in_any_case_and_suggested_by_its_city():
    assert check_zone("europe/oslo") == "Europe/Oslo"
    with pytest.raises(UsageError, match="Asia/Tokyo"):
        check_zone("tokyo")


@pytest.mark.parametrize(
    ("written", "meant"),
    [("Sat-Sun", "6,0"), ("MON-SUN", "*"), ("wed,5-sun", "3,5,6,0"), ("Sun-Sun", "0")],
)
def test_a_range_of_weekdays_may_end_on_sunday(written, meant):
    fortnight = NOW, NOW + 14 * 86400
    expected = slots_between(cron(f"0 9 * * {meant}"), *fortnight)
    assert slots_between(cron(check_cron(f"0 9 * * {written}")), *fortnight) == expected


def test_a_field_that_cannot_be_read_is_named():
    with pytest.raises(UsageError, match="is not valid: bad day-of-month"):
        check_cron("0 9 x * *")
