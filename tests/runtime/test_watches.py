"""Watches of pages, feeds and large sources. Only this file's loopback site is connected to."""

import os
import re
import signal
import sqlite3
import subprocess
import sys
from collections import Counter
from contextlib import closing
from itertools import count
from pathlib import Path

import pytest

from tests.support.documents import Site, atom, pdf, rss
from tests.support.provider import Provider, Say
from tests.support.proxies import set_proxies
from tests.support.runtimes import BROKEN, outcomes, scripted, serving
from tests.support.shell import Child, eventually, wakeful
from wakeful import Heartbeat, Loop, UsageError
from wakeful.testing import VirtualClock

pytestmark = pytest.mark.slow


@pytest.fixture
def site(monkeypatch):
    set_proxies(monkeypatch)
    with Site() as site:
        yield site


def prompts(agent):
    return [request.messages[-1].text for request in agent.model.requests]


def entries(prompt):
    return re.findall(r"^- (e\w+)", prompt, re.MULTILINE)


async def watched(clock, watch, *changes, replies="noted", every="1h"):
    """Return the prompts of a loop that polls at once, and again after each change."""
    agent = scripted(replies)
    async with serving(agent, clock) as runtime:
        await runtime.add(Loop("explain", every=every, fixed_rate=True, watch=watch, name="x"))
        await clock.advance()
        for change in changes:
            change()
            await clock.advance(every)
    return prompts(agent)


def showing(site, *bodies, path="/"):
    """Serve the first body, and return the changes that serve each of the others."""
    site.pages[path] = bodies[0]
    return [lambda body=body: site.pages.update({path: body}) for body in bodies[1:]]


# Pages


async def test_a_day_of_a_page_whose_tokens_always_change_and_words_twice_is_three_calls(
    clock, site
):
    loads, words = count(), iter(["In stock"] * 8 + ["Two left"] * 8 + ["Sold out"] * 8)

    def page():
        token = f"token{next(loads)}"
        return (
            f"<head><meta name=csrf content={token}><style>{'p{color:red}' * 1100}</style>"
            f"<script nonce={token}>go('{token}')</script></head><!-- {token} -->"
            f"<form><input type=hidden value={token}></form><div hidden>{token}</div>"
            f"<img src=/pixel?{token}><p>{next(words)}. <a href=/buy?s={token}>Buy</a>"
        )

    site.pages["/"] = page
    agent = scripted("noted")
    async with serving(agent, clock) as runtime:
        await runtime.add(Loop("explain", every="1h", watch=site.url))
        await clock.advance("23h59m")
    first, second, third = prompts(agent)
    assert len(site.statuses) == 24
    assert "First output:\nIn stock. Buy\n" in first
    assert "-In stock. Buy\n+Two left. Buy" in second
    assert "+Sold out. Buy" in third
    assert not re.search("token|color", first + second + third)


@pytest.mark.parametrize("header", ["ETag", "Last-Modified"])
async def test_requests_are_conditional_and_a_failed_tick_loses_no_change(clock, site, header):
    def publish(day):
        site.pages["/"], site.headers[header] = f"day {day}", f"{day} Jan 2020 00:00:00 GMT"

    publish(10)
    changes = [list, lambda: publish(11), list, list]
    seen = await watched(clock, site.url, *changes, replies=["noted", BROKEN, "noted"])
    assert site.statuses == [200, 304, 200, 200, 304]
    assert ["+day 11" in each for each in seen] == [False, True, True]


async def test_a_page_that_goes_down_and_comes_back_has_changed_twice(clock, site):
    site.headers["ETag"] = "same"
    _, down, back = await watched(clock, site.url, *showing(site, "up", 503, 503, "up", "up"))
    assert "+HTTP 503" in down and "+up" in back


async def test_a_watched_pdf_counts_by_its_text(clock, tmp_path):
    (path := tmp_path / "prices").write_bytes(pdf("Tea 3"))
    versions = [pdf("Tea 3", padding=9), pdf("Tea 4")]
    changes = [lambda each=each: path.write_bytes(each) for each in versions]
    _, second = await watched(clock, path, *changes)
    assert "-Tea 3\n+Tea 4" in second


# Large sources, and encodings


