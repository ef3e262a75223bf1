"""The companion protocol, on one connection."""

from __future__ import annotations

import logging
import threading
from collections.abc import Sequence
from typing import Any

import psycopg
from psycopg import sql
from psycopg.adapt import Dumper
from psycopg.pq import Format, TransactionStatus

from . import _wire as wire
from ._binding import Binding, Definition
from ._columns import Request
from ._effects import Effects
from ._errors import FlowError, MessageFailed, UnknownComputationError
from ._execute import execute
from ._layout import Layout
from ._literals import parse_json
from ._work import Work

log = logging.getLogger("flow_companion")

# Literals must be written as they are parsed, whatever the server's settings are.
_SETTINGS = """
    SET client_encoding = UTF8; SET TimeZone = UTC; SET DateStyle = ISO;
    SET IntervalStyle = postgres; SET bytea_output = hex; SET extra_float_digits = 1"""

# A column that handlers have not read for so many batches is no longer fetched in advance.
_REMEMBERED_BATCHES = 20


class _ArrayDumper(Dumper):
    """Has no type: the statement's casts give it one."""

    format = Format.BINARY

    def dump(self, array: wire.Array) -> bytes:
        return array.data


class Session:
    def __init__(self, conninfo: str, pipeline: str, definition: Definition) -> None:
        self._name = f"{pipeline}.{definition.name}"
        self._pipeline = pipeline
        self._definition = definition
        self._connection = psycopg.connect(
            conninfo, autocommit=True, fallback_application_name=f"flow {self._name}"
        )
        self._cursor = psycopg.RawCursor(self._connection)
        self._cursor.adapters.register_dumper(wire.Array, _ArrayDumper)
        self._calls: dict[Request, str] = {}
        self._last_used: dict[Request, int] = {}
        self._batches = 0
        self._work: Work | None = None
        self._has_savepoints = False
        self._is_waiting = False
        self._lock = threading.Lock()

    def close(self) -> None:
        with self._lock:
            self._connection.close()

    def attach(self) -> None:
        self._connection.execute(_SETTINGS)
        arguments = (self._pipeline, self._definition.name, "timers" in self._definition.handlers)
        try:
            self._cursor.execute("SELECT flow.attach($1, $2, $3)::text", arguments)
        except (psycopg.errors.UndefinedObject, psycopg.errors.WrongObjectType) as error:
            raise UnknownComputationError(error.diag.message_primary) from None
        except psycopg.ProgrammingError as error:
            raise FlowError(
                f"cannot attach to {self._name}: {error.diag.message_primary}"
            ) from None
        self._layout_text = b""
        self._take_layout(self._row()[0])

    def _take_layout(self, text: bytes) -> bool:
        """Says whether it is new."""
        if text == self._layout_text:
            return False
        self._binding = Binding(self._definition, Layout(parse_json(text.decode())))
        self._layout_text = text
        self._calls.clear()
        self._last_used.clear()
        return True

    def _row(self) -> list[bytes]:
        """The last statement's, undecoded.  NULL is empty."""
        result = self._cursor.pgresult
        assert result is not None
        return [result.get_value(0, at) or b"" for at in range(result.nfields * result.ntuples)]

    def _quote(self, text: str | None) -> str:
        return sql.quote(text, self._connection).strip()

    def await_work(self) -> None:
        self._is_waiting = True
        try:
            self._cursor.execute("CALL flow.await_work()")
        except psycopg.errors.QueryCanceled:
            pass  # By interrupt(), or by a statement_timeout.
        finally:
            self._is_waiting = False

    def interrupt(self) -> None:
        """From another thread.  It may come too early, so it must be repeated."""
        with self._lock:
            if self._is_waiting:
                self._connection.cancel_safe(timeout=5)

    def tick(self) -> None:
        """From another thread: a long batch of short calls must not look like one that hangs."""
        if work := self._work:
            work.ask_for_sign_of_life()

    def run_epoch(self) -> None:
        """Raises only what the connection does not survive."""
        try:
            work = self._fetch_batch(begin=True)
            while work and self._apply(self._handle(work)):
                work = self._fetch_batch(begin=False)
            self._connection.commit()
        except psycopg.Error as error:
            if self._connection.broken:
                raise
            log.warning("%s: the epoch is rolled back: %s", self._name, error)
            self._connection.rollback()
            self._has_savepoints = False
            # One of them may be gone.
            self._last_used.clear()

    def _call(self, request: Request) -> str:
        if request not in self._calls:
            layout = self._binding.layout
            name, stream = self._quote(request.name), self._quote(request.stream)
            null = f"NULL::pg_catalog.{request.column(layout).wire}"
            if request.kind == "keys":
                call = f"keys({list(layout.key).index(request.name) + 1}, {null})"
            elif request.kind == "facts":
                call = f"items({name}, {null}, {stream})"
            elif request.kind in ("states", "defaults"):
                call = f"states({name}, {null}, {request.kind == 'defaults'})"
            else:
                call = f"messages({stream}, {name}, {null}, {request.kind == 'old_rows'})"
            self._calls[request] = f"flow.fetch_{call}"
        return self._calls[request]

    def _fetch_batch(self, begin: bool) -> Work | None:
        self._batches += 1
        oldest = self._batches - _REMEMBERED_BATCHES
        requests = [request for request, used in self._last_used.items() if used >= oldest]
        targets = ", ".join(["streams, keys, states, layout::text", *map(self._call, requests)])
        query = f"SELECT {targets} FROM flow.fetch()".encode()
        if begin:
            with self._connection.pipeline():
                self._connection.execute("BEGIN ISOLATION LEVEL READ COMMITTED")
                self._cursor.execute(query, binary=True)
        else:
            self._cursor.execute(query, binary=True)
        if not (row := self._row()):
            return None

        streams, keys, stored, layout, *arrays = row
        if layout and self._take_layout(layout):
            arrays = []
        return Work(
            self._binding,
            self,
            wire.unpack("int4", streams),
            wire.unpack("int4", keys),
            wire.unpack("bool", stored),
            dict(zip(requests, arrays)),
        )

    def _handle(self, work: Work) -> Effects:
        self._work = work
        try:
            effects = execute(work)
        finally:
            self._work = None
        self._last_used.update(dict.fromkeys(work.columns.used, self._batches))
        for _, error in work.failures:
            if not isinstance(error, MessageFailed):
                log.warning("%s: a handler failed", self._name, exc_info=error)
        return effects

    def _apply(self, effects: Effects) -> bool:
        arrays: list[wire.Array] = []

        def place(array: wire.Array) -> str:
            arrays.append(array)
            return f"${len(arrays)}::pg_catalog.{array.element}[]"

        calls = [
            f"flow.apply_state({self._quote(name)}, {place(array)})"
            for name, array in effects.state.items()
        ]
        calls += [
            f"flow.apply_output({self._quote(stream)}, {self._quote(name)}, {place(array)})"
            for stream, columns in effects.outputs.items()
            for name, array in columns.items()
        ]
        arguments = (f"{name} => {place(array)}" for name, array in effects.arguments.items())
        calls.append(f"flow.apply({', '.join(arguments)})")
        if self._has_savepoints:
            self._has_savepoints = False
            self._cursor.execute("RELEASE flow_batch")
        self._cursor.execute(f"SELECT {', '.join(calls)}".encode(), arrays)
        return self._row()[-1] == b"t"

    # What handlers need.

    def fetch(self, requests: Sequence[Request]) -> list[bytes]:
        self._cursor.execute(f"SELECT {', '.join(map(self._call, requests))}".encode(), binary=True)
        return self._row()

    def begin_sql(self) -> psycopg.Connection[Any]:
        # Releasing the last call's savepoint only now saves a round trip.
        first = "RELEASE flow_call" if self._has_savepoints else "SAVEPOINT flow_batch"
        self._connection.execute(f"{first}; SAVEPOINT flow_call", prepare=False)
        self._has_savepoints = True
        return self._connection

    def undo_sql(self, whole_batch: bool) -> None:
        if not self._has_savepoints:
            return
        if whole_batch:
            self._connection.execute("ROLLBACK TO flow_batch; SAVEPOINT flow_call")
        else:
            self._connection.execute("ROLLBACK TO flow_call")

    def check(self) -> None:
        if self._connection.broken:
            raise psycopg.OperationalError("the connection was lost during a batch")
        if self._connection.info.transaction_status != TransactionStatus.INTRANS:
            raise psycopg.errors.InFailedSqlTransaction(
                "the transaction has failed or ended; catch SQL errors outside a"
                ' "with connection.transaction()" block, and do not commit or roll back'
            )

    def show_life(self) -> None:
        self._cursor.execute("SELECT FROM flow.fetch()")
