"""The manual's pages, parsed as a Markdown renderer would."""

import re
from functools import cache
from pathlib import Path
from typing import NamedTuple

import pytest
from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


class Block(NamedTuple):
    page: str
    line: int
    text: str
    marker: str  # the HTML comment just before it, such as "not run: it needs a GPU"


@cache
def tokens(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text(encoding="utf-8"))


def inline(page):
    return [child for token in tokens(page) for child in token.children or ()]


def blocks(*languages):
    for page in PAGES:
        for before, token in zip([None, *tokens(page)], tokens(page), strict=False):
            if token.type == "fence" and token.info in languages:
                comment = before and re.fullmatch(r"<!-- (.*) -->\s*", before.content)
                marker = comment[1] if comment else ""
                yield Block(page.name, token.map[0] + 1, token.content, marker)


def for_each(found):
    """Run a test on each of these blocks, but for those that give a reason why they cannot run."""
    wanted = [block for block in found if not block.marker.startswith("not run: ")]
    assert wanted
    return pytest.mark.parametrize("block", wanted, ids=lambda b: f"{b.page}:{b.line}")


for_each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