@pytest.mark.parametrize(
    ("kind", "half"),
    [
        *((kind, 700_000) for kind in ("command", "url", "file", "callable")),
        *((kind, 5_600_000) for kind in ("command", "page")),
    ],
)
async def test_a_change_in_the_middle_of_a_large_source_counts(clock, site, tmp_path, kind, half):
    path = tmp_path / "large"

    def write(middle):
        path.write_bytes(b"x" * half + middle + b"y" * half)

    write(b"a")
    site.pages["/"] = path.read_bytes
    site.headers["Content-Type"] = "text/html" if kind == "page" else "text/plain"
    sources = {"command": f"cat {path}", "file": path, "callable": lambda: path.read_text()}
    _, second = await watched(clock, sources.get(kind, site.url), list, lambda: write(b"b"))
    assert "checksum" in second and len(second) < 9000


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-8-sig"])
@pytest.mark.parametrize("source", ["cat {}", "file:{}"])
async def test_a_change_of_one_accent_is_seen_in_any_encoding(clock, tmp_path, source, encoding):
    (path := tmp_path / "menu").write_text("un café\n", encoding, newline="\r\n")
    _, second = await watched(
        clock, source.format(path), lambda: path.write_text("un cafè\n", encoding, newline="\r\n")
    )
    assert "-un café\n+un cafè" in second


async def test_a_change_of_bytes_that_are_no_text_counts(clock, tmp_path):
    (path := tmp_path / "image").write_bytes(b"\x89PNG\0\0\x81")
    first, _ = await watched(clock, path, list, lambda: path.write_bytes(b"\x89PNG\0\0\x8d"))
    assert "It is not text" in first


# Several sources


async def test_of_several_sources_the_one_that_changed_is_named(clock, tmp_path):
    (path := tmp_path / "queue").write_text("1")
    sources = [path, lambda: "same", lambda: "other", "echo steady"]
    first, second = await watched(clock, sources, list, lambda: path.write_text("2"))
    assert all(word in first for word in ("same", "other", "## echo steady\nFirst output"))
    assert "queue\nChanges (- before, + now):\n-1\n+2" in second
    assert second.count("Unchanged.") == 3


async def test_a_list_of_one_source_is_the_same_routine_as_that_source(clock):
    async with serving(scripted("noted"), clock) as runtime:
        watches = ["true", ["true"], ["true", "date"], ["true", "pwd"]]
        names = [(await runtime.add(Heartbeat(watch=each))).name for each in watches]
    assert names[0] == names[1] and len(set(names)) == 3


@pytest.mark.parametrize("watch", ["feed:", "feed:example.com/rss", ["ls", ""], ["ls"] * 51])
def test_a_bad_source_is_refused(watch):
    with pytest.raises(UsageError, match="Bad `watch`"):
        Heartbeat(watch=watch)


@pytest.mark.parametrize(("kind", "ticks"), [("text/plain", 0), ("text/html", 1)])
async def test_a_released_baseline_causes_at_most_one_tick(clock, site, tmp_path, kind, ticks):
    site.pages["/"], site.headers["Content-Type"] = "<p>up", kind
    agent, db = scripted("noted"), tmp_path / "old.db"
    async with serving(agent, clock, db=db) as runtime:
        await runtime.add(Heartbeat(watch=site.url, name="x"))
    with closing(sqlite3.connect(db)) as connection, connection:
        connection.execute("""INSERT INTO baselines VALUES ('x', '"<p>up"')""")
    async with serving(agent, clock, db=db):
        await clock.advance("2h")
    assert ["First output:\nup" in each for each in prompts(agent)] == [True] * ticks


# Feeds


async def digest_feeds(url, clock, span, *, killed_at_call=None):
    """Run a routine that reports the new entries, and of whose ticks every fourth fails."""
    calls = count(1)

    def reply(request):
        if (call := next(calls)) == killed_at_call:
            os.kill(os.getpid(), signal.SIGKILL)
        return BROKEN if call % 4 == 0 else " ".join(entries(request.messages[-1].text))

    feeds = [f"feed:{url}/news", f"feed:{url}/blog"]
    async with serving(scripted(reply), clock) as runtime:
        await runtime.add(Loop("list them", every="12h", fixed_rate=True, watch=feeds, name="x"))
        await clock.advance(span)
        return [each.text for each in await runtime.reports() if each.kind == "result"]


async def test_a_week_of_two_feeds_mentions_each_entry_once_across_a_kill(site):
    news, blog, polls = [], [], count()

    def publish():
        if (poll := next(polls)) < 12:
            news.extend([f"en{poll}", f"en{poll}b", f"en{poll}c"] * (poll % 3 != 1))
            blog.extend([f"eb{poll}"] * (poll % 2))
        return rss(*news[-4:])

    site.pages = {"/news": publish, "/blog": lambda: atom(*blog[-3:])}
    first_days = (
        f"import asyncio, {__name__} as this; clock = this.VirtualClock('2026-01-05T09:00Z');"
        f"asyncio.run(this.digest_feeds({site.url!r}, clock, '3d', killed_at_call=6))"
    )
    killed = subprocess.run([sys.executable, "-c", first_days], cwd=Path(__file__).parents[2])
    assert killed.returncode == -signal.SIGKILL
    reports = await digest_feeds(site.url, VirtualClock("2026-01-08T10:00Z"), "5d")
    assert len(news + blog) == 30
    assert Counter(" ".join(reports).split()) == Counter(news + blog)


