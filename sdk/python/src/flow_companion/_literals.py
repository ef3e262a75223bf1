"""Python values to and from SQL literals, without loss."""

from __future__ import annotations

import enum
import json
import re
from collections.abc import Callable, Iterable
from datetime import date, datetime, timedelta, timezone
from decimal import Decimal
from typing import Any

import psycopg
from psycopg.adapt import Transformer
from psycopg.pq import Format

Parser = Callable[[str], Any]

INFINITY = datetime.max.replace(tzinfo=timezone.utc)
MINUS_INFINITY = datetime.min.replace(tzinfo=timezone.utc)


class _Json(enum.Enum):
    NULL = "null"


JSON_NULL = _Json.NULL
"""A json or jsonb value that is JSON's null, as None is SQL's."""

_INFINITIES: dict[str, dict[str, Any]] = {
    "timestamptz": {"infinity": INFINITY, "-infinity": MINUS_INFINITY},
    "timestamp": {"infinity": datetime.max, "-infinity": datetime.min},
    "date": {"infinity": date.max, "-infinity": date.min},
}
_INFINITE = {value: text for kind in _INFINITIES.values() for text, value in kind.items()}
_INTERVAL = re.compile(
    r"(?:(\S+) years? ?)?(?:(\S+) mons? ?)?(?:(\S+) days? ?)?(?:([+-]?)(\d+):(\d+):(\S+))?"
)
_ARRAY_TOKEN = re.compile(r'[{}]|"(?:[^"\\]|\\.)*"|[^{},]+', re.DOTALL)
_ESCAPE = re.compile(r"\\(.)", re.DOTALL)


class _Interval(timedelta):
    """Remembers its literal, as a timedelta cannot tell a month from 30 days."""

    literal: str

    def __reduce__(self) -> tuple[Any, ...]:
        return _parse_interval, (self.literal,)


def _parse_interval(text: str) -> timedelta:
    match = _INTERVAL.fullmatch(text)
    if not match:
        raise ValueError(text)
    years, months, days, sign, hours, minutes, seconds = match.groups("0")
    time = timedelta(hours=int(hours), minutes=int(minutes), seconds=float(seconds))
    time = timedelta(int(years) * 365 + int(months) * 30 + int(days)) + (
        -time if sign == "-" else time
    )
    value = _Interval(time.days, time.seconds, time.microseconds)
    value.literal = text
    return value


def _parse_json_number(text: str) -> float | Decimal:
    exact, near = Decimal(text), float(text)
    return near if Decimal(repr(near)) == exact else exact


_json_decoder = json.JSONDecoder(parse_float=_parse_json_number)
_json_encoder = json.JSONEncoder(allow_nan=False, ensure_ascii=False)


def parse_json(text: str) -> Any:
    value = _json_decoder.decode(text)
    return JSON_NULL if value is None else value


def format_json(value: Any) -> str:
    try:
        return _json_encoder.encode(value)
    except TypeError:
        if value is JSON_NULL:
            return "null"
        if isinstance(value, Decimal):
            return str(value)
        if isinstance(value, dict):
            pairs = (f"{format_json(str(key))}: {format_json(v)}" for key, v in value.items())
            return "{" + ", ".join(pairs) + "}"
        if isinstance(value, list | tuple):
            return "[" + ", ".join(map(format_json, value)) + "]"
        raise


def _loader(name: str) -> Parser:
    if name == "interval":
        return _parse_interval
    loader = Transformer().get_loader(psycopg.postgres.types[name].oid, Format.TEXT)
    infinities = _INFINITIES.get(name, {})
    return lambda text: infinities.get(text) or loader.load(text.encode())


_PARSERS: dict[str, Parser] = {
    "bool": lambda text: text[0] == "t",
    "int2": int,
    "int4": int,
    "int8": int,
    "float4": float,
    "float8": float,
    "numeric": Decimal,
    "json": parse_json,
    "jsonb": parse_json,
}


def parser(name: str) -> Parser:
    """For a built-in type's short name.  What Python has no value for stays a literal."""
    if name not in {"bytea", "interval", "time", "timetz", "uuid", *_INFINITIES}:
        return _PARSERS.get(name, str)
    load = _loader(name)

    def parse(text: str) -> Any:
        try:
            return load(text)
        except (psycopg.DataError, ValueError, OverflowError):
            return text

    return parse


def format_scalar(value: Any) -> str:
    if isinstance(value, enum.Enum):
        return format_scalar(value.value)
    if isinstance(value, str):
        return value
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, date):
        return _INFINITE.get(value) or str(value)
    if isinstance(value, _Interval):
        return value.literal
    if isinstance(value, timedelta):
        sign, size = "-" if value.days < 0 else "+", abs(value)
        return f"{sign}{size.days} days {sign}{size - timedelta(size.days)}"
    if isinstance(value, bytes | bytearray | memoryview):
        return "\\x" + value.hex()
    if isinstance(value, list | tuple | dict | set):
        raise TypeError(f"a {type(value).__name__} is not a single value")
    return str(value)


def format_instant(value: Any) -> str:
    if isinstance(value, datetime) and value.utcoffset() is None:
        raise ValueError(f"{value} has no time zone")
    return format_scalar(value)


def parse_array(text: str, parse: Parser) -> Any:
    if text[0] == "[":
        return text  # A list would lose its lower bound.
    levels: list[list[Any]] = [[]]
    for token in _ARRAY_TOKEN.findall(text):
        if token == "{":
            levels.append([])
        elif token == "}":
            levels[-2].append(levels.pop())
        elif token[0] == '"':
            levels[-1].append(parse(_ESCAPE.sub(r"\1", token[1:-1])))
        else:
            levels[-1].append(None if token == "NULL" else parse(token))
    return levels[0][0]


def format_array(values: Iterable[Any], format_element: Callable[[Any], str], nests: bool) -> str:
    """Unless it nests, a list in it is an element, as for JSON."""

    def element(value: Any) -> str:
        if value is None:
            return "NULL"
        if nests and isinstance(value, list | tuple):
            return format_array(value, format_element, nests)
        return '"' + format_element(value).replace("\\", "\\\\").replace('"', '\\"') + '"'

    return "{" + ",".join(map(element, values)) + "}"
