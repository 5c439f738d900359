"""Settings: a flag, then a WAKEFUL_* variable, then wakeful.toml in the home folder.

Nothing is read from the working directory, where an agent or a cloned repository can write.
"""

from __future__ import annotations

import io
import os
import re
import shlex
from collections.abc import Iterable, Iterator
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Any, NotRequired, TypedDict

import msgspec
from msgspec import Meta, Struct

from wakeful.core.durations import to_seconds
from wakeful.core.errors import UsageError, suggest
from wakeful.core.files import read_text
from wakeful.core.logs import log

_PREFIX = "WAKEFUL_"
_HOUR, _DAY = 3600.0, 86400.0
_SECRETS = ("token", "webhook_secret", "telegram_token", "temporal_api_key")
_MAY_HOLD_SECRETS = ("db", "notify", "destinations", "telegram_api_url")

_Dollars = Annotated[float, Meta(ge=0, le=1e9)]
_Count = Annotated[int, Meta(ge=0)]


class PriceSetting(TypedDict):
    """Dollars per million tokens."""

    input: _Dollars
    output: _Dollars
    cache_read: NotRequired[_Dollars]
    cache_write: NotRequired[_Dollars]


def _about(description: str) -> Meta:
    return Meta(description=description)


class Settings(Struct, frozen=True, kw_only=True):
    """The settings of a whole process. Every float is a duration in seconds."""

    home: Annotated[Path, _about("The folder of the store, `wakeful.toml` and the `env` file.")]
    db: Annotated[str, _about("The store, as a path or a URL. By default `wakeful.db` at home.")]
    model: Annotated[str | None, _about("The model to use when none is named.")] = None
    fallback: Annotated[
        tuple[str, ...], _about("Models to try in order when an agent's own cannot answer.")
    ] = ()
    judge_model: Annotated[str | None, _about("The judge's model, if not the agent's own.")] = None
    project_files: Annotated[
        bool | None,
        _about("Whether new agents load AGENTS.md and skills. Unset: only on the command line."),
    ] = None
    model_timeout: Annotated[
        float, _about("How long a model may send nothing; 0 is 2 minutes, or more for a local one.")
    ] = 0.0
    prices: Annotated[
        dict[str, PriceSetting],
        _about("Dollars per million tokens by model: input, output, cache_read, cache_write."),
    ] = {}

    min_interval: Annotated[float, _about("The shortest interval; never under 1 s.")] = 30.0
    lease: Annotated[float, _about("How long a silent worker keeps its conversations.")] = 15.0
    concurrency: Annotated[int, Meta(ge=1), _about("How many turns a worker runs at once.")] = 100
    db_writers: Annotated[
        int, Meta(ge=2), _about("The most connections that write to PostgreSQL at once.")
    ] = 8
    drain: Annotated[float, _about("How long running turns may go on after SIGTERM.")] = 5.0
    retention: Annotated[float, _about("How long history is kept; 0 keeps all.")] = 90 * _DAY
    approval_expiry: Annotated[float, _about("How long an approval or a question waits.")] = _DAY
    max_followup_delay: Annotated[float, _about("How far ahead a follow-up may be.")] = 7 * _DAY
    max_followup_depth: Annotated[_Count, _about("The longest chain of follow-ups.")] = 10
    max_pending_followups: Annotated[_Count, _about("Pending follow-ups per conversation.")] = 5

    notify: Annotated[tuple[str, ...], _about("Destinations for routines that name none.")] = ()
    webhook_secret: Annotated[str | None, _about("Signs the webhooks that are sent.")] = None

    token: Annotated[str | None, _about("The token of the HTTP API and the dashboard.")] = None
    destinations: Annotated[
        dict[str, str], _about("Destinations, by name, that MCP and chat callers may choose.")
    ] = {}
    max_guest_routines: Annotated[_Count, _about("The cap on routines from MCP and chat.")] = 20
    telegram_token: Annotated[str | None, _about("The token of the Telegram bot.")] = None
    telegram_users: Annotated[tuple[int, ...], _about("The Telegram user ids to listen to.")] = ()
    telegram_api_url: Annotated[str, _about("The address of Telegram's Bot API server.")] = (
        "https://api.telegram.org"
    )

    temporal: Annotated[str | None, _about("The Temporal server, as HOST:PORT.")] = None
    temporal_namespace: Annotated[str, _about("The Temporal namespace.")] = "default"
    temporal_task_queue: Annotated[str, _about("The Temporal task queue.")] = "wakeful"
    temporal_tls: Annotated[bool, _about("Whether to reach Temporal over TLS.")] = False
    temporal_api_key: Annotated[str | None, _about("The API key for Temporal.")] = None

    def __repr__(self) -> str:
        """Return the settings without their secrets, since they end up in logs and tracebacks."""
        hidden = _SECRETS + _MAY_HOLD_SECRETS
        shown = (
            f"{key}={'***' if value and key in hidden else repr(value)}"
            for key, value in msgspec.structs.asdict(self).items()
        )
        return f"Settings({', '.join(shown)})"


