"""Turning what handlers emit into rows of the output streams."""

from __future__ import annotations

import enum
import hashlib
from collections.abc import Callable, Mapping, Sequence
from operator import itemgetter
from typing import Any

from . import _wire as wire
from ._columns import Lazy
from ._layout import Stream
from ._records import field_names, values_getter


class IdSuffix(enum.Enum):
    """What ends an emitted row's id, if not a string of your own."""

    SEQUENCE = enum.auto()
    PAYLOAD_HASH = enum.auto()


class Built(dict[str, Any]):
    """A message that knows its stream."""

    stream: str


class Builder:
    """Builds messages for one output stream, a column at a time."""

    def __init__(self, stream: Stream) -> None:
        self._stream = stream
        self._message = Built()

    def set(self, column: str, value: Any) -> Builder:
        self._stream.columns.require([column], "the message")
        self._message[column] = value
        return self

    def finish(self) -> Mapping[str, Any]:
        """Returns the message, and starts an empty one."""
        message, self._message = self._message, Built()
        message.stream = self._stream.name
        return message


class Output:
    def __init__(self, place: int, stream: Stream) -> None:
        self.place = place
        self.stream = stream
        self._columns = list(stream.columns.values())
        # By the message's class: what copies its values out, in the order of the columns.
        self.readers = Lazy(self._reader)

    def _reader(self, cls: type) -> Callable[[Any], Sequence[Any]]:
        read = self._read_mapping if issubclass(cls, Mapping) else self._dataclass_reader(cls)
        mutable = [(at, each) for at, each in enumerate(self._columns) if each.is_mutable]

        def copy(message: Any) -> Sequence[Any]:
            values = list(read(message))
            for at, column in mutable:
                if column.wire == "text" or not isinstance(values[at], bytes):
                    values[at] = column.literal(values[at])
            return values

        return copy if mutable else read

    def _read_mapping(self, message: Mapping[str, Any]) -> Sequence[Any]:
        table = self.stream.columns
        if not message.keys() <= table.keys():
            table.require(message, "the message")
        return tuple(map(message.get, table))

    def _dataclass_reader(self, cls: type) -> Callable[[Any], Sequence[Any]]:
        names, table = field_names(cls), self.stream.columns
        table.require(names, cls.__name__)
        if len(names) == len(table):
            return values_getter(list(table))
        get = values_getter(names)
        arrange = values_getter([names.index(n) if n in names else -1 for n in table], itemgetter)
        return lambda message: arrange((*get(message), None))

    def payload_hash(self, row: Sequence[Any]) -> str:
        texts = [
            value if column.is_json else column.literal(value)
            for column, value in zip(self._columns, row)
        ]
        return hashlib.blake2b(wire.pack("text", texts).data, digest_size=16).hexdigest()

    def encode(self, rows: Sequence[Sequence[Any]]) -> dict[str, wire.Array]:
        return {
            column.name: wire.pack("text", values) if column.is_json else column.encode(values)
            for column, values in zip(self._columns, zip(*rows))
        }
