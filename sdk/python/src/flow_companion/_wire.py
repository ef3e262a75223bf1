"""One-dimensional arrays in PostgreSQL's binary format, which is how all columns travel.

psycopg writes a list an element at a time in Python.  These work on whole columns.
"""

from __future__ import annotations

import struct
import sys
from array import array
from collections.abc import Sequence
from datetime import datetime, timedelta, timezone
from typing import Any, NamedTuple

import psycopg
from psycopg.adapt import Transformer
from psycopg.pq import Format

from ._literals import INFINITY, MINUS_INFINITY

_HEADER = struct.Struct(">iiIii")
_LENGTH = struct.Struct(">i")
_NULL = _LENGTH.pack(-1)
_CODES = {"bool": "?", "int4": "i", "int8": "q", "float8": "d", "timestamptz": "q"}

_EPOCH = datetime(2000, 1, 1, tzinfo=timezone.utc)
_MICROSECOND = timedelta(microseconds=1)
_INFINITE_MICROS = {INFINITY: 2**63 - 1, MINUS_INFINITY: -(2**63)}
_INFINITE_TIMES = {micros: time for time, micros in _INFINITE_MICROS.items()}
_FIRST, _LAST = ((time - _EPOCH) // _MICROSECOND for time in (MINUS_INFINITY, INFINITY))


class Array(NamedTuple):
    element: str
    data: bytes


def to_micros(time: datetime) -> int:
    try:
        micros = (time - _EPOCH) // _MICROSECOND
    except TypeError:
        raise TypeError(f"{time!r} is not a datetime with a time zone") from None
    return micros if _FIRST < micros < _LAST else _INFINITE_MICROS.get(time, micros)


def from_micros(micros: int) -> datetime | str:
    if _FIRST <= micros <= _LAST:
        return _EPOCH + _MICROSECOND * micros
    if micros in _INFINITE_TIMES:
        return _INFINITE_TIMES[micros]
    # Python lacks this year, so it becomes a literal.  The calendar repeats every 400 years.
    cycles, rest = divmod(micros, timedelta(146097) // _MICROSECOND)
    time = _EPOCH + _MICROSECOND * rest
    year = time.year + 400 * cycles
    return f"{max(year, 1 - year):04}{str(time)[4:]}{' BC' if year < 1 else ''}"


def load(element: str, data: bytes) -> list[Any]:
    """With psycopg, which does it in C where it has that.  Not for times."""
    oid = psycopg.postgres.types[element].array_oid
    values: list[Any] = Transformer().get_loader(oid, Format.BINARY).load(data)
    return values


def unpack(element: str, data: bytes) -> list[Any]:
    """Times come as microseconds."""
    if len(data) < _HEADER.size:
        return []
    has_nulls = _HEADER.unpack_from(data)[1]
    if element not in _CODES or has_nulls:
        return load("int8" if element == "timestamptz" else element, _as_numbers(element, data))
    if element == "bool":
        return list(map(bool, data[_HEADER.size + _LENGTH.size :: _LENGTH.size + 1]))
    # As 4-byte words, each value is one or two of them after its length.
    words, values = array("i", data[_HEADER.size :]), array(_CODES[element])
    del words[:: 1 + values.itemsize // words.itemsize]
    values.frombytes(words.tobytes())
    if sys.byteorder == "little":
        values.byteswap()
    return values.tolist()


def _as_numbers(element: str, data: bytes) -> bytes:
    if element != "timestamptz":
        return data
    return data[:8] + _LENGTH.pack(psycopg.postgres.types["int8"].oid) + data[12:]


def unpack_times(data: bytes) -> list[Any]:
    try:
        return load("timestamptz", data)
    except psycopg.DataError:
        micros = unpack("timestamptz", data)
        times = {each: from_micros(each) for each in set(micros) if each is not None}
        return list(map(times.get, micros))


def _header(element: str, values: Sequence[Any]) -> bytes:
    return _HEADER.pack(1, None in values, psycopg.postgres.types[element].oid, len(values), 1)


def _cell(value: bytes | None) -> bytes:
    return _NULL if value is None else _LENGTH.pack(len(value)) + value


def _number_cells(code: str, values: Sequence[Any]) -> bytes:
    cell = struct.Struct(">i" + code)
    size = cell.size - _LENGTH.size
    if code == "?" or None in values:
        return b"".join([_NULL if value is None else cell.pack(size, value) for value in values])
    numbers = array(code, values)
    if sys.byteorder == "little":
        numbers.byteswap()
    words, width = array("i", numbers.tobytes()), size // _LENGTH.size
    cells = array("i", cell.pack(size, 0)) * len(values)
    for at in range(width):
        cells[1 + at :: 1 + width] = words[at::width]
    return cells.tobytes()


def pack(element: str, values: Sequence[Any]) -> Array:
    """Times are given as microseconds."""
    if element in _CODES:
        cells = _number_cells(_CODES[element], values)
    elif element == "bytea":
        cells = b"".join(map(_cell, values))
    else:
        distinct = {text: _cell(None if text is None else text.encode()) for text in set(values)}
        cells = b"".join(map(distinct.__getitem__, values))
    return Array(element, _header(element, values) + cells)
