import re
from functools import cache

import pytest

from tests.compatibility import surface
from tests.manual.pages import PAGES, inline, tokens

current = cache(surface.current)


def test_nothing_public_is_taken_away():
    gone = surface.broken(surface.FILE.read_text(), current())
    assert not gone, "\n  ".join(["People rely on these. Put them back:", *gone])


def test_whatever_is_new_has_been_pinned_on_purpose():
    new = surface.broken(current(), surface.FILE.read_text())
    assert not new, "\n  ".join([f"If these are to be public for good, run {surface.UPDATE}", *new])


def test_the_manual_names_each_public_name_and_member():
    parsed = [token for page in PAGES for token in (*tokens(page), *inline(page))]
    code = " ".join(each.content for each in parsed if each.type in ("fence", "code_inline"))
    names = set()
    for key, words in surface.python():
        if not key.endswith(" is a"):
            names |= set(re.findall(r"(\w+)\(\)", key) or words)
    assert sorted(names - set(re.findall(r"\w+", code))) == []


@pytest.mark.parametrize(
    ("changed", "breaks"),
    [
        ("f(): a b= * c= d=", False),
        ("f(): a= b= e= * c=", False),
        ("f(): a b= *", True),
        ("f(): a b * c=", True),
        ("f(): a e= b= * c=", True),
        ("f(): a * b= c=", True),
        ("f(): a b= * c= d", True),
        ("await f(): a b= * c=", True),
        ("", True),
    ],
)
def test_a_change_counts_as_a_loss_when_an_old_call_would_break(changed, breaks):
    assert bool(surface.broken("f(): a b= * c=", changed)) is breaks
