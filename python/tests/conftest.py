import subprocess
import sys
import textwrap

import barrowdb
import pyarrow as pa
import pytest

LARGE_ROWS = 100_000


@pytest.fixture(autouse=True)
def in_own_directory(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def db():
    with barrowdb.connect("data") as connection:
        yield connection


@pytest.fixture
def jobs(db):
    """Two live rows behind 1,001 deleted ones."""
    db.execute("CREATE TABLE jobs (queue text, id int, task text, PRIMARY KEY (queue, id))")
    db.executemany("INSERT INTO jobs VALUES ('mail', $1, 'send')", ([id] for id in range(1003)))
    db.executemany(
        "DELETE FROM jobs WHERE queue = 'mail' AND id = $1", ([id] for id in range(1001))
    )
    return db


@pytest.fixture
def large(db):
    """About 100 MB, which is more than a result holds."""
    db.execute("CREATE TABLE large (id int PRIMARY KEY, text text, amount decimal)")
    text = [f"{id:01000}" for id in range(LARGE_ROWS)]
    db.append("large", pa.table({"id": range(LARGE_ROWS), "text": text}))
    return db


@pytest.fixture
def python():
    """Runs a program in a new interpreter, and returns what it printed."""

    def run(program):
        command = [sys.executable, "-c", textwrap.dedent(program)]
        ended = subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)
        assert (ended.returncode, ended.stderr) == (0, "")
        return ended.stdout.strip()

    return run
