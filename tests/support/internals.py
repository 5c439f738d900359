"""The inside of a runtime, for what no public call shows or does."""


def services_of(runtime):
    return runtime.internal._services


def worker_of(runtime):
    return runtime.internal._worker
