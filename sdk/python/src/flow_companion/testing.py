"""Unit tests of handlers, with no server."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime, timezone
from itertools import islice, repeat
from typing import Any, NamedTuple

import psycopg

from . import _wire as wire
from ._binding import Binding
from ._columns import Request
from ._effects import Effects
from ._errors import FlowError, MessageFailed
from ._execute import execute
from ._layout import Column, Layout, Table
from ._literals import MINUS_INFINITY
from ._pipeline import Pipeline
from ._records import field_names
from ._work import Work

__all__ = ["DeadLetter", "Emitted", "Harness", "Timer"]

Schema = Mapping[str, str]
Key = tuple[Any, ...]
_START = datetime(2000, 1, 1, tzinfo=timezone.utc)


class Emitted(NamedTuple):
    stream: str
    row: dict[str, Any]
    event_time: datetime
    parents: list[str]
    """Their message ids: "1" for the first item that was delivered, and so on."""
    distribute: bool
    id_suffix: str | None


class Timer(NamedTuple):
    at: datetime
    key: Key
    stream: str
    event_time: datetime


class DeadLetter(NamedTuple):
    key: Key
    message: dict[str, Any] | None
    error: str


@dataclasses.dataclass
class _Item:
    stream: str
    key: Key
    facts: dict[str, Any]
    row: dict[str, Any] | None = None
    old_row: dict[str, Any] | None = None


def _columns(schema: Schema) -> list[dict[str, Any]]:
    return [{"name": name, "type": sql_type.lower()} for name, sql_type in schema.items()]


def _as_row(message: Any, table: Table) -> dict[str, Any]:
    if not isinstance(message, Mapping):
        message = {name: getattr(message, name) for name in field_names(type(message))}
    table.require(message, "the message")
    return {name: message.get(name) for name in table}


def _read(array: wire.Array, column: Column | None = None) -> list[Any]:
    if array.element == "timestamptz":
        return wire.unpack_times(array.data)
    values = wire.unpack(array.element, array.data)
    if column is None or array.element != "text":
        return values
    return [None if text is None else column.parse(text) for text in values]


class _StandIn:
    """The server's side of one batch."""

    def __init__(self, harness: Harness, items: list[_Item]) -> None:
        self._harness = harness
        self._items = items
        self.keys = list(dict.fromkeys(item.key for item in items))

    def _values(self, request: Request) -> list[Any]:
        harness, (kind, name, stream) = self._harness, request
        if kind == "keys":
            return [key[harness._key.index(name)] for key in self.keys]
        if kind in ("states", "defaults"):
            stored = harness.states if kind == "states" else {}
            return [(stored.get(key) or harness._new_state(key)).get(name) for key in self.keys]
        if kind == "facts":
            return [item.facts.get(name) for item in self._items]
        rows = (
            i.row if kind == "messages" else i.old_row for i in self._items if i.stream == stream
        )
        return [row and row[name] for row in rows]

    def fetch(self, requests: Sequence[Request]) -> list[bytes]:
        arrays = []
        for request in requests:
            column, values = request.column(self._harness._layout), self._values(request)
            array = column.encode(values)
            if array.element != column.wire:
                # Let a test write 1.5 for a numeric, but not "soon" for a time.
                array = column.encode(_read(array, column))
            if array.element != column.wire:
                raise FlowError(f'"{column.name}" is {column.sql_type}, but has: {values}')
            arrays.append(array.data)
        return arrays

    def begin_sql(self) -> psycopg.Connection[Any]:
        if self._harness._connection is None:
            raise FlowError("the handler runs SQL, so the Harness needs a connection, or a mock")
        return self._harness._connection

    def undo_sql(self, whole_batch: bool) -> None:
        pass

    def check(self) -> None:
        pass

    def show_life(self) -> None:
        pass


