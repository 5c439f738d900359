import random
import unicodedata

import pytest

from wakeful.core.errors import UsageError
from wakeful.core.text import clip, expand_variables, mask, printable


def test_terminal_commands_are_removed_and_words_stay():
    text = "\x1b[31mred\x1b[0m\t\x1b]52;c;aGk=\x07é\r\n\u202e\x9b日本\ud800"
    assert printable(text) == "red\té\n日本\ufffd"


def test_no_arrangement_of_fragments_leaves_a_control_character():
    chance = random.Random(1)
    for _ in range(2000):
        text = "".join(chance.choices("\x1b\x1b[]P\\\x07\x9b\r\b0;mx", k=12))
        assert not any(unicodedata.category(each) == "Cc" for each in printable(text))


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("postgresql+psycopg://me:p@ss/w@db:5432/app", "postgresql+psycopg://me:***@db:5432/app"),
        ("at https://tok@example.com/a.", "at https://***@example.com/a."),
        ("https://example.com/?page=2&api_key=abc", "https://example.com/?page=2&api_key=***"),
        ("https://example.com/hook/a1B2c3D4e5F6g7H8i9", "https://example.com/hook/***"),
        ("https://example.com/bot12:AAbbCCddEEffGGhhII/send", "https://example.com/***/send"),
        ("tgram://12345:AAbb/678", "tgram://***/***"),
        ("'slack://T1/B2/x3' failed", "'slack://***/***/***' failed"),
        ("mailto://10.0.0.5:25?from=a@b.com&to=c@d.com", "mailto://10.0.0.5:25?from=***&to=***"),
        ("mailto://relay:25?from=a@b.com", "mailto://relay:25?from=***"),
        ("mailtos://me:p@w@mx.org:587?to=c@d.com", "mailtos://***:***@mx.org:587?to=***"),
        ("mailto://me:pw@b.com?smtp=mx.org&to=c@d.io", "mailto://***:***@b.com?smtp=mx.org&to=***"),
        ("http://example.com:81?to=c@d.com", "http://example.com:81?to=c@d.com"),
        ("postgresql://me:1?a=b@db/app", "postgresql://me:***@db/app"),
        ("mailto://me:pw@example.com?pass=x", "mailto://***:***@example.com?pass=***"),
    ],
)
def test_secrets_in_urls_are_masked(text, shown):
    assert mask(text) == mask(shown) == shown


@pytest.mark.parametrize(
    "text",
    [
        "http://127.0.0.1:8080/hook",
        "https://example.com/@someone/a-long-and-wordy-title",
        "sqlite:////data/a1b2c3d4e5f6a7b8c9/wakeful.db",
        "tgram://${BOT_TOKEN}/${CHAT}",
    ],
)
def test_urls_without_secrets_stay_readable(text):
    assert mask(text) == text


def test_clipped_text_fits_and_counts_what_is_missing():
    text = "H" * 500 + "T" * 500
    assert all(len(clip(text, limit)) <= limit for limit in range(1001))
    short = clip(text, 100)
    assert short.startswith("HH") and short.endswith("TT")
    assert f" {1000 - short.count('H') - short.count('T')} characters" in short
    assert clip(text, 1000) == text


def test_variables_expand_once_and_an_unset_one_is_named():
    assert expand_variables("${A} $A ${B:-b}", {"A": "${C}"}) == "${C} $A b"
    with pytest.raises(UsageError, match="TOKEN is not set"):
        expand_variables("${TOKEN}", {})
