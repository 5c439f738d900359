"""Fetch a model from Hugging Face once, and keep it in the user's cache folder."""

from __future__ import annotations

import errno
import fcntl
import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from platformdirs import user_cache_path

from wakeful.core.errors import ModelError, UsageError, describe_error
from wakeful.models.local.names import Source, choose_files
from wakeful.models.local.status import Advanced, Note, write_status

_ROOM_TO_CONVERT = 1.6  # the checkpoint, and beside it a copy of a little over half its size
_STARTER_NOTE = (
    "SmolLM2 is a starter: it needs no key, but it is small and makes mistakes. For real work,"
    " name a stronger model, such as --model local:Qwen/Qwen3-8B-GGUF or --model openai."
)


def cached_file(source: Source) -> Path:
    """Return the model's GGUF file, or its first part. Only the first call uses the network."""
    name = "--".join(filter(None, [*source.repo.split("/"), source.quant])).lower()
    folder = user_cache_path("wakeful") / "models" / name
    if not any(folder.glob("*.gguf")):
        with _explained(source, folder.parent), _locked(folder):
            if not any(folder.glob("*.gguf")):
                _fetch(source, folder)
    return min(folder.glob("*.gguf"))


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    folder.parent.mkdir(parents=True, exist_ok=True)
    with open(f"{folder}.lock", "w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            write_status(Note("Waiting for another process, which is fetching the same model."))
            fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def _fetch(source: Source, folder: Path) -> None:
    """Download into a scratch folder and rename it, so the cache never holds a partial model."""
    from huggingface_hub import close_session, list_repo_files

    from wakeful.models.local.hub_client import use_proxy_rule

    use_proxy_rule()
    scratch = Path(f"{folder}.partial")
    shutil.rmtree(scratch, ignore_errors=True)  # left by a process that was killed
    downloads, finished = scratch / "downloads", scratch / "finished"
    finished.mkdir(parents=True)
    try:
        if source.is_smollm2:
            from wakeful.models.local.convert import CHECKPOINT_FILES, convert

            _download(source.repo, CHECKPOINT_FILES, downloads, room=_ROOM_TO_CONVERT)
            convert(downloads, finished / "model.gguf", _Meter("Converting it to GGUF").reach)
            write_status(Note(_STARTER_NOTE))
        else:
            files = choose_files(source, list_repo_files(source.repo))
            _download(source.repo, files, downloads)
            for file in files:
                (downloads / file).rename(finished / Path(file).name)
        for path in finished.iterdir():
            with path.open("rb") as written:
                os.fsync(written.fileno())
        finished.rename(folder)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
        close_session()  # or the server would hold a connection to the hub for as long as it runs


def _download(repo: str, files: Sequence[str], folder: Path, room: float = 1.0) -> None:
    from huggingface_hub import get_hf_file_metadata, hf_hub_download, hf_hub_url
    from tqdm import tqdm  # type: ignore[import-untyped]

    sizes = [get_hf_file_metadata(hf_hub_url(repo, file)).size or 0 for file in files]
    total, done = sum(sizes), 0
    if total * room > shutil.disk_usage(folder.parent).free:
        raise OSError(errno.ENOSPC, f"it needs {total * room / 1e9:.1f} GB of free disk space")
    meter = _Meter(f"Downloading {Path(repo).name} ({total / 1e9:.1f} GB, once)")

    class Relay(tqdm):  # type: ignore[misc]
        """Passes on progress, which the hub's client reports only to a tqdm bar."""

        def display(self, *_: Any, **__: Any) -> None:
            meter.reach(done + self.n, total)

    for file, size in zip(files, sizes, strict=True):
        hf_hub_download(repo, file, local_dir=folder, tqdm_class=Relay)
        done += size
    meter.reach(1, 1)


class _Meter:
    """Reports each whole percent of one piece of work once."""

    def __init__(self, work: str) -> None:
        self._work, self._told = work, -1

    def reach(self, done: int, total: int) -> None:
        percent = min(int(100 * done / max(total, 1)), 100)
        if percent > self._told:
            self._told = percent
            write_status(Advanced(self._work, percent))


@contextmanager
def _explained(source: Source, cache: Path) -> Iterator[None]:
    from httpx2 import TransportError
    from huggingface_hub import errors

    cannot = f"Cannot fetch {source.repo}"
    try:
        yield
    except errors.HfHubHTTPError as error:
        status = error.response.status_code
        if status in (401, 403, 404):
            raise ModelError(
                "fatal",
                f"{cannot}: Hugging Face has no such model, or it needs HF_TOKEN (HTTP {status}).",
            ) from error
        raise ModelError("transient", f"{cannot}: Hugging Face answered HTTP {status}.") from error
    except (TransportError, errors.LocalEntryNotFoundError, errors.OfflineModeIsEnabled) as error:
        raise ModelError(
            "unreachable", f"{cannot}: Hugging Face is out of reach ({describe_error(error)})."
        ) from error
    except UsageError as error:
        raise ModelError("fatal", f"{cannot}: {error}") from error
    except OSError as error:
        raise ModelError("fatal", f"{cannot} into {cache}: {error.strerror or error}.") from error
