"""Statements, their results, and what they report."""

import os
import pickle
import warnings
from pathlib import Path

import barrowdb
import pytest
from conftest import LARGE_ROWS

WARNING = r"Read 2 live rows and 1001 tombstones in public.jobs \(see tombstone_warn_threshold\)"
NO_TOMBSTONES = dict.fromkeys(["partition", "row", "range", "cell", "collection", "ttl"], 0)


def test_the_fetch_methods_share_a_position_and_arrow_starts_over(db):
    result = db.execute("SELECT n FROM generate_series(1, $1) AS t(n) ORDER BY n", [20_000])
    assert (result.columns, result.command, result.rowcount) == (["n"], "SELECT", 20_000)
    assert (result.fetchone(), next(result), result.fetchmany(2)) == ((1,), (2,), [(3,), (4,)])
    assert result.fetchall() == [(n,) for n in range(5, 20_001)]
    assert (result.fetchone(), result.fetchall(), list(result)) == (None, [], [])
    assert result.to_arrow()["n"].to_pylist() == list(range(1, 20_001))


def test_a_write_tells_its_rows_and_tombstones(jobs):
    deleted = jobs.execute("DELETE FROM jobs WHERE queue = ? AND id > ?", ("mail", 1000))
    assert (deleted.command, deleted.rowcount, deleted.fetchall()) == ("DELETE", 2, [])
    assert deleted.tombstones_written == {**NO_TOMBSTONES, "range": 1}
    assert deleted.to_arrow().shape == (0, 0)


def test_none_writes_a_tombstone_and_unset_does_not(jobs):
    insert = "INSERT INTO jobs VALUES ('mail', 1002, $1) RETURNING task"
    assert jobs.execute(insert, [barrowdb.UNSET]).fetchall() == [("send",)]
    assert jobs.execute(insert, [None]).tombstones_written == {**NO_TOMBSTONES, "cell": 1}


def test_a_script_returns_its_last_result_and_warns_for_each(jobs):
    with pytest.warns(barrowdb.TombstoneWarning):
        assert jobs.execute("SELECT * FROM jobs; SELECT ';';").fetchall() == [(";",)]


def test_parameters_and_names_stay_text(jobs):
    text = "'); DROP TABLE jobs; --"
    assert jobs.execute("SELECT $1", [text]).fetchall() == [(text,)]
    for wrong in [{"columns": ["id FROM jobs --"]}, {"filter": "true; DROP TABLE jobs"}]:
        with pytest.raises(barrowdb.ProgrammingError):
            jobs.scan("jobs", **wrong)
    assert jobs.scan("jobs", ["id"], "queue = 'mail' AND id > 1001").fetchall() == [(1002,)]


def test_executemany_is_all_or_nothing(db):
    db.execute("CREATE TABLE t (k int PRIMARY KEY)")
    with pytest.raises(barrowdb.DataError):
        db.executemany("INSERT INTO t VALUES ($1)", [[1], [2**40]])
    assert db.executemany("INSERT INTO t VALUES ($1)", [[2], [3]]) == 2
    assert db.scan("t").fetchall() == [(2,), (3,)]


def test_a_transaction_sees_its_own_writes_and_fails_with_its_query(db):
    db.execute("CREATE TABLE t (k int PRIMARY KEY); BEGIN; INSERT INTO t VALUES (0)")
    assert db.scan("t").fetchall() == [(0,)]
    with pytest.raises(barrowdb.DataError):
        db.execute("SELECT 1 / k FROM t")
    assert db.execute("COMMIT").command == "ROLLBACK"
    assert db.scan("t").fetchall() == []


def test_the_warning_has_its_counts_and_points_at_the_caller(jobs):
    with pytest.warns(barrowdb.TombstoneWarning, match=WARNING) as caught:
        result = jobs.execute("SELECT id FROM jobs")
    assert result.fetchall() == [(1001,), (1002,)]
    (one,) = caught
    assert one.filename == __file__
    assert one.message.sqlstate == "01000"
    assert one.message.tombstones == result.tombstones_read == {**NO_TOMBSTONES, "row": 1001}
    assert "deleted rows" in one.message.hint
    assert [str(notice) for notice in result.notices] == [str(one.message)]


def test_the_abort_is_its_own_exception(jobs):
    jobs.execute("SET tombstone_failure_threshold = 1000")
    with pytest.raises(barrowdb.TombstoneLimitError, match="Scanned over 1000") as caught:
        jobs.execute("SELECT count(*) FROM jobs")
    error = pickle.loads(pickle.dumps(caught.value))
    assert (error.sqlstate, error.tombstones["row"]) == ("54000", 1001)
    assert error.detail in str(error) and "To lift the limit" in error.hint


