"""What the handlers did with a batch, as the arrays that the server takes."""

from __future__ import annotations

import traceback
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import compress, count
from operator import ne, or_
from typing import Any

import psycopg

from . import _wire as wire
from ._errors import FlowError, MessageFailed
from ._work import Work


@dataclass
class Effects:
    state: dict[str, wire.Array] = field(default_factory=dict)
    outputs: dict[str, dict[str, wire.Array]] = field(default_factory=dict)
    arguments: dict[str, wire.Array] = field(default_factory=dict)
    """Those of flow.apply."""

    def put(self, name: str, element: str, values: Sequence[Any]) -> None:
        """Leaves out an array that says nothing."""
        if values.count(None) < len(values):
            self.arguments[name] = wire.pack(element, values)


def collect(work: Work) -> Effects:
    effects = Effects()
    if work.baselines:
        _put_states(work, effects)
    if work.emits:
        _put_outputs(work, effects)
    if work.timers:
        _put_timers(work, effects)
    if work.failures:
        _put_failures(work, effects)
    effects.put("deferred", "int4", [item + 1 for item in work.deferred])
    return effects


def _put_states(work: Work, effects: Effects) -> None:
    form, layout = work.binding.state, work.binding.layout
    assert form is not None and layout.state is not None
    # A new row counts even if it has come back to its defaults.
    is_new = map(ne, work.exists, work.stored)
    is_changed = list(map(or_, is_new, map(ne, work.latest, work.baselines)))
    for key in work.cleared:
        is_changed[key] = work.exists[key]
    changed = list(compress(count(), is_changed))
    effects.put("cleared", "int4", sorted(work.cleared))
    effects.put("changed", "int4", changed)
    if not changed:
        return

    after = form.columns(list(compress(work.latest, is_changed)))
    before = form.columns(list(compress(work.baselines, is_changed)))
    for name, values, old in zip(form.names, after, before):
        column = layout.state[name]
        if name in layout.state_key:
            if values != old:
                raise FlowError(f'a handler changed "{name}", which is part of the state\'s key')
        # A default may differ when the server clears the state, and == takes 1 for true.
        elif name not in layout.generated and (work.cleared or column.is_json or values != old):
            effects.state[name] = column.encode(values)


def _put_outputs(work: Work, effects: Effects) -> None:
    parents, places, rows, options = zip(*work.emits)
    effects.put("outputs", "int4", places)
    for place in set(places):
        output = work.binding.outputs[work.binding.layout.outputs[place - 1].name]
        own = (
            rows
            if None in work.binding.outputs
            else [r for r, p in zip(rows, places) if p == place]
        )
        effects.outputs[output.stream.name] = output.encode(own)

    if work.binding.definition.takes_batches:
        # No parents stands for all that were handled.
        handled = len(work.keys) - len(work.failures)
        lists = [
            [each] if isinstance(each, int) else () if _is_all(each, handled) else each
            for each in parents
        ]
        effects.put("parent_counts", "int4", list(map(len, lists)))
        parents = tuple(item for each in lists for item in each)
    effects.put("parents", "int4", [item + 1 for item in parents])

    if any(options):
        times, distribute, suffixes = zip(*(each or (None, None, None) for each in options))
        effects.put("event_times", "timestamptz", times)
        effects.put("distribute", "bool", distribute)
        effects.put("id_suffixes", "text", suffixes)


def _is_all(items: Sequence[int], handled: int) -> bool:
    return len(items) == handled and (isinstance(items, range) or len(set(items)) == handled)


def _put_timers(work: Work, effects: Effects) -> None:
    items, actions, times, streams, event_times, _ = zip(*work.timers)
    effects.put("timer_items", "int4", [item + 1 for item in items])
    effects.put("timer_actions", "text", actions)
    effects.put("timer_times", "timestamptz", times)
    effects.put("timer_streams", "text", streams)
    effects.put("timer_event_times", "timestamptz", event_times)


def _describe(error: BaseException) -> str:
    if isinstance(error, MessageFailed):
        text = str(error)
    else:
        text = "".join(traceback.format_exception_only(error)).strip()
    # Whatever it says must fit in a text value.
    return text.replace("\0", "\\0").encode(errors="backslashreplace").decode()


def _put_failures(work: Work, effects: Effects) -> None:
    items, errors = zip(*sorted(work.failures, key=lambda failure: failure[0]))
    states = [error.sqlstate if isinstance(error, psycopg.Error) else None for error in errors]
    effects.put("failed", "int4", [item + 1 for item in items])
    effects.put("errors", "text", list(map(_describe, errors)))
    effects.put("sqlstates", "text", states)
    effects.put("set_aside", "bool", [isinstance(error, MessageFailed) for error in errors])
