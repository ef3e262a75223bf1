"""One batch: its items, its keys' states, and what the handlers have done so far.

Items are numbered from 0 here.  Keys keep the server's numbers, so their lists leave 0 unused.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from functools import cached_property
from itertools import repeat
from typing import Any

import psycopg

from . import _wire as wire
from ._binding import Binding
from ._columns import Columns, Lazy, Request, Server
from ._errors import FlowError, LayoutError
from ._layout import Stream
from ._outputs import Built, IdSuffix
from ._records import LazyColumns, Row, build


class Work:
    def __init__(
        self,
        binding: Binding,
        server: Server,
        streams: list[int],
        keys: list[int],
        stored: list[bool],
        at_hand: Mapping[Request, bytes],
    ) -> None:
        self.binding = binding
        self.server = server
        self.columns = Columns(binding.layout, server, at_hand)
        self.streams = streams
        self.keys = keys
        self.stored = [False, *stored]
        self.facts = Lazy(lambda fact: self.columns.decoded([Request("facts", *fact)])[0])
        self._horizons = Lazy(self._fetch_horizons)
        self._old_rows = Lazy(lambda place: list(self._read_rows("old_rows", place)))

        # Set when the loop must do more after a call than go on to the next.
        self.needs_care = False
        self.sign_of_life_is_due = False
        self.in_sql = False

        # Each is (item, exception).  The item is -1 for the whole batch.
        self.failures: list[tuple[int, BaseException]] = []
        self._forget_effects()

    def _forget_effects(self) -> None:
        self.states: list[Any] = [None] * len(self.stored)
        self.exists = self.stored.copy()
        self.cleared: set[int] = set()
        self.clearing: set[int] = set()
        # Snapshots of the states as they are in the server, once those of "cleared" are cleared.
        self.baselines: list[Any] = []
        # Snapshots of the states after the last call that succeeded.
        self.latest: list[Any] = self.states.copy()
        # Each is (parents, output, row, options).  The parents are one item, or a list.
        self.emits: list[tuple[Any, ...]] = []
        # Each is (item, action, time, stream, event time, the key's soonest timers before it).
        self.timers: list[tuple[Any, ...]] = []
        # By key and timer stream.
        self.soonest: dict[int, dict[str | None, int]] = {}
        self.deferred: list[int] = []
        self._deferred_keys: set[int] = set()

    def stream(self, item: int) -> Stream:
        return self.binding.layout.streams[self.streams[item] - 1]

    @cached_property
    def stream_sizes(self) -> Mapping[int, int]:
        first, count = self.streams[0], len(self.streams)
        return {first: count} if self.streams.count(first) == count else Counter(self.streams)

    def _read_rows(self, kind: str, place: int) -> Iterator[Any]:
        stream, count = self.binding.layout.streams[place - 1], self.stream_sizes[place]
        if stream.kind != "input":
            return repeat(None, count)
        if stream.name not in self.binding.messages:
            return LazyColumns(stream.columns, self.columns, kind, stream.name).rows(count)
        make, names = self.binding.messages[stream.name]
        requests = [Request(kind, name, stream.name) for name in names]
        return build(make, self.columns.decoded(requests), count)

    def read_messages(self) -> Iterator[Any]:
        """For each item; None for a timer or visit.  Made one by one, they spare the collector."""
        if len(self.stream_sizes) == 1:
            return self._read_rows("messages", self.streams[0])
        rows = {place: self._read_rows("messages", place) for place in self.stream_sizes}
        return map(next, map(rows.__getitem__, self.streams))

    @cached_property
    def messages(self) -> list[Any]:
        return list(self.read_messages())

    @cached_property
    def _places_in_stream(self) -> list[int]:
        counters = {place: iter(range(size)) for place, size in self.stream_sizes.items()}
        return [next(counters[place]) for place in self.streams]

    def old_row(self, item: int) -> Any:
        if self.facts["operation", None][item] != "update":
            return None
        return self._old_rows[self.streams[item]][self._places_in_stream[item]]

    @cached_property
    def key_rows(self) -> list[Row]:
        columns = LazyColumns(self.binding.layout.key, self.columns, "keys", None)
        return list(columns.rows(len(self.stored) - 1))

    def _read_states(self, kind: str) -> list[Any]:
        form = self.binding.state
        assert form is not None
        columns = self.columns.decoded([Request(kind, name) for name in form.names])
        return list(build(form.make, columns, len(self.stored) - 1))

    def load_states(self) -> None:
        if form := self.binding.state:
            states = self._read_states("states")
            self.states = [None, *states]
            self.baselines = [None, *map(form.snapshot, states)]
            self.latest = self.baselines.copy()

    @cached_property
    def defaults(self) -> list[Any]:
        """For each key, a snapshot of its state after it is cleared."""
        assert self.binding.state is not None
        return [None, *map(self.binding.state.snapshot, self._read_states("defaults"))]

    def clear_state(self, item: int) -> Any:
        """Returns the new state.  It counts once the call has succeeded."""
        if self.binding.state is None:
            raise FlowError("the computation has no state table")
        key = self.keys[item]
        self.clearing.add(key)
        self.needs_care = True
        return self.binding.state.restore(self.defaults[key])

    def emit(
        self,
        parents: int | Sequence[int],
        message: Any,
        stream: str | None,
        event_time: datetime | None,
        distribute: bool,
        id_suffix: str | IdSuffix | None,
    ) -> None:
        if stream is None and type(message) is Built:
            stream = message.stream
        output = self.binding.outputs.get(stream) or self.binding.output(stream)
        row = output.readers[type(message)](message)
        options = None
        if event_time is not None or not distribute or id_suffix is not None:
            if isinstance(id_suffix, IdSuffix):
                id_suffix = output.payload_hash(row) if id_suffix is IdSuffix.PAYLOAD_HASH else None
            micros = None if event_time is None else wire.to_micros(event_time)
            options = (micros, bool(distribute), id_suffix)
        self.emits.append((parents, output.place, row, options))

    def _check_timer_stream(self, action: str, stream: str | None) -> None:
        names = self.binding.layout.names("timers")
        if stream not in names and (stream is not None or not names):
            raise LayoutError(
                f"no timer stream {stream!r}; there are: {', '.join(names) or 'none'}"
            )
        if action == "cancel":
            return
        if "timers" not in self.binding.definition.handlers:
            raise FlowError("a computation that sets timers needs on_timer")
        raise LayoutError(f"there is no default timer stream; name one of: {', '.join(names)}")

    def change_timers(
        self,
        item: int,
        action: str,
        at: datetime | None,
        stream: str | None,
        event_time: datetime | None,
    ) -> None:
        if stream not in self.binding.timer_streams:
            self._check_timer_stream(action, stream)
        key = self.keys[item]
        before = self.soonest.get(key)
        micros = None if at is None and action == "cancel" else wire.to_micros(at)  # type: ignore[arg-type]
        event_micros = None if event_time is None else wire.to_micros(event_time)
        self.timers.append((item, action, micros, stream, event_micros, before))

        # Keeping a time that was cancelled is safe: an item is then deferred for nothing.
        if micros is None:
            if before:
                self.soonest[key] = {s: t for s, t in before.items() if stream not in (None, s)}
        elif action != "cancel":
            if not before:
                self.soonest[key] = {stream: micros}
            elif action == "set" or micros < before.get(stream, micros + 1):
                self.soonest[key] = {**before, stream: micros}

    def _fetch_horizons(self, stream: str | None) -> list[int | None]:
        return wire.unpack(
            "timestamptz", self.columns.raw([Request("facts", "horizon", stream)])[0]
        )

    def must_defer(self, item: int, key: int) -> bool:
        """For an item whose key is in "soonest"."""
        if key in self._deferred_keys:
            return True
        for stream, micros in self.soonest[key].items():
            horizon = self._horizons[stream][item]
            if horizon is not None and micros <= horizon:
                self._deferred_keys.add(key)
                return True
        return False

    def connection(self) -> psycopg.Connection[Any]:
        if not self.in_sql:
            self._connection = self.server.begin_sql()
            self.in_sql = self.needs_care = True
        return self._connection

    def ask_for_sign_of_life(self) -> None:
        """From another thread, so that the loop need not read the clock."""
        self.sign_of_life_is_due = self.needs_care = True

    def keep_call(self) -> None:
        """Ends a call that succeeded."""
        self.needs_care = False
        if self.in_sql:
            self.server.check()
            self.in_sql = False
        while self.clearing:
            key = self.clearing.pop()
            self.exists[key] = False
            self.baselines[key] = self.defaults[key]
            self.cleared.add(key)
        if self.sign_of_life_is_due:
            self.sign_of_life_is_due = False
            self.server.show_life()

    def undo_call(self, item: int) -> None:
        """Ends a row function's call that failed.  The caller restores the state."""
        if self.in_sql:
            self.in_sql = False
            self.server.undo_sql(whole_batch=False)
        self.server.check()
        self.clearing.clear()
        while self.emits and self.emits[-1][0] == item:
            self.emits.pop()
        while self.timers and self.timers[-1][0] == item:
            self.soonest[self.keys[item]] = self.timers.pop()[-1] or {}
        self.keep_call()

    def start_again(self) -> None:
        """Undoes all calls, even their changes to the messages.  Only the failures stay."""
        self.in_sql = False
        self.server.undo_sql(whole_batch=True)
        self.server.check()
        self._forget_effects()
        self._old_rows.clear()
        vars(self).pop("messages", None)
