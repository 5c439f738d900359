"""Background jobs: a routine that runs once, named after its idempotency key."""

from __future__ import annotations

from hashlib import blake2b
from typing import Any

from wakeful.agents.spec import AgentSpec
from wakeful.core.codec import encode, new_id
from wakeful.routines.options import from_options
from wakeful.routines.presets import When
from wakeful.routines.state import Routine
from wakeful.runtime.control import commands
from wakeful.runtime.control.create import prepare
from wakeful.runtime.services import Services
from wakeful.store import routines
from wakeful.store.query import Tx


async def enqueue(
    services: Services,
    prompt: str,
    when: When,
    key: str | None,
    deliver: bool,
    options: dict[str, Any],
    *,
    agent: AgentSpec | None = None,
) -> Routine:
    # A key is its scope's own, so one customer's cannot fetch another's job.
    unique = encode([options.get("scope"), new_id("key") if key is None else key])
    name = f"job-{blake2b(unique.encode(), digest_size=8).hexdigest()}"
    given = {"name": name, **options, "prompt": prompt, "when": when}
    preset = from_options("job", given if deliver else given | {"notify": ()})
    spec, _ = await prepare(services, preset, agent=agent)

    def write(tx: Tx) -> Routine:
        return routines.get(tx, spec.name) or commands.put(tx, spec)[0]

    return await services.store.write(write)
