"""Closing, threads, signals, forks and the interpreter's exit."""

import itertools
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import barrowdb
import pyarrow as pa
import pytest

ENDLESS = "SELECT count(*) FROM generate_series(1, 1000000000000000) AS t(n) WHERE n % 7 = 9"
OPEN = "import barrowdb; print(barrowdb.connect('data').execute('SELECT 1').fetchall())"


@contextmanager
def soon(action):
    """`action` runs on another thread, which it could not if the GIL were held."""
    timer = threading.Timer(0.3, action)
    timer.start()
    yield
    timer.join()


@contextmanager
def stopped_by_ctrl_c():
    with soon(lambda: os.kill(os.getpid(), signal.SIGINT)), pytest.raises(KeyboardInterrupt):
        yield


def test_closing_frees_the_directory_whatever_is_still_alive(large, python):
    small, streaming = large.execute("SELECT 1"), large.execute("SELECT * FROM large ORDER BY -id")
    scan, snapshot = large.scan("large"), large.snapshot().snapshot()
    large.execute("BEGIN; DELETE FROM large WHERE id = 0")
    large.close()
    large.close()
    assert python(OPEN) == "[(1,)]"
    assert large.closed and snapshot.closed and small.fetchall() == [(1,)]
    for use in [streaming.fetchall, scan.to_arrow, snapshot.snapshot, large.snapshot]:
        with pytest.raises(barrowdb.OperationalError, match="closed"):
            use()
    with barrowdb.connect("data") as again:
        assert again.execute("SELECT id FROM large LIMIT 1").fetchall() == [(0,)]


def test_dropping_a_connection_frees_the_directory(python):
    result = barrowdb.connect("data").execute("SELECT 2")
    assert python(OPEN) == "[(1,)]"
    assert result.fetchall() == [(2,)]


def test_a_second_process_cannot_write(db, python):
    program = """
        import barrowdb
        try:
            barrowdb.connect("data")
        except barrowdb.OperationalError as error:
            print(error.sqlstate)
    """
    assert python(program) == "55006"


def test_threads_share_a_connection_or_open_their_own():
    def count(connection):
        for _ in range(20):
            connection.execute("UPDATE t SET n = n + 1 WHERE k = 0")

    def count_alone(_):
        with barrowdb.connect("./data") as own:
            count(own)

    with ThreadPoolExecutor(4) as pool:
        with barrowdb.connect("data") as db:
            db.execute("CREATE TABLE t (k int PRIMARY KEY, n int); INSERT INTO t VALUES (0, 0)")
            list(pool.map(count, [db] * 4))
        list(pool.map(count_alone, range(16)))
    assert barrowdb.connect("data").scan("t").fetchall() == [(0, 400)]


@pytest.mark.parametrize("sql", [ENDLESS, ENDLESS + " " * 1000], ids=["short", "long"])
def test_ctrl_c_and_cancel_stop_a_query(db, sql):
    with stopped_by_ctrl_c():
        db.execute(sql)
    with soon(db.cancel), pytest.raises(barrowdb.OperationalError, match="canceling"):
        db.execute(sql)
    db.cancel()
    assert db.execute("SELECT 1").fetchall() == [(1,)]


def test_closing_stops_a_query(db):
    with soon(db.close), pytest.raises(barrowdb.OperationalError):
        db.execute(ENDLESS)
    barrowdb.connect("data").close()


def test_a_signal_handler_that_returns_stops_nothing_and_one_may_close(db):
    calls = []

    def handle(*_):
        calls.append(None)
        if len(calls) == 3:
            db.close()

    earlier = signal.signal(signal.SIGVTALRM, handle)
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.2, 0.2)
    try:
        with pytest.raises(barrowdb.OperationalError):
            db.execute(ENDLESS)
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, earlier)
    assert len(calls) >= 3


def test_ctrl_c_stops_a_scan(large):
    with stopped_by_ctrl_c():
        large.scan("large", filter="id > (" + ENDLESS + ")")


def test_ctrl_c_stops_a_stream_in_another_library(db):
    rows = db.execute("SELECT n FROM generate_series(1, 1000000000000000) AS t(n)")
    with stopped_by_ctrl_c():
        try:
            for _ in pa.RecordBatchReader.from_stream(rows):
                pass
        except pa.ArrowInvalid:
            threading.Event().wait(5)


