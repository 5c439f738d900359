"""A shop in which each customer can have an agent keep an eye on their orders, on their own key.

uvicorn app:app
curl -X PUT localhost:8000/watch -H 'Authorization: Bearer ada-token' --json '{"key": "sk-..."}'
"""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated

from fastapi import Body, Depends, FastAPI, HTTPException, Request
from fastapi.responses import JSONResponse
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from pydantic import BaseModel

from wakeful import (
    Agent,
    Heartbeat,
    NotFoundError,
    PerScope,
    Runtime,
    ToolContext,
    UsageError,
    tool,
)

# In place of your own accounts, secret store and database.
CUSTOMERS = {"ada-token": "ada", "bo-token": "bo"}
KEYS: dict[str | None, str] = {}
ORDERS: dict[str | None, list[str]] = {
    "ada": ["Teapot: held at customs, 4 days late"],
    "bo": ["Bicycle pump: on its way"],
}


class Delay(BaseModel):
    item: str
    days_late: int
    customer_wants: str


@tool(effect="read")
async def open_orders(ctx: ToolContext) -> list[str]:
    """List the customer's orders that have not arrived."""
    return ORDERS[ctx.scope]  # the scope comes from the routine, so no model can name another


def agent_for(ctx: ToolContext) -> Agent[Delay]:
    return Agent(
        os.environ.get("WAKEFUL_MODEL", "openai"),
        api_key=KEYS[ctx.scope],
        instructions="If an order is late, ask the customer once whether to wait or be refunded.",
        tools=[open_orders, "ask", "memory"],
        output=Delay,
    )


runtime = Runtime(PerScope(agent_for), db="order-watch.db")


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    async with runtime, asyncio.TaskGroup() as tasks:
        tasks.create_task(runtime.serve())
        yield
        runtime.shutdown()


def signed_in(bearer: Annotated[HTTPAuthorizationCredentials, Depends(HTTPBearer())]) -> str:
    if bearer.credentials not in CUSTOMERS:
        raise HTTPException(401)
    return CUSTOMERS[bearer.credentials]


app = FastAPI(lifespan=lifespan)
Customer = Annotated[str, Depends(signed_in)]
Text = Annotated[str, Body(embed=True)]


@app.put("/watch", status_code=204)
async def sign_up(customer: Customer, key: Text) -> None:
    KEYS[customer], name = key, f"orders-{customer}"
    await runtime.add(Heartbeat(name=name, scope=customer, every="1h", token_budget="50k/day"))
    await runtime.resume(name, scope=customer)  # in case an earlier, bad key has paused it
    await runtime.fire(name, scope=customer)


@app.get("/questions")
async def questions(customer: Customer) -> dict[str, str | None]:
    return {each.id: each.question for each in await runtime.approvals(scope=customer)}


@app.post("/questions/{id}", status_code=204)
async def answer(customer: Customer, id: str, text: Text) -> None:
    await runtime.answer(id, text, scope=customer)


@app.get("/delays")
async def delays(customer: Customer) -> list[Delay]:
    reports = await runtime.reports(scope=customer)
    return [Delay.model_validate(each.output) for each in reports if each.output]


@app.exception_handler(UsageError)
async def refuse(request: Request, error: UsageError) -> JSONResponse:
    return JSONResponse({"detail": str(error)}, 404 if isinstance(error, NotFoundError) else 400)
