"""The handlers of ../batch_compaction.sql: a batch function, and rows with several parents."""

from dataclasses import dataclass

from flow_companion import Batch, Context, Pipeline

pipeline = Pipeline("batch_compaction")


@dataclass
class Event:
    word: str
    count: int


@dataclass
class Total:
    total: int


@pipeline.batch_computation("compactor", messages=Event)
def compact(batch: Batch[Event, None]) -> None:
    for group in batch.by_key():
        group.emit(Event(group.key["word"], sum(event.count for event in group.messages)))


@pipeline.computation("counter", messages=Event, state=Total)
def add_up(event: Event, ctx: Context[Total]) -> None:
    ctx.state.total += event.count


if __name__ == "__main__":
    pipeline.run()
