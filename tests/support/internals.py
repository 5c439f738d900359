"""The inside of a runtime, for what no public call shows or does."""

from wakeful.store import memory


def services_of(runtime):
    return runtime.internal._services


def worker_of(runtime):
    return runtime.internal._worker


def scopes_with_memory(tx):
    return [owner.name for owner in memory.owners(tx)]
