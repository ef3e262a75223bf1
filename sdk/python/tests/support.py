"""A small computation for the unit tests: events with a key, a state, and one output."""

from datetime import datetime, timedelta, timezone

from flow_companion import Pipeline
from flow_companion.testing import Harness

EVENT = {"k": "text", "v": "int"}
STATE = {"k": "text", "n": "bigint", "tags": "text[]", "doc": "jsonb", "blob": "bytea"}
DEFAULTS = {"n": 0, "tags": [], "doc": {"seen": []}}


def at(seconds):
    return datetime(2025, 1, 1, tzinfo=timezone.utc) + timedelta(seconds=seconds)


def events(*pairs):
    return [{"k": k, "v": v} for k, v in pairs]


def harness_for(handler, *, batch=False, layout=None, **registration):
    pipeline = Pipeline("p")
    (pipeline.add_batch if batch else pipeline.add)("c", handler, **registration)
    tables = {"inputs": {"in": EVENT}, "key": ["k"], "state": STATE, "defaults": DEFAULTS}
    return Harness(pipeline, "c", **{**tables, "outputs": {"out": EVENT}, **(layout or {})})


def ignore(*_):
    pass
