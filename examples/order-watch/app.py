"""A shop in which each customer can have an agent keep an eye on their orders.

uvicorn app:app
curl -X PUT 'localhost:8000/watch?tz=Europe/Oslo' -H 'Authorization: Bearer ada-token'
"""

import asyncio
import os
from contextlib import asynccontextmanager
from typing import Annotated

from fastapi import Depends, FastAPI, HTTPException
from fastapi.responses import JSONResponse
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from wakeful import Agent, Heartbeat, NotFoundError, Runtime, ToolContext, UsageError, tool

# In place of your own accounts and database.
CUSTOMERS = {"ada-token": "ada", "bo-token": "bo"}
ORDERS = {
    "ada": [{"item": "Teapot", "status": "held at customs", "days_late": 4}],
    "bo": [{"item": "Bicycle pump", "status": "on its way", "days_late": 0}],
}


@tool(effect="read")
async def open_orders(ctx: ToolContext) -> list[dict]:
    """List the customer's orders that have not arrived."""
    return ORDERS[ctx.scope]  # the scope comes from the routine, so no model can name another


agent = Agent(
    os.environ.get("WAKEFUL_MODEL", "openai"),
    instructions="You look after one customer's orders. Speak up only if one is late or stuck.",
    tools=[open_orders, "memory"],
)
runtime = Runtime(agent, db="order-watch.db")


@asynccontextmanager
async def lifespan(app: FastAPI):
    async with runtime, asyncio.TaskGroup() as tasks:
        tasks.create_task(runtime.serve())
        yield
        runtime.shutdown()


app = FastAPI(lifespan=lifespan)


def signed_in(bearer: Annotated[HTTPAuthorizationCredentials, Depends(HTTPBearer())]) -> str:
    if bearer.credentials not in CUSTOMERS:
        raise HTTPException(401)
    return CUSTOMERS[bearer.credentials]


Customer = Annotated[str, Depends(signed_in)]


@app.put("/watch")
async def start_watching(customer: Customer, tz: str = "UTC"):
    """Asking twice changes nothing. Between its ticks a heartbeat is only a row in the store."""
    heartbeat = Heartbeat(
        name=f"orders-{customer}",
        scope=customer,
        every="1h",
        active="08:00-20:00",
        tz=tz,
        token_budget="50k/day",
    )
    return {"next_check": (await runtime.add(heartbeat)).next_at}


@app.post("/watch/check")
async def check_now(customer: Customer):
    tick = await runtime.fire(f"orders-{customer}", wait=True)
    return {"outcome": tick and tick.outcome}


@app.delete("/watch", status_code=204)
async def stop_watching(customer: Customer):
    await runtime.remove(f"orders-{customer}")


@app.get("/inbox")
async def inbox(customer: Customer):
    reports = await runtime.reports(scope=customer)
    return [report.text for report in reports if report.kind == "result"]


@app.exception_handler(UsageError)
async def refuse(request, error: UsageError):
    if isinstance(error, NotFoundError):  # its message may suggest another customer's routine
        return JSONResponse({"detail": "Your orders are not being watched."}, 404)
    return JSONResponse({"detail": str(error)}, 400)
