"""The API server's list pages and watch lines."""

from typing import NamedTuple, TypeVar

import msgspec

from berth.kube.decode.manifest import Shape
from berth.kube.decode.objects import Item, decode_raw, decode_versioned
from berth.model.errors import InputError

T = TypeVar("T")


class WatchEvent(NamedTuple):
    """`item` is None for a bookmark, for an error (see `code`), and where `problem` says why."""

    type: str
    item: Item | None = None
    resource_version: str = ""
    code: int = 0
    problem: str = ""


class ListPage(NamedTuple):
    items: list[Item]
    resource_version: str
    continue_token: str
    problems: list[str]


class _Position(Shape):
    resource_version: str = ""
    continue_token: str = msgspec.field(default="", name="continue")


class _Marker(Shape):
    """A bookmark or an error's Status."""

    metadata: _Position = msgspec.field(default_factory=_Position)
    code: int = 0
    message: str = ""


class _Page(Shape):
    metadata: _Position
    items: list[msgspec.Raw] | None


class _Line(Shape):
    type: str
    object: msgspec.Raw


def decode_watch_line(kind: str, line: bytes) -> WatchEvent:
    event = _parse(line, _Line, "watch event")
    problem = ""
    if event.type not in ("BOOKMARK", "ERROR"):
        try:
            return WatchEvent(event.type, *decode_versioned(kind, event.object))
        except InputError as error:
            problem = str(error)
    marker = _parse(event.object, _Marker, "watch event")
    version = marker.metadata.resource_version
    return WatchEvent(event.type, None, version, marker.code, problem or marker.message)


def decode_list_page(kind: str, body: bytes) -> ListPage:
    page = _parse(body, _Page, "list")
    items, problems = [], []
    for raw in page.items or ():
        try:
            items.append(decode_raw(kind, raw))
        except InputError as error:
            problems.append(str(error))
    return ListPage(items, page.metadata.resource_version, page.metadata.continue_token, problems)


def _parse(data: bytes | msgspec.Raw, shape: type[T], what: str) -> T:
    try:
        return msgspec.json.decode(data, type=shape)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise InputError(f"the API server sent no valid {what}: {error}") from None
