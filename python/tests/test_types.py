"""Every column type, through parameters, rows, and each library that speaks Arrow."""

import math
from collections import namedtuple
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from ipaddress import ip_address
from uuid import UUID

import barrowdb
import datafusion
import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from barrowdb import Duration, FrozenDict

ID = UUID("123e4567-e89b-42d3-a456-426614174000")
MOMENT = datetime(2024, 2, 29, 12, 30, 1, 999_999, tzinfo=UTC)
SAMPLES = {
    "boolean": True,
    "tinyint": -128,
    "smallint": 32767,
    "int": -(2**31),
    "bigint": 2**53,
    "varint": 2**90,
    "real": 1.5,
    "double": -0.1,
    "decimal": Decimal("-12345678901234567.0625"),
    "numeric(10, 2)": Decimal("19.90"),
    "text": "naïve 🪦, and longer than a view's twelve bytes",
    "ascii": "",
    "blob": b"\x00\xff",
    "timestamp": MOMENT,
    "date": date(1, 1, 1),
    "time": time(23, 59, 59, 999_999),
    "duration": timedelta(days=-2, microseconds=5),
    "uuid": ID,
    "timeuuid": UUID("50554d6e-29bb-11e5-b345-feff819cdc9f"),
    "inet": ip_address("2001:db8::1"),
    "list<text>": ["b", "a", "b"],
    "list<decimal>": [Decimal("0.5")],
    "set<uuid>": {ID},
    "set<inet>": {ip_address("10.0.0.1"), ip_address("::1")},
    "map<text, int>": {"a": 1, "b": 2},
    "map<int, frozen<list<blob>>>": {1: [b"a"]},
    "tuple<int, text>": (1, None),
    "address": {"street": "High Street", "number": 7},
    "set<frozen<address>>": {FrozenDict(street="Low Road", number=1)},
    "map<frozen<list<int>>, frozen<set<int>>>": {(1, 2): {3}},
    "set<frozen<set<int>>>": {frozenset([1])},
}
# Each reads a result, and returns what it would give to another library.
LIBRARIES = {
    "to_arrow": barrowdb.Result.to_arrow,
    "itself": lambda result: result,
    "pyarrow": pa.table,
    "pandas": pd.DataFrame.from_arrow,
    "polars": pl.DataFrame,
    "duckdb": lambda result: duckdb.connect().from_arrow(result),
    "datafusion": lambda result: datafusion.SessionContext().from_arrow(result),
}


def stored(db, column_type, *values):
    db.execute("CREATE TYPE address (street text, number int)")
    for table in ("t", "copy"):
        db.execute(f"CREATE TABLE {table} (k int PRIMARY KEY, v {column_type})")
    db.executemany("INSERT INTO t VALUES ($1, $2)", enumerate(values))
    return [value for _, value in db.scan("t")]


@pytest.mark.parametrize("column_type", SAMPLES)
def test_a_value_comes_back_as_it_went(db, column_type):
    value = SAMPLES[column_type]
    back, null = stored(db, column_type, value, None)
    assert (back, type(back), null) == (value, type(value), None)
    assert db.execute("SELECT k FROM t WHERE v = $1", [value]).fetchall() == [(0,)]


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize("column_type", SAMPLES)
def test_a_library_reads_it_and_appends_it(db, column_type, library):
    value = SAMPLES[column_type]
    stored(db, column_type, None, value)
    read = LIBRARIES[library](db.scan("t"))
    assert db.append("copy", read).rowcount == 2
    assert db.scan("copy").fetchall() == [(0, None), (1, value)]


Address = namedtuple("Address", ["number", "street"])


@pytest.mark.parametrize(
    ("column_type", "given", "back"),
    [
        ("timestamp", MOMENT.replace(tzinfo=None), MOMENT),
        ("timestamp", MOMENT.astimezone(timezone(timedelta(hours=-5))), MOMENT),
        ("timestamp", pd.Timestamp(MOMENT).tz_convert("Asia/Tokyo"), MOMENT),
        ("timestamp", np.datetime64("2024-02-29T12:30:01.999999000"), MOMENT),
        ("timestamp", pd.NaT, None),
        ("int", pd.NA, None),
        ("bigint", 2**63 - 1, 2**63 - 1),
        ("bigint", np.int64(7), 7),
        ("boolean", np.True_, True),
        ("double", math.inf, math.inf),
        ("list<real>", np.array([0.5], dtype=np.float32), [0.5]),
        ("decimal", Decimal("1E+3"), Decimal(1000)),
        ("decimal", Decimal("1E-28"), Decimal("1E-28")),
        ("blob", memoryview(bytearray(b"ab")), b"ab"),
        ("uuid", str(ID), ID),
        ("duration", Duration(months=14, days=3), Duration(14, 3, 0)),
        ("duration", Duration(nanoseconds=1), Duration(0, 0, 1)),
        ("list<int>", (1, 2), [1, 2]),
        ("set<int>", [2, 1, 2], {1, 2}),
        ("address", Address(7, "High Street"), SAMPLES["address"]),
    ],
)
def test_other_spellings(db, column_type, given, back):
    assert stored(db, column_type, given) == [back]


def endless():
    items = []
    items.append(items)
    return items


@pytest.mark.parametrize(
    ("column_type", "given", "error"),
    [
        ("int", 2**31, barrowdb.DataError),
        ("varint", 10**40, barrowdb.DataError),
        ("decimal", Decimal("0." + "3" * 40), barrowdb.DataError),
        ("decimal", Decimal("NaN"), barrowdb.DataError),
        ("int", 1.5, barrowdb.ProgrammingError),
        ("text", object(), TypeError),
        ("text", "\ud800", UnicodeEncodeError),
        ("time", time(1, tzinfo=UTC), ValueError),
        ("list<int>", endless(), ValueError),
    ],
)
def test_what_does_not_fit_is_refused(db, column_type, given, error):
    with pytest.raises(error):
        stored(db, column_type, given)
    assert db.scan("t").fetchall() == []


@pytest.mark.parametrize("params", ["a", {"a": 1}, {1}, 1])
def test_params_must_be_a_sequence(db, params):
    with pytest.raises(TypeError, match="a list or a tuple"):
        db.execute("SELECT $1", params)


def test_a_counter_is_an_int(db):
    db.execute("CREATE TABLE t (k int PRIMARY KEY, n counter)")
    db.executemany("UPDATE t SET n = n + $1 WHERE k = 0", [[2], [3]])
    assert db.scan("t").fetchall() == [(0, 5)]


@pytest.mark.parametrize(
    ("column_type", "values", "arrow_type"),
    [
        ("decimal", [Decimal("1.5")], pa.decimal128(38, 18)),
        ("decimal", [Decimal("1E-20")], pa.decimal128(38, 20)),
        ("decimal", [Decimal("1E+25")], pa.decimal128(38, 12)),
        ("decimal", [Decimal("1E-20"), Decimal("1E+25")], pa.decimal256(57, 28)),
        ("duration", [timedelta(days=1, seconds=1)], pa.duration("ns")),
        ("duration", [Duration(months=1)], pa.month_day_nano_interval()),
        ("uuid", [ID], pa.uuid()),
        ("text", ["a"], pa.string()),
    ],
)
def test_the_arrow_type_holds_every_value(db, column_type, values, arrow_type):
    stored(db, column_type, *values)
    table = db.scan("t").to_arrow()
    assert table["v"].type == arrow_type
    db.append("copy", table)
    assert [value for _, value in db.scan("copy")] == values
