"""The store in a PostgreSQL database, which workers on many machines can share."""

from __future__ import annotations

import random
import selectors
import socket
import threading
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import Any

import msgspec
import psycopg
from psycopg import errors
from psycopg.abc import Buffer
from psycopg.adapt import Dumper, Loader
from psycopg.conninfo import conninfo_to_dict
from sqlalchemy import BindTyping, NullPool, create_engine, text
from sqlalchemy.dialects.postgresql.psycopg import PGDialect_psycopg

from wakeful.core.clock import Clock
from wakeful.core.codec import encode, new_id
from wakeful.core.errors import StoreError, UsageError
from wakeful.core.logs import log
from wakeful.store import schema
from wakeful.store.backend import Backend, Heard
from wakeful.store.parts import Part
from wakeful.store.pipeline import Pipeline
from wakeful.store.postgres_tx import NarrowTx, PostgresTx
from wakeful.store.query import Query, Rerun, Tx
from wakeful.store.tables import REVISION, metadata

Connection = psycopg.Connection[tuple[Any, ...]]

_PATIENCE = 10.0
_LISTEN_AGAIN = 1.0
_LONGEST_NOTICE = 7900  # bytes; the server refuses 8,000

# A server that vanishes without a word is noticed in about ten seconds. The URL can set these.
_CLIENT = {
    "fallback_application_name": "wakeful",
    "connect_timeout": 5,
    "keepalives_idle": 5,
    "keepalives_interval": 2,
    "keepalives_count": 3,
    "tcp_user_timeout": 10_000,
    # A connection to a standby would be kept for good: its writes fail, but it never breaks.
    "target_session_attrs": "read-write",
}
# The server drops a frozen worker, and with it its locks, well within a lease: the first
# setting if it sends nothing, the second if it reads nothing.
_SESSION = """
    SET idle_in_transaction_session_timeout = '4s';
    SET tcp_user_timeout = '5s';
    SET tcp_keepalives_idle = '30s';
    SET lock_timeout = '20s';
    SELECT set_config('synchronous_commit', 'on', false)
    WHERE current_setting('synchronous_commit') = 'off'
"""
_KEY = int.from_bytes(b"wakeful")
_LOCK = f"SELECT pg_advisory_xact_lock({_KEY})"
_NOW = "SELECT extract(epoch FROM clock_timestamp())::float8"
_LOCK_ALL = f"{_NOW} FROM pg_advisory_xact_lock({_KEY})"
_LOCK_SHARED = f"{_NOW} FROM pg_advisory_xact_lock_shared({_KEY})"
# Each statement of a write takes a new snapshot, and so sees all that the last writer committed.
_BEGIN = "BEGIN ISOLATION LEVEL READ COMMITTED"
_BEGIN_READ = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"
BEGIN_WRITE = f"{_BEGIN}; {_LOCK}"
# Writes commit in any order, so an event can appear after one with a higher id. A write therefore
# holds a lock of its own from just before it takes an id. A reader notes the highest id, waits for
# the writes that hold such a lock, and only then takes its snapshot. No write waits for a reader.
_APPENDING = int.from_bytes(b"feed")
_APPEND = f"SELECT pg_advisory_xact_lock({_APPENDING}, %(own)s::int)"
_HORIZON = f"""
    SELECT (SELECT max(id) FROM events),
        count(pg_advisory_xact_lock_shared(classid::int, objid::int))
    FROM pg_locks
    WHERE locktype = 'advisory' AND classid = {_APPENDING} AND objsubid = 2
    AND mode = 'ExclusiveLock'
"""
# NOTIFY holds a server-wide lock until its transaction is on disk, so it follows the commit.
_NOTIFY = "SELECT pg_notify('wakeful', %(notice)s)"
TAKE_YOUR_TIME = "SET LOCAL idle_in_transaction_session_timeout = '5min'"
_TABLES = "SELECT tablename FROM pg_tables WHERE schemaname = current_schema()"
_IDENTITY = Query(
    lambda: text(
        "SELECT concat_ws(' ', system_identifier, oid, current_schema()) "
        "FROM pg_control_system(), pg_database WHERE datname = current_database()"
    )
)


