"""Payloads that 0.1.0 kept in a routine's state."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

from wakeful import Runtime


async def test_payloads_that_waited_in_0_1_0_still_wait_after_the_upgrade(tmp_path):
    path = tmp_path / "old.db"
    with closing(sqlite3.connect(path)) as old:
        old.executescript((Path(__file__).parent / "stores/0.1.0.sql").read_text(encoding="utf-8"))
        [(state,)] = old.execute("SELECT state FROM routines WHERE name = 'paused'")
        state = json.dumps(json.loads(state) | {"payloads": ["one", "twö"]}, separators=(",", ":"))
        old.execute("UPDATE routines SET state = ? WHERE name = 'paused'", [state])
        old.commit()
    async with Runtime(db=str(path)) as runtime:
        assert (await runtime.get("paused")).events_waiting == 2
    with closing(sqlite3.connect(path)) as new:
        rows = new.execute("SELECT body FROM payloads WHERE routine = 'paused' ORDER BY id")
        assert [json.loads(body) for (body,) in rows] == ["one", "twö"]
