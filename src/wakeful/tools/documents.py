"""Turning bytes into text, for watches, `fetch` and `read_file`: plain text, pages, feeds and PDFs.

Everything here blocks, so call it in a thread. Each library is imported by the format that uses it.
"""

from __future__ import annotations

import codecs
import io
import re
import unicodedata
from contextlib import suppress
from datetime import datetime
from typing import Any, Literal, NamedTuple
from urllib.parse import urljoin

from wakeful.core.codec import well_formed
from wakeful.core.errors import describe_error
from wakeful.core.files import encoding_of
from wakeful.tools.base import ToolError

LARGEST = 10_000_000  # bytes of a page, feed or PDF
_MOST_ELEMENTS = 100_000  # of a page
_MOST_ENTRIES = 10_000
_MOST_PDF_PAGES = 500
_LARGEST_PDF_STREAM = 4_000_000  # bytes, unpacked
_MOST_PDF_OPERATORS = 1_000_000

# With more to choose from, the library takes short Western text for Cyrillic or Urdu.
_LEGACY = ["cp1252", "cp932", "gb18030"]
# What browsers take these names to mean.
_SUPERSETS = {"ascii": "cp1252", "iso8859-1": "cp1252", "shift_jis": "cp932", "gb2312": "gb18030"}
_FEED_ROOT = re.compile(
    r"(?>\s|<\?.*?\?>|<!--.*?-->|<!DOCTYPE[^>]*>)*+<(rss[\s>]|feed\s|rdf:RDF[^>]*purl\.org/rss)",
    re.DOTALL,
)
_CHARSET = rb"""\s*=\s*["']?(?!utf-?16)([\w-]+)"""  # if this can be read, it is not UTF-16
_DECLARATIONS = {
    "page": re.compile(rb"<(?:meta[^<>]*?charset|\?xml[^<>]*?encoding)" + _CHARSET, re.IGNORECASE),
    "feed": re.compile(rb"\A\s*<\?xml[^<>]*?encoding" + _CHARSET),
}
_LONG_ENTITY = re.compile(rb"<!ENTITY[^>]{200}")
_HIDING_STYLE = re.compile(r"(^|;)\s*(display\s*:\s*none|visibility\s*:\s*hidden)", re.IGNORECASE)
_BLOCKS = ("table", "caption", "tr", "section", "dl", "dt", "dd", "details", "summary", "option")


class DocumentError(ToolError):
    """A document has no text to give, or is over a limit."""


class Document(NamedTuple):
    """Bytes, with what their source says about them."""

    data: bytes
    media_type: str = ""
    charset: str | None = None
    url: str = ""  # where relative links start

    @property
    def format(self) -> Literal["pdf", "feed", "page", "text"]:
        if self.data.startswith(b"%PDF-"):
            return "pdf"
        if _FEED_ROOT.match(decode_part(self.data[:4096], self.data)):
            return "feed"
        return "page" if "html" in self.media_type else "text"


class Entry(NamedTuple):
    """One entry of a feed. A field that the feed leaves out is empty."""

    id: str
    title: str
    link: str
    date: str  # YYYY-MM-DD HH:MM UTC
    summary: str

    @property
    def heading(self) -> str:
        """The entry's title, date and link, as an item of a list."""
        title = (self.title or "(no title)") + (f" ({self.date})" if self.date else "")
        return f"- {title}\n  {self.link}".rstrip()


class Feed(NamedTuple):
    title: str
    entries: list[Entry]


def to_text(document: Document, *, links: bool = True) -> str:
    """Return the text that a person would see, or raise DocumentError.

    With `links`, a page's links keep their addresses.
    """
    match document.format:
        case "pdf":
            return _pdf_text(document.data)
        case "feed":
            feed = read_feed(document)
            listed = (f"{each.heading}\n  {each.summary}".rstrip() for each in feed.entries)
            return "\n".join([feed.title, *listed]).strip()
        case "page":
            return _page_text(_markup(document, "page"), document.url if links else "")
        case "text":
            if "\0" in (text := decode(document.data, document.charset)):
                kind = f": it is {document.media_type}" if document.media_type else ""
                raise DocumentError(f"It is not text{kind}.")
            return text


def decode(data: bytes, charset: str | None = None) -> str:
    """Return the bytes as text with plain newlines. An invalid byte stays as `\\xNN`."""
    return _plain(data.decode(encoding_for(data, charset), "backslashreplace"))


