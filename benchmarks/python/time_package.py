"""Times the Python package beside DuckDB and Cassandra, turn about, and prints a table."""

import argparse
import gc
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import barrowdb
import cassandra_peer
import duckdb
import events
import pyarrow as pa  # type: ignore[import-untyped]

SAMPLES = 5
POINT_READS = 2000
FETCHED_ROWS_MAX = 500_000
# Not quite enough to fill a memtable, which would be flushed.
LOGGED_ROWS_MAX = 300_000
POINT_READ = 'SELECT kind, reading FROM events WHERE device = $1 AND "at" = $2'

T = TypeVar("T")
# Does the work once, checks its answer, and returns the seconds that the work alone took.
Sample = Callable[[], float]


def timed(work: Callable[[], T]) -> tuple[float, T]:
    """Without the garbage collector, as `timeit` does."""
    gc.disable()
    started = time.perf_counter()
    result = work()
    seconds = time.perf_counter() - started
    gc.enable()
    return seconds, result


class Barrow:
    name = "Barrow"

    def __init__(self, directory: Path, read_only: bool = False) -> None:
        self.db = barrowdb.connect(directory / "barrow", read_only, tombstone_warn_threshold="off")

    def append(self, table: pa.Table) -> None:
        self.db.append("events", table)

    def to_arrow(self) -> pa.Table:
        return self.db.scan("events").to_arrow()

    def settle(self) -> None:
        self.db.execute("COMPACT")


class DuckDB:
    name = "DuckDB"

    def __init__(self, directory: Path, read_only: bool = False) -> None:
        self.db = duckdb.connect(directory / "duckdb", read_only)
        self.db.execute("SET enable_progress_bar = false")

    def append(self, table: pa.Table) -> None:
        self.db.from_arrow(table).insert_into("events")

    def to_arrow(self) -> pa.Table:
        return self.db.sql("SELECT * FROM events").to_arrow_table()

    def settle(self) -> None:
        self.db.execute("CHECKPOINT")


System = Barrow | DuckDB


@contextmanager
def created(kind: type[System]) -> Iterator[tuple[System, Path]]:
    with tempfile.TemporaryDirectory(prefix="barrow-bench-") as name:
        system = kind(Path(name))
        system.db.execute(events.CREATE)
        yield system, Path(name)
        system.db.close()


def report(work: str, ours: Sample, peer: str, theirs: Sample, target: float | None = None) -> None:
    samples: dict[Sample, list[float]] = {ours: [], theirs: []}
    for turn in range(1 + SAMPLES):
        for sample in reversed(samples) if turn % 2 else samples:
            samples[sample].append(sample())
    medians, cells = [], []
    for _warm_up, *times in samples.values():
        medians.append(median := statistics.median(times))
        unit, scale = ("s", 1.0) if median >= 1 else ("ms", 1e3) if median >= 1e-3 else ("µs", 1e6)
        cells.append(f"{median * scale:.3g} {unit} ±{(max(times) - min(times)) / 2 / median:.0%}")
    ratio = medians[1] / medians[0]
    verdict = f"{target:g}× {'met' if ratio >= target else '**missed**'}" if target else ""
    print(f"| {work} | {cells[0]} | {peer} | {cells[1]} | {ratio:.3g}× | {verdict} |", flush=True)


def sample_append(kind: type[System], given: pa.Table, expected: pa.Table) -> float:
    with created(kind) as (system, _):
        seconds, _ = timed(lambda: system.append(given))
        events.check(system.name, system.to_arrow(), expected)
    return seconds


def sample_read(name: str, read: Callable[[], pa.Table], expected: pa.Table) -> float:
    seconds, found = timed(read)
    events.check(name, found, expected)
    return seconds


def sample_first_read(kind: type[System], directory: Path, expected: pa.Table) -> float:
    system = kind(directory, read_only=True)
    seconds = sample_read(system.name, system.to_arrow, expected)
    system.db.close()
    return seconds


def sample_fetch(system: System, expected: pa.Table) -> float:
    devices = FETCHED_ROWS_MAX // events.ROWS_PER_DEVICE
    sql = f"SELECT * FROM events WHERE device < {devices}"
    seconds, rows = timed(lambda: system.db.execute(sql).fetchall())
    assert [row[-1] for row in rows] == expected["note"][:FETCHED_ROWS_MAX].to_pylist()
    return seconds


