import os
import shutil

import pytest
import pytest_asyncio
from playwright.async_api import async_playwright


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        give_up = pytest.fail if os.environ.get("REQUIRE_SERVERS") == "1" else pytest.skip
        give_up("chromium is not on PATH")
    async with (
        async_playwright() as playwright,
        await playwright.chromium.launch(executable_path=chromium) as browser,
    ):
        yield browser
