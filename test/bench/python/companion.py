"""The workloads' handlers: companion.py count|count_by_key|window|join"""

import sys
from dataclasses import dataclass
from datetime import datetime, timedelta

from flow_companion import Pipeline

WINDOW = timedelta(seconds=10)
WAIT = timedelta(seconds=5)


@dataclass(slots=True)
class Count:
    n: int


@dataclass(slots=True)
class Reading:
    value: int


@dataclass(slots=True)
class Window:
    key: int
    window_start: datetime
    n: int
    total: int


@dataclass(slots=True)
class Event:
    click: bool
    ts: datetime


@dataclass(slots=True)
class Hit:
    id: int
    ts: datetime | None
    clicks: int


def count(_, ctx):
    ctx.state.n += 1


def count_by_key(batch):
    for group in batch.by_key():
        group.state.n += len(group)


def add_to_window(reading, ctx):
    window = ctx.state
    if window.n == 0:
        ctx.add_timer(window.window_start + WINDOW)
    window.n += 1
    window.total += reading.value


def close_window(ctx):
    ctx.emit(ctx.state)
    ctx.clear_state()


def join(event, ctx):
    if event.click:
        ctx.state.clicks += 1
    else:
        ctx.state.ts = event.ts
        ctx.add_timer(event.ts + WAIT)


def close_hit(ctx):
    ctx.emit({"id": ctx.state.id, "clicks": ctx.state.clicks})
    ctx.clear_state()


pipeline = Pipeline("p")
match sys.argv[1]:
    case "count":
        pipeline.add("count", count, state=Count)
    case "count_by_key":
        pipeline.add_batch("count", count_by_key, state=Count)
    case "window":
        pipeline.add("window", add_to_window, on_timer=close_window, messages=Reading, state=Window)
    case "join":
        pipeline.add("join", join, on_timer=close_hit, messages=Event, state=Hit)
pipeline.run(processes=2)
