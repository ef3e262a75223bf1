"""The companion of ../sessions.sql, with its state as a dict."""

from datetime import timedelta

from flow_companion import Pipeline


def on_click(click, ctx):
    session = ctx.state
    session["started"] = session["started"] or click["at"]
    session["ended"] = click["at"]
    session["clicks"] += 1
    ctx.set_timer(click["at"] + timedelta(minutes=30))


def on_silence(ctx):
    ctx.emit(ctx.state)
    ctx.clear_state()


pipeline = Pipeline("sessions")
pipeline.add("sessionize", on_click, on_timer=on_silence)
pipeline.run()
