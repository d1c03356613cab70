import mmap
import os
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

import psycopg
import psycopg_pool
import pytest
from psycopg import errors
from psycopg.pq import TransactionStatus
from samples import ENDLESS, JOBS, JOBS_WARNING, NUMBERS, insert_items
from servers import wait_until

INSERT = "INSERT INTO items VALUES (%s, %s)"


@pytest.fixture
def connection(sql):
    with psycopg.connect() as connection:
        yield connection


def is_idle_and_small(server):
    def ticks_and_resident_bytes():
        fields = Path(f"/proc/{server.pid}/stat").read_text().split()
        return int(fields[13]) + int(fields[14]), int(fields[23]) * mmap.PAGESIZE

    before, _ = ticks_and_resident_bytes()
    time.sleep(0.5)
    ticks, resident_bytes = ticks_and_resident_bytes()
    assert resident_bytes < 500 << 20
    return ticks == before


def test_writes_and_reads(connection):
    cursor = connection.cursor()
    cursor.executemany(INSERT, [(k, f"v{k}") for k in range(10)])
    assert cursor.rowcount == 10
    assert cursor.execute("UPDATE items SET v = v || %s WHERE k < %s", ["!", 2]).rowcount == 2
    assert cursor.execute("DELETE FROM items WHERE k = ANY(%s)", [[0, 2, 99]]).rowcount == 2
    cursor.execute("SELECT * FROM items WHERE v LIKE %s ORDER BY k LIMIT %s", ["v%", 2])
    assert cursor.fetchall() == [(1, "v1!"), (3, "v3")]
    assert [column.name for column in cursor.description] == ["k", "v"]
    cursor.executemany(f"{INSERT} RETURNING k", [(20, "a"), (21, None)], returning=True)
    assert [result.fetchall() for result in cursor.results()] == [[(20,)], [(21,)]]


def test_writes_are_private_until_commit(connection, keys):
    connection.execute(INSERT, [1, "a"])
    assert connection.execute("SELECT * FROM items").fetchall() == [(1, "a")]
    assert keys() == []
    connection.commit()
    assert keys() == [1]


@pytest.mark.parametrize("end", ["rollback", "close"])
def test_uncommitted_writes_are_not_kept(connection, sql, keys, end):
    sql(insert_items(1), "CREATE TABLE others (k int PRIMARY KEY)")
    connection.execute(INSERT, [2, "b"])
    connection.execute("INSERT INTO others VALUES (1)")
    connection.execute("DELETE FROM items WHERE k = 1")
    assert connection.execute("SELECT k FROM items").fetchall() == [(2,)]
    getattr(connection, end)()
    assert sql("UPDATE items SET v = v || '!' WHERE k = 1 RETURNING v") == [("v1!",)]
    assert (keys(), sql("SELECT * FROM others")) == ([1], [])


def test_nested_blocks_are_savepoints(connection, keys):
    with connection.transaction():
        connection.execute(INSERT, [1, "a"])
        with pytest.raises(errors.DivisionByZero), connection.transaction():
            connection.execute(INSERT, [2, "b"])
            connection.execute("SELECT 1 / 0")
        with connection.transaction():
            connection.execute(INSERT, [3, "c"])
    assert keys() == [1, 3]


def test_an_error_aborts_the_transaction(connection, keys):
    connection.execute(INSERT, [1, "a"])
    with pytest.raises(errors.UndefinedTable):
        connection.execute("SELECT * FROM missing")
    assert connection.info.transaction_status == TransactionStatus.INERROR
    with pytest.raises(errors.InFailedSqlTransaction):
        connection.execute("SELECT 1")
    connection.commit()
    assert keys() == []


def test_creates_and_fills_a_table_in_one_transaction(connection, sql):
    connection.execute("CREATE TABLE others (k int PRIMARY KEY)")
    connection.execute("INSERT INTO others VALUES (%s)", [1])
    connection.commit()
    assert sql("SELECT * FROM others") == [(1,)]


def test_for_update_holds_its_rows(connection, sql):
    sql(insert_items(2))
    connection.execute("SELECT v FROM items WHERE k = %s FOR UPDATE", [1])
    assert sql("SELECT v FROM items WHERE k = 2 FOR UPDATE NOWAIT") == [("v2",)]
    with pytest.raises(errors.LockNotAvailable):
        sql("SELECT v FROM items FOR UPDATE NOWAIT")
    connection.rollback()
    assert len(sql("SELECT v FROM items FOR UPDATE NOWAIT")) == 2


def test_read_only_transaction(connection):
    connection.read_only = True
    connection.isolation_level = psycopg.IsolationLevel.READ_COMMITTED
    with pytest.raises(errors.ReadOnlySqlTransaction):
        connection.execute(INSERT, [1, "a"])


@pytest.mark.barrow_only
def test_stronger_isolation_is_refused(connection):
    connection.isolation_level = psycopg.IsolationLevel.SERIALIZABLE
    with pytest.raises(errors.FeatureNotSupported):
        connection.execute("SELECT 1")


def test_pipeline_keeps_nothing_after_an_error(connection, keys):
    connection.autocommit = True
    with pytest.raises(errors.InvalidTextRepresentation):
        connection.cursor().executemany(INSERT, [("1", "a"), ("x", "b"), ("3", "c")])
    assert keys() == []


def test_evicting_prepared_statements_loses_no_writes(connection, keys):
    connection.prepared_max = 2
    for k in range(5):
        connection.execute(f"INSERT INTO items VALUES ({k}, %s)", ["a"], prepare=True)
    connection.commit()
    assert keys() == [0, 1, 2, 3, 4]


