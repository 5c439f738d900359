"""Real PostgreSQL and Temporal servers on loopback. Use each in a `with`; both can restart."""

import glob
import itertools
import os
import pwd
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import psycopg
import pytest

from tests.support.sinks import unused_port

PASSWORD = "open-sesame"


def _find(program, folders, install):
    found = shutil.which(program, path=os.pathsep.join([os.environ["PATH"], *folders]))
    if found is None:
        reason = f"{program} is not installed ({install})"
        (pytest.fail if os.environ.get("REQUIRE_SERVERS") == "1" else pytest.skip)(reason)
    return Path(found).resolve()


class _Server:
    stop_signal = signal.SIGKILL

    def __init__(self):
        self.port = unused_port()
        self.process = None
        self.as_user = {}

    def __enter__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="wakeful-server-"))
        try:
            self.prepare()
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.folder)

    def prepare(self):
        pass

    def start(self):
        log = self.folder / "log"
        with log.open("ab") as output:
            self.process = subprocess.Popen(
                self.command(), stdout=output, stderr=output, cwd=self.folder, **self.as_user
            )
        deadline = time.monotonic() + 90
        while not self.answers():
            assert self.process.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.1)

    def stop(self):
        if self.process:
            self.process.send_signal(self.stop_signal)
            self.process.wait()

    def restart(self):
        self.stop()
        self.start()


class PostgresServer(_Server):
    """`stop` is a crash: no checkpoint, and recovery from the log at the next start."""

    stop_signal = signal.SIGQUIT

    def __init__(self, *, fsync=False):
        super().__init__()
        debian = sorted(glob.glob("/usr/lib/postgresql/*/bin"), reverse=True)
        self._bin = _find("initdb", debian, "apt-get install postgresql").parent
        self._fsync = fsync
        self._numbers = itertools.count()

    def url(self, database):
        return f"postgresql://wakeful:{PASSWORD}@127.0.0.1:{self.port}/{database}"

    def new_database(self):
        """The URL of an empty one."""
        return self.url(self._create("DATABASE"))

    def new_schema(self):
        """Likewise, and far quicker to make and to delete."""
        return self.url(f"postgres?options=-csearch_path%3D{self._create('SCHEMA')}")

    def _create(self, kind):
        name = f"store_{next(self._numbers)}"
        with psycopg.connect(self.url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE {kind} {name}")
        return name

    def prepare(self):
        if os.geteuid() == 0:  # it refuses to run as root
            nobody = pwd.getpwnam("nobody")
            self.as_user = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
            os.chown(self.folder, nobody.pw_uid, nobody.pw_gid)
        (self.folder / "password").write_text(PASSWORD)
        (self.folder / "password").chmod(0o644)
        options = "-D data -U wakeful -A scram-sha-256 --pwfile password -E UTF8 --no-locale -N"
        command = [self._bin / "initdb", *options.split()]
        subprocess.run(command, cwd=self.folder, check=True, capture_output=True, **self.as_user)

    def command(self):
        options = ["-D", "data", "-h", "127.0.0.1", "-p", str(self.port), "-k", ""]
        return [self._bin / "postgres", *options, "-c", f"fsync={self._fsync}"]

    def answers(self):
        try:
            psycopg.connect(self.url("postgres")).close()
        except psycopg.OperationalError:
            return False
        return True


class PgBouncer(_Server):
    """In front of a `PostgresServer`, with a database for each pool mode, named after it."""

    def __init__(self, postgres):
        super().__init__()
        self._program = _find("pgbouncer", ["/usr/sbin"], "apt-get install pgbouncer")
        self._postgres, self.as_user = postgres, postgres.as_user

    url = PostgresServer.url

    def prepare(self):
        name = self._postgres.new_database().rpartition("/")[2]
        target = f"host=127.0.0.1 port={self._postgres.port} dbname={name}"
        pools = [f"{mode} = {target} pool_mode={mode}" for mode in ("session", "transaction")]
        own = ["listen_addr = 127.0.0.1", f"listen_port = {self.port}", "unix_socket_dir ="]
        login = ["auth_type = scram-sha-256", "auth_file = users"]
        lines = ["[databases]", *pools, "[pgbouncer]", *own, *login, ""]
        (self.folder / "pgbouncer.ini").write_text("\n".join(lines))
        (self.folder / "users").write_text(f'"wakeful" "{PASSWORD}"\n')
        for path in (self.folder, *self.folder.iterdir()):
            path.chmod(0o755)

    def command(self):
        return [self._program, "pgbouncer.ini"]

    def answers(self):
        with socket.socket() as probe:
            return not probe.connect_ex(("127.0.0.1", self.port))


class TemporalServer(_Server):
    """The development server. `stop` kills it, and its workflows are kept in a file."""

    def __init__(self):
        super().__init__()
        cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        installed_by_ci = str(cache / "wakeful-ci/temporal/bin")
        self._program = _find("temporal", [installed_by_ci], "conda-forge's temporalio-cli")
        self.address = f"127.0.0.1:{self.port}"

    def command(self):
        options = "--headless --ip 127.0.0.1 --db-filename temporal.db --log-level error"
        pragmas = "--sqlite-pragma journal_mode=WAL --sqlite-pragma synchronous=OFF"
        return [self._program, *f"server start-dev -p {self.port} {options} {pragmas}".split()]

    def answers(self):
        with socket.socket() as probe:  # far cheaper than the command
            if probe.connect_ex(("127.0.0.1", self.port)):
                return False
        ask = f"operator namespace describe -n default --address {self.address}".split()
        return subprocess.run([self._program, *ask], capture_output=True).returncode == 0
