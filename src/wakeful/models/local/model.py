"""Models that run on this machine, with no key: `local`, `local:OWNER/REPO`, `local:FILE.gguf`."""

from __future__ import annotations

import os
from importlib.util import find_spec

from wakeful.core.errors import UsageError
from wakeful.models.base import Model, ModelSpec
from wakeful.models.local.names import parse_source

_EXTRA = ("xllamacpp", "huggingface_hub", "gguf", "safetensors", "ml_dtypes")


def local_model(spec: ModelSpec, read_timeout: float | None = None) -> Model:
    """Return the model. Nothing is fetched or started until the first call."""
    from wakeful.models.local.chat import LocalModel

    _check_installed(spec.name)
    return LocalModel(spec, read_timeout)


def local_installed() -> bool:
    return all(find_spec(module) for module in _EXTRA)


def pin_local(name: str) -> str:
    """Return the name in a form that means the same model from any working directory."""
    file = parse_source(name).file
    return f"local:{os.path.abspath(os.path.expanduser(file))}" if file else name


def check_local(name: str) -> None:
    """Refuse what is known to be wrong without asking the network."""
    file = parse_source(pin_local(name)).file
    _check_installed(name)
    if not file:
        return
    if not os.path.isfile(file):
        raise UsageError(f"There is no model file {file}.")
    try:
        with open(file, "rb") as opened:
            magic = opened.read(4)
    except OSError as error:
        raise UsageError(f"Cannot read the model file {file}: {error.strerror}.") from None
    if magic != b"GGUF":
        raise UsageError(f"{file} is not a GGUF file.")


def _check_installed(name: str) -> None:
    if not local_installed():
        raise UsageError(
            f"The model {name!r} needs the local extra. In Wakeful's checkout, run:"
            " pip install '.[local]'"
        )
