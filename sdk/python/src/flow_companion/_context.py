"""What handlers are given."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any, Generic, NoReturn, TypeVar, overload

import psycopg

from ._errors import FlowError, LayoutError, MessageFailed
from ._outputs import Builder, IdSuffix
from ._records import Row
from ._work import Work

M = TypeVar("M")
S = TypeVar("S")
T = TypeVar("T")


class _Call:
    __slots__ = ("_work",)
    _work: Work

    @property
    def parameters(self) -> Mapping[str, Any]:
        """The computation's, laid over the pipeline's."""
        return self._work.binding.layout.parameters

    @property
    def connection(self) -> psycopg.Connection[Any]:
        """For SQL in the epoch's transaction.  Ask again in each call, so that it can be undone."""
        return self._work.connection()

    def builder(self, stream: str | None = None) -> Builder:
        return Builder(self._work.binding.output(stream).stream)


class _Fact(Generic[T]):
    def __set_name__(self, _: type, name: str) -> None:
        self._fact = (name, None)

    def __get__(self, item: _OfItem, _: object = None) -> T:
        value: T = self if item is None else item._work.facts[self._fact][item._index]
        return value


class _OfKey(_Call):
    __slots__ = ("_index",)
    _index: int

    @property
    def key(self) -> Row:
        return self._work.key_rows[self._work.keys[self._index] - 1]

    @property
    def state_exists(self) -> bool:
        """Whether the key had a state when the call began."""
        return self._work.exists[self._work.keys[self._index]]

    def watermark(self, stream: str | None = None) -> datetime:
        """That input's, or the least of all."""
        if stream is not None and stream not in self._work.binding.layout.names("input"):
            raise LayoutError(f'"{stream}" is not an input')
        watermark: datetime = self._work.facts["watermark", stream][self._index]
        return watermark

    def add_timer(
        self, at: datetime, stream: str | None = None, *, event_time: datetime | None = None
    ) -> None:
        """Adds a timer for the key.  Those at the same time collapse into one."""
        self._work.change_timers(self._index, "add", at, stream, event_time)

    def set_timer(
        self, at: datetime, stream: str | None = None, *, event_time: datetime | None = None
    ) -> None:
        """Adds a timer, after cancelling the key's others in that timer stream."""
        self._work.change_timers(self._index, "set", at, stream, event_time)

    def cancel_timers(self, stream: str | None = None, *, at: datetime | None = None) -> None:
        """Cancels the key's timers: all, one stream's, or those at that time."""
        self._work.change_timers(self._index, "cancel", at, stream, None)


class _OfItem(_OfKey):
    __slots__ = ()

    event_time = _Fact[datetime]()
    system_time = _Fact[datetime]()
    message_id = _Fact[str]()
    is_late = _Fact[bool]()
    is_backfill = _Fact[bool]()

    @property
    def trigger_time(self) -> datetime:
        """The time that this timer was set for."""
        time: datetime | None = self._work.facts["trigger_time", None][self._index]
        if time is None:
            raise FlowError("only a timer has a trigger_time")
        return time

    operation = _Fact[str]()
    """Of a message: "insert", "update" or "delete"."""

    @property
    def old_row(self) -> Any:
        """The row before an update, in the message's form; else None."""
        return self._work.old_row(self._index)

    @property
    def stream(self) -> str:
        """The name of the input or timer stream, or "visits"."""
        return self._work.stream(self._index).name

    def emit(
        self,
        message: object,
        stream: str | None = None,
        *,
        event_time: datetime | None = None,
        distribute: bool = True,
        id_suffix: str | IdSuffix | None = None,
    ) -> None:
        """Sends a copy of a dataclass or mapping, by column name, with this item as its parent."""
        self._work.emit(self._index, message, stream, event_time, distribute, id_suffix)

    def fail_message(self, reason: str) -> NoReturn:
        """Ends the call, and moves this item to the dead letters with none of its effects."""
        raise MessageFailed(self._index, reason)


