"""Reading one source of a watch: a command, a callable, a file, a URL or a feed."""

from __future__ import annotations

import os
from functools import partial
from hashlib import sha256
from typing import TYPE_CHECKING

from wakeful.core.codec import encode, well_formed
from wakeful.core.files import open_regular
from wakeful.core.text import expand_variables
from wakeful.core.threads import in_thread
from wakeful.routines.spec import Probe, ProbeResult, RoutineSpec
from wakeful.routines.watches import Reading, Validators
from wakeful.runtime.services import Services
from wakeful.runtime.tick import probes
from wakeful.runtime.tick.probes import ProbeError
from wakeful.tools import documents
from wakeful.tools.base import ToolContext, ToolError
from wakeful.tools.documents import Document, DocumentError

if TYPE_CHECKING:
    from aiohttp import ClientResponse

_KEPT = 1_000_000  # characters of a source's text
_END = _KEPT // 2
_LARGEST_DOWNLOAD = 250_000_000
_BLOCK = 2**20


class _Content:
    """The bytes of a source: all of them up to the limit, and then its ends and its checksum."""

    def __init__(self) -> None:
        self.size = 0
        self._head, self._tail, self._hash = bytearray(), b"", sha256()

    def add(self, chunk: bytes) -> None:
        self.size += len(chunk)
        self._hash.update(chunk)
        self._head += chunk[: documents.LARGEST + 1 - len(self._head)]
        if self.size > documents.LARGEST - _END:
            self._tail = (self._tail + chunk)[-_END:]

    def document(self, media_type: str = "", charset: str | None = None, url: str = "") -> Document:
        return Document(bytes(self._head), media_type, charset, url)

    def as_output(self) -> str:
        """Return the bytes as plain text, whatever format they have."""
        if self.size <= documents.LARGEST:
            text = _bounded(documents.decode(bytes(self._head)))
        else:
            start = bytes(self._head[:_END])
            tail = self._tail[-self.size % 4 :]  # on a character's edge in the wide encodings
            head, end = (documents.decode_part(each, start) for each in (start, tail))
            text = _with_gap(head, end, self._hash.hexdigest())
        return text.replace("\0", "\ufffd")

    def as_reading(
        self, media_type: str = "", charset: str | None = None, url: str = ""
    ) -> Reading:
        """Return the text that a person would see. If there is none, its checksum stands for it."""
        document = self.document(media_type, charset, url)
        is_converted = document.format != "text"
        if self.size > documents.LARGEST and not is_converted:
            return Reading(self.as_output())
        try:
            text = _bounded(documents.to_text(document, links=False))
        except DocumentError as error:
            text = f"[{error} Its {self.size:,} bytes have the checksum {self._hash.hexdigest()}.]"
        return Reading(text, is_converted=is_converted)


async def read_source(
    services: Services,
    spec: RoutineSpec,
    source: Probe,
    tool_context: ToolContext,
    validators: Validators | None,
) -> Reading:
    """Return what a source shows now. Raises ProbeError if the watch itself is broken."""
    match source.kind:
        case "command":
            return await _command(spec, source.target, tool_context)
        case "function":
            return _value(await probes.call(services, spec, source.target, tool_context))
        case "file":
            if workspace := spec.agent.workspace:
                workspace.refuse_link_outside(source.target)
            return await in_thread(partial(_file, source.target))
        case "url" | "feed":
            url = expand_variables(source.target, os.environ)
            is_feed = source.kind == "feed"
            try:
                return await _url(url, spec.probe_timeout, validators, is_feed=is_feed)
            except ToolError as error:  # a page that is down has changed, and a feed has not
                return Reading(failure=str(error)) if is_feed else _failed(str(error))


async def _command(spec: RoutineSpec, command: str, tool_context: ToolContext) -> Reading:
    out, err = _Content(), _Content()
    result = await probes.run_command(spec, command, tool_context, (out.add, err.add))
    if result.cannot_run or result.status is None:
        raise ProbeError(result)
    text = await in_thread(lambda: "\n".join(filter(None, (out.as_output(), err.as_output()))))
    return _failed(text, result.status) if result.status else Reading(text)


def _value(value: object) -> Reading:
    if isinstance(value, bytes | bytearray):
        (content := _Content()).add(bytes(value))
        return Reading(content.as_output())
    try:
        text = value if isinstance(value, str) else encode(value)
    except TypeError:
        text = repr(value)
    return Reading(_bounded(well_formed(text)))


def _file(path: str) -> Reading:
    content = _Content()
    try:
        with open_regular(path) as file:
            while block := file.read(_BLOCK):
                content.add(block)
    except OSError as error:  # a file that has gone is a change like any other
        return _failed(f"{path}: {error.strerror or error}")
    return content.as_reading("text/html" if path.lower().endswith((".html", ".htm")) else "")


async def _url(url: str, timeout: float, known: Validators | None, *, is_feed: bool) -> Reading:
    from wakeful.tools.fetch import open_url

    content = _Content()
    async with open_url(url, timeout=timeout, headers=_conditions(known)) as response:
        async for chunk in response.content.iter_chunked(_BLOCK):
            content.add(chunk)
            if is_feed and content.size > documents.LARGEST:
                break
            if content.size > _LARGEST_DOWNLOAD:
                cause = f"The URL gives over the limit of {_LARGEST_DOWNLOAD / 1e6:g} MB."
                raise ProbeError(ProbeResult(None, cause))
    if response.status == 304 and known:
        if known.url == _address_hash(response):
            return Reading(validators=known)
        return await _url(url, timeout, None, is_feed=is_feed)  # it now leads to another address

    described = (response.content_type, response.charset, str(response.url))
    if is_feed:
        if response.status != 200:
            return Reading(failure=f"It answers HTTP {response.status}.")
        feed = await in_thread(lambda: documents.read_feed(content.document(*described)))
        return Reading(entries=feed.entries, validators=_validators(response))
    reading = await in_thread(lambda: content.as_reading(*described))
    if response.status != 200:
        return reading._replace(text=f"HTTP {response.status}\n{reading.text}")
    return reading._replace(validators=_validators(response))


def _conditions(known: Validators | None) -> dict[str, str]:
    pairs = {"If-None-Match": known.etag, "If-Modified-Since": known.last_modified} if known else {}
    return {name: value for name, value in pairs.items() if value}


def _validators(response: ClientResponse) -> Validators | None:
    etag, modified = (
        value if (value := response.headers.get(name, "")).isascii() else ""
        for name in ("ETag", "Last-Modified")
    )
    if modified == response.headers.get("Date"):  # it could change again within the same second
        modified = ""
    if not (etag or modified):
        return None
    return Validators(_address_hash(response), etag or None, modified or None)


def _address_hash(response: ClientResponse) -> str:
    return sha256(str(response.url).encode()).hexdigest()[:16]


def _failed(text: str, status: int = 1) -> Reading:
    return Reading(f"{text}\n[exit status {status}]")


def _bounded(text: str) -> str:
    if len(text) <= _KEPT:
        return text
    return _with_gap(text[:_END], text[-_END:], sha256(text.encode()).hexdigest())


def _with_gap(head: str, tail: str, checksum: str) -> str:
    """Return the ends of a long text, with a line that changes whenever any of the text does."""
    return f"{head}\n[The middle is left out. The checksum of the whole is {checksum}.]\n{tail}"
