"""The handlers of ../word_count.sql: a source's handler, parameters and state."""

import re
from dataclasses import dataclass

from flow_companion import Context, Pipeline, Row

pipeline = Pipeline("word_count")


@dataclass
class Count:
    count: int


@pipeline.computation("reader", source=True)
def split_line(line: Row, ctx: Context[None]) -> None:
    for word in re.findall(r"[^ \t\r\n]+", line["text"] or ""):
        if len(word.encode()) >= ctx.parameters["min_word_length"]:
            ctx.emit({"word": word})


@pipeline.computation("counter", state=Count)
def count_word(_: Row, ctx: Context[Count]) -> None:
    ctx.state.count += 1


if __name__ == "__main__":
    pipeline.run()