def decode_part(part: bytes, start: bytes) -> str:
    """Return a part of a Unicode text that begins with `start`, and is too large to decode."""
    return _plain(part.decode(encoding_of(start[:4]), "replace"))


def encoding_for(data: bytes, charset: str | None = None) -> str:
    """Return the encoding of a whole text: its byte order mark's, the declared one, or a guess."""
    from charset_normalizer import from_bytes
    from charset_normalizer.utils import any_specified_encoding

    if (unicode := encoding_of(data)) != "utf-8" or data.startswith(codecs.BOM_UTF8):
        return unicode
    with suppress(LookupError, ValueError):  # a name that is no text encoding declares nothing
        b"    ".decode(name := codecs.lookup(charset or "").name, "backslashreplace")
        return _SUPERSETS.get(name, name)
    if is_mostly_utf8(data):  # the library can take even valid UTF-8, such as "✅ ok", for cp1252
        return "utf-8"
    named = any_specified_encoding(data)  # such as `coding: koi8-r`
    candidates = [named] if named and not named.startswith("utf") else _LEGACY
    best = from_bytes(data, cp_isolation=candidates).best()
    return best.encoding if best else "cp1252"


def is_mostly_utf8(data: bytes) -> bool:
    """Return whether the data has no more stray bytes than UTF-8 characters outside ASCII."""
    valid = data.decode("utf-8", "ignore")
    return len(data) - len(valid.encode()) <= len(valid) - len(valid.encode("ascii", "ignore"))


def read_feed(document: Document) -> Feed:
    """Return the entries of an RSS or Atom feed, in the feed's order, or raise DocumentError."""
    import feedparser  # type: ignore[import-untyped]

    data = _markup(document, "feed").lstrip().encode()
    if _LONG_ENTITY.search(data):
        raise DocumentError("The feed declares an entity over the limit of 200 characters.")
    try:
        parsed = feedparser.parse(
            io.BytesIO(data),  # it would take bare bytes for the name of a file
            response_headers={"content-type": "application/xml; charset=utf-8"},
            sanitize_html=False,
            resolve_relative_uris=False,
        )
    except Exception as error:  # on bad input it raises errors of many kinds
        raise DocumentError(f"The feed cannot be read ({describe_error(error)}).") from error
    if not parsed.get("version"):
        raise DocumentError("It is not an RSS or Atom feed.")
    if len(parsed.entries) > _MOST_ENTRIES:
        raise DocumentError(f"The feed is over the limit of {_MOST_ENTRIES:,} entries.")
    return Feed(_field(parsed.feed, "title"), [_entry(e, document.url) for e in parsed.entries])


def _markup(document: Document, what: str) -> str:
    """Return the source of a page or a feed, in the encoding that its server or it declares."""
    _refuse_large(document.data, what)
    declared = _DECLARATIONS[what].search(document.data)
    charset = document.charset or (declared[1].decode() if declared else None)
    return unicodedata.normalize("NFC", decode(document.data, charset))


def _entry(parsed: Any, url: str) -> Entry:
    link, date = str(parsed.get("link") or "").strip(), ""
    if parsed.get("guidislink") and link == parsed.get("id") and not link.startswith("http"):
        link = ""
    if not link and parsed.get("enclosures"):
        link = parsed.enclosures[0].get("href", "")
    with suppress(ValueError):  # a malformed address is shown as it is written
        link = link and urljoin(url, link)
    if time := parsed.get("published_parsed") or dict(parsed).get("updated_parsed"):
        with suppress(ValueError):  # 0000-00-00 stands for no date, and is parsed as the year -1
            date = f"{datetime(*time[:5]):%Y-%m-%d %H:%M} UTC"
    title, summary = _field(parsed, "title"), _field(parsed, "summary")
    return Entry(str(parsed.get("id") or "").strip(), title, link, date, summary)


def _field(parsed: Any, name: str) -> str:
    """Return a title or a summary as one line of text."""
    text = well_formed(parsed.get(name) or "")
    detail = parsed.get(f"{name}_detail") or (parsed.get("content") or [{}])[0]
    if "html" in detail.get("type", "") and re.search("[<&]", text):
        text = _page_text(text, "")
    return " ".join(text.split())


