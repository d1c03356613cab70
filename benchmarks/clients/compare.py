"""Times stock drivers on Barrow and on PostgreSQL 18, turn about, and prints a table."""

import argparse
import asyncio
import itertools
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

import asyncpg  # type: ignore[import-untyped]
import psycopg
import servers
from adbc_driver_postgresql import dbapi  # type: ignore[import-untyped]

ROWS = 1_000_000
SUM_OF_IDS = ROWS * (ROWS - 1) // 2
BATCH_ROWS = 20_000
SAMPLES = 7
CONNECTIONS_PER_SAMPLE = 40
PASSWORD = "benchmark"
POSTGRES_SETTINGS = ["shared_buffers=2GB", "max_wal_size=16GB", "checkpoint_timeout=1h"]
COLUMNS = "(id bigint PRIMARY KEY, device int, at timestamptz, reading float8, label text)"
START = datetime(2024, 1, 1, tzinfo=UTC)

# Takes a server's URL, and returns a checksum of what it read or wrote.
Call = Callable[[str], int]


@dataclass
class Work:
    name: str
    call: Call
    checksum: int
    calls_per_sample: int = 1
    with_password: bool = False


def event(number: int) -> tuple[object, ...]:
    at = START + timedelta(milliseconds=1001 * number)
    return number, number * 7919 % 10_000, at, number * 7919 % 100_003 / 100, f"label {number:x}"


def load(url: str, settle: str) -> None:
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute(f"CREATE TABLE events {COLUMNS}; CREATE TABLE appended {COLUMNS}")
        with connection.cursor().copy("COPY events FROM STDIN") as copy:
            for number in range(ROWS):
                copy.write_row(event(number))
        for statement in settle.split(";"):
            connection.execute(statement)


def psycopg_fetch(url: str) -> int:
    with psycopg.connect(url) as connection:
        return sum(int(row[0]) for row in connection.execute("SELECT * FROM events").fetchall())


def adbc_fetch(url: str) -> int:
    with dbapi.connect(url) as connection, connection.cursor() as cursor:
        cursor.execute("SELECT * FROM events")
        return int(cursor.fetch_arrow_table()["id"].to_numpy().sum())


def psycopg_executemany() -> Call:
    """Every call adds new keys, so that neither server overwrites."""
    values, ids = [event(number)[1:] for number in range(BATCH_ROWS)], itertools.count()

    def call(url: str) -> int:
        with psycopg.connect(url) as connection, connection.cursor() as cursor:
            rows = ((next(ids), *row) for row in values)
            cursor.executemany("INSERT INTO appended VALUES (%s, %s, %s, %s, %s)", rows)
            return cursor.rowcount

    return call


def psycopg_connect(url: str) -> int:
    with psycopg.connect(url) as connection:
        return int(connection.execute("SELECT 1").fetchall()[0][0])


def adbc_connect(url: str) -> int:
    with dbapi.connect(url) as connection, connection.cursor() as cursor:
        cursor.execute("SELECT 1")
        return int(cursor.fetchall()[0][0])


async def asyncpg_connect(url: str) -> int:
    connection = await asyncpg.connect(url)
    one = await connection.fetchval("SELECT 1")
    await connection.close()
    return int(one)


@contextmanager
def worker(*command: str | Path) -> Iterator[Callable[[str], Call]]:
    """A driver in another language, in one process throughout so that its JIT stays warm."""
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as process:

        def ask(work: str, url: str) -> int:
            assert process.stdin and process.stdout
            print(work, url, file=process.stdin, flush=True)
            return int(process.stdout.readline())

        yield lambda work: lambda url: ask(work, url)