def test_two_feeds_mention_each_entry_once_across_a_kill(site):
    site.pages = {"/news": rss("e1"), "/blog": atom("e2")}
    flags = [f"--watch=feed:{site.url}/news", f"--watch=feed:{site.url}/blog", "--times=2"]
    with Provider([Say("Hm", then="hang"), "First digest.", "Second digest."]) as provider:
        env = provider.env(WAKEFUL_MIN_INTERVAL="1s", WAKEFUL_LEASE="1s")
        command = ["loop", "1s", "Digest", *flags, "--name=x", "--model=openai:test"]
        with Child(*command, env=env):  # it gets SIGKILL when the block ends
            eventually(lambda: provider.requests)
        site.pages = {"/news": rss("e3"), "/blog": atom("e2", "e4")}
        ran = wakeful(*command, env=env)
    assert ran.code == 0, ran
    cut_short, resumed, last = (
        re.findall(r"- (e\d)", str(each["messages"])) for each in provider.requests
    )
    assert cut_short == resumed == ["e1", "e2"]
    assert last == ["e1", "e2", "e3", "e4"]  # the history, and then what is new


async def test_an_entry_is_offered_until_a_tick_succeeds_though_the_feed_drops_it(clock, site):
    changes = showing(site, rss("e1"), rss("e2"), rss("e2"))
    seen = await watched(clock, f"feed:{site.url}", *changes, replies=[BROKEN, "noted"])
    assert list(map(entries, seen)) == [["e1"], ["e1", "e2"]]


async def test_an_unmodified_feed_still_offers_what_waits(clock, site):
    site.pages["/"], site.headers["ETag"] = rss("e1"), "1"
    seen = await watched(clock, f"feed:{site.url}", list, list, replies=[BROKEN, "noted"])
    assert (list(map(entries, seen)), site.statuses) == ([["e1"], ["e1"]], [200, 304, 304])


@pytest.mark.parametrize("ids", [True, False])
async def test_an_outage_an_empty_feed_and_an_edit_are_no_news(clock, site, ids):
    edited = rss("e2", "e1", summary="3 comments", ids=ids)
    bodies = [rss("e1", "e2", ids=ids), 503, "<p>Log in", "", rss(), edited, rss("e3", ids=ids)]
    seen = await watched(clock, f"feed:{site.url}", *showing(site, *bodies, edited))
    assert list(map(entries, seen)) == [["e1", "e2"], ["e3"]]


async def test_a_feed_that_stays_down_for_a_day_is_mentioned_once(clock, site):
    changes = showing(site, rss("e1"), *[500] * 6)
    _, outage = await watched(clock, f"feed:{site.url}", *changes, every="12h")
    assert "unreadable since" in outage and "HTTP 500" in outage


async def test_an_address_that_never_was_a_feed_fails_the_tick_or_is_mentioned(clock, site):
    site.pages = {"/": "<p>Welcome", "/rss": rss()}
    agent = scripted("noted")
    async with serving(agent, clock) as runtime:
        await runtime.add(Heartbeat(watch=f"feed:{site.url}", name="x"))
        await runtime.add(Heartbeat(watch=[f"feed:{site.url}", f"feed:{site.url}/rss"], name="y"))
        await clock.advance("1h")
        assert "not an RSS or Atom feed" in (await runtime.log("x"))[0].detail
        assert await outcomes(runtime, "y") == ["reported", "skipped"]
    (prompt,) = prompts(agent)
    assert "not an RSS or Atom feed" in prompt


async def test_the_first_poll_offers_the_newest_fifty_and_a_flood_comes_in_parts(clock, site):
    titles = [f"e{n}" for n in range(660)]
    flood = rss(*titles, summary="word " * 80)
    seen = await watched(clock, f"feed:{site.url}", *showing(site, rss(*titles[:60]), *[flood] * 3))
    assert "Left out for good: 10 older items" in seen[0]
    assert [title for each in seen for title in entries(each)] == titles[10:]
    assert len(seen) == 3 and max(map(len, seen)) < 17_000


async def test_adding_a_feed_does_not_repeat_the_others(clock, site):
    site.pages = {"/a": rss("e1"), "/b": rss("e2")}
    agent, feeds = scripted("noted"), [f"feed:{site.url}/a", f"feed:{site.url}/b"]
    async with serving(agent, clock) as runtime:
        for watch in (feeds[0], feeds):
            await runtime.add(Heartbeat(watch=watch, name="x"))
            await clock.advance("1h")
    assert list(map(entries, prompts(agent))) == [["e1"], ["e2"]]
