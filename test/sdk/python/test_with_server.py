"""What the harness cannot show: the protocol, the server's own literals, and processes."""

import os
import re
import signal
import threading
from dataclasses import dataclass
from pathlib import Path

import psycopg
import pytest
from conftest import TIMEOUT, wait_until

from flow_companion import IdSuffix, LayoutError, Pipeline, UnknownComputationError

COMPANIONS = "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'flow p.c'"
WAITING = f"{COMPANIONS} AND query ~ 'await_work'"

LITERALS = {
    "boolean": ["t", "f"],
    "smallint": ["-32768"],
    "bigint": ["9223372036854775807"],
    "real": ["0.1", "NaN"],
    "float8": ["0.30000000000000004", "-Infinity"],
    "numeric": ["1.500", "NaN", "1e-40", "Infinity"],
    "char(3)": ["a"],
    "text": ["", "NULL", ' é"\\{,}\n'],
    "bytea": ["", "\\x00ff"],
    "uuid": ["00000000-0000-0000-0000-000000000001"],
    "timestamptz": [
        "2025-01-01 01:02:03.000004+05",
        "infinity",
        "-infinity",
        "12000-02-29",
        "0044-03-15 BC",
    ],
    "timestamp": ["2025-01-01 01:02:03", "infinity", "0044-03-15 BC"],
    "date": ["2025-01-01", "-infinity", "12000-01-01"],
    "time": ["01:02:03", "24:00"],
    "timetz": ["01:02:03-05:30"],
    "interval": ["1 year 1 mon -3 days 25:00:00.000001", "0", "-1 s", "178000000 years"],
    "jsonb": ["null", '"a"', '{"a": [null, true, 0.1, 0.10000000000000000001, 1e400]}'],
    "mood": ["so so"],
    "positive": ["1"],
    "pair": ['(1,"a b")'],
    "inet": ["127.0.0.1"],
    "int4range": ["[1,5)", "empty"],
    "box": ["(1,1),(0,0)"],
    "bit(2)": ["10"],
}


def define(db, source="", computation="", columns="k int, v int"):
    db.execute(f"""
        CREATE TABLE events ({columns});
        CREATE TABLE states (LIKE events, PRIMARY KEY (k));
        CREATE TABLE results (LIKE events);
        CREATE TABLE notes (note text);
        SELECT flow.create_pipeline('p');
        SELECT flow.add_source('p', 'events', from_table => 'events' {source});
        SELECT flow.add_computation('p', 'c', inputs => '{{events}}', group_by => '{{k}}',
            state => 'states', outputs => '{{results}}', companion => true, partitions => 2,
            on_error => 'dead_letter' {computation});
        SELECT flow.add_sink('p', 'results', to_table => 'results');
        SELECT flow.start_pipeline('p')""")


def pipeline_with(handler, batch=False, **options):
    pipeline = Pipeline("p")
    (pipeline.add_batch if batch else pipeline.add)("c", handler, **options)
    return pipeline


def note(ctx, value):
    ctx.connection.execute("INSERT INTO notes VALUES (%s)", [str(value)])


def test_all_types_survive(db, run):
    db.execute("""
        CREATE TYPE mood AS ENUM ('so so');
        CREATE DOMAIN positive AS int CHECK (VALUE > 0);
        CREATE TYPE pair AS (a int, b text);
        ALTER DATABASE python SET DateStyle = German;
        ALTER DATABASE python SET IntervalStyle = iso_8601""")
    columns = ", ".join(f'"{t}" {t}, "{t}\'s" {t}[]' for t in LITERALS)
    define(db, columns=f"k int, grid int[], {columns}")
    for k, grid in enumerate(["{{1,2},{3,NULL}}", "[0:1]={1,2}", "{}", None, None, None]):
        literals = [each[k] if k < len(each) else None for each in LITERALS.values()]
        places = ", ".join(f"%s::text::{t}, ARRAY[%s::text::{t}, NULL]" for t in LITERALS)
        db.execute(
            f"INSERT INTO events VALUES (%s, %s, {places})",
            [k, grid, *(literal for literal in literals for _ in range(2))],
        )

    def copy(event, ctx):
        ctx.state.update(event)
        ctx.emit(event, id_suffix=IdSuffix.PAYLOAD_HASH)

    run(pipeline_with(copy))
    db.wait()
    assert db.rows("SELECT error FROM flow.dead_letters") == []
    for table in ("states", "results"):
        query = "SELECT k, j.* FROM {} t, json_each_text(to_json(t)) j ORDER BY 1, 2"
        assert db.rows(query.format(table)) == db.rows(query.format("events"))


