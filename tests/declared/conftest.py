import pytest

from tests.support.internals import services_of
from wakeful import Runtime
from wakeful.runtime.manifest.apply import apply_file


@pytest.fixture(autouse=True)
def default_model(home, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("WAKEFUL_MODEL", "openai:mock")
    monkeypatch.setenv("OPENAI_BASE_URL", "http://127.0.0.1:9/v1")  # never called


@pytest.fixture
async def runtime(default_model, clock):
    async with Runtime(clock=clock, drain=0) as opened:
        yield opened


@pytest.fixture
def apply(runtime, tmp_path):
    """Saves the text as a file, applies it, and gives each change by name."""

    async def run(text, name="routines.toml", **options):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        applied = await apply_file(services_of(runtime), tmp_path / name, **options)
        return {change.name: change for change in applied.changes}

    return run
