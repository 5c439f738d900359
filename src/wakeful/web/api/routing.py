"""Routes that speak msgspec, so that the API's JSON is the command line's, and paging."""

from __future__ import annotations

import inspect
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple, TypeVar, get_type_hints
from urllib.parse import quote, urlencode

import msgspec
from fastapi import APIRouter, Depends, Query, Request, Response
from msgspec import Struct

from wakeful.core.codec import encode
from wakeful.core.errors import UsageError

T = TypeVar("T")
Handler = TypeVar("Handler", bound=Callable[..., Awaitable[Any]])

PREFIX = "/api/v1"

_DEEPEST = 50


class Body(Struct, forbid_unknown_fields=True, kw_only=True):
    """The base of request bodies: a misspelt key is an error, never a silent default."""


class Operation(NamedTuple):
    method: str
    path: str
    status: int
    takes: Any
    gives: Any


class Api:
    """A group of routes. A handler's `body` is decoded, and its result encoded, by their types."""

    def __init__(self, tag: str) -> None:
        self.router = APIRouter(prefix=PREFIX, tags=[tag])
        self.operations: list[Operation] = []

    def route(self, method: str, path: str, status: int = 200) -> Callable[[Handler], Handler]:
        def register(handler: Handler) -> Handler:
            hints = get_type_hints(handler, include_extras=True)
            takes, gives = hints.get("body"), hints["return"]
            if takes:
                hints["body"] = Annotated[Any, Depends(_reader(takes))]

            async def endpoint(**arguments: Any) -> Response:
                return _respond(await handler(**arguments), status)

            parameters = inspect.signature(handler).parameters.values()
            endpoint.__signature__ = inspect.Signature(  # type: ignore[attr-defined]
                [each.replace(annotation=hints[each.name]) for each in parameters]
            )
            self.router.add_api_route(
                path,
                endpoint,
                methods=[method],
                status_code=status,
                name=handler.__name__,
                operation_id=handler.__name__,
                description=inspect.getdoc(handler),
                response_model=None,
            )
            documented = PREFIX + path.replace(":path}", "}")
            self.operations.append(Operation(method, documented, status, takes, gives))
            return handler

        return register


def _reader(kind: Any) -> Callable[[Request], Awaitable[Any]]:
    async def read(request: Request) -> Any:
        try:
            given = msgspec.json.decode(await request.body() or b"{}")
            _check_depth(given)
            return msgspec.convert(given, kind)
        except (msgspec.DecodeError, UnicodeError) as error:
            raise UsageError(f"Bad body: {str(error)[:300]}.") from None
        except RecursionError:
            raise UsageError(f"Bad body: it is nested over {_DEEPEST} deep.") from None

    return read


def _check_depth(value: Any, depth: int = 0) -> None:
    """Refuse JSON that is nested too deeply to be read back from the store."""
    if depth > _DEEPEST:
        raise RecursionError
    if isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            _check_depth(each, depth + 1)


def _respond(result: Any, status: int) -> Response:
    if isinstance(result, Response):
        return result
    if status == 204:
        return Response(status_code=status)
    link = result.link if isinstance(result, Page) else None
    return Response(encode(result), status, {"link": link} if link else None, "application/json")


class Page(list[T]):
    link: str | None = None


@dataclass
class _Paging:
    request: Request
    limit: int
    cursor: str

    @property
    def before(self) -> int:
        """The cursor of a list that goes back in time."""
        if self.cursor and not (self.cursor.isdecimal() and len(self.cursor) < 19):
            raise UsageError("Bad `cursor`: take it from the Link header of the page before.")
        return int(self.cursor or 2**62)

    def by_key(self, items: Sequence[T], key: Callable[[T], str]) -> Page[T]:
        """Return a page of all the items, in the order of their keys."""
        return self.cut(sorted((each for each in items if key(each) > self.cursor), key=key), key)

    def cut(self, items: Sequence[T], key: Callable[[T], str]) -> Page[T]:
        """Return a page of the items after the cursor.

        One beyond the limit shows that there is more.
        """
        shown = items[: self.limit]
        return self._page(shown, key(shown[-1]) if len(items) > self.limit else None)

    def newest(self, rows: Sequence[tuple[int, T]]) -> Page[T]:
        """Return a page of numbered items, oldest first. The next page holds those before them."""
        shown = rows[-self.limit :]
        cursor = str(shown[0][0]) if len(rows) > self.limit else None
        return self._page((item for _, item in shown), cursor)

    def _page(self, items: Iterable[T], cursor: str | None) -> Page[T]:
        page = Page(items)
        if cursor is not None:
            query = urlencode({**self.request.query_params, "cursor": cursor})
            address = self.request.base_url.replace(path=quote(self.request.scope["path"]))
            page.link = f'<{address}?{query}>; rel="next"'
        return page


async def _paging(
    request: Request,
    limit: Annotated[int, Query(ge=1, le=1000, description="The most on a page.")] = 100,
    cursor: Annotated[str, Query(description="From the `Link` header of the last page.")] = "",
) -> _Paging:
    return _Paging(request, limit, cursor)


Paging = Annotated[_Paging, Depends(_paging)]
