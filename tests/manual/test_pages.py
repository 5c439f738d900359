import re
from urllib.parse import unquote, urlsplit

import pytest

from scripts import reference
from tests.manual.pages import PAGES, ROOT, for_each_page, inline, tokens
from wakeful.core.settings import describe_settings


@pytest.mark.parametrize("page", reference.PAGES, ids=lambda page: page.name)
def test_the_reference_is_fresh(page):
    written = page.read_text(encoding="utf-8")
    assert "<!-- scripts/reference: " in written
    assert written == reference.fresh(page), f"docs/{page.name} is stale. Run scripts/reference"


def anchors(page):
    """As GitHub makes them from the headings."""
    parsed = tokens(page)
    headings = (parsed[at + 1].content for at, t in enumerate(parsed) if t.type == "heading_open")
    return {re.sub(r"[^\w\- ]", "", text.lower()).replace(" ", "-") for text in headings}


def links(page):
    """Each link or picture within the repository, as a path and an anchor."""
    for token in inline(page):
        address = urlsplit(token.attrs.get("href") or token.attrs.get("src") or "none:")
        if not address.scheme:
            target = (page.parent / unquote(address.path)).resolve() if address.path else page
            yield target, address.fragment


@for_each_page
def test_links_and_anchors_resolve(page):
    broken = [
        f"{target.name}#{anchor}"
        for target, anchor in links(page)
        if not target.exists() or (anchor and anchor not in anchors(target.resolve()))
    ]
    assert not broken


def test_the_readme_leads_to_the_contents_and_they_to_every_page():
    readme, contents = ROOT / "README.md", ROOT / "docs/README.md"
    assert contents.resolve() in {target for target, _ in links(readme)}
    linked = {target for target, _ in links(contents)}
    assert {page for page in PAGES if page.resolve() not in linked} <= {readme, contents}


@for_each_page
def test_the_commands_and_variables_that_the_prose_names_exist(page):
    variables = {f"WAKEFUL_{key.upper()}" for key in describe_settings()} | {"WAKEFUL_TICK"}
    assert set(re.findall(r"WAKEFUL_[A-Z_]+", page.read_text(encoding="utf-8"))) <= variables

    spans = (token.content for token in inline(page) if token.type == "code_inline")
    for span in spans:
        if named := re.match(r"wakeful ([a-z][a-z-]*)", span):
            family = [c for name, c in reference.commands().items() if name.split()[0] == named[1]]
            flags = {name for command in family for flag in command.flags for name in flag.names}
            assert family and set(re.findall(r"--[a-z-]+", span)) <= {*flags, "--help"}, span
