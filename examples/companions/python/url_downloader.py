"""The handlers of ../url_downloader.sql: slow calls to the network, paced by real-time timers.

It fetches any http or https URL that is inserted, so let only trusted roles insert them.
"""

from dataclasses import dataclass
from datetime import datetime, timedelta, timezone
from http.client import HTTPException
from urllib.error import HTTPError
from urllib.request import urlopen

from flow_companion import Context, Pipeline

pipeline = Pipeline("url_downloader")


@dataclass
class Url:
    url: str


@dataclass
class Host:
    host: str
    pending: list[str]


def fetch(url: str, timeout: float) -> tuple[int | None, int | None]:
    """Returns the status and the body's size, or None for both where no answer came."""
    if not url.startswith(("http://", "https://")):
        return None, None
    try:
        try:
            response = urlopen(url, timeout=timeout)
        except HTTPError as refusal:
            response = refusal
        with response:
            return response.status, sum(map(len, iter(lambda: response.read(65536), b"")))
    except (OSError, HTTPException, ValueError):
        return None, None


def schedule_next(ctx: Context[Host]) -> None:
    ctx.set_timer(datetime.now(timezone.utc) + timedelta(seconds=ctx.parameters["pause_seconds"]))


@pipeline.computation("downloader", messages=Url, state=Host)
def downloader(message: Url, ctx: Context[Host]) -> None:
    if not ctx.state.pending:
        schedule_next(ctx)
    ctx.state.pending.append(message.url)


@downloader.on_timer
def download_next(ctx: Context[Host]) -> None:
    url = ctx.state.pending.pop(0)
    status, size = fetch(url or "", ctx.parameters["timeout_seconds"])
    ctx.emit({"host": ctx.state.host, "url": url, "status": status, "size": size})
    if ctx.state.pending:
        schedule_next(ctx)
    else:
        ctx.clear_state()


if __name__ == "__main__":
    pipeline.run()
