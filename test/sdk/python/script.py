"""The companion of ../script.sql."""

from dataclasses import dataclass

from flow_companion import Pipeline

pipeline = Pipeline("script")


@dataclass
class Tally:
    n: int


def report(ctx, step, at):
    ctx.emit({"id": step, **ctx.key, "n": ctx.state.n, "existed": ctx.state_exists, "at": at})


@pipeline.computation("interpret", state=Tally)
def interpret(step, ctx):
    action = step["action"]
    ctx.state.n += 1
    report(ctx, step["id"], ctx.event_time)
    if action in ("note", "raise", "fail", "bad_sql"):
        ctx.connection.execute("INSERT INTO notes VALUES (%s)", [step["id"]])
    if action in ("set_timer", "raise", "fail", "bad_sql"):
        ctx.set_timer(step["due"])
    match action:
        case "add_timer":
            ctx.add_timer(step["due"])
        case "cancel_timers":
            ctx.cancel_timers()
        case "clear":
            ctx.clear_state()
        case "raise":
            raise ValueError(f"step {step['id']} raised")
        case "fail":
            ctx.fail_message(f"step {step['id']} failed")
        case "bad_sql":
            ctx.connection.execute("INSERT INTO notes VALUES (NULL)")


@interpret.on_timer
def on_due(ctx):
    ctx.state.n += 100
    report(ctx, None, ctx.trigger_time)


pipeline.run()
