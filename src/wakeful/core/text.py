"""Text made safe to show: no terminal commands, no secrets, no more than fits."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence

from wakeful.core.codec import well_formed
from wakeful.core.errors import UsageError

_CONTROL = re.compile(
    r"\x1b\[[0-?]*[ -/]*[@-~]"  # colours and cursor moves
    r"|\x1b[\]PX^_][^\x07\x1b\n]*(?:\x07|\x1b\\)"  # titles, links and the clipboard
    r"|[\x00-\x08\x0b-\x1f\x7f-\x9f]"  # what is left cannot begin a sequence
    r"|[\u202a-\u202e\u2066-\u2069]"  # these reorder text, which could disguise a command
)
# Fillers and variation selectors count as printable, yet show nothing.
_BLANK = re.compile(
    r"[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u3164\ufe00-\ufe0f\uffa0\U000e0100-\U000e01ef]"
)
_VARIABLE = re.compile(r"\$\{([A-Za-z_][A-Za-z0-9_]*)(?::-([^{}]*))?\}")

_HIDDEN = "***"
_URL = re.compile(r"([A-Za-z][A-Za-z0-9+.-]{0,30})://([^\s\"<>]*[^\s\"'<>.,;:)])")
# People leave `/` and `@` unescaped in passwords, so the login ends at the last `@`.
_LOGIN = re.compile(r"([^/:?]*):(?![0-9]+/)(.*)@|([^/?]*)@")
_HOST = re.compile(r"(localhost|[0-9.]{7,15}|\[[0-9a-f:]+\]|[a-z0-9.-]+\.[a-z]{2,12})(:[0-9]+)?")
_QUERY = re.compile(r"\?(?=[\w+-]+=)")
_MAIL_HOST = re.compile(r"[\w.-]+(:[0-9]+)?/?")
_MAIL_QUERY = re.compile(r"\?(from|to|cc|bcc|smtp|user|pass|name|mode|format|reply)=")
_ORDINARY_SCHEME = re.compile(r"https?|wss?|file|(sqlite|postgres|postgresql)(\+\w+)?", re.I)
_SECRET_PARAMETER = re.compile(r"key|token|secret|pass|pwd|sig|auth|code|credential", re.I)
# As libpq and ODBC write one in a connection string, and Python in a dict.
_PASSWORD = re.compile(
    r"""((?:password|passwd|pwd)(?: ?= ?|["']: ?))(?:'[^']*'|"[^"]*"|\{[^}]*\}|[^\s;]+)""", re.I
)
_LONG_WORD = re.compile(r"[A-Za-z0-9_-]{16,}")


def printable(text: str) -> str:
    """Return the text without anything that a terminal would obey. Newlines and tabs stay."""
    return _CONTROL.sub("", well_formed(text))


def spelled_out(json_text: str) -> str:
    """Return the same JSON, with an escape for each character that cannot be seen.

    Newlines stay.
    """
    return "".join(
        c if c == "\n" or (c.isprintable() and not _BLANK.match(c)) else json.dumps(c)[1:-1]
        for c in json_text
    )


def clip(text: str, limit: int) -> str:
    """Return at most `limit` characters: the head and the tail, with a note of what is left out."""
    if len(text) <= limit:
        return text
    note = "\n[... {:,} characters left out ...]\n"
    room = limit - len(note.format(len(text)))
    if room < 2:
        return text[: limit - 1] + "…" if limit > 0 else ""
    tail = room // 2
    return text[: room - tail] + note.format(len(text) - room) + text[-tail:]


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def some(names: Sequence[str], limit: int = 5) -> str:
    """Return the first few of the names, and how many more there are."""
    more = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + more


def expand_variables(text: str, env: Mapping[str, str]) -> str:
    """Replace each `${NAME}` and `${NAME:-default}`."""

    def value(match: re.Match[str]) -> str:
        name, default = match.groups()
        if default is not None:
            return env.get(name) or default
        if name not in env:
            raise UsageError(f"The environment variable {name} is not set.")
        return env[name]

    return _VARIABLE.sub(value, text)


def mask(text: str) -> str:
    """Return the text with passwords and tokens hidden in every URL that it holds."""
    return _URL.sub(_mask_url, text) if "://" in text else text


def mask_passwords(text: str) -> str:
    """Return the text masked as by `mask`, and with the value after each `password=` hidden."""
    return _PASSWORD.sub(rf"\1{_HIDDEN}", mask(text))


def _mask_url(url: re.Match[str]) -> str:
    scheme, rest = url.groups()
    # Notification services put their tokens anywhere, even where the host would be.
    ordinary = bool(_ORDINARY_SCHEME.fullmatch(scheme))
    login = ""
    is_mail = scheme.lower() in ("mailto", "mailtos")
    if found := _LOGIN.match(rest[: _query_start(rest, is_mail)]):
        user, password, token = found.groups()
        if token is None:
            login = f"{_hide(user, not ordinary or _is_token(user))}:{_hide(password)}@"
        else:
            login = f"{_hide(token)}@"
        rest = rest[found.end() :]
    location, mark, query = rest.partition("?")
    host, *path = location.split("/")
    is_host = _HOST.fullmatch(host) or (is_mail and _MAIL_HOST.fullmatch(host))
    parts = [_hide(host, not ordinary and not is_host)]
    on_disk = ordinary and not host
    parts += [_hide(part, not on_disk and (not ordinary or _is_token(part))) for part in path]
    pairs = [_mask_parameter(pair, ordinary) for pair in query.split("&")]
    return f"{scheme}://{login}{'/'.join(parts)}{mark}{'&'.join(pairs)}"


def _query_start(rest: str, is_mail: bool) -> int:
    """Return where a query that follows a host starts, since an `@` in it ends no login."""
    if query := _QUERY.search(rest):
        place = rest[: query.start()].rpartition("@")[2]
        is_mail_host = is_mail and _MAIL_QUERY.match(rest, query.start())
        if _HOST.fullmatch(place.partition("/")[0]) or (
            is_mail_host and _MAIL_HOST.fullmatch(place)
        ):
            return query.start()
    return len(rest)


def _mask_parameter(pair: str, ordinary: bool) -> str:
    name, equals, value = pair.partition("=")
    if not equals:
        return _hide(name, _is_token(name))
    secret = not ordinary or bool(_SECRET_PARAMETER.search(name)) or _is_token(value)
    is_mail_server = name == "smtp" and _HOST.fullmatch(value)
    return f"{name}={_hide(value, secret and not is_mail_server)}"


def _is_token(part: str) -> bool:
    """Return whether the text looks like a random token: long, and of mixed characters."""
    return any(
        any(map(str.isdigit, word)) or not (word.islower() or word.istitle())
        for word in _LONG_WORD.findall(part)
    )


def _hide(part: str, secret: bool = True) -> str:
    variable = _VARIABLE.fullmatch(part)
    names_a_variable = variable and variable[2] is None
    return _HIDDEN if secret and part and not names_a_variable else part


def variables_in(text: str) -> set[str]:
    """Return the names of the `${NAME}` variables in the text that have no default."""
    return {found[1] for found in _VARIABLE.finditer(text) if found[2] is None}
