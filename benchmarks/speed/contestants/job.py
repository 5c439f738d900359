"""What every contestant is given. Each yields `run(prompt)`, which returns the streamed text."""

import os

BASE_URL = os.environ["OPENAI_BASE_URL"]
KEY = os.environ["OPENAI_API_KEY"]
MODEL = "gpt-4o"
calls = [0]


async def add(a: int, b: int) -> int:
    """Add two integers."""
    calls[0] += 1
    return a + b
