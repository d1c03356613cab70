"""Read-only opens of the directory of a running `barrow serve`."""

import itertools
import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import barrowdb
import psycopg
import pytest
import servers

OPENS = int(os.environ.get("OPENS", "150"))
KEPT = 20
BLOCKERS = "SELECT table_name, blocker FROM system.purge_blockers WHERE reason = 'reader'"


@pytest.fixture
def server(tmp_path):
    with servers.barrow(Path(os.environ["BARROW"]), tmp_path, "--data", "data") as server:
        yield server
    assert "panicked" not in server.log.read_text()


@pytest.fixture
def client(server):
    with psycopg.connect(server.url, autocommit=True) as connection:
        connection.execute("CREATE TABLE t (k int PRIMARY KEY, v text)")
        connection.execute("INSERT INTO t VALUES (1, 'secret'), (2, 'kept')")
        yield connection


def reader():
    return barrowdb.connect("data", read_only=True, tombstone_warn_threshold="off")


def files():
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in Path("data").iterdir()}


def test_each_open_has_every_acknowledged_commit_and_keeps_it(server, client):
    """Commit N moves a window of rows to end at N, and notes N in a second table."""
    client.execute("CREATE TABLE queue (n int PRIMARY KEY, v text) WITH gc_grace_seconds = 0")
    client.execute("CREATE TABLE head (k int PRIMARY KEY, n int); INSERT INTO head VALUES (0, -1)")
    acknowledged, rounds, done = [-1], [], threading.Event()

    def write(connection, n):
        connection.execute(
            f"INSERT INTO queue VALUES ({n}, '{'x' * 5000}');"
            f"DELETE FROM queue WHERE n = {n - KEPT}; INSERT INTO head VALUES (0, {n})"
        )
        acknowledged[0] = n

    def maintain(connection, n):
        connection.execute(["FLUSH TABLE head", "COMPACT", "PURGE TABLE queue"][n % 3])
        rounds.append(n)

    def repeat(step):
        with psycopg.connect(server.url, autocommit=True) as connection:
            for n in itertools.takewhile(lambda _: not done.is_set(), itertools.count()):
                step(connection, n)

    def head_of(db):
        ((head,),) = db.execute("SELECT n FROM head").fetchall()
        window = [(n, "x" * 5000) for n in range(max(0, head - KEPT + 1), head + 1)]
        assert db.scan("queue").fetchall() == window
        return head

    with ThreadPoolExecutor(2) as pool:
        loads, unread = [pool.submit(repeat, step) for step in (write, maintain)], []
        try:
            for turn in range(OPENS):
                before, db = acknowledged[0], reader()
                if turn % (OPENS // 10) == 0:
                    unread.append((before, db, acknowledged[0] + 1))
                else:
                    assert head_of(db) >= before
                    db.close()
            begun = len(rounds)
            servers.wait_until(lambda: len(rounds) > begun + 3 and acknowledged[0] > before + KEPT)
            for least, db, most in unread:
                assert least <= head_of(db) <= most
        finally:
            done.set()
            for load in loads:
                load.result()


def test_it_opens_beside_a_long_log_while_the_manifest_changes_without_pause(server, client):
    client.execute("CREATE TABLE busy (k int PRIMARY KEY)")
    for k in range(3, 203):
        client.execute("INSERT INTO t VALUES (%s, %s)", [k, "x" * 100_000])
    done = threading.Event()

    def alter():
        while not done.is_set():
            client.execute(f"ALTER TABLE busy WITH comment = '{time.time_ns()}'")

    with ThreadPoolExecutor(1) as pool:
        load = pool.submit(alter)
        try:
            for _ in range(5):
                assert len(reader().scan("t", ["k"]).fetchall()) == 202
        finally:
            done.set()
            load.result()


def test_it_never_has_a_commit_without_the_one_before(server, client):
    """A large commit goes to the manifest, and the small one after it to the log."""
    client.execute("CREATE TABLE large (n int PRIMARY KEY, v text)")
    client.execute("CREATE TABLE small (n int PRIMARY KEY)")
    # These fill a first log. While the reader replays it, the server moves on in the second.
    for k in range(3, 503):
        client.execute("INSERT INTO t VALUES (%s, %s)", [k, "x" * 100_000])

    def write():
        for n in range(30):
            client.execute("INSERT INTO large SELECT %s, repeat('x', 3000000)", [n])
            client.execute("INSERT INTO small VALUES (%s)", [n])

    with ThreadPoolExecutor(1) as pool:
        load = pool.submit(write)
        while not load.done():
            with reader() as db:
                large, small = (db.scan(table, ["n"]).rowcount for table in ("large", "small"))
            assert large - small in (0, 1)
        load.result()


def test_it_changes_no_file(client):
    client.execute("DELETE FROM t WHERE k = 1")
    before = files()
    with reader() as db:
        db.execute("SET default_transaction_read_only = off")
        for sql in [
            "INSERT INTO t VALUES (3, 'new')",
            "CREATE TABLE u (k int PRIMARY KEY)",
            "CREATE ROLE ada PASSWORD 'secret' ADMIN",
            "TRUNCATE t",
            "UNDELETE FROM t",
            "FLUSH",
            "COMPACT",
            "PURGE TABLE t",
        ]:
            with pytest.raises(barrowdb.ProgrammingError) as caught:
                db.execute(sql)
            assert caught.value.sqlstate == "25006", sql
        with pytest.raises(barrowdb.ProgrammingError):
            db.append("t", db.execute("SELECT 3 AS k"))
        assert db.scan("t").fetchall() == [(2, "kept")]
    assert files() == before


def test_a_row_does_not_expire_under_it(client):
    client.execute("INSERT INTO t VALUES (3, 'brief') USING TTL 2")
    with reader() as db:
        servers.wait_until(lambda: not client.execute("SELECT * FROM t WHERE k = 3").fetchall())
        assert db.execute("SELECT v FROM t WHERE k = 3").fetchall() == [("brief",)]


def test_it_needs_no_right_to_write(client):
    for path in Path("data").iterdir():
        path.chmod(0o400)
    Path("data").chmod(0o500)
    # Root is held to the modes only as another user.
    launcher = ["unshare", "--map-user=65534"] if os.geteuid() == 0 else []
    program = (
        "import barrowdb, os\n"
        "print(os.access('data', os.W_OK), barrowdb.connect('data', True).scan('t').rowcount)"
    )
    output = subprocess.check_output([*launcher, sys.executable, "-c", program], text=True)
    Path("data").chmod(0o700)
    assert output == "False 2\n"


def test_it_makes_no_database_where_there_is_none():
    with pytest.raises(barrowdb.Error, match="there is no database"):
        reader()
    assert os.listdir() == []


def test_a_purge_names_a_reader_until_it_is_killed(client):
    program = (
        "import barrowdb\n"
        "db = barrowdb.connect('data', read_only=True)\n"
        "while True: print(input() or db.scan('t', ['v']).fetchall(), flush=True)"
    )
    pipe = subprocess.PIPE
    with subprocess.Popen([sys.executable, "-c", program], stdin=pipe, stdout=pipe) as job:

        def ask(line):
            job.stdin.write(line + b"\n")
            job.stdin.flush()
            return job.stdout.readline().strip()

        client.execute("FLUSH")
        assert ask(b"ready") == b"ready"
        assert client.execute(BLOCKERS).fetchall() == []
        client.execute("DELETE FROM t WHERE k = 1")
        assert "another process" in client.execute("PURGE TABLE t").fetchone()
        assert client.execute(BLOCKERS).fetchall() == [("t", "another process")]
        assert ask(b"") == b"[('secret',), ('kept',)]"
        job.kill()
    assert client.execute(BLOCKERS).fetchall() == []
    with reader() as later:
        assert client.execute(BLOCKERS).fetchall() == []
        assert later.scan("t").fetchall() == [(2, "kept")]
