"""What the server says about a computation, and how each column's values travel."""

from __future__ import annotations

import re
import struct
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime
from types import MappingProxyType, NoneType
from typing import Any

import psycopg

from . import _literals as literals
from . import _wire as wire
from ._errors import LayoutError

# For the types that travel in binary: as which, and the Python values that can.
_BINARY: dict[str, tuple[str, set[type]]] = {
    "bool": ("bool", {bool, NoneType}),
    "int2": ("int4", {int, NoneType}),
    "int4": ("int4", {int, NoneType}),
    "int8": ("int8", {int, NoneType}),
    "float8": ("float8", {float, int, NoneType}),
    "bytea": ("bytea", {bytes, NoneType}),
    "timestamptz": ("timestamptz", {datetime, NoneType}),
}
# Spellings that psycopg does not know.
_ALIASES = {"int": "int4", "decimal": "numeric", "float": "float8"}


def _short_name(sql_type: str) -> str:
    name = re.sub(r"\([\d, -]*\)|\[\]|(?<=^interval) [a-z ]+", "", sql_type)
    known = psycopg.postgres.types.get(name)
    return known.name if known else _ALIASES.get(name, name)


class Column:
    def __init__(self, name: str, sql_type: str) -> None:
        self.name = name
        self.sql_type = sql_type
        self.element = _short_name(sql_type)
        # The elements of a box[] are not separated by commas, so it stays a literal.
        self.is_array = sql_type.endswith("[]") and self.element != "box"
        self.is_json = self.element in ("json", "jsonb")
        self.is_mutable = self.is_array or self.is_json or self.element == "bytea"
        self.wire, self._wire_types = _BINARY.get(
            "" if self.is_array else self.element, ("text", set())
        )
        self._parse = literals.parser(self.element)
        self._format: Callable[[Any], str] = literals.format_scalar
        if self.is_json:
            self._format = literals.format_json
        elif self.element == "timestamptz":
            self._format = literals.format_instant

    def parse(self, text: str) -> Any:
        return literals.parse_array(text, self._parse) if self.is_array else self._parse(text)

    def literal(self, value: Any) -> str | None:
        if value is None:
            return None
        try:
            if not self.is_array:
                return self._format(value)
            if isinstance(value, str):
                return value
            if not isinstance(value, list | tuple):
                raise TypeError(f"{value!r} is not a list")
            return literals.format_array(value, self._format, nests=not self.is_json)
        except (TypeError, ValueError) as error:
            raise ValueError(f'column "{self.name}" is {self.sql_type}: {error}') from None

    def decode(self, data: bytes) -> list[Any]:
        if self.wire == "timestamptz":
            return wire.unpack_times(data)
        values = wire.unpack(self.wire, data)
        if self.wire != "text" or (self._parse is str and not self.is_array):
            return values
        return [None if text is None else self.parse(text) for text in values]

    def encode(self, values: Sequence[Any]) -> wire.Array:
        types = set(map(type, values))
        try:
            if types <= self._wire_types:
                if self.wire == "timestamptz":
                    return wire.pack(self.wire, [time and wire.to_micros(time) for time in values])
                return wire.pack(self.wire, values)
        except (struct.error, OverflowError, TypeError):
            pass  # As a literal, it gets an error that names the value.
        if types <= {str, NoneType} and not self.is_json:
            return wire.pack("text", values)
        return wire.pack("text", list(map(self.literal, values)))


class Table(dict[str, Column]):
    """The columns of a stream, the key or the state."""

    def __init__(self, title: str, columns: Iterable[dict[str, Any]]) -> None:
        super().__init__({each["name"]: Column(each["name"], each["type"]) for each in columns})
        self.title = title

    def require(self, names: Iterable[str], user: str) -> None:
        for name in names:
            if name not in self:
                raise LayoutError(
                    f'{user} has "{name}", but the columns of {self.title} are: {", ".join(self)}'
                )


class Stream:
    def __init__(self, stream: dict[str, Any]) -> None:
        self.name: str = stream["name"]
        self.kind: str = stream.get("kind", "output")
        self.is_default: bool = stream.get("is_default", False)
        self.columns = Table(f'stream "{self.name}"', stream.get("columns") or ())


class Layout:
    def __init__(self, layout: dict[str, Any]) -> None:
        state = layout["state"] or ()
        self.is_source: bool = layout["is_source"]
        self.parameters = MappingProxyType(layout["parameters"])
        self.streams = [Stream(each) for each in layout["streams"]]
        self.outputs = [Stream(each) for each in layout["outputs"]]
        self.key = Table("the key", layout["key"])
        self.state = Table("the state", state) if state else None
        self.state_key = {each["name"] for each in state if each["is_key"]}
        self.generated = {each["name"] for each in state if each["is_generated"]}

    def names(self, kind: str) -> list[str]:
        return [stream.name for stream in self.streams if stream.kind == kind]
