"""Registering handlers."""

from __future__ import annotations

import inspect
import threading
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Generic, TypeVar

from . import _runner
from ._binding import HANDLER_NAMES, Definition
from ._context import Batch, Context
from ._errors import DuplicateComputationError, FlowError, UnknownComputationError
from ._records import field_names
from ._states import ProtoState, RawState

Messages = type | Mapping[str, type] | None
State = type | RawState | ProtoState[Any] | None
RowFunction = Callable[[Any, Context[Any]], None]
KeyFunction = Callable[[Context[Any]], None]
BatchFunction = Callable[[Batch[Any, Any]], None]

F = TypeVar("F", bound=Callable[..., None])


class Computation(Generic[F]):
    """A registered computation.  Its methods are decorators that add its other handlers."""

    def __init__(self, definition: Definition) -> None:
        self._definition = definition

    def on_timer(self, handler: F) -> F:
        self._set("timers", handler)
        return handler

    def on_visit(self, handler: F) -> F:
        self._set("visits", handler)
        return handler

    def _set(self, kind: str, handler: Callable[..., None]) -> None:
        definition = self._definition
        title = f'{HANDLER_NAMES[kind]} of computation "{definition.name}"'
        if kind in definition.handlers:
            raise DuplicateComputationError(f"there already is an {title}")
        # Calling these would do nothing, and drop the message.
        postponed = (
            inspect.iscoroutinefunction,
            inspect.isgeneratorfunction,
            inspect.isasyncgenfunction,
        )
        if not callable(handler) or any(test(handler) for test in postponed):
            raise FlowError(f"{title} must be a plain function, without async or yield")
        parameters = ["message", "context"] if kind == "input" else ["context"]
        if definition.takes_batches:
            parameters = ["batch"]
        try:
            inspect.signature(handler).bind(*parameters)
        except TypeError:
            raise FlowError(f"{title} must take ({', '.join(parameters)})") from None
        definition.handlers[kind] = handler


class Pipeline:
    """The handlers of a pipeline that is defined in SQL."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._definitions: dict[str, Definition] = {}

    def add(
        self,
        name: str,
        on_message: RowFunction | None = None,
        *,
        on_timer: KeyFunction | None = None,
        on_visit: KeyFunction | None = None,
        messages: Messages = None,
        state: State = None,
        source: bool = False,
    ) -> Computation[KeyFunction]:
        """Registers functions that are called for each message, timer and visit.

        messages  a dataclass, or one for each input's name; by default a message is a Row
        state     a dataclass, RawState or ProtoState; by default it is a dict
        source    whether it is a source's handler
        """
        definition = Definition(name, False, source, messages, state, {})
        return self._add(definition, on_message, on_timer, on_visit)

    def add_batch(
        self,
        name: str,
        on_messages: BatchFunction | None = None,
        *,
        on_timers: BatchFunction | None = None,
        on_visits: BatchFunction | None = None,
        messages: Messages = None,
        state: State = None,
        source: bool = False,
    ) -> Computation[BatchFunction]:
        """As add, for functions that take a Batch."""
        definition = Definition(name, True, source, messages, state, {})
        return self._add(definition, on_messages, on_timers, on_visits)

    def computation(
        self, name: str, *, messages: Messages = None, state: State = None, source: bool = False
    ) -> Callable[[RowFunction], Computation[KeyFunction]]:
        """add, as a decorator."""
        return lambda handler: self.add(
            name, handler, messages=messages, state=state, source=source
        )

    def batch_computation(
        self, name: str, *, messages: Messages = None, state: State = None, source: bool = False
    ) -> Callable[[BatchFunction], Computation[BatchFunction]]:
        """add_batch, as a decorator."""
        return lambda handler: self.add_batch(
            name, handler, messages=messages, state=state, source=source
        )

    def _add(
        self, definition: Definition, *handlers: Callable[..., None] | None
    ) -> Computation[Any]:
        name, messages, state = definition.name, definition.messages, definition.state
        if name in self._definitions:
            raise DuplicateComputationError(f'computation "{name}" is already registered')
        if not any(handlers):
            raise FlowError(
                f'computation "{name}" has no handler; a passthrough needs no companion'
            )
        for cls in (*(messages.values() if isinstance(messages, Mapping) else [messages]), state):
            if cls is not None and not (cls is state and isinstance(cls, RawState | ProtoState)):
                field_names(cls)
        computation: Computation[Any] = Computation(definition)
        for kind, handler in zip(HANDLER_NAMES, handlers):
            if handler is not None:
                computation._set(kind, handler)
        self._definitions[name] = definition
        return computation

    def _definition(self, name: str) -> Definition:
        if name not in self._definitions:
            names = ", ".join(self._definitions) or "none"
            raise UnknownComputationError(f'"{name}" is not registered; these are: {names}')
        return self._definitions[name]

    def run(
        self,
        conninfo: str = "",
        *,
        processes: int = 1,
        only: Iterable[str] | None = None,
        stop: threading.Event | None = None,
    ) -> None:
        """Runs the computations, or only those named, until SIGTERM, SIGINT or the event.

        Each process has a thread and a connection for each computation.
        """
        names = self._definitions if only is None else [only] if isinstance(only, str) else only
        definitions = [self._definition(name) for name in names]
        if not definitions:
            raise FlowError("there is no computation to run")
        if processes < 1:
            raise ValueError("processes must be at least 1")
        job = _runner.Job(conninfo, self.name, definitions, stop or threading.Event())
        _runner.run(job, processes)