def test_prepared_statements_outlive_an_alter(connection, sql):
    connection.autocommit = True
    for k, change in enumerate(["ADD extra int", "ADD other text", "DROP extra"]):
        connection.execute("INSERT INTO items (k, v) VALUES (%s, %s)", [k, "a"], prepare=True)
        found = connection.execute("SELECT k, v FROM items WHERE k = %s", [k], prepare=True)
        assert found.fetchall() == [(k, "a")]
        sql(f"ALTER TABLE items {change}")


@pytest.mark.parametrize("binary", [False, True])
def test_server_cursor_reads_one_snapshot(connection, sql, binary):
    sql(insert_items(20_000))
    with connection.cursor("pages", binary=binary) as cursor:
        cursor.execute("SELECT k FROM items WHERE k > %s ORDER BY k", [1])
        assert cursor.fetchmany(2) == [(2,), (3,)]
        sql("DELETE FROM items WHERE k > 10", "INSERT INTO items VALUES (30000, 'late')")
        cursor.scroll(2)
        assert [k for (k,) in cursor.fetchall()] == list(range(6, 20_001))


@pytest.mark.barrow_only
@pytest.mark.parametrize(
    "statement",
    ["{}", "COPY ({}) TO STDOUT", "BEGIN; DECLARE pages CURSOR FOR {}; FETCH 1 FROM pages"],
)
def test_server_waits_for_a_client_that_stops_reading(server, sql, statement):
    sql(NUMBERS)
    terabyte = "SELECT repeat('x', a.n + b.n), c.n FROM numbers a, numbers b, numbers c"
    with closing(psycopg.connect(autocommit=True)) as connection:
        connection.pgconn.send_query(statement.format(terabyte).encode())
        wait_until(lambda: is_idle_and_small(server))
        assert b"xx" in os.read(connection.fileno(), 1 << 20)


def test_held_cursor_outlives_its_transaction(connection, sql):
    sql(insert_items(3))
    with connection.cursor("pages", withhold=True) as cursor:
        cursor.execute("SELECT k FROM items ORDER BY k")
        connection.commit()
        assert list(cursor) == [(1,), (2,), (3,)]


def test_copy_that_the_client_abandons_keeps_nothing(connection, keys):
    connection.autocommit = True
    with pytest.raises(KeyError), connection.cursor().copy("COPY items FROM STDIN") as copy:
        for k in range(50_000):
            copy.write_row((k, "a"))
        raise KeyError
    connection.execute(INSERT, [-1, "a"])
    assert keys() == [-1]


def test_copy_is_part_of_its_transaction(connection, keys):
    with connection.cursor().copy("COPY items FROM STDIN") as copy:
        copy.write("1\ta\n2\tb\n")
    connection.execute("DELETE FROM items WHERE k = 1")
    with connection.cursor().copy("COPY items TO STDOUT") as copy:
        assert list(copy.rows()) == [("2", "b")]
    connection.rollback()
    assert keys() == []


def test_cancel(connection, server, sql):
    sql(NUMBERS)
    with ThreadPoolExecutor() as threads:
        query = threads.submit(connection.execute, ENDLESS)
        while not wait([query], timeout=0.3).done:
            connection.cancel_safe()
    assert isinstance(query.exception(), errors.QueryCanceled)
    connection.rollback()
    assert connection.execute("SELECT 1").fetchall() == [(1,)]
    wait_until(lambda: is_idle_and_small(server))


def test_statement_timeout(server, sql):
    sql(NUMBERS)
    with (
        psycopg.connect(options="-c statement_timeout=200ms") as connection,
        pytest.raises(errors.QueryCanceled, match="statement timeout"),
    ):
        connection.execute(ENDLESS)
    wait_until(lambda: is_idle_and_small(server))


@pytest.mark.barrow_only
def test_statement_timeout_in_a_scan_of_only_tombstones(sql):
    sql(insert_items(50_000), "DELETE FROM items WHERE v <> ''", "SET statement_timeout = 1")
    with pytest.raises(errors.QueryCanceled):
        sql("SELECT * FROM items")


def test_pool(sql, keys):
    check = psycopg_pool.ConnectionPool.check_connection
    with psycopg_pool.ConnectionPool(min_size=2, check=check) as pool:
        for k in range(5):
            with pool.connection() as connection:
                connection.execute(INSERT, [k, "a"])
    assert keys() == [0, 1, 2, 3, 4]


@pytest.mark.barrow_only
def test_parameters_of_cql_clauses(connection):
    micros = int(datetime(2024, 1, 31, tzinfo=UTC).timestamp()) * 10**6
    connection.execute(f"{INSERT} USING TTL %s AND TIMESTAMP %s", [1, "a", 1000, micros])
    connection.commit()
    found = connection.execute("SELECT ttl(v) BETWEEN 800 AND 1000, writetime(v) FROM items")
    assert found.fetchall() == [(True, micros)]


@pytest.mark.barrow_only
@pytest.mark.parametrize("cursor_name", ["", "pages"])
def test_tombstone_warning_is_a_notice(connection, sql, cursor_name):
    sql(JOBS)
    notices = []
    connection.add_notice_handler(
        lambda notice: notices.append((notice.severity, notice.sqlstate, notice.message_primary))
    )
    with connection.cursor(cursor_name) as cursor:
        assert cursor.execute("SELECT id FROM jobs").fetchall() == [(1002,)]
    assert notices == [("WARNING", "01000", JOBS_WARNING)]


@pytest.mark.barrow_only
def test_tombstone_failure_is_an_error(sql):
    sql(JOBS, "SET tombstone_failure_threshold = 1000")
    with pytest.raises(errors.ProgramLimitExceeded) as failure:
        sql("SELECT * FROM jobs")
    assert "mail" in failure.value.diag.message_detail
