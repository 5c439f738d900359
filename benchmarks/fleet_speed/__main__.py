"""Ticks a second on PostgreSQL, beside the 0.1.0 release and DBOS. It takes about three minutes.

    python -m benchmarks.fleet_speed [--seconds 6] [--only wakeful:3:20 release:1:0 ...]

Worker processes share a server that is started here on loopback, with fsync on. A tick is two
steps, one acting call and one report. Each run begins with the same backlog of due ticks, and
counts the reports that arrive from the first act on. A proxy adds the latency to each round trip.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import psutil
import psycopg

from benchmarks.speed.processes import python_of
from tests.compatibility.release import Release
from tests.support.servers import PostgresServer

HERE = Path(__file__).parent
RUNS = """
    wakeful:1:0 release:1:0 dbos:1:0 wakeful:2:0 wakeful:3:0
    wakeful:1:2 wakeful:3:2 release:3:2 dbos:3:2 wakeful:1:20 wakeful:3:20 dbos:3:20
""".split()  # noqa: SIM905
BACKLOG, COUNTED = 1500, 100
PAST_A_LEASE = 18  # seconds
LAPSED = "SELECT id FROM conversations WHERE lease_until < extract(epoch FROM now()) OR epoch > 1"
PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}


@contextmanager
def child(command, **options):
    with subprocess.Popen(command, **PIPES, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def ask(process):
    print(file=process.stdin, flush=True)
    return process.stdout.readline()


def cpu_ms(pid):
    """Return the CPU of a process with its children, living or dead."""
    parent = psutil.Process(pid)
    while True:
        try:
            return 1e3 * sum(sum(each.cpu_times()[:4]) for each in (parent, *parent.children()))
        except psutil.NoSuchProcess:
            continue


class Contestant:
    def __init__(self, name, postgres, folder):
        self.name, self._postgres, self._folder, self._backlogs = name, postgres, folder, {}
        peer = "dbos" if name == "dbos" else "wakeful"
        self._command = [python_of(peer), HERE / f"{peer}_ticks.py"]
        env = Release(folder).env() if name == "release" else os.environ
        own = {key: value for key, value in env.items() if not key.startswith("WAKEFUL_")}
        self._env = own | {"WAKEFUL_HOME": str(folder)}

    def new_database(self, ticks):
        """Return the URL of a store in which that many ticks are due."""
        if ticks not in self._backlogs:
            url = self._postgres.new_database()
            command = [*self._command, url, str(ticks)]
            subprocess.run(command, env=self._env, cwd=self._folder, check=True)
            self._backlogs[ticks] = url.rpartition("/")[2]
        name = f"run_{time.monotonic_ns()}"
        with psycopg.connect(self._postgres.url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name} TEMPLATE {self._backlogs[ticks]}")
        return self._postgres.url(name)

    def marks(self, name):
        return (self._folder / name).stat().st_size

    def run(self, workers, delay_ms, *, seconds, ticks=BACKLOG):
        """Return the figures for that many seconds of work, or until all the ticks are done."""
        direct = url = self.new_database(ticks)
        for name in ("acts", "reports", "exclusive"):
            (self._folder / name).write_bytes(b"")
        with ExitStack() as stack:
            proxy, port = None, self._postgres.port
            if delay_ms:
                command = [sys.executable, HERE / "proxy.py", str(port), str(delay_ms / 1e3)]
                proxy = stack.enter_context(child(command))
                url = url.replace(f":{port}/", f":{int(proxy.stdout.readline())}/")
            options = {"env": self._env, "cwd": self._folder}
            start = [child([*self._command, url], **options) for _ in range(workers)]
            processes = [stack.enter_context(each) for each in start]
            assert all(each.stdout.readline() for each in processes), "A worker did not start."
            connection = stack.enter_context(psycopg.connect(direct, autocommit=True))

            def spent():
                return {
                    "worker_cpu_ms": sum(cpu_ms(each.pid) for each in processes),
                    "postgres_cpu_ms": cpu_ms(self._postgres.process.pid),
                    **({"round_trips": int(ask(proxy))} if proxy else {}),
                }

            before = spent()
            for each in processes:
                print(file=each.stdin, flush=True)
            figures = self._watch(connection, ticks, seconds)
            done, after = self.marks("reports"), spent()
        if done == ticks or done >= 400:  # with fewer, too much is spent on unfinished ticks
            figures |= {f"{k}_a_tick": round((after[k] - before[k]) / done, 1) for k in after}
        if self.name == "wakeful":
            figures["exclusive_writes"] = self.marks("exclusive")
        return figures

    def _watch(self, connection, ticks, seconds):
        given_up_at, lapsed = time.monotonic() + 10, set()
        while not self.marks("acts") and time.monotonic() < given_up_at:
            time.sleep(0.01)
        start = time.monotonic()
        while time.monotonic() < start + seconds and self.marks("reports") < ticks:
            time.sleep(0.2)
            if self.name != "dbos":
                lapsed.update(connection.execute(LAPSED))
        done = self.marks("reports")
        figures = {"ticks": done, "a_second": round(done / (time.monotonic() - start), 1)}
        return figures if self.name == "dbos" else figures | {"leases_lapsed": len(lapsed)}


def ratios(runs):
    def of(run, other):
        rate, base = (runs.get(each, {}).get("a_second") for each in (run, other))
        return round(rate / base, 2) if rate and base else None

    return {
        "no latency, over the release (target 2.5)": of("wakeful:1:0", "release:1:0"),
        "no latency, over DBOS (target 1)": of("wakeful:1:0", "dbos:1:0"),
        "no latency, three workers over one (target 1)": of("wakeful:3:0", "wakeful:1:0"),
        "2 ms, three workers, over the release (target 10)": of("wakeful:3:2", "release:3:2"),
        "2 ms, three workers over one (target 1)": of("wakeful:3:2", "wakeful:1:2"),
        "20 ms, three workers over one": of("wakeful:3:20", "wakeful:1:20"),
        "20 ms over no latency, three workers (target 0.33)": of("wakeful:3:20", "wakeful:3:0"),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seconds", type=float, default=6)
    parser.add_argument("--only", nargs="+", metavar="NAME:WORKERS:MS", help="or NAME:count")
    options = parser.parse_args()
    wanted = options.only or ["wakeful:count", "release:count", "dbos:count", *RUNS]
    figures = {"cores": os.cpu_count(), "load_before": round(os.getloadavg()[0], 1)}
    with ExitStack() as stack:
        postgres, contestants, runs = stack.enter_context(PostgresServer(fsync=True)), {}, {}
        for run in wanted:
            name, *sizes = run.split(":")
            if name not in contestants:
                folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
                contestants[name] = Contestant(name, postgres, folder)
            if sizes == ["count"]:  # a few ticks to their end, for their round trips
                runs[run] = contestants[name].run(1, 0.3, seconds=60, ticks=COUNTED)
            else:
                workers, delay_ms = int(sizes[0]), float(sizes[1])
                is_long = name != "dbos" and (delay_ms >= 20 or (delay_ms and name == "release"))
                seconds = max(options.seconds, PAST_A_LEASE) if is_long else options.seconds
                runs[run] = contestants[name].run(workers, delay_ms, seconds=seconds)
            print(run, json.dumps(runs[run]), file=sys.stderr)
    print(json.dumps(figures | {"runs": runs, "ratios": ratios(runs)}, indent=2))


if __name__ == "__main__":
    main()