def sample_point_reads(system: System, rows: list[dict[str, Any]]) -> float:
    zone = UTC if isinstance(system, Barrow) else None
    keys = [(row["device"], row["at"].replace(tzinfo=zone)) for row in rows]
    seconds, found = timed(lambda: [system.db.execute(POINT_READ, key).fetchone() for key in keys])
    assert found == [(row["kind"], row["reading"]) for row in rows]
    return seconds / len(rows)


def sample_open(directory: Path, rows: int) -> float:
    seconds, reader = timed(lambda: Barrow(directory, read_only=True))
    assert reader.db.execute("SELECT count(*) FROM events").fetchone() == (rows,)
    reader.db.close()
    return seconds


def opens(table: pa.Table, _size: str, _jars: Path) -> None:
    table = table[:LOGGED_ROWS_MAX]
    with created(Barrow) as (logged, first), created(Barrow) as (flushed, second):
        for batch in table.to_batches(events.ROWS_PER_DEVICE):
            logged.append(batch)
        flushed.append(table)
        flushed.settle()
        megabytes = sum(log.stat().st_size for log in first.rglob("*.log")) / 1e6
        work = f"read-only open, {len(table):,} rows in {megabytes:.1f} MB of log"
        ours, theirs = (partial(sample_open, files, len(table)) for files in (first, second))
        report(work, ours, "after a flush", theirs)


def appends(table: pa.Table, size: str, _: Path) -> None:
    for order, given in {"sorted": table, "shuffled": events.shuffled(table)}.items():
        ours, theirs = (partial(sample_append, kind, given, table) for kind in (Barrow, DuckDB))
        report(f"append, {size}, {order}", ours, "DuckDB", theirs, 1.5)


def reads(table: pa.Table, size: str, _: Path) -> None:
    with created(Barrow) as (barrow, our_files), created(DuckDB) as (duck, their_files):

        def compare(work: str, sample: Callable[[System], float], target: float | None) -> None:
            report(work, partial(sample, barrow), "DuckDB", partial(sample, duck), target)

        for system in (barrow, duck):
            system.append(table)
            system.settle()
        compare(f"to Arrow, {size}", lambda it: sample_read(it.name, it.to_arrow, table), 1)
        fetched = min(len(table), FETCHED_ROWS_MAX)
        compare(f"fetchall, {fetched:,} rows", lambda it: sample_fetch(it, table), None)
        rows = events.shuffled(table)[:POINT_READS].to_pylist()
        compare(f"point read, {size}", lambda it: sample_point_reads(it, rows), None)

        for system in (barrow, duck):
            system.db.execute("DELETE FROM events WHERE status < 10")
            system.settle()
        live, work = events.with_status_from(table, 10), f"to Arrow, {size}, a tenth deleted"
        compare(work, lambda it: sample_read(it.name, it.to_arrow, live), 1)

        barrow.db.close()
        duck.db.close()
        ours = partial(sample_first_read, Barrow, our_files, live)
        theirs = partial(sample_first_read, DuckDB, their_files, live)
        report(f"{work}, first read", ours, "DuckDB", theirs, 1)


def cassandra(table: pa.Table, size: str, jars: Path) -> None:
    with created(Barrow) as (barrow, _), cassandra_peer.reader(jars, table) as read:
        barrow.append(table)
        barrow.settle()
        # For the JVM's compiler.
        warm_at = time.monotonic() + 12
        while time.monotonic() < warm_at:
            read()
        ours = partial(sample_read, barrow.name, barrow.to_arrow, table)
        theirs = partial(sample_read, "Cassandra", read, table)
        report(f"to Arrow, {size}", ours, "Cassandra", theirs, 20)


def main() -> None:
    workloads = {workload.__name__: workload for workload in (reads, opens, cassandra, appends)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jars", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--workload", nargs="+", choices=workloads, default=list(workloads))
    parser.add_argument("--thousands", nargs="+", type=int, default=[1, 2000], help="of rows")
    options = parser.parse_args()
    print("| Work | Barrow | Against | Its figure | Ratio | Target |\n|---|--:|---|--:|--:|---|")
    for name in options.workload:
        for rows in (1000 * thousands for thousands in options.thousands):
            workloads[name](events.events(rows), f"{rows:,} rows", options.jars)


if __name__ == "__main__":
    main()
