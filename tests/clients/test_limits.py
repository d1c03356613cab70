"""Many, slow and oversized clients, against a real process."""

import os
import re
import resource
import socket
import struct
from contextlib import ExitStack
from pathlib import Path

import messages
import psycopg
import pytest
import servers

pytestmark = pytest.mark.barrow_only


def connect(server):
    return psycopg.connect(server.url, autocommit=True)


def raw(port):
    return socket.create_connection((servers.HOST, port), timeout=30)


def test_a_thousand_connections(barrow):
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    with ExitStack() as stack:
        clients = [stack.enter_context(connect(barrow)) for _ in range(1000)]
        clients[0].execute("CREATE TABLE t (k int PRIMARY KEY); INSERT INTO t VALUES (7)")
        for client in clients:
            assert client.execute("SELECT k FROM t WHERE k = 7").fetchall() == [(7,)]


def test_max_connections(serve):
    with serve("--set", "max_connections=1") as server, connect(server) as first:
        assert messages.replies(server, messages.startup()) == ["E FATAL 53300"]
        assert first.execute("SHOW max_connections").fetchone() == ("1",)


def test_clients_that_never_start_up_keep_nobody_out(serve):
    with serve("--set", "max_connections=1") as server, ExitStack() as stack:
        silent = [stack.enter_context(raw(server.port)) for _ in range(100)]
        with connect(server) as client:
            assert client.execute("SELECT 1").fetchone() == (1,)
        assert silent[0].recv(1) == b""


@pytest.mark.parametrize(
    ("sent", "reply"),
    [
        (struct.pack("!i", 10_001), "E FATAL 08P01"),
        (messages.startup() + b"Q" + struct.pack("!i", 257 << 20), "E FATAL 08P01"),
        (messages.startup() + b"Q" + struct.pack("!i", 100 << 20), "E FATAL 53200"),
        (messages.startup() + messages.message("Q", b"SELECT 1"), "E ERROR 08P01"),
        (messages.startup() + messages.message("B"), "E FATAL 08P01"),
    ],
    ids=["long start-up", "long message", "beyond memory", "unended text", "short message"],
)
def test_a_bad_message_is_refused(serve, sent, reply):
    with serve("--set", "memory_limit=64MiB") as server:
        assert reply in messages.replies(server, sent)
        with connect(server) as client:
            assert client.execute("SELECT 1").fetchone() == (1,)


def test_refusing_a_statement_of_many_words_takes_little_memory(serve):
    def peak_mib():
        status = Path(f"/proc/{server.pid}/status").read_text()
        return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) >> 10

    with serve("--set", "memory_limit=64MiB") as server, connect(server) as client:
        before = peak_mib()
        with pytest.raises(psycopg.errors.OutOfMemory):
            client.execute(f"SELECT 1 IN ({'1,' * 10_000_000}1)")
        assert peak_mib() - before < 200


def test_a_long_application_name_is_cut(barrow):
    with connect(barrow) as client:
        client.execute(f"SET application_name = '{'é' * 20_000}'")
        assert client.info.parameter_status("application_name") == "é" * 127


def test_metrics_refuse_a_long_header(serve):
    with serve("--metrics", f"{servers.HOST}:0") as server:
        port = int(re.search(r":(\d+)/metrics", server.log.read_text())[1])
        with raw(port) as scrape:
            scrape.sendall(b"GET /metrics HTTP/1.1\r\nLong: ".ljust(16 << 10, b"x"))
            assert scrape.recv(12) == b"HTTP/1.1 431"


def test_spilled_rows_have_no_name(serve, tmp_path, monkeypatch):
    spills = tmp_path / "spills"
    spills.mkdir()
    monkeypatch.setenv("TMPDIR", str(spills))
    rows = "SELECT lpad((-value)::text, 100) FROM generate_series(1, 100000) ORDER BY 1"
    with serve("--set", "memory_limit=32MiB") as server, connect(server) as client:
        client.execute(f"BEGIN; DECLARE c CURSOR FOR {rows}; FETCH c")
        handles = [os.path.realpath(link) for link in Path(f"/proc/{server.pid}/fd").iterdir()]
        assert any(handle.startswith(str(spills)) for handle in handles)
        assert not list(spills.iterdir())


def test_the_first_password_locks_earlier_connections_out(barrow):
    with connect(barrow) as early, connect(barrow) as setter:
        setter.execute("CREATE ROLE root ADMIN PASSWORD 'secret'")
        setter.execute("CREATE TABLE t (k int PRIMARY KEY)")
        with pytest.raises(psycopg.errors.InsufficientPrivilege):
            early.execute("SELECT * FROM t")


def test_copy_does_not_reach_into_a_backup(serve, tmp_path):
    (tmp_path / "files").mkdir()
    with serve("--files", "files") as server, connect(server) as client:
        client.execute("BACKUP TO 'monday'")
        with pytest.raises(psycopg.errors.InsufficientPrivilege):
            client.execute("COPY (SELECT 1) TO 'monday/MANIFEST'")
