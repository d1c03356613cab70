"""Streams to and from other libraries."""

from decimal import Decimal

import barrowdb
import datafusion
import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from conftest import LARGE_ROWS

SUMS_OF_IDS = {
    "pyarrow": lambda rows: pc.sum(pa.table(rows)["id"]).as_py(),
    "pandas": lambda rows: pd.DataFrame.from_arrow(rows)["id"].sum(),
    "polars": lambda rows: pl.DataFrame(rows)["id"].cast(pl.Int64).sum(),
    "duckdb": lambda rows: duckdb.sql("SELECT sum(id) FROM rows").fetchall()[0][0],
    "datafusion": lambda rows: sum(datafusion.SessionContext().from_arrow(rows).to_pydict()["id"]),
}


@pytest.mark.parametrize("library", SUMS_OF_IDS)
def test_the_warning_and_the_abort_come_through_a_stream(large, library):
    large.execute("DELETE FROM large WHERE id IN (99998, 99999); SET tombstone_warn_threshold = 1")
    for rows in [large.scan("large"), large.execute("SELECT * FROM large")]:
        with pytest.warns(barrowdb.TombstoneWarning, match="2 tombstones"):
            assert SUMS_OF_IDS[library](rows) == sum(range(LARGE_ROWS - 2))
    large.execute("SET tombstone_failure_threshold = 1")
    rows = large.execute("SELECT * FROM large")
    with pytest.raises(Exception, match=r"(?s)TombstoneLimitError: Scanned over 1 .*HINT"):
        SUMS_OF_IDS[library](rows)


def test_duckdb_reads_a_result_as_often_as_it_likes(large):
    for rows in [large.scan("large"), large.execute("SELECT id FROM large")]:
        joined = duckdb.from_arrow(rows).query("r", "SELECT count(*) FROM r a JOIN r b USING (id)")
        assert joined.fetchall() == joined.fetchall() == [(LARGE_ROWS,)]


def test_a_stream_that_is_not_read_takes_nothing(large):
    rows = large.execute("SELECT * FROM large")
    rows.__arrow_c_stream__()
    assert pa.table(rows).num_rows == LARGE_ROWS


def test_a_late_value_that_does_not_fit_the_stream_is_an_error_and_never_rounded(large):
    tiny = Decimal("1E-25")
    large.execute("UPDATE large SET amount = $1 WHERE id = $2", [tiny, LARGE_ROWS - 1])
    rows = large.scan("large")
    with pytest.raises(pa.ArrowInvalid, match=r'"amount".*to_arrow'):
        pa.table(rows)
    assert rows.to_arrow()["amount"][-1].as_py() == pl.DataFrame(rows)["amount"][-1] == tiny


def test_pyarrow_can_filter_and_sort_a_table_that_outlives_its_database(jobs):
    table = jobs.scan("jobs", filter="queue = 'mail' AND id > 1000").to_arrow()
    jobs.close()
    table = table.filter(pc.field("task") == "send").sort_by([("id", "descending")])
    assert table["id"].to_pylist() == [1002, 1001]


def test_an_empty_result_has_its_columns(jobs):
    rows = jobs.scan("jobs", ["task", "id"], "queue = 'none'")
    assert pl.DataFrame(rows).schema == {"task": pl.String, "id": pl.Int32}
    assert rows.to_arrow().shape == pd.DataFrame.from_arrow(rows).shape == (0, 2)


def filtered_frame():
    frame = pd.DataFrame({"v": pd.Categorical(["a", "x", "b", None]), "k": [1, 9, 2, 3]})
    return frame[frame["k"] < 9]