def all_work(stack: ExitStack, tools: Path) -> Iterator[Work]:
    classes = f"{tools}/jdbc:{tools}/jdbc/postgresql.jar"
    jdbc = stack.enter_context(worker("java", "-cp", classes, "Worker"))
    loop = stack.enter_context(asyncio.Runner())
    fetchers = {"psycopg": psycopg_fetch, "JDBC": jdbc("fetch"), "ADBC": adbc_fetch}
    for driver, call in fetchers.items():
        yield Work(f"fetch {ROWS:,} rows, {driver}", call, SUM_OF_IDS)
    yield Work(f"executemany of {BATCH_ROWS:,} rows, psycopg", psycopg_executemany(), BATCH_ROWS)
    connectors: dict[str, Call] = {
        "psycopg": psycopg_connect,
        "asyncpg": lambda url: loop.run(asyncpg_connect(url)),
        "ADBC": adbc_connect,
        "JDBC": jdbc("connect"),
        "node-postgres": stack.enter_context(worker("node", tools / "node/worker.mjs"))("connect"),
        "pgx": stack.enter_context(worker(tools / "pgx/worker"))("connect"),
    }
    for with_password, (driver, call) in itertools.product([False, True], connectors.items()):
        name = f"connect{' with a password' if with_password else ''}, {driver}"
        yield Work(name, call, 1, CONNECTIONS_PER_SAMPLE, with_password)


def start_pair(stack: ExitStack, binary: Path, tools: Path, password: str | None) -> list[str]:
    """The URLs of a Barrow and of a PostgreSQL."""
    first, second = (Path(stack.enter_context(tempfile.TemporaryDirectory())) for _ in range(2))
    programs = tools / "postgresql-18/bin"
    pair = [
        stack.enter_context(servers.barrow(binary, first)),
        stack.enter_context(
            servers.postgres(programs, second, *POSTGRES_SETTINGS, password=password)
        ),
    ]
    if password:
        with psycopg.connect(pair[0].url, autocommit=True) as connection:
            connection.execute(f"CREATE ROLE {servers.USER} PASSWORD '{password}' ADMIN")
    options = f"user={servers.USER}" + (f"&password={password}" if password else "")
    return [f"postgresql://{servers.HOST}:{one.port}/{servers.DATABASE}?{options}" for one in pair]


def milliseconds_per_call(work: Work, url: str) -> float:
    started = time.perf_counter()
    for _ in range(work.calls_per_sample):
        if (checksum := work.call(url)) != work.checksum:
            raise SystemExit(f"{work.name}: expected {work.checksum}, found {checksum} at {url}")
    return (time.perf_counter() - started) * 1000 / work.calls_per_sample


def table_row(work: Work, urls: list[str]) -> str:
    samples: dict[str, list[float]] = {url: [] for url in urls}
    for turn in range(1 + SAMPLES):
        for url in reversed(urls) if turn % 2 else urls:
            samples[url].append(milliseconds_per_call(work, url))
    cells, medians = [work.name], []
    for _warm_up, *times in samples.values():
        medians.append(median := statistics.median(times))
        spread = (max(times) - min(times)) / 2 / median
        cells.append(f"{median:,.{2 if median < 100 else 0}f} ms ±{spread:.0%}")
    ratio = medians[1] / medians[0]
    return f"| {' | '.join(cells)} | {ratio:.2f}× | 1× {'met' if ratio >= 1 else '**missed**'} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--barrow", type=Path, required=True)
    parser.add_argument("--tools", type=Path, required=True)
    parser.add_argument("--only", default="", help="only the work whose name has this text")
    options = parser.parse_args()
    with ExitStack() as stack:
        unlocked, locked = (
            start_pair(stack, options.barrow.resolve(), options.tools, password)
            for password in (None, PASSWORD)
        )
        load(unlocked[0], "COMPACT")
        load(unlocked[1], "VACUUM ANALYZE; CHECKPOINT")
        print("| Work | Barrow | PostgreSQL | Ratio | Target |\n|---|--:|--:|--:|---|")
        for work in all_work(stack, options.tools):
            if options.only in work.name:
                print(table_row(work, locked if work.with_password else unlocked), flush=True)


if __name__ == "__main__":
    main()
