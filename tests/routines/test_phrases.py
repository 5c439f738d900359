import random
import re
import shlex
from datetime import datetime
from itertools import islice
from zoneinfo import ZoneInfo

import pytest

from tests.routines.phrases import PROMPTS, REFUSED, UNDERSTOOD
from tests.support.presets import NOW, spec_from
from wakeful.core.errors import UsageError
from wakeful.routines import transitions
from wakeful.routines.cron_words import cron_notes, describe_cron
from wakeful.routines.resolve import check_schedule
from wakeful.routines.schedule import times_from
from wakeful.routines.splitting import swallowed_schedule
from wakeful.routines.syntax import parse_routine, split_words


def from_a_shell(kind, text):
    text, _, active = text.partition(" --active ")
    words = [each.replace("\0", "'") for each in shlex.split(text.replace("'", "\0"))]
    options, rest = split_words(kind, words, {})
    return options | {"prompt": " ".join(rest), "active": active or None}


def understand(read, line):
    kind, _, text = line.partition(" ")
    options = read(kind, text)
    spec = spec_from(kind, options, zone="Europe/Oslo")
    check_schedule(spec.schedule)
    if complaint := swallowed_schedule(kind, options):
        raise UsageError(complaint)
    return spec, times_from(spec.schedule, transitions.create(spec, NOW).next_at)


def instant(text):
    moment = datetime.fromisoformat(text if text[4] == "-" else f"2026-{text}")
    return moment.replace(tzinfo=moment.tzinfo or ZoneInfo("Europe/Oslo")).timestamp()


both_ways = pytest.mark.parametrize("read", [from_a_shell, parse_routine])


@both_ways
@pytest.mark.parametrize("row", UNDERSTOOD, ids=lambda row: row[0])
def test_a_phrase_gives_the_right_instants_and_leaves_the_prompt(read, row):
    line, times, prompt = (*row, "call the bank")[:3]
    spec, coming = understand(read, line)
    wanted = [instant(each) for each in times.split(", ")]
    assert (list(islice(coming, len(wanted))), spec.prompt) == (wanted, prompt)


@both_ways
@pytest.mark.parametrize(("line", "cause"), REFUSED)
def test_a_phrase_with_no_one_meaning_is_refused_with_its_cause(read, line, cause):
    with pytest.raises(UsageError, match=cause):
        understand(read, line)


@both_ways
@pytest.mark.parametrize("quote", ["", '"'])
@pytest.mark.parametrize("prompt", PROMPTS)
def test_an_ordinary_prompt_stays_a_prompt(read, quote, prompt):
    spec, _ = understand(read, f"loop {quote}{prompt}{quote}")
    assert (spec.prompt, spec.schedule.mode) == (prompt, "paced")


def test_shuffled_time_words_are_understood_or_refused():
    words = sorted({word for row in UNDERSTOOD + REFUSED for word in row[0].split()[1:]})
    words = [word for word in words if '"' not in word and not word.startswith("--")]
    rng, refused = random.Random(15), 0
    for _ in range(600):
        line = rng.choice(UNDERSTOOD)[0].replace('"', "").split()
        for _ in range(rng.randint(1, 2)):
            at = rng.randint(1, len(line) - 1)
            line[at : at + rng.randint(0, 1)] = [rng.choice(words)]
        try:
            assert next(understand(parse_routine, " ".join(line))[1]) >= NOW, line
        except UsageError:
            refused += 1
    assert 0 < refused < 600


@pytest.mark.parametrize(
    ("expression", "words"),
    [
        ("0 7 * * Mon-Fri", "weekdays at 07:00"),
        ("@daily", "every day at 00:00"),
        ("30 9,17 * * 7", "every Sunday at 09:30 and 17:30"),
        ("0 9 * * Fri-Mon", "every Monday and Friday to Sunday at 09:00"),
        ("*/30 8-18 * * 1-5", "every 30 minutes from 08:00 to 18:30, weekdays"),
        ("*/90 * * * *", "every hour"),
        ("*/45 * * * *", "every hour at :00 and :45"),
        ("15 */2 * * *", "every 2 hours at :15"),
        ("0 */5 * * *", "every day at 00:00, 05:00, 10:00, 15:00 and 20:00"),
        ("*/10 * * * * *", "every 10 seconds"),
        ("0 9 1,L * *", "on the 1st and last day of every month at 09:00"),
        ("0 9 * * 5L", "on the last Friday of every month at 09:00"),
        ("0 9 24 12 *", "on the 24th of December at 09:00"),
        ("0 9 1 * Mon", "every Monday and on the 1st of every month at 09:00"),
        ("0 9 1-31 * Mon", "every day at 09:00"),
        ("0 16 */2 * sat", "every Saturday, but only on the odd days of every month, at 16:00"),
    ],
)
def test_a_cron_expression_is_worded_by_what_it_matches(expression, words):
    assert describe_cron(expression) == words


@pytest.mark.parametrize(
    ("expression", "note"),
    [
        ("*/90 * * * *", "not every 90 minutes.*runs every hour"),
        ("0 */5 * * *", "not every 5 hours"),
        ("0 16 */2 * sat", "Both day fields must match"),
        ("0 9 1 * Mon", "either day field"),
        ("0 9 31 * *", "without a 31st"),
        ("*/15 8-18 * * Mon-Fri", r"\A\Z"),
    ],
)
def test_a_cron_expression_that_misleads_gets_a_note(expression, note):
    assert re.search(note, " ".join(cron_notes(expression)))
