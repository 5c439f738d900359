"""What `fetch` and `read_file` make of pages, feeds, PDFs and encodings."""

import pytest

from tests.support.documents import Site, atom, pdf, rss
from tests.support.proxies import set_proxies
from wakeful.core.workspace import Workspace
from wakeful.tools.base import ToolContext, ToolError
from wakeful.tools.builtin import builtin_tools
from wakeful.tools.fetch import fetch


@pytest.fixture
def fetched(monkeypatch):
    set_proxies(monkeypatch)
    with Site() as site:

        async def get(body, kind="text/html"):
            site.pages["/"], site.headers["Content-Type"] = body, kind
            return (await fetch(site.url, [site.host])).replace(site.url, "")

        yield get


@pytest.fixture
def call(tmp_path, home):
    (tmp_path / "work").mkdir()
    tools = {each.name: each for each in builtin_tools(Workspace(tmp_path / "work"), home=home)}

    async def run(tool, path, data=None, **more):
        if data is not None:
            (tmp_path / "work" / path).write_bytes(data)
        return (await tools[tool].call({"path": path, **more}, ToolContext())).text

    return run


@pytest.mark.parametrize(
    ("html", "text"),
    [
        ("<p>call AT&T", "call AT&T"),
        ("<p>cafe\u0301", "café"),
        ("<meta charset=windows-1251><p>Привет".encode("cp1251"), "Привет"),
        ("<meta charset='shift_jis'><p>日本語".encode("shift_jis"), "日本語"),
        ('<meta content="text/html; charset=ISO-8859-1">Blå “x”'.encode("cp1252"), "Blå “x”"),
        ("<meta charset=utf-8><p>Blå".encode("utf-16"), "Blå"),
        ("<meta charset=nonsense><p>5 €", "5 €"),
        ("<?xml version='1.0' encoding='utf-8'?><html><body>a</body></html><p>b", "a\nb"),
        ("<p hidden>a<p style='color:red; display: none !important'>b<p>c<template>d", "c"),
        ("<body style='display:none'><svg><title>icon</title></svg>a", "a"),
        ("<table><tr><th>a<th>b<tr><td>long cell<td>2</table>", "a | b\nlong cell | 2"),
        ("<font>" * 400 + "deep", "deep"),
        ("", "HTTP 200, with no text."),
    ],
    ids=lambda value: ascii(value)[:30],
)
async def test_a_page_is_fetched_as_a_person_sees_it(fetched, html, text):
    assert (await fetched(html)).replace("\n\n", "\n") == text


@pytest.mark.parametrize("kind", ["application/rss+xml", "text/xml", "text/html"])
async def test_a_feed_is_fetched_as_a_list_of_entries(fetched, kind):
    feed = rss("one", summary="&lt;p&gt;Blå &amp;amp; &lt;b&gt;grå&lt;/b&gt;")
    assert await fetched(feed, kind) == "News\n- one\n  /one\n  Blå & grå"
    assert await fetched(atom("a", "b").encode("utf-16"), kind) == "Blog\n- b\n- a"


async def test_a_feed_is_decoded_as_it_declares_and_not_as_an_entry_does(fetched):
    feed = rss("Привет", summary="<![CDATA[<meta charset=latin1>]]>")
    declared = f"\n<?xml version='1.0' encoding='koi8-r'?>{feed}".encode("koi8-r")
    for body in (feed, declared):
        assert (await fetched(body, "text/xml")).startswith("News\n- Привет\n")


@pytest.mark.parametrize("date", ["0000-00-00 00:00:00", "0000-00-00T00:00:00Z"])
async def test_an_entry_with_an_impossible_date_is_listed_without_it(fetched, date):
    feed = rss("one").replace("<item>", f"<item><pubDate>{date}</pubDate>")
    assert date in feed
    assert (await fetched(feed, "text/xml")).startswith("News\n- one\n")


async def test_other_xml_is_fetched_as_it_is(fetched):
    assert await fetched("<feedback>a</feedback>", "text/xml") == "<feedback>a</feedback>"


async def test_a_pdf_is_text_whatever_it_is_called(fetched, call):
    assert await fetched(pdf("Total: 42"), "application/octet-stream") == "Total: 42"
    assert await call("read_file", "bill", pdf("Total", pages=2)) == "Total\n\nTotal"
    assert await call("read_file", "bill", offset=3) == "Total"


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: pdf("a", padding=20_000_000), "4 MB for a stream"),
        (lambda: pdf("a", pages=400, padding=3_000_000), "unpack to over the limit of 10 MB"),
        (lambda: pdf("a", pages=501), "limit of 500 pages"),
        (lambda: pdf("a") + b" " * 10_000_000, "PDF is over the limit of 10 MB"),
        (lambda: pdf(""), "no text. It may be a scan"),
        (lambda: pdf("a")[:100], "PDF cannot be read"),
        (lambda: "<p>a" * 3_000_000, "page is over the limit of 10 MB"),
        (lambda: "<p>a" * 100_001, "limit of 100,000 elements"),
        (lambda: "<div>" * 3000, "nested too deeply"),
        (lambda: rss("a") + f"<!ENTITY a '{'x' * 999}'>", "entity over the limit"),
    ],
)
async def test_a_document_that_cannot_be_read_is_refused_with_the_cause(fetched, make, cause):
    with pytest.raises(ToolError, match=cause):
        await fetched(make())


async def test_read_file_gives_html_and_xml_as_they_are_so_that_they_can_be_edited(call):
    html = "<meta charset=windows-1251>\n<p>Привет, <b>мир</b>\n"
    assert await call("read_file", "a.html", html.encode("cp1251")) == html
    await call("edit_file", "a.html", old_text="<b>мир</b>", new_text="всем")
    assert (await call("read_file", "a.html")).endswith("<p>Привет, всем\n")
    assert await call("read_file", "feed.xml", atom("a").encode()) == atom("a")
    assert await call("read_file", "saved.atom", atom("a").encode()) == "Blog\n- a"


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        *((text, "utf-8") for text in ("5 €", "✅ ok", "├── a\n└── b\n", "°C", "🚀🚀", "½ ¼")),
        ("open(f, encoding='cp1251')  # é", "utf-8"),
        ("café crème", "cp1252"),
        ("Preis: 5 € für Müller", "cp1252"),
        ("hello wörld\n", "utf-16-le"),
        ("Größe: 3 µm ±1 °C", "cp1252"),
        ("サーバーは正常に動作しています", "shift_jis"),
        ("服务器运行正常 没有发现问题", "gb18030"),
    ],
)
async def test_text_that_declares_no_encoding_is_read_rightly(call, fetched, text, encoding):
    assert await call("read_file", "notes", text.encode(encoding)) == text
    assert await fetched(text.encode(encoding), "text/plain") == text