SOURCES = {
    "batch": lambda: pa.record_batch({"k": [3, 2, 1], "v": [None, "b", "a"]}),
    "slice": lambda: pa.table({"k": [0, 1, 2, 3], "v": ["x", "a", "b", None]}).slice(1),
    "pandas": filtered_frame,
    "pandas index": lambda: filtered_frame().set_index("k"),
    "polars": lambda: pl.DataFrame({"k": [1, 2, 3], "v": ["a", "b", None]}),
    "polars categories": lambda: SOURCES["polars"]().cast({"v": pl.Categorical}),
    "duckdb": lambda: duckdb.sql("FROM (VALUES (1, 'a'), (2, 'b'), (3, NULL)) t(k, v)"),
    "datafusion": lambda: datafusion.SessionContext().sql(
        "SELECT * FROM (VALUES (1, 'a'), (2, 'b'), (3, NULL)) t(k, v)"
    ),
}


@pytest.fixture
def t(db):
    db.execute("CREATE TABLE t (k int PRIMARY KEY, v text)")
    return db


@pytest.mark.parametrize("source", SOURCES)
def test_append_takes_any_source(t, source):
    appended = t.append("t", SOURCES[source]())
    assert (appended.rowcount, appended.tombstones_written["cell"]) == (3, 1)
    assert t.scan("t").fetchall() == [(1, "a"), (2, "b"), (3, None)]


@pytest.mark.parametrize("frame", [pl.DataFrame, pd.DataFrame, pa.table])
def test_append_takes_columns_that_have_no_value_to_give_them_a_type(db, frame):
    db.execute("CREATE TABLE t (k int PRIMARY KEY, a date, b set<int>, c frozen<list<int>>)")
    db.append("t", frame({"k": [1], "a": [None], "b": [None], "c": [[]]}))
    assert db.scan("t").fetchall() == [(1, None, None, [])]


def test_append_takes_a_query_on_a_scan_of_the_same_connection(large):
    large.execute("CREATE TABLE ids (id int PRIMARY KEY)")
    rows = large.scan("large")
    for _ in range(2):
        assert large.append("ids", duckdb.from_arrow(rows).select("id")).rowcount == LARGE_ROWS


def test_append_keeps_none_of_the_callers_memory(db):
    db.execute("CREATE TABLE t (k bigint PRIMARY KEY, v bigint)")
    numbers = np.arange(200_000)
    db.append("t", pa.table({"k": numbers, "v": numbers}))
    numbers[:] = 0
    assert db.execute("SELECT max(k), max(v) FROM t").fetchall() == [(199_999, 199_999)]


def failing(fault):
    def batches():
        yield pa.record_batch({"k": [1]})
        fault()

    return pa.RecordBatchReader.from_batches(pa.schema({"k": pa.int64()}), batches())


def test_a_bad_source_appends_nothing(t):
    not_text = pa.array([b"\xff"]).view(pa.string())
    for source, error, message in [
        ([(1, "a")], TypeError, "executemany"),
        (pa.array([{"k": 1}, None]), barrowdb.IntegrityError, '"k"'),
        (pa.table({"k": ["1\nKeyboardInterrupt\n2"]}), barrowdb.DataError, "KeyboardInterrupt"),
        (pa.table({"k": [1], "w": [1]}), barrowdb.ProgrammingError, '"w"'),
        (pa.table({"k": [1, 2**40]}), barrowdb.DataError, "out of range"),
        (pa.table({"k": [1], "v": not_text}), barrowdb.Error, "(?i)utf-?8"),
        (failing(lambda: 1 / 0), barrowdb.Error, "division by zero"),
        (failing(lambda: t.execute("SELECT 1")), barrowdb.Error, "middle of another call"),
    ]:
        with pytest.raises(error, match=message):
            t.append("t", source)
    assert t.scan("t").fetchall() == []


def test_only_to_arrow_needs_pyarrow(python):
    program = """
        import sys
        sys.modules.update(pyarrow=None, numpy=None, pandas=None)
        import barrowdb
        db = barrowdb.connect()
        db.execute("CREATE TABLE t (k int PRIMARY KEY)")
        db.append("t", db.execute("SELECT 7 AS k"))
        try:
            db.scan("t").to_arrow()
        except ImportError as error:
            print(db.scan("t").fetchall(), error)
    """
    assert python(program) == "[(7,)] to_arrow() needs pyarrow: pip install pyarrow"