class Postgres(Backend):
    dialect = PGDialect_psycopg(paramstyle="pyformat")  # type: ignore[no-untyped-call]
    dialect.bind_typing = BindTyping.NONE  # a cast would make a parameter overflow, or round it
    errors = (psycopg.Error,)
    batch = 16  # other workers wait for the exclusive lock, if only to renew their leases
    is_concurrent = True

    def __init__(self, location: str) -> None:
        given = _parse(location)
        self._parameters: dict[str, Any] = _CLIENT | given | {"client_encoding": "UTF8"}
        user = f"{given['user']}@" if "user" in given else ""
        port = f":{given['port']}" if "port" in given else ""
        self.location = (
            f"postgresql://{user}{given.get('host', '')}{port}/{given.get('dbname', '')}"
        )
        self._sender = new_id("store")
        self._has_sessions = False

    def connect(self, *, create: bool) -> Connection | None:
        connection = self._open()
        try:
            revision = self._revision(connection)
            if revision is None and not create:
                connection.close()
                return None
            if (revision := revision or self._create(connection)) != REVISION:
                schema.check_revision(revision, self.location)
                self._upgrade()
        except BaseException:
            connection.close()
            raise
        connection.adapters.register_dumper(str, _TextDumper)
        connection.adapters.register_loader("numeric", _NumberLoader)
        return connection

    def cursor(self, connection: Connection) -> Pipeline:
        return Pipeline(connection)

    def begin_read(self, cursor: Pipeline, clock: Clock, *, of_feed: bool) -> Tx:
        horizon = None
        if of_feed:
            cursor.queue(_BEGIN)
            horizon = cursor.queue(_HORIZON)
            cursor.queue("COMMIT")
        cursor.queue(_BEGIN_READ)
        return PostgresTx(cursor, self.dialect, clock, cursor.queue(_NOW), horizon)

    def begin_write(self, cursor: Pipeline, clock: Clock) -> Callable[[], Tx]:
        cursor.queue(_BEGIN)
        began = cursor.queue(_LOCK_ALL)
        cursor.finish()
        return lambda: PostgresTx(cursor, self.dialect, clock, began)

    def begin_narrow(
        self, cursor: Pipeline, clock: Clock, part: Part, expect: Callable[[Tx], object] | None
    ) -> Tx:
        cursor.queue(_BEGIN)
        tx = NarrowTx(cursor, self.dialect, clock, cursor.queue(_LOCK_SHARED), part)
        if expect:
            expect(tx)
        try:
            cursor.finish()
        except errors.DeadlockDetected as error:
            raise Rerun("it met a deadlock") from error
        tx.now = clock.now()  # it may have waited for the locks
        return tx

    def finish(self, cursor: Pipeline) -> None:
        cursor.finish()

    def before_events(self, cursor: Pipeline) -> None:
        cursor.queue(_APPEND, {"own": random.SystemRandom().randrange(2**16, 2**31)})

    def savepoint(self, cursor: Pipeline, *, first: bool) -> None:
        if not first:
            cursor.queue("RELEASE job")
        cursor.queue("SAVEPOINT job")

    def roll_back(self, cursor: Pipeline, *, to_savepoint: bool) -> None:
        with suppress(psycopg.Error):  # of statements that are being undone
            cursor.finish()
        cursor.queue("ROLLBACK TO SAVEPOINT job" if to_savepoint else "ROLLBACK")
        cursor.finish()

    def commit(self, cursor: Pipeline, topics: Collection[str] | None) -> None:
        notice = encode((self._sender, topics))
        if len(notice.encode()) > _LONGEST_NOTICE:
            notice = encode((self._sender, None))
        committed = cursor.queue("COMMIT")
        try:
            if topics is None or topics:
                cursor.queue(_NOTIFY, {"notice": notice})
            cursor.finish()
        except psycopg.Error as error:
            if committed.raw and committed.raw.command_status == b"COMMIT":
                log.warning("A write was saved, but not announced: %s.", _cause(error))
            elif cursor.is_broken:
                raise StoreError(
                    f"The store {self.location} did not confirm a write, which may or may not "
                    f"have been saved: {_cause(error)}."
                ) from error
            else:
                raise
        if cursor.outcome(committed).command_status != b"COMMIT":  # it was rolled back instead
            raise StoreError(f"A write to the store {self.location} failed, and was not saved.")

    def end_read(self, cursor: Pipeline) -> None:
        if cursor.has_failed:
            return self.roll_back(cursor, to_savepoint=False)
        cursor.queue("COMMIT")
        return cursor.send()  # nothing depends on its result

    def listen(self, heard: Heard) -> Callable[[], None]:
        return _Listener(self._open, self._sender, heard).close

    def is_disconnect(self, error: Exception) -> bool:
        gone = (psycopg.OperationalError, errors.IdleInTransactionSessionTimeout)
        waited = (errors.LockNotAvailable, errors.DeadlockDetected)
        return isinstance(error, gone) and not isinstance(error, waited)

    def is_deadlock(self, error: Exception) -> bool:
        return isinstance(error, errors.DeadlockDetected)

    def identity(self, tx: Tx) -> str:
        return str(tx.value(_IDENTITY))

    def explain(self, error: Exception) -> StoreError:
        if isinstance(error, errors.LockNotAvailable):
            return StoreError(f"The store {self.location} is locked by another process.")
        return StoreError(f"The store {self.location} cannot be used: {_cause(error)}.")

    def _open(self) -> Connection:
        connection = self._connect()
        try:
            if not self._has_sessions:
                self._check_sessions(connection)
            connection.execute(_SESSION)
        except BaseException:
            connection.close()
            raise
        self.patience = _PATIENCE  # only now, so that a wrong URL is refused at once
        return connection

    def _connect(self) -> Connection:
        return psycopg.connect(autocommit=True, prepare_threshold=None, **self._parameters)

    def _check_sessions(self, connection: Connection) -> None:
        """Refuse a pooler that lends one server connection to several clients in turn."""
        own = _server_process(connection)
        if own != connection.info.backend_pid:  # so there is a pooler
            with self._connect() as other, other.transaction():
                # In transaction mode `other` now has our server connection, or we get another.
                if _server_process(other) == own or any(
                    _server_process(connection) != own for _ in range(3)
                ):
                    raise StoreError(
                        f"The store {self.location} is behind a pooler in transaction mode. "
                        "Wakeful needs LISTEN and session settings, so connect to PostgreSQL "
                        "itself, or set pool_mode = session for this database."
                    )
        self._has_sessions = True

    def _revision(self, connection: Connection) -> str | None:
        """Return the store's revision, or None if the database has none of our tables."""
        ours = {name for (name,) in connection.execute(_TABLES)} & metadata.tables.keys()
        if not ours:
            return None
        if not ours >= {"alembic_version", "conversations", "ticks"}:
            raise StoreError(
                f"{self.location} is a database, but not a Wakeful store: its table {min(ours)} "
                "is in the way. Give Wakeful a database of its own."
            )
        row = connection.execute("SELECT version_num FROM alembic_version").fetchone()
        return str(row and row[0])

    def _create(self, connection: Connection) -> str:
        if (encoding := connection.info.parameter_status("server_encoding")) != "UTF8":
            raise StoreError(f"The database {self.location} must use UTF8, not {encoding}.")
        connection.execute(BEGIN_WRITE)
        revision = self._revision(connection)  # another worker may have been quicker
        if revision is None:
            connection.execute(";".join(schema.creation_statements(self.dialect)))
        connection.execute("COMMIT")
        return revision or REVISION

    def _upgrade(self) -> None:
        engine = create_engine("postgresql+psycopg://", creator=self._open, poolclass=NullPool)
        with engine.begin() as connection:
            driver: Any = connection.connection.driver_connection
            driver.execute(f"BEGIN ISOLATION LEVEL READ COMMITTED; {TAKE_YOUR_TIME}")
            driver.execute(f"SET LOCAL lock_timeout = 0; {_LOCK}")  # behind another's migration
            schema.upgrade(connection)


