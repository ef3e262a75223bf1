"""The handlers of ../wait_click_join.sql: two typed inputs, and event-time timers."""

from dataclasses import asdict, dataclass
from datetime import datetime, timedelta

from flow_companion import Context, Pipeline

pipeline = Pipeline("wait_click_join")


@dataclass
class Hit:
    hit_payload: str | None


@dataclass
class Action:
    is_click: bool
    action_time: datetime


@dataclass
class OpenHit:
    hit_id: str
    hit_time: datetime
    hit_payload: str | None
    show_time: datetime | None
    click_time: datetime | None


@pipeline.computation("join", messages={"hits": Hit, "actions": Action}, state=OpenHit)
def join(message: Hit | Action, ctx: Context[OpenHit]) -> None:
    hit = ctx.state
    closes = hit.hit_time + timedelta(seconds=ctx.parameters["wait_seconds"])
    if ctx.event_time >= closes or ctx.is_late:
        return
    ctx.add_timer(closes, event_time=hit.hit_time)

    if isinstance(message, Hit):
        hit.hit_payload = message.hit_payload
    elif message.is_click:
        hit.click_time = message.action_time
    else:
        hit.show_time = message.action_time


@join.on_timer
def close_hit(ctx: Context[OpenHit]) -> None:
    hit = ctx.state
    if hit.hit_payload is not None and hit.show_time is not None:
        ctx.emit(asdict(hit) | {"is_click": hit.click_time is not None})
    ctx.clear_state()


if __name__ == "__main__":
    pipeline.run()