def test_changes_visits_and_facts(db, run):
    def on_change(event, ctx):
        ctx.state["v"] = event["v"]
        assert ctx.message_id and ctx.system_time == ctx.event_time
        assert ctx.watermark("events") == ctx.watermark()
        note(ctx, (ctx.operation, event["v"], ctx.old_row and ctx.old_row["v"], ctx.is_backfill))

    def on_visit(ctx):
        if ctx.state["v"] == 3:
            ctx.emit(ctx.state)
            ctx.clear_state()

    define(db, ", changes => true", ", visit_every => '50 ms'")
    run(pipeline_with(on_change, on_visit=on_visit))
    db.wait()
    db.execute("INSERT INTO events VALUES (1, 2); UPDATE events SET v = 3")
    db.wait_for("TABLE results", [(1, 3)])
    assert db.rows("TABLE notes ORDER BY 1") == [
        ("('insert', 2, None, False)",),
        ("('update', 3, 2, False)",),
    ]


@pytest.mark.parametrize("batch", [False, True])
def test_bad_items_leave_nothing(db, run, batch):
    def handle(event, ctx):
        v = event["v"]
        note(ctx, v)
        ctx.emit({"k": 1, "v": {2: 2**40, 3: "three", 4: [4]}.get(v, v)})
        if v == 5:
            ctx.fail_message("five")
        if v == 6:
            with pytest.raises(psycopg.DataError), ctx.connection.transaction():
                ctx.connection.execute("SELECT 1 / 0")
        if v == 7:
            with pytest.raises(psycopg.DataError):
                ctx.connection.execute("SELECT 1 / 0")

    def handle_all(items):
        for item in items:
            handle(item.message, item)

    define(db)
    db.execute("INSERT INTO events SELECT 1, generate_series(1, 8)")
    run(pipeline_with(handle_all if batch else handle, batch))
    db.wait_for("SELECT array_agg(v ORDER BY v) FROM results", [([1, 6, 8],)])
    assert db.rows("SELECT array_agg(note::int ORDER BY note) FROM notes") == [([1, 6, 8],)]
    assert db.rows("SELECT count(*) FROM flow.dead_letters") == [(5,)]


def test_a_batch_function_gets_timers_between_messages(db, run):
    def on_messages(batch):
        for group in batch.by_key():
            group.state["v"] = (group.state["v"] or 0) + len(group)
            for item in group:
                item.add_timer(item.event_time)

    def on_timers(batch):
        for timer in batch:
            timer.emit({"k": timer.key["k"]})

    define(db, ", event_time => 'to_timestamp(v)', out_of_orderness => '0'", ", in_order => true")
    run(pipeline_with(on_messages, batch=True, on_timers=on_timers))
    db.execute("INSERT INTO events SELECT i % 7, i FROM generate_series(1, 300) i")
    db.execute("SELECT flow.advance_watermark('p', 'events', to_timestamp(999))")
    db.wait()
    assert db.rows("SELECT sum(v), (SELECT count(*) FROM results) FROM states") == [(300, 300)]


def test_new_parameters_and_columns_are_seen(db, run):
    define(db)
    run(pipeline_with(lambda event, ctx: note(ctx, (dict(ctx.parameters), dict(event)))))
    db.execute("INSERT INTO events VALUES (1, 1)")
    db.wait()
    db.execute("""SELECT flow.configure('p', '{"parameters": {"a": 0.5}}')""")
    db.execute("ALTER TABLE events ADD w text; INSERT INTO events VALUES (1, 2, 'x')")
    db.wait()
    assert db.rows("TABLE notes") == [
        ("({}, {'k': 1, 'v': 1})",),
        ("({'a': 0.5}, {'k': 1, 'v': 2, 'w': 'x'})",),
    ]


@pytest.fixture
def statements(monkeypatch):
    """Those that the SDK sends."""
    sent, execute = [], psycopg.RawCursor.execute

    def spy(cursor, query, *arguments, **options):
        sent.append(query.decode() if isinstance(query, bytes) else query)
        return execute(cursor, query, *arguments, **options)

    monkeypatch.setattr(psycopg.RawCursor, "execute", spy)
    return sent


def test_only_what_is_read_is_fetched_and_then_in_advance(db, run, statements):
    define(db, columns="k int, v int, unread text")
    run(pipeline_with(lambda event, ctx: ctx.emit({"v": event["v"]})))
    for _ in range(3):
        db.execute("INSERT INTO events VALUES (1, 1)")
        db.wait()
    assert db.rows("SELECT sum(v) FROM results") == [(3,)]
    assert set(re.findall(r"fetch_messages\('events', '(\w+)'", " ".join(statements))) == {"v"}
    assert ["flow.fetch()" in each for each in statements if "messages" in each].count(False) == 1


