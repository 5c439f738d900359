import random

import pytest

from tests.support.presets import NOW, spec_from
from wakeful.core.errors import UsageError
from wakeful.routines.budgets import parse_budget
from wakeful.routines.cron import check_cron
from wakeful.routines.schedule import first_due, read_hours
from wakeful.routines.splitting import split_interval
from wakeful.routines.syntax import parse_routine
from wakeful.routines.times import parse_when


@pytest.mark.parametrize(
    ("words", "interval", "rest"),
    [
        (["5M", "check it"], "5M", ["check it"]),
        (["every", "5m", "check"], "5m", ["check"]),
        (["Every 5m", "check"], "5m", ["check"]),
        (["5", "minutes", "check"], "5 minutes", ["check"]),
        (["1h", "30m", "check"], "1h 30m", ["check"]),
        (["every 1h30m check it"], "1h30m", ["check it"]),
        (["5m", "3", "days", "of", "logs"], "5m", ["3", "days", "of", "logs"]),
        (["1h", "5 minutes of logs"], "1h", ["5 minutes of logs"]),
        (["30m"], "30m", []),
    ],
)
def test_a_leading_interval_is_split_from_the_prompt(words, interval, rest):
    assert split_interval(words) == (interval, rest)


@pytest.mark.parametrize(
    "words",
    [
        ["3", "things", "to", "check"],
        ["every", "test", "must", "pass"],
        ["every"],
        ["2fa is broken"],
        ["3d-print the part"],
        ["1st", "check"],
        ["5 minutes ago it broke"],
        ["5x faster, please"],
        [],
    ],
)
def test_other_words_are_the_prompt(words):
    assert split_interval(words) == (None, words)


@pytest.mark.parametrize("start", ["5x", "0s", "5mm", "-5m", "1h30", "every 5x", "0 minutes"])
def test_a_mistyped_interval_is_refused(start):
    with pytest.raises(UsageError, match="interval"):
        split_interval([*start.split(), "check"])


@pytest.mark.parametrize(
    ("line", "options"),
    [
        ("loop fix it --times=3", {"prompt": "fix it", "times": 3}),
        ("loop --times 3 5m fix\n  it", {"prompt": "fix\n  it", "times": 3, "every": "5m"}),
        (
            "loop see what's up --until it's live --fixed-rate",
            {"prompt": "see what's up", "until": "it's live", "fixed_rate": True},
        ),
        ('loop --until "it is live" look', {"prompt": "look", "until": "it is live"}),
        ('loop "run it with --times 3"', {"prompt": "run it with --times 3"}),
        ("loop a —times 2", {"prompt": "a", "times": 2}),
        (
            "goal 5m builds --check pytest --quiet -k 'a b' --criteria x --criteria y z",
            {"prompt": "5m builds", "check": "pytest --quiet -k 'a b'", "criteria": ["x", "y z"]},
        ),
        ("heartbeat", {}),
        ("heartbeat 1h --active=08:00-22:00", {"every": "1h", "active": "08:00-22:00"}),
        ("cron 0 9 * * Mon-Fri brief me", {"cron": "0 9 * * Mon-Fri", "prompt": "brief me"}),
        ("cron 0 0 9 * * Mon brief", {"cron": "0 0 9 * * Mon", "prompt": "brief"}),
        ("cron '0 9 * * *' 3 things", {"cron": "0 9 * * *", "prompt": "3 things"}),
        ("cron @daily monitor it", {"cron": "@daily", "prompt": "monitor it"}),
        ("at in 8 minutes --say tea's ready", {"at": "8 minutes", "say": "tea's ready"}),
        ("at 2027-01-01 18:30 call", {"at": "2027-01-01 18:30", "prompt": "call"}),
        ("at 5m --say 'tis time", {"at": "5m", "say": "'tis time"}),
        ("at 6 pm call", {"at": "6 pm", "prompt": "call"}),
        ("at 6pm call", {"at": "6pm", "prompt": "call"}),
        ("at 18:30 3 things", {"at": "18:30", "prompt": "3 things"}),
    ],
)
def test_a_slash_command_needs_no_quotes(line, options):
    kind, _, text = line.partition(" ")
    assert parse_routine(kind, text) == options
    assert spec_from(kind, options).kind == kind


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("loop fix it --tims 3", "--tims.*--times"),
        ("loop fix it --until done --tims 3", "--tims.*--times"),
        ("loop fix it --bogus", "Unknown flag"),
        ("loop fix it --times", "needs a value"),
        ("loop fix it --times 0", "from 1"),
        ("loop fix it --times=-1", "from 1"),
        ("loop fix it --times 2 --times 3", "twice"),
        ("loop fix it --fixed-rate=no", "no value"),
        ("cron 0 9 * * * 3 things", "five cron fields or six"),
        ("cron 0 9 * * brief me", "cron expression"),
        ("at every 5m look", "once"),
        ("at", "missing"),
        pytest.param("loop a --check b" + " --x" * 500, "over 500 flags", id="flood"),
    ],
)
def test_a_slip_is_refused_rather_than_read_as_prompt(line, cause):
    kind, _, text = line.partition(" ")
    with pytest.raises(UsageError, match=cause):
        spec_from(kind, parse_routine(kind, text))


def slash(kind):
    def read(text):
        spec = spec_from(kind, parse_routine(kind, text))
        return spec.prompt.strip() and first_due(spec.schedule, NOW, at_once=False) >= NOW

    return read


@pytest.mark.parametrize(
    ("read", "example"),
    [
        (slash("loop"), "every 1h 30m look --times=3 --until it's up --active 08:00-22:00"),
        (slash("cron"), '0 9 * * 1-5 look --check "a b" --cost-budget 2/day'),
        (slash("at"), "in 8 minutes --say tea"),
        (lambda text: parse_when(text, now=NOW, tz="Europe/Oslo") >= NOW, "2027-03-28T02:30:00"),
        (lambda text: parse_when(text, now=NOW, tz="Europe/Oslo") > NOW, "6:30 pm"),
        (lambda text: parse_budget("tokens", text, "UTC").limit >= 1, "1.5m/month"),
        (lambda text: max(read_hours(text)) <= 1440, "08:00-22:00"),
        (lambda text: len(check_cron(text).split()) in (5, 6), "*/5 0-30/2 9 L 1,2 1#2"),
    ],
)
def test_damaged_text_is_understood_or_refused(read, example):
    rng, refused = random.Random(5), 0
    for _ in range(400):
        letters = list(example)
        for _ in range(rng.randint(1, 3)):
            at = rng.randrange(len(letters))
            letters[at] = rng.choice(["", letters[at] * 2, *"09 -=*/:.,#L\"'\n\0²٣é\ud800"])
        try:
            assert read("".join(letters)), letters
        except UsageError:
            refused += 1
    assert 0 < refused < 400