_TYPES = {field.name: field.type for field in msgspec.structs.fields(Settings)}
_KEYS = [key for key in _TYPES if key != "home"]  # the home folder is known before the others
_DURATIONS = {key for key in _KEYS if _TYPES[key].__origin__ is float}


def describe_settings() -> dict[str, str]:
    """Return each setting's one-line description, in the order of the fields."""
    return {key: annotated.__metadata__[-1].description for key, annotated in _TYPES.items()}


def home_folder() -> Path:
    """Return WAKEFUL_HOME, or the user's data folder. It may not exist yet."""
    if chosen := os.environ.get("WAKEFUL_HOME"):
        return _absolute(chosen)
    from platformdirs import user_data_path

    return user_data_path("wakeful", appauthor=False)


def load_settings(**flags: object) -> Settings:
    """Return the settings in force. A flag that is None is unset. Nothing is created on disk."""
    chosen_home = flags.pop("home", None)
    home = _absolute(str(chosen_home)) if chosen_home else home_folder()
    _refuse_unknown(flags, _KEYS, "There is no setting")
    values: dict[str, Any] = {"home": home, "db": str(home / "wakeful.db")}
    values.update(_from_file(home / "wakeful.toml"))
    values.update(_from_variables(skip={key for key in flags if flags[key] is not None}))
    for key, value in flags.items():
        if value is not None:
            values[key] = _read(key, value, f"The {key} setting")
    return Settings(**values)


def _from_file(path: Path) -> Iterator[tuple[str, object]]:
    if not os.path.lexists(path):
        return
    from wakeful.core.toml import read_toml

    table = read_toml(path)
    if "home" in table:
        raise UsageError(f"{path}: 'home' cannot be set in this file. Set WAKEFUL_HOME.")
    _refuse_unknown(table, _KEYS, f"{path}: unknown key")
    for key, value in table.items():
        yield key, _read(key, value, f"{path}: {key}", base=path.parent)


def _from_variables(skip: set[str]) -> Iterator[tuple[str, object]]:
    for name in [name for name in os.environ if name.startswith(_PREFIX)]:
        key, text = name.removeprefix(_PREFIX).lower(), os.environ[name].strip()
        if key in _KEYS and text and key not in skip:
            yield key, _read(key, text, name)
        elif key not in _TYPES and suggest(key, _KEYS):
            # Only a warning, since people may keep their own variables under the prefix.
            near = suggest(name, (_PREFIX + known.upper() for known in _KEYS))
            log.warning("%s is not a setting.%s", name, near)


def _read(key: str, value: object, origin: str, base: Path | None = None) -> object:
    """Return one checked value.

    `origin` says where it was written; `base` anchors a relative path.
    """
    try:
        if key in _DURATIONS:
            return _duration(key, value)
        checked = msgspec.convert(_unpacked(key, value), _TYPES[key], strict=False)
        if key == "db":
            return _store_address(checked, base)
        if key == "temporal" and not re.fullmatch(r"[^\s/]+:[0-9]{1,5}", checked):
            raise UsageError("Write it as HOST:PORT, such as localhost:7233.")
        if key == "telegram_api_url" and not re.fullmatch(r"https?://[^\s/?#]+[^\s?#]*", checked):
            raise UsageError("Write it as a URL, such as http://localhost:8081.")
        return checked
    except (UsageError, msgspec.MsgspecError) as error:
        raise UsageError(f"{origin}: {str(error).rstrip('.')}.") from None