@pytest.mark.parametrize("source", ["native", "generator", "result"])
def test_ctrl_c_stops_an_append_and_keeps_none_of_it(db, source):
    db.execute("CREATE TABLE t (k bigint PRIMARY KEY)")
    batch = pa.record_batch({"k": range(1000)})

    def waiting():
        yield batch
        threading.Event().wait(60)

    data = {
        "native": lambda: pa.RecordBatchReader.from_batches(batch.schema, itertools.repeat(batch)),
        "generator": lambda: pa.RecordBatchReader.from_batches(batch.schema, waiting()),
        "result": lambda: db.execute("SELECT * FROM generate_series(1, 1000000000000) AS t(k)"),
    }[source]()
    with stopped_by_ctrl_c():
        db.append("t", data)
    assert db.scan("t").fetchall() == []


def test_ctrl_c_stops_a_wait_for_a_row_or_for_the_connection(jobs):
    jobs.execute("BEGIN; SELECT * FROM jobs WHERE queue = 'mail' AND id = 1002 FOR UPDATE")
    with barrowdb.connect("data") as other, ThreadPoolExecutor(1) as pool:
        with stopped_by_ctrl_c():
            other.execute("DELETE FROM jobs WHERE queue = 'mail' AND id = 1002")
        started = threading.Event()

        def batches():
            started.set()
            while not other.closed:
                threading.Event().wait(0.01)
            yield from ()

        schema = pa.schema({"queue": pa.string(), "id": pa.int32()})
        pool.submit(other.append, "jobs", pa.RecordBatchReader.from_batches(schema, batches()))
        started.wait()
        with stopped_by_ctrl_c():
            other.execute("SELECT 1")
        other.close()


def test_the_deepest_statements_do_not_overflow_the_stack(python):
    program = """
        import barrowdb
        db = barrowdb.connect()
        for sql in ["1" + "+1" * 250, "1" + "+1" * 400, "(" * 60 + "1" + "+1)" * 60,
                    "(SELECT " * 8 + "1" + ")" * 8, "1" + "::int" * 100]:
            print(db.execute("SELECT " + sql).fetchone()[0])
    """
    assert python(program).split() == ["251", "401", "61", "1", "1"]


def test_a_forked_child_is_refused_and_leaves_the_database_alone(python):
    program = """
        import os, subprocess, sys, warnings, barrowdb
        warnings.simplefilter("ignore", DeprecationWarning)
        db = barrowdb.connect("data")
        db.execute("CREATE TABLE t (k int PRIMARY KEY); SELECT sum(k) FROM t")
        if os.fork() == 0:
            for use in [lambda: db.execute("SELECT 1"), lambda: barrowdb.connect("data", True)]:
                try:
                    use()
                except barrowdb.OperationalError as error:
                    print("spawn" in error.hint)
            db.close()
            del db
            sys.exit()
        print(os.wait()[1])
        other = [sys.executable, "-c", "import barrowdb; barrowdb.connect('data')"]
        print(subprocess.run(other, capture_output=True).returncode, flush=True)
        db.execute("INSERT INTO t VALUES (7)")
        db.close()
        if os.fork() == 0:
            print(barrowdb.connect("data", True).execute("SELECT sum(k) FROM t").fetchone()[0])
            sys.exit()
        print(os.wait()[1])
    """
    assert python(program).split() == ["True", "True", "0", "1", "7", "0"]


def test_the_interpreter_exits_under_running_statements(python):
    program = f"""
        import threading, time, barrowdb, pyarrow as pa
        db = barrowdb.connect("data")
        db.execute("CREATE TABLE t (k bigint PRIMARY KEY); INSERT INTO t VALUES (-1)")
        endless = "SELECT * FROM generate_series(1, 1000000000000) AS t(k)"
        unread = pa.RecordBatchReader.from_stream(db.execute(endless))
        def read(own):
            while True:
                own.execute("SELECT * FROM t").fetchall()
        for work in [read, lambda own: own.execute({ENDLESS!r})]:
            threading.Thread(target=work, args=[barrowdb.connect("data")], daemon=True).start()
        time.sleep(0.5)
    """
    assert python(program) == ""
    assert barrowdb.connect("data").scan("t").fetchall() == [(-1,)]


def test_a_temporary_database_is_removed_at_exit(python, monkeypatch, tmp_path):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    assert (
        python("import barrowdb, os; db = barrowdb.connect(':memory:'); print(len(os.listdir()))")
        == "1"
    )
    assert os.listdir() == []