class _Listener:
    """A thread that waits for other processes' commits, on a connection of its own."""

    def __init__(self, connect: Callable[[], Connection], own: str, heard: Heard) -> None:
        self._connect, self._own, self._heard = connect, own, heard
        self._closing = threading.Event()
        self._bell, self._clapper = socket.socketpair()
        self._thread = threading.Thread(target=self._serve, name="wakeful-listen", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closing.set()
        self._clapper.close()
        self._thread.join()
        self._bell.close()

    def _serve(self) -> None:
        while not self._closing.is_set():
            try:
                with self._connect() as connection:
                    self._listen(connection)
            except (psycopg.Error, StoreError) as error:
                # Whoever listens reads next, and so meets the error where it can be raised.
                log.debug("Not listening to the store: %s", _cause(error))
                self._heard(None)
                self._closing.wait(_LISTEN_AGAIN)

    def _listen(self, connection: Connection) -> None:
        connection.execute("LISTEN wakeful")
        self._heard(None)  # anything may have happened until now
        with selectors.DefaultSelector() as selector:
            selector.register(connection, selectors.EVENT_READ)
            selector.register(self._bell, selectors.EVENT_READ)
            while not self._closing.is_set():
                for notice in connection.notifies(timeout=0):
                    self._pass_on(notice.payload)
                selector.select()

    def _pass_on(self, notice: str) -> None:
        try:
            sender, topics = msgspec.json.decode(notice, type=tuple[str, list[str] | None])
        except msgspec.DecodeError:  # such as a bare `NOTIFY wakeful` after an edit by hand
            sender, topics = "", None
        if sender != self._own:
            self._heard(topics)


class _TextDumper(Dumper):
    """Sends text with no NUL, which PostgreSQL cannot hold.

    JSON escapes it, but a server's error message may have one.
    """

    def dump(self, obj: str) -> bytes:
        return obj.replace("\0", "\ufffd").encode()


class _NumberLoader(Loader):
    """Loads a sum of integers as an int, as SQLite does, and never as a Decimal."""

    def load(self, data: Buffer) -> float:
        digits = bytes(data)
        return int(digits) if digits.lstrip(b"-").isdigit() else float(digits)


def _server_process(connection: Connection) -> int:
    return int(connection.execute("SELECT pg_backend_pid()").fetchall()[0][0])


def _parse(url: str) -> dict[str, Any]:
    """Parse a connection URL. libpq's message is dropped, since it may quote a password."""
    try:
        given = conninfo_to_dict(url.replace("postgresql+psycopg:", "postgresql:", 1))
    except (psycopg.Error, UnicodeError):
        given = None
    # An unescaped @ or / leaves part of the password in the host, the port or the name.
    # With @HOST left out, all of it is in the port.
    if (
        given is None
        or any("@" in str(given.get(key)) for key in ("host", "dbname"))
        or str(given.get("port", "")).strip("0123456789,")
    ):
        raise UsageError(
            "The store's URL cannot be read. Write postgresql://USER:PASSWORD@HOST:PORT/DATABASE, "
            "with any @, / or % in the password percent-encoded, and only libpq's parameters."
        )
    return given


def _cause(error: Exception) -> str:
    """Return an error's first line. The others are hints, or quote the row."""
    return " ".join(str(error).partition("\n")[0].split()).rstrip(".")