def test_a_scan_aborts_only_at_a_limit_that_it_is_given(db):
    db.execute("CREATE TABLE t (k bigint PRIMARY KEY)")
    db.execute("INSERT INTO t SELECT * FROM generate_series(0, 100001)")
    db.execute("DELETE FROM t WHERE k + 0 > 0")
    with pytest.raises(barrowdb.TombstoneLimitError):
        db.execute("SELECT * FROM t")
    with pytest.raises(barrowdb.TombstoneLimitError):
        db.scan("t", tombstone_failure_threshold=10)
    with pytest.warns(barrowdb.TombstoneWarning):
        assert db.scan("t").fetchall() == [(0,)]


@pytest.mark.parametrize(
    ("sql", "kind", "sqlstate"),
    [
        ("SELECT * FROM nowhere", barrowdb.ProgrammingError, "42P01"),
        ("SELECT 1 / 0", barrowdb.DataError, "22012"),
        ("INSERT INTO jobs VALUES ('mail', NULL)", barrowdb.IntegrityError, "23502"),
        ("BEGIN ISOLATION LEVEL SERIALIZABLE", barrowdb.NotSupportedError, "0A000"),
        ("COPY jobs FROM STDIN", barrowdb.NotSupportedError, "0A000"),
        ("SELECT " + "(" * 100, barrowdb.OperationalError, "54001"),
    ],
)
def test_an_error_has_a_class_and_a_sqlstate(jobs, sql, kind, sqlstate):
    with pytest.raises(barrowdb.Error) as caught:
        jobs.execute(sql)
    assert (type(caught.value), caught.value.sqlstate) == (kind, sqlstate)


def test_an_error_has_its_position(db):
    with pytest.raises(barrowdb.ProgrammingError, match="line 2, column 6") as caught:
        db.execute("SELECT *\nFROM nowhere")
    assert caught.value.position == (2, 6)


def test_other_warnings_are_warnings_and_notices_are_not(db):
    with pytest.warns(barrowdb.DatabaseWarning, match="no transaction"):
        db.execute("COMMIT")
    (notice,) = db.execute("DROP TABLE IF EXISTS nowhere").notices
    assert type(notice) is barrowdb.Notice


def test_settings_are_given_as_it_connects():
    with barrowdb.connect(memory_limit="64MiB", tombstone_warn_threshold=5) as db:
        assert db.execute("SHOW tombstone_warn_threshold").fetchall() == [("5",)]
        assert db.execute("SHOW memory_limit").fetchone()[0].startswith("64")
    with pytest.raises(barrowdb.ProgrammingError, match="unknown setting"):
        barrowdb.connect("data", colour="red")


def test_a_relative_path_outlasts_a_change_of_directory(jobs):
    Path("elsewhere").mkdir()
    os.chdir("elsewhere")
    jobs.execute("FLUSH")
    assert list(Path("../data").glob("*.segment"))


def test_a_snapshot_stays_as_it_was_and_only_reads(jobs):
    jobs.execute("SET tombstone_warn_threshold = off")
    with jobs.snapshot() as before:
        jobs.execute("DELETE FROM jobs WHERE queue = 'mail'; PURGE TABLE jobs")
        assert before.execute("SELECT count(*) FROM jobs").fetchall() == [(2,)]
        with pytest.raises(barrowdb.ProgrammingError, match="cannot write"):
            before.execute("TRUNCATE jobs")
    assert jobs.execute("SELECT count(*) FROM jobs").fetchall() == [(0,)]


def test_a_large_result_streams_once_unless_it_is_kept(large):
    result = large.execute("SELECT * FROM large")
    assert result.rowcount == -1
    assert sum(id for id, *_ in result) == sum(range(LARGE_ROWS))
    assert result.rowcount == LARGE_ROWS
    with pytest.raises(barrowdb.OperationalError, match="has been read already"):
        result.to_arrow()

    result = large.execute("SELECT * FROM large")
    assert result.to_arrow().num_rows == len(result.fetchall()) == LARGE_ROWS


def test_a_large_scan_can_be_read_again_and_shows_no_later_write(large):
    scan = large.scan("large")
    large.execute("DELETE FROM large WHERE id > 5; COMPACT")
    assert [id for id, *_ in scan] == list(range(LARGE_ROWS))
    assert scan.to_arrow()["id"].to_pylist() == list(range(LARGE_ROWS))


def test_a_result_that_failed_never_looks_short(large):
    large.execute("DELETE FROM large WHERE id IN (99000, 99001); SET tombstone_warn_threshold = 1")
    result = large.execute("SELECT * FROM large")
    with warnings.catch_warnings(action="error"), pytest.raises(barrowdb.TombstoneWarning):
        result.fetchall()
    with pytest.raises(barrowdb.OperationalError, match="cannot go on"):
        result.fetchall()
