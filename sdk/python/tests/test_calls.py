from dataclasses import dataclass
from unittest.mock import Mock

import pytest
from support import EVENT, at, events, harness_for, ignore

from flow_companion import MINUS_INFINITY, FlowError, IdSuffix, LayoutError


@dataclass
class Value:
    v: int


def test_what_can_be_emitted():
    def handle(event, ctx):
        value = Value(1)
        ctx.emit(value, "out")
        value.v = 2
        ctx.emit(event, "copy")
        builder = ctx.builder("out")
        ctx.emit(builder.set("k", "built").finish())
        ctx.emit(builder.finish())
        ctx.emit(value, "out", distribute=False, event_time=at(9))

    harness = harness_for(handle, layout={"outputs": {"out": EVENT, "copy": EVENT}})
    harness.send(*events(("a", 7)), event_time=at(1))
    assert harness.rows("out") == events((None, 1), ("built", None), (None, None))
    assert harness.rows("copy") == events(("a", 7))
    assert [each.event_time for each in harness.emitted] == [at(1)] * 4 + [at(9)]


def test_an_emitted_row_is_a_copy():
    def handle(_, ctx):
        ctx.emit({"tags": ctx.state["tags"], "doc": ctx.state["doc"]})
        ctx.state["tags"].append("x")
        ctx.state["doc"]["seen"].append(1)

    harness = harness_for(handle, layout={"outputs": {"out": {"tags": "text[]", "doc": "jsonb"}}})
    harness.send(*events(("a", 1)))
    assert harness.rows() == [{"tags": [], "doc": {"seen": []}}]


def test_id_suffixes():
    def handle(event, ctx):
        for suffix in (IdSuffix.SEQUENCE, "mine", IdSuffix.PAYLOAD_HASH):
            ctx.emit(event, id_suffix=suffix)

    harness = harness_for(handle)
    harness.send(*events(("a", 1), ("a", 1), ("a", 2)))
    suffixes = [each.id_suffix for each in harness.emitted]
    assert suffixes[:2] == [None, "mine"]
    assert suffixes[2] == suffixes[5] != suffixes[8]


@pytest.mark.parametrize(
    ("call", "kind", "error"),
    [
        (lambda ctx: ctx.emit({"w": 1}), LayoutError, 'has "w"'),
        (lambda ctx: ctx.emit({}, "nowhere"), LayoutError, "the outputs are: out"),
        (lambda ctx: ctx.emit((1, 2)), FlowError, "not a dataclass"),
        (lambda ctx: ctx.builder().set("w", 1), LayoutError, 'has "w"'),
        (lambda ctx: ctx.key["v"], KeyError, 'the key has no column "v"'),
        (lambda ctx: ctx.watermark("out"), LayoutError, "not an input"),
        (lambda ctx: ctx.trigger_time, FlowError, "only a timer"),
        (lambda ctx: ctx.add_timer(at(1), "other"), LayoutError, "no timer stream 'other'"),
        (lambda ctx: ctx.add_timer(at(1).replace(tzinfo=None)), TypeError, "with a time zone"),
        (lambda ctx: ctx.connection, FlowError, "needs a connection"),
    ],
)
def test_wrong_calls(call, kind, error):
    with pytest.raises(kind, match=error):
        harness_for(lambda _, ctx: call(ctx), on_timer=ignore).send(*events(("a", 1)))


def test_a_row_cannot_fetch_from_a_later_batch():
    kept = []

    def handle(event, ctx):
        for earlier in kept:
            ctx.emit(earlier)
        kept.append(event)

    harness = harness_for(handle)
    harness.send(*events(("a", 1)))
    with pytest.raises(FlowError, match="its batch is over"):
        harness.send(*events(("a", 2)))


def test_a_timer_needs_a_handler():
    with pytest.raises(FlowError, match="needs on_timer"):
        harness_for(lambda _, ctx: ctx.set_timer(at(1))).send(*events(("a", 1)))


