from datetime import date, datetime, time, timedelta
from decimal import Decimal
from uuid import UUID

import pytest
from support import at, harness_for

from flow_companion import INFINITY, JSON_NULL, MINUS_INFINITY

VALUES = {
    "boolean": [True, False],
    "smallint": [-5],
    "bigint": [-(2**63), 2**63 - 1, 0],
    "double precision": [0.1, float("-inf")],
    "numeric(30,20)": [Decimal("1.00000000000000000001")],
    "character varying(9)": ["", "NULL", 'é"\\'],
    "bytea": [b"", b"\0\\"],
    "uuid": [UUID(int=1)],
    "timestamp with time zone": [at(0.000001), INFINITY, MINUS_INFINITY],
    "timestamp(3) without time zone": [datetime(2025, 1, 1), datetime.max, datetime.min],
    "date": [date(2025, 1, 1), date.max],
    "time": [time(1, 2, 3), "24:00:00"],
    "jsonb": [{"a": [None, 0.1, Decimal("0.10000000000000000001")]}, "text", [], JSON_NULL],
    "mood": ["happy"],
}


def copied(sql_type, values):
    tables = {"inputs": {"in": {"v": sql_type}}, "outputs": {"out": {"v": sql_type}}}
    layout = {**tables, "key": [], "state": None, "defaults": None}
    harness = harness_for(lambda message, ctx: ctx.emit(message), layout=layout)
    harness.send(*({"v": value} for value in values))
    return [row["v"] for row in harness.rows()]


@pytest.mark.parametrize(("sql_type", "values"), VALUES.items())
def test_values_survive(sql_type, values):
    assert copied(sql_type, values) == values
    assert copied(sql_type, [None, *values]) == [None, *values]
    arrays = [[*values, None], [], None]
    assert copied(f"{sql_type}[]", arrays) == arrays


def test_nested_arrays():
    assert copied("int[]", [[[1, 2], [3, None]]]) == [[[1, 2], [3, None]]]


def test_intervals():
    spans = [timedelta(days=-1, microseconds=5), timedelta(hours=30), timedelta(0)]
    assert copied("interval", [*spans, "1 mon -00:00:01"]) == [*spans, timedelta(30, -1)]


def test_a_time_needs_its_zone():
    with pytest.raises(ValueError, match="has no time zone"):
        copied("timestamptz", [datetime(2025, 1, 1)])