def _unpacked(key: str, value: object) -> object:
    """Return the list, table or switch that a variable's text stands for."""
    if isinstance(value, Path):
        return str(value)
    if key == "telegram_users" and isinstance(value, str | int):
        return str(value).replace(",", " ").split()
    if isinstance(value, str):
        if key == "notify":
            # One Apprise URL can hold commas, so a comma parts two only before a new scheme.
            return re.sub(r",\s*(?=[\w+.-]+://)|,\s+|(?<=}),(?=\$\{)", " ", value).split()
        if key == "fallback":
            return [name.strip() for name in value.split(",") if name.strip()]
        if key in ("temporal_tls", "project_files"):
            return {"yes": True, "on": True, "no": False, "off": False}.get(value.lower(), value)
        if key in ("prices", "destinations"):
            value = msgspec.json.decode(os.fsencode(value))
    if key == "prices" and isinstance(value, dict):
        for model, price in value.items():
            if isinstance(price, dict):
                _refuse_unknown(price, PriceSetting.__annotations__, f"{model!r} has no price")
            try:
                msgspec.convert(price, PriceSetting, strict=False)
            except msgspec.ValidationError as error:  # for the whole table it names no model
                raise UsageError(f"{model!r}: {error}") from None
    return value


def _duration(key: str, value: object) -> float:
    if isinstance(value, str) and re.fullmatch(r"-?[0-9]*\.?[0-9]+", value):
        value = float(value)
    if not isinstance(value, str | int | float | timedelta):
        raise UsageError("Write a duration, like 30s, 5m, 1h30m or 1d.")
    seconds = to_seconds(value)
    if key == "retention" and isinstance(value, int | float) and 0 < seconds < _HOUR:
        # Whoever writes 90 means days, and what is pruned does not come back.
        raise UsageError(f"A bare {value:g} means seconds. Write {value:g}d for days.")
    if seconds == 0 and key in ("lease", "approval_expiry"):
        raise UsageError("It must be longer than 0.")
    return max(seconds, 1.0) if key == "min_interval" else seconds


def _store_address(text: str, base: Path | None) -> str:
    if not text.strip():
        raise UsageError("Give a path or a URL.")
    return text if "://" in text or text == ":memory:" else str(_absolute(text, base))


def _absolute(path: str, base: Path | None = None) -> Path:
    return Path(os.path.abspath(os.path.join(base or "", os.path.expanduser(path))))


def _refuse_unknown(keys: Iterable[str], known: Iterable[str], complaint: str) -> None:
    for key in keys:
        if key not in known:
            raise UsageError(f"{complaint} {key!r}.{suggest(key.lower(), known)}")


_loaded_names: set[str] = set()


def load_env_file(home: Path) -> None:
    """Put the home folder's `env` file into the environment, where what is already set wins."""
    path = home / "env"
    if path.is_file() and path.stat().st_mode & 0o066:
        fix = f"chmod 600 {shlex.quote(str(path))}"
        raise UsageError(f"{path} holds secrets, but other users can read or write it. Run: {fix}")
    for name, value in _read_env_file(path).items():
        # A service manager may have loaded the same file already: those are secrets too.
        if os.environ.setdefault(name, value) == value:
            _loaded_names.add(name)


def env_file_names(home: Path) -> set[str]:
    """Return the variables that the home folder's `env` file gives a value."""
    return {name for name, value in _read_env_file(home / "env").items() if value}


def secret_names() -> frozenset[str]:
    """Return the variables that this process took from the `env` file."""
    return frozenset(_loaded_names)


def _read_env_file(path: Path) -> dict[str, str]:
    """Return the env file's variables. A ${VAR} stays as it is, since destinations store it so."""
    if not os.path.lexists(path):
        return {}
    from dotenv.parser import parse_stream

    values = {}
    for line in parse_stream(io.StringIO(read_text(path, what="env file"))):
        text = line.original.string
        if line.key and line.value is not None and not re.search("[=\0]", line.key):
            values[line.key] = line.value
        elif line.error or line.key:
            number = line.original.line + text[: len(text) - len(text.lstrip())].count("\n")
            raise UsageError(f"{path}, line {number}: expected NAME=value.")
    return values
