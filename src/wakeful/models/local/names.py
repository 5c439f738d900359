"""What the name of a local model stands for. No I/O."""

from __future__ import annotations

import re
from collections.abc import Iterable

from msgspec import Struct

from wakeful.core.errors import UsageError

STARTER = "HuggingFaceTB/SmolLM2-1.7B-Instruct"

_HUB_NAME = re.compile(r"(\w[\w.-]*/\w[\w.-]*)(?::(\w[\w.-]*))?", re.ASCII)
_SMOLLM2 = re.compile(r"HuggingFaceTB/SmolLM2-(135M|360M|1\.7B)-Instruct", re.IGNORECASE)
_PART = re.compile(r"(-\d{5}-of-\d{5})?\.gguf$")
_DEFAULT_QUANTS = ("Q4_K_M", "Q8_0")


class Source(Struct, frozen=True):
    """Where the weights are: a file on this machine, or a repository on Hugging Face."""

    file: str = ""
    repo: str = ""
    quant: str = ""

    @property
    def is_smollm2(self) -> bool:
        """Return whether the repository is SmolLM2's, whose checkpoint Wakeful converts to GGUF."""
        return bool(_SMOLLM2.fullmatch(self.repo))

    @property
    def context_window(self) -> int:
        """The window to ask for. llama.cpp allocates memory for all of it when it loads."""
        return 8192 if self.is_smollm2 else 16384


def parse_source(name: str) -> Source:
    if name == "local":
        return Source(repo=STARTER)
    rest = name.removeprefix("local:")
    if rest.lower().endswith(".gguf"):
        return Source(file=rest)
    found = _HUB_NAME.fullmatch(rest)
    if not found:
        raise UsageError(
            f"{name!r} names no local model. Use local, local:OWNER/REPO[:QUANT]"
            " or local:FILE.gguf."
        )
    source = Source(repo=found[1], quant=(found[2] or "").upper())
    if source.is_smollm2 and source.quant:
        raise UsageError(f"{source.repo} comes in one size only. Use local:{source.repo}.")
    return source


def choose_files(source: Source, files: Iterable[str]) -> list[str]:
    """Return the GGUF file that the name asks for, or all its parts if it is split."""
    models: dict[str, list[str]] = {}
    for file in sorted(files):
        if file.endswith(".gguf") and "mmproj" not in file.lower():  # that is an image encoder
            models.setdefault(_PART.sub("", file), []).append(file)
    if not models:
        raise UsageError(
            f"{source.repo} holds no GGUF file. Such repositories usually have names that end"
            " in -GGUF."
        )
    if len(models) == 1 and not source.quant:
        return models.popitem()[1]
    for quant in (source.quant,) if source.quant else _DEFAULT_QUANTS:
        ending = re.compile(rf"(^|[-._/]){re.escape(quant)}$", re.IGNORECASE)
        if matching := [model for model in models if ending.search(model)]:
            return models[min(matching, key=len)]
    offered = ", ".join(sorted({re.split(r"[-./]", model)[-1] for model in models}))
    raise UsageError(
        f"{source.repo} has no {source.quant or _DEFAULT_QUANTS[0]} file."
        f" Use local:{source.repo}:QUANT with one of {offered}."
    )