class Harness:
    """Runs one computation's handlers as a companion does, on tables in memory.

    inputs, outputs  each stream's columns, as {"name": "SQL type"}
    key              the inputs' columns that group_by names
    state            the state table's columns, with the key's under the same names
    defaults         its column defaults, as values
    timer_streams    those beyond the default one, which is "timers"
    connection       what handlers get for their SQL; nothing is rolled back on it
    on_error         "raise" a handler's exception from the call that led to it, or "dead_letter"

    All timers and inputs share one clock, the watermark.
    """

    def __init__(
        self,
        pipeline: Pipeline,
        computation: str,
        *,
        inputs: Mapping[str, Schema] | None = None,
        outputs: Mapping[str, Schema] | None = None,
        key: Sequence[str] = (),
        state: Schema | None = None,
        defaults: Mapping[str, Any] | None = None,
        timer_streams: Sequence[str] = (),
        parameters: Mapping[str, Any] | None = None,
        connection: Any = None,
        on_error: str = "raise",
    ) -> None:
        if on_error not in ("raise", "dead_letter"):
            raise ValueError('on_error is "raise" or "dead_letter"')
        definition, inputs = pipeline._definition(computation), inputs or {}
        types = Table(
            "the inputs", [c for s in (*inputs.values(), state or {}) for c in _columns(s)]
        )
        types.require(key, "the key")
        streams: list[dict[str, Any]] = [
            {"name": name, "kind": "input", "columns": _columns(schema)}
            for name, schema in inputs.items()
        ]
        if key or state:
            streams.append({"name": "timers", "kind": "timers", "is_default": True})
        streams += [{"name": name, "kind": "timers"} for name in timer_streams]
        if "visits" in definition.handlers:
            streams.append({"name": "visits", "kind": "visits"})
        self._layout = Layout(
            {
                "is_source": definition.is_source,
                "parameters": dict(parameters or {}),
                "streams": streams,
                "key": _columns({name: types[name].sql_type for name in key}),
                "state": [
                    {**column, "is_key": column["name"] in key, "is_generated": False}
                    for column in _columns(state or {})
                ],
                "outputs": [
                    {"name": n, "columns": _columns(s)} for n, s in (outputs or {}).items()
                ],
            }
        )
        self._binding = Binding(definition, self._layout)
        self._key = list(key)
        self._defaults = _as_row(defaults or {}, self._layout.state or Table("the state", ()))
        self._connection: psycopg.Connection[Any] | None = connection
        self._raises = on_error == "raise"
        self._delivered = 0

        self.watermark = MINUS_INFINITY
        self.states: dict[Key, dict[str, Any]] = {}
        """The state table's rows.  A test may put some there."""
        self.timers: list[Timer] = []
        self.emitted: list[Emitted] = []
        self.dead_letters: list[DeadLetter] = []

    def send(
        self,
        *messages: object,
        stream: str | None = None,
        event_time: datetime | str | None = None,
        operation: str = "insert",
        old_row: object = None,
        is_backfill: bool = False,
    ) -> None:
        """Delivers dataclasses or mappings as one batch.  event_time can name a column."""
        inputs = {each.name: each.columns for each in self._layout.streams if each.kind == "input"}
        if stream is None and len(inputs) == 1:
            (stream,) = inputs
        if stream not in inputs:
            raise FlowError(f"stream must be one of: {', '.join(inputs)}")
        old = None if old_row is None else _as_row(old_row, inputs[stream])
        items = []
        for row in (_as_row(message, inputs[stream]) for message in messages):
            time = row[event_time] if isinstance(event_time, str) else event_time
            item = self._item(stream, tuple(row[name] for name in self._key), time)
            item.facts.update(operation=operation, is_backfill=is_backfill)
            item.row, item.old_row = row, old
            items.append(item)
        self._deliver(items)

    def advance(self, watermark: datetime) -> None:
        """Moves the watermark, and fires the timers that it reaches."""
        self.watermark = max(self.watermark, watermark)
        self._deliver([])

    def visit(self) -> None:
        """Visits each state once."""
        if not self._layout.names("visits"):
            raise FlowError("the computation has no on_visit")
        self._deliver([self._item("visits", key, None) for key in self.states])

    def rows(self, stream: str | None = None) -> list[dict[str, Any]]:
        """What has been sent to that output."""
        name = self._binding.output(stream).stream.name
        return [each.row for each in self.emitted if each.stream == name and each.distribute]

    def _new_state(self, key: Key) -> dict[str, Any]:
        return {**self._defaults, **{n: v for n, v in zip(self._key, key) if n in self._defaults}}

    def _item(self, stream: str, key: Key, event_time: datetime | None) -> _Item:
        self._delivered += 1
        now = max(self.watermark, _START)
        facts = {
            "event_time": event_time or now,
            "system_time": now,
            "message_id": str(self._delivered),
            "is_late": (event_time or now) < self.watermark,
            "is_backfill": False,
            "watermark": self.watermark,
            "horizon": self.watermark,
        }
        return _Item(stream, key, facts)

    def _deliver(self, items: list[_Item]) -> None:
        while True:
            while self.timers and self.timers[0].at <= self.watermark:
                timer = self.timers.pop(0)
                item = self._item(timer.stream, timer.key, timer.event_time)
                item.facts.update(trigger_time=timer.at, is_late=False)
                self._run_batch([item])
            if not items:
                return
            items = self._run_batch(items)

    def _run_batch(self, items: list[_Item]) -> list[_Item]:
        """Returns those that must come again."""
        server = _StandIn(self, items)
        places = {stream.name: place for place, stream in enumerate(self._layout.streams, 1)}
        numbers = {key: number for number, key in enumerate(server.keys, 1)}
        work = Work(
            self._binding,
            server,
            [places[item.stream] for item in items],
            [numbers[item.key] for item in items],
            [key in self.states for key in server.keys],
            {},
        )
        effects = execute(work)
        arguments = {name: _read(array) for name, array in effects.arguments.items()}

        for (index, error), text in zip(work.failures, arguments.get("errors", ())):
            if self._raises and not isinstance(error, MessageFailed):
                raise error
            if index < 0 and len(items) > 1:
                return [again for item in items for again in self._run_batch([item])]
            self.dead_letters.append(DeadLetter(items[index].key, items[index].row, text))
        self._apply_states(server.keys, effects, arguments)
        self._apply_outputs(items, effects, arguments)
        self._apply_timers(items, arguments)
        return [items[place - 1] for place in arguments.get("deferred", ())]

    def _apply_states(self, keys: list[Key], effects: Effects, arguments: dict[str, Any]) -> None:
        table: Mapping[str, Column] = self._layout.state or {}
        columns = {name: _read(array, table[name]) for name, array in effects.state.items()}
        for number in arguments.get("cleared", ()):
            self.states.pop(keys[number - 1], None)
        for at, number in enumerate(arguments.get("changed", ())):
            state = self.states.setdefault(keys[number - 1], self._new_state(keys[number - 1]))
            state.update({name: values[at] for name, values in columns.items()})

    def _apply_outputs(
        self, items: list[_Item], effects: Effects, arguments: dict[str, Any]
    ) -> None:
        rows = {}
        for stream, arrays in effects.outputs.items():
            table = self._binding.output(stream).stream.columns
            columns = [_read(array, table[name]) for name, array in arrays.items()]
            rows[stream] = iter([dict(zip(arrays, values)) for values in zip(*columns)])
        handled = [i for at, i in enumerate(items, 1) if at not in arguments.get("failed", ())]
        all_parents = (items[place - 1] for place in arguments.get("parents", ()))

        names = ("outputs", "parent_counts", "event_times", "distribute", "id_suffixes")
        for place, count, time, distribute, suffix in _zip(arguments, names):
            stream = self._layout.outputs[place - 1].name
            parents = handled if count == 0 else list(islice(all_parents, count or 1))
            timely = [parent for parent in parents if not parent.facts["is_late"]] or parents
            time = time or min(parent.facts["event_time"] for parent in timely)
            ids = [parent.facts["message_id"] for parent in parents]
            self.emitted.append(
                Emitted(stream, next(rows[stream]), time, ids, distribute is not False, suffix)
            )

    def _apply_timers(self, items: list[_Item], arguments: dict[str, Any]) -> None:
        names = [
            f"timer_{name}" for name in ("items", "actions", "times", "streams", "event_times")
        ]
        for place, action, at, stream, event_time in _zip(arguments, names):
            item = items[place - 1]
            if action != "cancel":
                stream = stream or "timers"
            self.timers = [
                timer
                for timer in self.timers
                if timer.key != item.key
                or stream not in (None, timer.stream)
                or (action != "set" and at not in (None, timer.at))
            ]
            if action != "cancel":
                self.timers.append(Timer(at, item.key, stream, event_time or at))
        self.timers.sort(key=lambda timer: timer.at)


def _zip(arguments: dict[str, Any], names: Sequence[str]) -> Iterable[tuple[Any, ...]]:
    """A group of flow.apply's arrays, of which all but the first are optional."""
    return zip(arguments.get(names[0], ()), *(arguments.get(n, repeat(None)) for n in names[1:]))