def _page_text(html: str, url: str) -> str:
    """Return a page's title and visible text. With a `url`, links keep their addresses."""
    from inscriptis.css_profiles import RELAXED_CSS_PROFILE, STRICT_CSS_PROFILE
    from inscriptis.html_engine import Inscriptis
    from inscriptis.model.config import ParserConfig
    from lxml.html import HTMLParser, document_fromstring  # type: ignore[import-untyped]

    # A browser shows what follows the closing tags, and the parser would drop it.
    html = re.sub(r"</(?:html|body)\s*>", "", html, flags=re.IGNORECASE)
    parser = HTMLParser(encoding="utf-8", huge_tree=True)
    page = document_fromstring(f"<html>{html}".encode(), parser)
    if page.xpath("count(//*)") > _MOST_ELEMENTS:
        raise DocumentError(f"The page is over the limit of {_MOST_ELEMENTS:,} elements.")
    title = " ".join(page.xpath("string((//title[not(ancestor::svg)])[1])").split())
    if url:
        page.make_links_absolute(url, handle_failures="ignore")
    _simplify(page)
    css = RELAXED_CSS_PROFILE | {"div": STRICT_CSS_PROFILE["div"]}  # which is not indented
    try:
        text = Inscriptis(page, ParserConfig(css, display_links=bool(url))).get_text()
    except RecursionError:
        raise DocumentError("The page's elements are nested too deeply.") from None
    return f"{title}\n{text.strip()}".strip()


def _simplify(page: Any) -> None:
    """Mark what is hidden, and take out the layout.

    Aligned columns and margins would turn one changed cell into a change of every row, and can
    make a small page's text enormous.
    """
    for element in page.xpath("//body//*"):
        style = element.attrib.pop("style", "")
        if element.tag == "template" or "hidden" in element.attrib or _HIDING_STYLE.search(style):
            element.set("style", "display:none")
        if element.tag in _BLOCKS:
            element.tag = "div"
        elif element.tag in ("td", "th"):
            element.tag = "cell"  # an unknown element is inline
            element.tail = " " if element.getnext() is None else " | "
    for element in page.xpath("/html | //body"):  # a page that its script will reveal
        element.attrib.pop("style", None)


def _pdf_text(data: bytes) -> str:
    import pypdf
    from pypdf.errors import FileNotDecryptedError, LimitReachedError

    _refuse_large(data, "PDF")
    unpackers = ("zlib", "lzw", "run_length", "brotli", "array_based_stream")
    limits = {f"{each}_maximum_output_length": _LARGEST_PDF_STREAM for each in unpackers}
    try:
        with pypdf.apply_configuration(None, **limits):
            text = _text_of_pages(pypdf.PdfReader(io.BytesIO(data)).pages)
    except DocumentError:
        raise
    except FileNotDecryptedError:
        raise DocumentError("The PDF needs a password.") from None
    except LimitReachedError as error:
        limit = f"such as {_LARGEST_PDF_STREAM / 1e6:g} MB for a stream when unpacked"
        raise DocumentError(f"The PDF is over a limit, {limit}: {error}") from error
    except Exception as error:  # on a damaged file it raises errors of many kinds
        raise DocumentError(f"The PDF cannot be read ({describe_error(error)}).") from error
    if not text:
        raise DocumentError("The PDF has no text. It may be a scan.")
    return _plain(text).replace("\0", "")


def _text_of_pages(pages: Any) -> str:
    if len(pages) > _MOST_PDF_PAGES:
        raise DocumentError(f"The PDF is over the limit of {_MOST_PDF_PAGES} pages.")
    unpacked = operators = 0
    for page in pages:  # unpacking is quick and extracting is slow, so this is checked first
        if (contents := page.get_contents()) is not None:
            unpacked += len(contents.get_data())
        if unpacked > LARGEST:
            raise DocumentError(f"The PDF's pages unpack to over the limit of {_in_mb(LARGEST)}.")

    def count(*_: object) -> None:  # a page can draw the same form thousands of times
        nonlocal operators
        if (operators := operators + 1) > _MOST_PDF_OPERATORS:
            raise DocumentError(f"The PDF is over the limit of {_MOST_PDF_OPERATORS:,} operators.")

    texts = [page.extract_text(visitor_operand_before=count).strip() for page in pages]
    count()  # pypdf only logs an error that is raised inside a form
    return "\n\n".join(filter(None, texts))


def _refuse_large(data: bytes, what: str) -> None:
    if len(data) > LARGEST:
        raise DocumentError(f"The {what} is over the limit of {_in_mb(LARGEST)}.")


def _in_mb(size: int) -> str:
    return f"{size / 1e6:g} MB"


def _plain(text: str) -> str:
    return well_formed(text).removeprefix("\ufeff").replace("\r\n", "\n")
