"""A computation's handlers and types, checked against its layout."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from ._errors import LayoutError
from ._layout import Layout
from ._outputs import Output
from ._records import constructor, field_names
from ._states import StateForm

HANDLER_NAMES = {"input": "on_message", "timers": "on_timer", "visits": "on_visit"}


@dataclass
class Definition:
    name: str
    takes_batches: bool
    is_source: bool
    messages: type | Mapping[str, type] | None
    state: Any
    handlers: dict[str, Callable[..., object]]
    """By the kind of stream."""


class Binding:
    def __init__(self, definition: Definition, layout: Layout) -> None:
        self.definition = definition
        self.layout = layout
        self.outputs: dict[str | None, Output] = {
            stream.name: Output(place, stream) for place, stream in enumerate(layout.outputs, 1)
        }
        if len(layout.outputs) == 1:
            self.outputs[None] = self.outputs[layout.outputs[0].name]
        # Those that a handler may set timers in.  None is the default one.
        self.timer_streams: set[str | None] = set()
        if "timers" in definition.handlers:
            self.timer_streams.update(layout.names("timers"))
            self.timer_streams.update(None for stream in layout.streams if stream.is_default)
        # Such a table has no column to change, so being handled gives a key its row.
        self.keeps_bare_keys = bool(layout.state and layout.state.keys() == layout.state_key)
        try:
            self._check_handlers()
            self.messages = self._bind_messages()
            self.state = StateForm(definition.state, layout.state) if layout.state else None
        except LayoutError as error:
            raise LayoutError(f'computation "{definition.name}": {error}') from None

    def _check_handlers(self) -> None:
        definition, layout = self.definition, self.layout
        if definition.is_source != layout.is_source:
            raise LayoutError(f"it needs source={layout.is_source}")
        if definition.state is not None and layout.state is None:
            raise LayoutError("it has no state table")
        for kind, handler in HANDLER_NAMES.items():
            if kind in definition.handlers and not layout.names(kind):
                raise LayoutError(f"it has no {kind}, so {handler} would never be called")
            # A computation with a key has a timer stream, whether it sets timers or not.
            if kind not in definition.handlers and layout.names(kind) and kind != "timers":
                raise LayoutError(f"it has {kind}, and so needs {handler}")

    def _bind_messages(self) -> dict[str, tuple[Callable[..., Any], list[str]]]:
        inputs = {each.name: each for each in self.layout.streams if each.kind == "input"}
        types = self.definition.messages
        if not isinstance(types, Mapping):
            types = {} if types is None else dict.fromkeys(inputs, types)
        for name in types.keys() - inputs.keys():
            raise LayoutError(f'it has no input "{name}", but only: {", ".join(inputs)}')
        return {
            name: (constructor(cls, inputs[name].columns), field_names(cls))
            for name, cls in types.items()
        }

    def output(self, stream: str | None) -> Output:
        if stream in self.outputs:
            return self.outputs[stream]
        problem = "a stream must be named" if stream is None else f'"{stream}" is not an output'
        names = ", ".join(each.name for each in self.layout.outputs) or "none"
        raise LayoutError(f"{problem}; the outputs are: {names}")
