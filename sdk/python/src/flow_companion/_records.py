"""Rows as handlers see them: dataclasses, or mappings."""

from __future__ import annotations

import dataclasses
import typing
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from operator import attrgetter
from types import NoneType, UnionType
from typing import Any
from uuid import UUID

from ._columns import Columns, Lazy, Request
from ._errors import FlowError, LayoutError
from ._layout import Column, Table

_PYTHON_TYPES: dict[str, type] = {
    **dict.fromkeys(("int2", "int4", "int8"), int),
    **dict.fromkeys(("float4", "float8"), float),
    **dict.fromkeys(("timestamp", "timestamptz"), datetime),
    **dict.fromkeys(("time", "timetz"), time),
    "bool": bool,
    "bytea": bytes,
    "date": date,
    "interval": timedelta,
    "numeric": Decimal,
    "uuid": UUID,
}


class LazyColumns(Lazy):
    """A table's columns in one batch, by name."""

    def __init__(self, table: Table, columns: Columns, kind: str, stream: str | None) -> None:
        def fetch(name: str) -> list[Any]:
            if name not in table:
                raise KeyError(f'{table.title} has no column "{name}"')
            return columns.decoded([Request(kind, name, stream)])[0]

        super().__init__(fetch)
        self.table = table

    def rows(self, count: int) -> Iterator[Row]:
        # Twice as fast as an __init__.
        for index in range(count):
            row = Row()
            row._columns = self
            row._index = index
            yield row


class Row(Mapping[str, Any]):
    """A message or key, fetched as it is read.  dict(row) makes a copy that outlasts the batch."""

    __slots__ = ("_columns", "_index")
    _columns: LazyColumns
    _index: int

    def __getitem__(self, name: str) -> Any:
        return self._columns[name][self._index]

    def __iter__(self) -> Iterator[str]:
        return iter(self._columns.table)

    def __len__(self) -> int:
        return len(self._columns.table)

    def __repr__(self) -> str:
        return f"Row({dict(self)})"


def field_names(cls: Any) -> list[str]:
    if not (isinstance(cls, type) and dataclasses.is_dataclass(cls)):
        raise FlowError(f"{cls!r} is not a dataclass")
    return [field.name for field in dataclasses.fields(cls)]


def values_getter(names: Sequence[str | int], getter: Any = attrgetter) -> Callable[[Any], Any]:
    """Gives a tuple, however few the names are."""
    if len(names) > 1:
        return typing.cast(Callable[[Any], Any], getter(*names))
    if not names:
        return lambda _: ()
    get = getter(*names)
    return lambda record: (get(record),)


def _accepts(hint: Any, wanted: type, element: type | None = None) -> bool:
    origin, arguments = typing.get_origin(hint) or hint, typing.get_args(hint)
    if origin in (typing.Union, UnionType):
        return any(_accepts(each, wanted, element) for each in arguments if each is not NoneType)
    if hint is Any or not isinstance(origin, type):
        return True
    if not issubclass(wanted, origin) and (wanted, origin) != (int, float):
        return False
    if element is None or not arguments:
        return True
    return _accepts(arguments[0], element) or _accepts(arguments[0], list, element)


def _check_type(cls: type, hint: Any, column: Column, table: Table) -> None:
    wanted = _PYTHON_TYPES.get(column.element, str)
    if column.is_json:
        return
    if not (_accepts(hint, list, wanted) if column.is_array else _accepts(hint, wanted)):
        gives = f"list[{wanted.__name__}]" if column.is_array else wanted.__name__
        raise LayoutError(
            f"{cls.__name__}.{column.name} must be {gives}, as it is {column.sql_type}"
            f" in {table.title}"
        )


def constructor(cls: type, table: Table) -> Callable[..., Any]:
    """Checks that the table's rows fit the dataclass.  The result takes its fields in order."""
    names, fields = field_names(cls), dataclasses.fields(cls)
    table.require(names, cls.__name__)
    try:
        hints = typing.get_type_hints(cls)
    except NameError:
        hints = {}  # They name something local, or imported only for a type checker.
    for field in fields:
        if not field.init:
            raise LayoutError(f"{cls.__name__}.{field.name} cannot be set, as it has init=False")
        _check_type(cls, hints.get(field.name, Any), table[field.name], table)
    if any(field.kw_only for field in fields):
        return lambda *values: cls(**dict(zip(names, values)))
    return cls


def build(make: Callable[..., Any], columns: Sequence[Sequence[Any]], count: int) -> Iterator[Any]:
    return map(make, *columns) if columns else (make() for _ in range(count))