class Context(_OfItem, Generic[S]):
    """The message, timer or visit that a row function is called for, until it returns."""

    __slots__ = ("state",)
    state: S
    """The key's.  Change it in place, or assign another."""

    def clear_state(self) -> None:
        """Deletes the key's row.  The state starts again from the table's defaults."""
        self.state = self._work.clear_state(self._index)


class _SharedState(_OfKey, Generic[S]):
    __slots__ = ()

    @property
    def state(self) -> S:
        """The key's.  Change it in place, or assign another."""
        state: S = self._work.states[self._work.keys[self._index]]
        return state

    @state.setter
    def state(self, state: S) -> None:
        if self._work.binding.state is None:
            raise FlowError("the computation has no state table")
        self._work.states[self._work.keys[self._index]] = state

    def clear_state(self) -> None:
        """Deletes the key's row.  The state starts again from the table's defaults."""
        self.state = self._work.clear_state(self._index)


class Item(_OfItem, _SharedState[S], Generic[M, S]):
    """A message, timer or visit of a batch."""

    __slots__ = ("message",)

    def __init__(self, work: Work, index: int, message: M) -> None:
        self._work = work
        self._index = index
        self.message = message


class Group(_SharedState[S], Generic[M, S]):
    """One key's items of a batch, in order."""

    __slots__ = ("_batch", "_indexes")

    def __init__(self, batch: Batch[M, S], indexes: list[int]) -> None:
        self._work = batch._work
        self._index = indexes[-1]
        self._batch = batch
        self._indexes = indexes

    def __len__(self) -> int:
        return len(self._indexes)

    def __iter__(self) -> Iterator[Item[M, S]]:
        return map(self._batch._item, self._indexes)

    @property
    def messages(self) -> list[M]:
        return list(map(self._batch._messages.__getitem__, self._indexes))

    def emit(
        self,
        message: object,
        stream: str | None = None,
        *,
        event_time: datetime | None = None,
        distribute: bool = True,
        id_suffix: str | IdSuffix | None = None,
    ) -> None:
        """Sends a row whose parents are these items."""
        self._work.emit(self._indexes, message, stream, event_time, distribute, id_suffix)


class Batch(_Call, Sequence[Item[M, S]]):
    """The messages, the timers or the visits that a batch function is called for."""

    def __init__(self, work: Work, indexes: Sequence[int]) -> None:
        self._work = work
        self._indexes = indexes

    @property
    def _messages(self) -> list[M]:
        return self._work.messages

    def _item(self, index: int) -> Item[M, S]:
        return Item(self._work, index, self._messages[index])

    def __len__(self) -> int:
        return len(self._indexes)

    def __iter__(self) -> Iterator[Item[M, S]]:
        return map(self._item, self._indexes)

    @overload
    def __getitem__(self, at: int) -> Item[M, S]: ...
    @overload
    def __getitem__(self, at: slice) -> Batch[M, S]: ...
    def __getitem__(self, at: int | slice) -> Item[M, S] | Batch[M, S]:
        if isinstance(at, slice):
            return Batch(self._work, self._indexes[at])
        return self._item(self._indexes[at])

    @property
    def messages(self) -> list[M]:
        return list(map(self._messages.__getitem__, self._indexes))

    def by_key(self) -> list[Group[M, S]]:
        keys = self._work.keys
        groups: list[list[int]] = [[] for _ in self._work.stored]
        for index in self._indexes:
            groups[keys[index]].append(index)
        return [Group(self, indexes) for indexes in groups if indexes]

    def emit(
        self,
        message: object,
        stream: str | None = None,
        *,
        parents: Iterable[Item[M, S]] | None = None,
        event_time: datetime | None = None,
        distribute: bool = True,
        id_suffix: str | IdSuffix | None = None,
    ) -> None:
        """Sends a row.  Its parents are all of these items, unless they are given."""
        indexes = self._indexes if parents is None else [item._index for item in parents]
        if not indexes:
            raise FlowError("a row needs at least one parent")
        self._work.emit(indexes, message, stream, event_time, distribute, id_suffix)
