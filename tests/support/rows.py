"""The rows of a test's store, for what no public call shows or does."""

from sqlalchemy import text

from tests.support.internals import services_of
from wakeful.store.query import Query


async def count(runtime, table):
    query = Query(lambda: text(f"SELECT count(*) FROM {table}"))
    return await services_of(runtime).store.read(lambda tx: tx.value(query))


async def execute(runtime, statement):
    await services_of(runtime).store.write(lambda tx: tx.run(Query(lambda: text(statement))))
