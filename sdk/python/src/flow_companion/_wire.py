"""One-dimensional arrays in PostgreSQL's binary format, which is how all columns travel.

psycopg writes a list an element at a time in Python.  These work on whole columns.
"""

from __future__ import annotations

import struct
from collections.abc import Sequence
from datetime import datetime, timedelta, timezone
from itertools import repeat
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
    _, has_nulls, _, count, _ = _HEADER.unpack_from(data)
    if element not in _CODES or has_nulls:
        return load("int8" if element == "timestamptz" else element, _as_numbers(element, data))
    return list(struct.unpack_from(">" + f"4x{_CODES[element]}" * count, data, _HEADER.size))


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


def pack(element: str, values: Sequence[Any]) -> Array:
    """Times are given as microseconds, and text as UTF-8."""
    count, has_nulls = len(values), None in values
    header = _HEADER.pack(1, has_nulls, psycopg.postgres.types[element].oid, count, 1)
    if element in _CODES:
        cell = struct.Struct(">i" + _CODES[element])
        put, size = cell.pack, cell.size - _LENGTH.size
        if not has_nulls:
            return Array(element, header + b"".join(map(put, repeat(size), values)))
        cells = [_NULL if value is None else put(size, value) for value in values]
    else:
        cells = [_NULL if value is None else _LENGTH.pack(len(value)) + value for value in values]
    return Array(element, header + b"".join(cells))


def pack_texts(values: Sequence[str | None]) -> Array:
    return pack("text", [None if value is None else value.encode() for value in values])
