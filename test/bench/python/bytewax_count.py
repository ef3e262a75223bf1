"""count10k on Bytewax: from events_count10k to bytewax.results.

With COUNTS=running it keeps the results current, as flow does.  With COUNTS=final it uses
count_final, which adds up each batch first and writes only when the input ends.

Each process prints when it began to read and when it had last committed, in microseconds.
"""

import atexit
import os
import time

import bytewax.operators as op
import psycopg
from bytewax.dataflow import Dataflow
from bytewax.inputs import FixedPartitionedSource, StatefulSourcePartition
from bytewax.outputs import DynamicSink, StatelessSinkPartition

PAGES_PER_READ = 500
UPSERT = """
    INSERT INTO bytewax.results SELECT * FROM unnest(%s::text[], %s::bigint[])
    ON CONFLICT (key) DO UPDATE SET n = excluded.n"""

times = []
# In one write, as both processes share the pipe.
atexit.register(lambda: times and print(f"{times[0]} {times[-1]}\n", end=""))


def note_time():
    times.append(time.time_ns() // 1000)


class TableReader(StatefulSourcePartition):
    """Reads a range of pages at a time, as one array, which is psycopg's fastest way."""

    def __init__(self, table, page):
        self.connection = psycopg.connect(autocommit=True, options="-c jit=off")
        self.query = (
            f"SELECT ARRAY(SELECT key FROM {table} WHERE ctid >= %s::tid AND ctid < %s::tid)"
        )
        (self.pages,) = self.connection.execute(
            "SELECT pg_relation_size(%s) / 8192", [table]
        ).fetchone()
        self.page = page or 0

    def next_batch(self):
        if not times:
            note_time()
        if self.page >= self.pages:
            raise StopIteration
        bounds = [f"({page},0)" for page in (self.page, self.page + PAGES_PER_READ)]
        self.page += PAGES_PER_READ
        return self.connection.execute(self.query, bounds, binary=True).fetchone()[0]

    def snapshot(self):
        return self.page


class Events(FixedPartitionedSource):
    def list_parts(self):
        return ["events_count10k_0", "events_count10k_1"]

    def build_part(self, step_id, for_part, resume_state):
        return TableReader(for_part, resume_state)


class ResultWriter(StatelessSinkPartition):
    """Keeps each key's latest count, and upserts them once a second, as Flink's sink does."""

    def __init__(self):
        self.connection = psycopg.connect(autocommit=True)
        self.latest = {}
        self.due = time.monotonic() + 1

    def write_batch(self, items):
        self.latest.update(items)
        if time.monotonic() > self.due:
            self.flush()

    def flush(self):
        self.due = time.monotonic() + 1
        if self.latest:
            self.connection.execute(UPSERT, [list(self.latest), list(self.latest.values())])
            self.latest.clear()
            note_time()

    close = flush


class Results(DynamicSink):
    def build(self, step_id, worker_index, worker_count):
        return ResultWriter()


flow = Dataflow("count")
keys = op.input("read", flow, Events())
if os.environ["COUNTS"] == "final":
    counts = op.count_final("count", keys, lambda key: key)
else:

    def add_one(n, _):
        n = (n or 0) + 1
        return n, n

    keyed = op.key_on("key", keys, lambda key: key)
    counts = op.stateful_map("count", keyed, add_one)
op.output("write", counts, Results())
