"""The forms in which a handler can have its state."""

from __future__ import annotations

import pickle
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from operator import attrgetter, itemgetter
from typing import Any, Generic, Protocol, TypeVar

from ._errors import LayoutError
from ._layout import Column, Table
from ._records import constructor, field_names, values_getter


class _Proto(Protocol):
    def SerializeToString(self, *, deterministic: bool = ...) -> bytes: ...

    def ParseFromString(self, data: bytes, /) -> object: ...


P = TypeVar("P", bound=_Proto)


@dataclass(frozen=True)
class RawState:
    """The state is one bytea column: bytes, or None for NULL."""

    column: str


@dataclass(frozen=True)
class ProtoState(Generic[P]):
    """The state is a protobuf message in one bytea column.  NULL is an empty message."""

    column: str
    message_type: type[P]


def _copy_list(value: Any) -> Any:
    if not isinstance(value, list):
        return value
    return list(map(_copy_list, value)) if value and isinstance(value[0], list) else value.copy()


def _copy_bytes(value: Any) -> Any:
    return bytes(value) if isinstance(value, bytearray) else _copy_list(value)


def _copiers(column: Column) -> tuple[Callable[[Any], Any], Callable[[Any], Any]]:
    # Pickling is the fastest deep copy, and unlike == it tells 1 from true.
    return (pickle.dumps, pickle.loads) if column.is_json else (_copy_bytes, _copy_bytes)


class StateForm:
    """Converts between a state and its columns.

    make       builds a state from the values of "names"
    snapshot   gives something that later changes of the state do not reach, and that == compares
    columns    turns snapshots back into columns of such values
    """

    names: list[str]
    make: Callable[..., Any]
    snapshot: Callable[[Any], Any]

    def __init__(self, spec: Any, table: Table) -> None:
        self._thaws: list[tuple[int, Callable[[Any], Any]]] = []
        self.may_be_none = isinstance(spec, RawState)
        if isinstance(spec, RawState | ProtoState):
            self._use_bytes(spec, table)
        elif spec is None:
            names = self.names = list(table)
            self.make = lambda *values: dict(zip(names, values))
            self._use_columns(table, itemgetter)
            get = self.snapshot

            def checked(state: dict[str, Any]) -> Any:
                if len(state) > len(names):
                    table.require(state, "the handler's state")
                return get(state)

            self.snapshot = checked
        else:
            self.names = field_names(spec)
            self.make = constructor(spec, table)
            self._use_columns(table, attrgetter)

    def _use_bytes(self, spec: RawState | ProtoState[Any], table: Table) -> None:
        table.require([spec.column], type(spec).__name__)
        if table[spec.column].wire != "bytea":
            raise LayoutError(f'{type(spec).__name__} needs "{spec.column}" to be bytea')
        self.names = [spec.column]
        self._is_bare = True
        if isinstance(spec, RawState):
            self.make = self.snapshot = _copy_bytes
            return

        def parse(data: bytes | None) -> Any:
            message = spec.message_type()
            message.ParseFromString(data or b"")
            return message

        self.make = parse
        self.snapshot = lambda message: message.SerializeToString(deterministic=True)

    def _use_columns(self, table: Table, getter: Any) -> None:
        columns = [table[name] for name in self.names]
        copiers = [(at, *_copiers(each)) for at, each in enumerate(columns) if each.is_mutable]
        self._is_bare = len(columns) == 1 and not copiers
        get = getter(*self.names) if self._is_bare else values_getter(self.names, getter)
        self._thaws = [(at, thaw) for at, _, thaw in copiers]

        def copy(state: Any) -> list[Any]:
            values = list(get(state))
            for at, freeze, _ in copiers:
                values[at] = freeze(values[at])
            return values

        self.snapshot = copy if copiers else get

    def columns(self, snapshots: Sequence[Any]) -> list[Sequence[Any]]:
        if self._is_bare:
            return [snapshots]
        columns: list[Sequence[Any]] = list(zip(*snapshots))
        for at, thaw in self._thaws:
            columns[at] = list(map(thaw, columns[at]))
        return columns

    def restore(self, snapshot: Any) -> Any:
        if self._is_bare:
            return self.make(snapshot)
        if self._thaws:
            snapshot = [column[0] for column in self.columns([snapshot])]
        return self.make(*snapshot)
