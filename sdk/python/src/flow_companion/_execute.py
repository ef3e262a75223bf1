"""Calling the handlers for a batch."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import count
from typing import Any

from ._context import Batch, Context
from ._effects import Effects, collect
from ._errors import FlowError, MessageFailed
from ._work import Work


def execute(work: Work) -> Effects:
    try:
        while not _attempt(work):
            work.start_again()
        return collect(work)
    except Exception as error:
        # No item is to blame, so the server must split the batch to find one.
        work.start_again()
        work.failures = [(-1, error)]
        return collect(work)
    finally:
        work.columns.is_over = True


def _attempt(work: Work) -> bool:
    work.load_states()
    if not work.binding.definition.takes_batches:
        _call_for_rows(work)
        return True
    try:
        _call_for_batches(work)
    except MessageFailed as failure:
        # Nobody knows which of the effects were that item's.
        work.failures.append((failure.item, failure))
        return False
    return True


def _lacks_on_timer(_: object) -> None:
    raise FlowError("a timer has fired, and the computation has no on_timer")


def _handler(work: Work, kind: str) -> Callable[..., object]:
    return work.binding.definition.handlers.get(kind, _lacks_on_timer)


def _call_for_rows(work: Work) -> None:
    """This loop is most of a companion's time, so it avoids calls of its own."""
    form, states, exists, soonest = work.binding.state, work.states, work.exists, work.soonest
    snapshot = form.snapshot if form else _refuse_state
    on_message = _handler(work, "input")
    handlers = [None, *(_handler(work, stream.kind) for stream in work.binding.layout.streams)]
    streams, latest = work.streams, work.latest
    keeps_bare_keys = work.binding.keeps_bare_keys
    context: Context[Any] = Context()
    context._work = work

    for item, key, message in zip(count(), work.keys, work.read_messages()):
        if key in soonest and work.must_defer(item, key):
            work.deferred.append(item)
            continue
        context._index = item
        context.state = states[key]
        try:
            if message is not None:
                on_message(message, context)
            else:
                handlers[streams[item]](context)  # type: ignore[misc]
            state = context.state
            if state is None and form and not form.may_be_none:
                raise FlowError("a state cannot be None; call clear_state()")
            now = snapshot(state)
            if work.needs_care:
                was_cleared = bool(work.clearing)
                work.keep_call()
                if was_cleared:
                    states[key], latest[key] = state, now
                    exists[key] = now != work.baselines[key]
                    continue
        except (Exception, MessageFailed) as error:
            work.undo_call(item)
            work.failures.append((item, error))
            if form:
                states[key] = form.restore(latest[key])
            continue
        states[key] = state
        if not exists[key]:
            exists[key] = keeps_bare_keys or now != latest[key]
        latest[key] = now


def _refuse_state(state: object) -> None:
    if state is not None:
        raise FlowError("the computation has no state table")


def _runs(work: Work) -> list[tuple[str, Sequence[int]]]:
    """The items in as few calls as keep each key's in order."""
    failed = {item for item, _ in work.failures}
    if len(work.stream_sizes) == 1 and not failed:
        return [(work.stream(0).kind, range(len(work.keys)))]
    runs: list[tuple[str, list[int]]] = []
    last_run_of_key: dict[int, int] = {}
    for item, key in enumerate(work.keys):
        if item in failed:
            continue
        kind, at = work.stream(item).kind, last_run_of_key.get(key, 0)
        while at < len(runs) and runs[at][0] != kind:
            at += 1
        if at == len(runs):
            runs.append((kind, []))
        runs[at][1].append(item)
        last_run_of_key[key] = at
    return list(runs)


def _call_for_batches(work: Work) -> None:
    form = work.binding.state
    for kind, items in _runs(work):
        _handler(work, kind)(Batch(work, items))
        cleared = work.clearing.copy()
        work.keep_call()
        if form:
            work.latest[1:] = map(form.snapshot, work.states[1:])
            work.exists[:] = [
                exists or now != before
                for exists, now, before in zip(work.exists, work.latest, work.baselines)
            ]
        if work.binding.keeps_bare_keys:
            for item in items:
                work.exists[work.keys[item]] = work.keys[item] not in cleared
