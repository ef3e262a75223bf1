"""A batch's data, which is fetched a column at a time and only when it is used."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import psycopg

from ._errors import FlowError
from ._layout import Column, Layout

_TIME = Column("", "timestamptz")
_FACTS = {
    "message_id": Column("", "text"),
    "operation": Column("", "text"),
    "is_late": Column("", "boolean"),
    "is_backfill": Column("", "boolean"),
}


class Request(NamedTuple):
    """One array: of "messages", "old_rows", "keys", "states", "defaults" or "facts"."""

    kind: str
    name: str
    stream: str | None = None

    def column(self, layout: Layout) -> Column:
        if self.kind == "facts":
            return _FACTS.get(self.name, _TIME)
        if self.kind == "keys":
            return layout.key[self.name]
        if self.kind in ("states", "defaults"):
            assert layout.state is not None
            return layout.state[self.name]
        return next(s for s in layout.streams if s.name == self.stream).columns[self.name]


class Server(Protocol):
    """What handlers need from the server, or from the test harness that stands in for it."""

    def fetch(self, requests: Sequence[Request]) -> list[bytes]: ...

    def begin_sql(self) -> psycopg.Connection[Any]:
        """Starts a call's own SQL."""

    def undo_sql(self, whole_batch: bool) -> None:
        """That of the last call that had any, or of all the batch's."""

    def check(self) -> None:
        """Raises if the epoch cannot go on."""

    def show_life(self) -> None: ...


class Columns:
    def __init__(self, layout: Layout, server: Server, at_hand: Mapping[Request, bytes]) -> None:
        self.used: set[Request] = set()
        self.is_over = False
        self._layout = layout
        self._server = server
        self._arrays = dict(at_hand)

    def raw(self, requests: Sequence[Request]) -> list[bytes]:
        self.used.update(requests)
        if missing := [request for request in requests if request not in self._arrays]:
            if self.is_over:
                raise FlowError("its batch is over; dict(row) makes a copy that lasts")
            self._arrays.update(zip(missing, self._server.fetch(missing)))
        return [self._arrays[request] for request in requests]

    def decoded(self, requests: Sequence[Request]) -> list[list[Any]]:
        """New values on each call, as handlers may change them."""
        arrays = self.raw(requests)
        return [each.column(self._layout).decode(data) for each, data in zip(requests, arrays)]


class Lazy(dict[Any, Any]):
    """Makes each value when it is first looked up."""

    def __init__(self, make: Callable[[Any], Any]) -> None:
        self._make = make

    def __missing__(self, key: Any) -> Any:
        value = self[key] = self._make(key)
        return value
