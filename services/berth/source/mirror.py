"""Publishes one kind of object as the API server reports it."""

import msgspec

from berth.kube.calls import Reply
from berth.kube.decode.objects import decode_raw
from berth.model.errors import InputError
from berth.model.objects import Item
from berth.source.publisher import Publisher


class _Address(msgspec.Struct):
    uid: str
    name: str
    namespace: str = ""


class _Addressed(msgspec.Struct):
    metadata: _Address


_decode_addressed = msgspec.json.Decoder(_Addressed).decode


def address_of(raw: bytes) -> _Address:
    return _decode_addressed(raw).metadata


class Mirror:
    """A `Follower` of a kind that maps to the model one to one."""

    def __init__(self, kind: str, publisher: Publisher) -> None:
        self._kind = kind
        self._publisher = publisher

    def list_started(self) -> None:
        self._publisher.list_started(self._kind)

    def seen(self, raw: bytes) -> None:
        try:
            self.publish(decode_raw(self._kind, raw))
        except (InputError, OverflowError, UnicodeError) as error:
            self._publisher.malformed(self._kind, error)

    def publish(self, item: Item) -> None:
        self._publisher.seen(item)

    def deleted(self, raw: bytes) -> None:
        address = address_of(raw)
        self._publisher.gone(self._kind, address.uid, address.name, address.namespace)

    def list_ended(self) -> None:
        self._publisher.list_ended(self._kind)

    def connected(self) -> None:
        self._publisher.connected(self._kind)

    def failed(self, reply: Reply) -> None:
        self._publisher.failed(self._kind, reply)