def test_facts():
    seen = []

    def handle(_, ctx):
        seen.append((ctx.stream, ctx.operation, ctx.old_row, ctx.is_late, ctx.watermark("in")))
        ctx.connection.execute(ctx.parameters["query"])

    connection = Mock()
    layout = {"parameters": {"query": "SELECT"}, "connection": connection}
    harness = harness_for(handle, messages=Value, layout=layout)
    harness.send(*events(("a", 1)), event_time=at(1))
    harness.advance(at(5))
    harness.send(*events(("a", 2)), event_time=at(2), operation="update", old_row=Value(1))
    assert seen == [
        ("in", "insert", None, False, MINUS_INFINITY),
        ("in", "update", Value(1), True, at(5)),
    ]
    connection.execute.assert_called_with("SELECT")


def test_timer_calls():
    def handle(_, ctx):
        ctx.add_timer(at(1))
        ctx.add_timer(at(2), "slow")
        ctx.set_timer(at(3), event_time=at(0))
        ctx.add_timer(at(4))
        ctx.cancel_timers(at=at(4))

    fired = []
    harness = harness_for(
        handle,
        on_timer=lambda ctx: fired.append((ctx.stream, ctx.trigger_time, ctx.event_time)),
        layout={"timer_streams": ["slow"]},
    )
    harness.send(*events(("a", 1)))
    harness.advance(at(10))
    assert fired == [("slow", at(2), at(2)), ("timers", at(3), at(0))]


def test_a_due_timer_goes_before_the_next_message_of_its_key():
    def handle(event, ctx):
        ctx.emit(event)
        if event["v"] == 1:
            ctx.set_timer(at(1))
        if event["v"] == 2:
            ctx.set_timer(at(1))
            ctx.cancel_timers()

    harness = harness_for(handle, on_timer=lambda ctx: ctx.emit(ctx.key))
    harness.advance(at(5))
    harness.send(*events(("a", 1), ("a", 0), ("b", 2), ("b", 0)))
    assert harness.rows() == events(("a", 1), ("b", 2), ("b", 0), ("a", None), ("a", 0))


def test_fail_message_keeps_nothing_and_cannot_be_swallowed():
    def handle(event, ctx):
        ctx.emit(event)
        ctx.set_timer(at(event["v"]))
        try:
            if event["v"] == 2:
                ctx.fail_message("two\0")
        except Exception:
            pytest.fail("swallowed")

    harness = harness_for(handle, on_timer=ignore)
    harness.send(*events(("a", 1), ("a", 2)))
    assert harness.rows() == events(("a", 1))
    assert [timer.at for timer in harness.timers] == [at(1)]
    assert harness.dead_letters == [(("a",), {"k": "a", "v": 2}, "two\\0")]


def test_parents_in_a_batch():
    def handle(batch):
        batch.emit({})
        batch.emit({}, parents=batch[1:])
        batch[0].emit({})
        for group in batch.by_key():
            group.emit({})

    harness = harness_for(handle, batch=True)
    harness.send(*events(("a", 1), ("b", 2), ("a", 3)))
    assert ["".join(each.parents) for each in harness.emitted] == ["123", "23", "1", "13", "2"]


@pytest.mark.parametrize("fail", [lambda item: item.fail_message("no"), lambda _: 1 / 0])
def test_a_batch_goes_on_without_an_item_that_fails(fail):
    def handle(batch):
        for item in batch:
            item.state["tags"].append(str(item.message.v))
            item.message.v += 10
            item.emit(item.message)
            if item.message.v == 12:
                fail(item)

    harness = harness_for(handle, batch=True, messages=Value, layout={"on_error": "dead_letter"})
    harness.send(*events(("a", 1), ("a", 2), ("a", 3)))
    assert harness.states["a",]["tags"] == ["1", "3"]
    assert [row["v"] for row in harness.rows()] == [11, 13]
    assert [letter.message["v"] for letter in harness.dead_letters] == [2]


def test_batches_of_timers():
    def gather(batch):
        for group in batch.by_key():
            group.state["n"] += len(group)
            group.set_timer(at(1))

    def flush(batch):
        for timer in batch:
            timer.emit({**timer.key, "v": timer.state["n"]})
            timer.clear_state()

    harness = harness_for(gather, batch=True, on_timers=flush)
    harness.send(*events(("a", 1), ("b", 1), ("a", 1)))
    harness.advance(at(1))
    assert (harness.rows(), harness.states) == (events(("a", 2), ("b", 1)), {})