def test_a_slow_batch_shows_life_between_calls(db, run, statements):
    def slow(event, ctx):
        note(ctx, "so that it is in a savepoint")
        wait_until(lambda: ctx._work.sign_of_life_is_due)
        ctx.emit(event)

    define(db)
    db.execute("INSERT INTO events VALUES (1, 1), (1, 2)")
    run(pipeline_with(slow))
    db.wait()
    assert db.rows("SELECT count(*) FROM results") == [(2,)]
    assert statements.count("SELECT FROM flow.fetch()") == 2


def test_stopping_commits_an_epoch_of_several_batches(db):
    define(db)
    db.execute("INSERT INTO events SELECT generate_series(1, 100)")
    pipeline, stop, seen = Pipeline("p"), threading.Event(), []

    @pipeline.computation("c")
    def note(event, ctx):
        stop.set()
        seen.append((str(event["k"]),))
        ctx.connection.execute("INSERT INTO notes VALUES (%s)", seen[-1])

    pipeline.run(stop=stop)
    assert sorted(db.rows("TABLE notes")) == sorted(seen)


def test_mistakes_end_the_run(db):
    @dataclass
    class Wrong:
        v: str

    define(db)
    for name, options, error in [
        ("nothing", {}, UnknownComputationError),
        ("events", {"source": True}, UnknownComputationError),
        ("c", {"source": True}, LayoutError),
        ("c", {"messages": Wrong}, LayoutError),
    ]:
        pipeline = Pipeline("p")
        pipeline.add(name, lambda message, ctx: None, **options)
        with pytest.raises(error, match=name):
            pipeline.run()
    with pytest.raises(psycopg.ProgrammingError):
        pipeline.run("no such option")


PROCESSES = """
import os, flow_companion
pipeline = flow_companion.Pipeline("p")
pipeline.add("{}", lambda event, ctx: ctx.emit({{"k": event["k"], "v": os.getpid()}}))
pipeline.run(processes=2)
"""


def test_processes(db, launch):
    define(db)
    companion = launch(PROCESSES.format("c"))
    db.wait_for(WAITING, [(2,)])
    db.execute("INSERT INTO events SELECT generate_series(1, 50)")
    db.wait()
    (child,) = db.rows("SELECT v FROM results")[0]
    assert child != companion.pid

    backends = db.rows(COMPANIONS.replace("count(*)", "pid"))
    os.kill(child, signal.SIGKILL)
    old = ", ".join(str(pid) for (pid,) in backends)
    db.execute("INSERT INTO events SELECT generate_series(51, 100)")
    db.wait_for(f"{WAITING} AND pid NOT IN ({old})", [(1,)])
    db.wait_for("SELECT count(*), count(DISTINCT k) FROM results", [(100, 100)])

    companion.send_signal(signal.SIGINT)
    assert companion.wait(TIMEOUT) == 0
    db.wait_for(COMPANIONS, [(0,)])


def test_processes_report_mistakes_and_end_with_their_parent(db, launch):
    define(db)
    assert (
        "UnknownComputationError" in launch(PROCESSES.format("d")).communicate(timeout=TIMEOUT)[1]
    )

    companion = launch(PROCESSES.format("c"))
    db.wait_for(WAITING, [(2,)])
    companion.kill()
    # The children hold its pipe open.
    assert companion.communicate(timeout=TIMEOUT)[1] == ""


def test_the_manual(db, launch):
    page = (Path(__file__).parents[3] / "docs/python.md").read_text()
    (definition,) = re.findall(r"```sql\n(.*?)```", page, re.DOTALL)
    program, *others = re.findall(r"```python\n(.*?)```", page, re.DOTALL)

    db.execute(definition.replace("CREATE EXTENSION flow;", ""))
    launch(program)
    db.wait()
    assert db.rows("SELECT user_id, clicks FROM sessions") == [(1, 2)]

    names = {"__name__": __name__}
    exec("".join([program, *others]), names)
    names["test_silence_ends_a_session"]()
    sales = {"shop": "text", "amount": "int"}
    harness = names["Harness"](
        names["shop"], "merge", inputs={"in": sales}, key=["shop"], outputs={"out": sales}
    )
    harness.send({"shop": "north", "amount": 3}, {"shop": "north", "amount": 5})
    assert harness.rows() == [{"shop": "north", "amount": 8}]
