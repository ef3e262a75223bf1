from dataclasses import dataclass

import pytest
from google.protobuf.wrappers_pb2 import Int64Value
from support import events, harness_for, ignore

from flow_companion import FlowError, LayoutError, ProtoState, RawState

DEAD_LETTERS = {"on_error": "dead_letter"}


@dataclass
class State:
    n: int
    tags: list[str]
    doc: dict


def test_an_unchanged_default_makes_no_row():
    harness = harness_for(ignore)
    harness.send(*events(("a", 1)))
    assert harness.states == {}


def test_a_state_that_returns_to_its_default_has_a_row():
    def add(event, ctx):
        ctx.state["n"] += event["v"]

    harness = harness_for(add)
    harness.send(*events(("a", 1), ("a", -1)))
    assert harness.states["a",]["n"] == 0


def test_a_table_of_keys_gets_a_row():
    existed = []
    layout = {"state": {"k": "text"}, "defaults": None}
    harness = harness_for(lambda _, ctx: existed.append(ctx.state_exists), layout=layout)
    harness.send(*events(("a", 1), ("a", 2)))
    assert (existed, harness.states) == ([False, True], {("a",): {"k": "a"}})


def test_clearing_starts_from_the_defaults():
    def handle(event, ctx):
        ctx.emit({"k": str(ctx.state_exists), "v": len(ctx.state.tags)})
        if event["v"] <= 0:
            ctx.clear_state()
        if event["v"] >= 0:
            ctx.state.tags.append("x")

    harness = harness_for(handle, state=State)
    harness.send(*events(("a", 1), ("a", 1), ("a", 0), ("a", -1), ("a", 1)))
    assert harness.rows() == events(
        ("False", 0), ("True", 1), ("True", 2), ("True", 1), ("False", 0)
    )
    assert harness.states["a",]["tags"] == ["x"]
    harness.send(*events(("a", -1)))
    assert harness.states == {}


def test_a_failure_undoes_changes_in_place():
    def handle(event, ctx):
        ctx.state.n += 1
        ctx.state.tags.append(str(event["v"]))
        ctx.state.doc["seen"].append(event["v"])
        if event["v"] == 3:
            ctx.clear_state()
        if event["v"] in (0, 2, 3):
            raise ValueError("no")

    harness = harness_for(handle, state=State, layout=DEAD_LETTERS)
    harness.send(*events(*(("a", v) for v in range(5)), ("b", 0)))
    assert harness.states == {
        ("a",): {"k": "a", "n": 2, "tags": ["1", "4"], "doc": {"seen": [1, 4]}, "blob": None}
    }
    assert [letter.error for letter in harness.dead_letters] == ["ValueError: no"] * 4


def test_json_true_is_not_one():
    def handle(event, ctx):
        ctx.state["doc"] = [True] if event["v"] else [1]

    harness = harness_for(handle)
    harness.send(*events(("a", 0)))
    harness.send(*events(("a", 1)))
    assert harness.states["a",]["doc"][0] is True


def test_raw_state():
    def append(event, ctx):
        ctx.state = (ctx.state or b"") + bytes([event["v"]])
        assert event["v"] != 1

    harness = harness_for(append, state=RawState("blob"), layout=DEAD_LETTERS)
    harness.send(*events(("a", 0), ("a", 1), ("a", 255)))
    assert harness.states["a",]["blob"] == b"\x00\xff"


def test_protobuf_state():
    def add(event, ctx):
        ctx.state.value += event["v"]
        assert event["v"] != 10

    harness = harness_for(add, state=ProtoState("blob", Int64Value), layout=DEAD_LETTERS)
    harness.send(*events(("a", 1), ("a", 10)))
    harness.send(*events(("a", 100)))
    assert Int64Value.FromString(harness.states["a",]["blob"]).value == 101


@pytest.mark.parametrize(
    ("change", "kind", "error"),
    [
        (lambda ctx: ctx.state.update(k="b"), FlowError, "part of the state's key"),
        (lambda ctx: ctx.state.update(m=1), LayoutError, 'state has "m"'),
        (lambda ctx: ctx.state.update(tags=1), ValueError, '"tags" is text'),
        (lambda ctx: setattr(ctx, "state", None), FlowError, "clear_state"),
    ],
)
def test_wrong_changes(change, kind, error):
    with pytest.raises(kind, match=error):
        harness_for(lambda _, ctx: change(ctx)).send(*events(("a", 1)))


def test_visits():
    def expire(ctx):
        if ctx.state["n"] < 2:
            ctx.clear_state()

    harness = harness_for(lambda event, ctx: ctx.state.update(n=event["v"]), on_visit=expire)
    harness.send(*events(("a", 1), ("b", 2)))
    harness.visit()
    assert list(harness.states) == [("b",)]
