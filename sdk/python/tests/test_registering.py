from dataclasses import dataclass, field, make_dataclass
from datetime import datetime
from typing import Any

import pytest
from support import events, harness_for, ignore

from flow_companion import (
    DuplicateComputationError,
    FlowError,
    LayoutError,
    Pipeline,
    RawState,
    UnknownComputationError,
)


def test_duplicates():
    pipeline = Pipeline("p")
    computation = pipeline.add("c", ignore, on_timer=ignore)
    with pytest.raises(DuplicateComputationError, match='"c" is already'):
        pipeline.batch_computation("c")(ignore)
    with pytest.raises(DuplicateComputationError, match="on_timer"):
        computation.on_timer(ignore)


def test_nothing_to_run():
    pipeline = Pipeline("p")
    with pytest.raises(FlowError, match="no computation"):
        pipeline.run()
    pipeline.add("c", ignore)
    with pytest.raises(UnknownComputationError, match="these are: c"):
        pipeline.run(only=["d"])
    with pytest.raises(ValueError, match="at least 1"):
        pipeline.run(processes=0)


async def coroutine(message, ctx):
    pass


def generator(message, ctx):
    yield message


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        ({}, "no handler"),
        ({"on_message": coroutine}, "plain function"),
        ({"on_message": generator}, "plain function"),
        ({"on_message": lambda message: None}, r"must take \(message, context\)"),
        ({"on_message": ignore, "messages": dict}, "not a dataclass"),
        ({"on_message": ignore, "state": "counts"}, "not a dataclass"),
    ],
)
def test_wrong_registration(arguments, error):
    with pytest.raises(FlowError, match=error):
        Pipeline("p").add("c", **arguments)


def with_field(*definition):
    return make_dataclass("T", [definition])


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        ({"messages": with_field("w", int)}, 'T has "w", but the columns of stream "in" are: k, v'),
        ({"messages": with_field("v", datetime | None)}, "T.v must be int, as it is int"),
        ({"messages": {"other": with_field("v", int)}}, 'no input "other"'),
        ({"state": with_field("tags", list[int])}, r"T.tags must be list\[str\]"),
        ({"state": with_field("n", int, field(init=False))}, "init=False"),
        ({"state": RawState("n")}, "to be bytea"),
        ({"state": RawState("blob"), "layout": {"state": None, "defaults": None}}, "no state"),
        ({"on_timer": ignore, "layout": {"state": None, "defaults": None, "key": []}}, "never"),
    ],
)
def test_code_that_does_not_fit(arguments, error):
    with pytest.raises(LayoutError, match=f'computation "c": .*{error}'):
        harness_for(ignore, **arguments)


def test_dataclasses_that_fit():
    @dataclass(frozen=True, kw_only=True)
    class Event:
        v: float | None
        k: Any

    seen = []
    harness_for(lambda event, _: seen.append(event), messages=Event).send(*events(("a", 1)))
    assert seen == [Event(k="a", v=1)]
