"""Reads a table out of Cassandra as quickly as its Python driver allows."""

import itertools
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import events
import pyarrow as pa  # type: ignore[import-untyped]
from cassandra import cluster, concurrent, query  # type: ignore[import-untyped]
from differential.cassandra_node import start_cassandra

CONFIG = Path(__file__).parent / "../peers/cassandra.yaml"
# The tests' node is tuned to start quickly, and these undo that.
JVM_FLAGS = "-Xms3g -Xmx3g -XX:-UseSerialGC -XX:+UseParallelGC -XX:TieredStopAtLevel=4"
REPLICATION = "{'class': 'SimpleStrategy', 'replication_factor': 1}"
BATCH_ROWS = 250
PAGE_ROWS = 20_000
ROWS_PER_TOKEN_RANGE = 250_000
READERS = 4
# As a number, so that the driver makes no datetime objects.
SELECT = """SELECT device, to_unix_timestamp(at) AS at, kind, reading, status, note FROM events
    WHERE token(device) > ? AND token(device) <= ?"""


def load(session: cluster.Session, table: pa.Table) -> None:
    session.execute(f"CREATE KEYSPACE bench WITH replication = {REPLICATION}")
    session.set_keyspace("bench")
    session.execute(events.CREATE)
    insert = f"INSERT INTO events ({', '.join(events.COLUMNS)}) VALUES (?, ?, ?, ?, ?, ?);"
    columns = [column.to_pylist() for column in table.columns]
    columns[1] = (table["at"].cast(pa.int64()).to_numpy() // 1000).tolist()
    batch = session.prepare(f"BEGIN UNLOGGED BATCH {insert * BATCH_ROWS} APPLY BATCH")
    values = itertools.chain.from_iterable(zip(*columns, strict=True))
    batches = iter(lambda: list(itertools.islice(values, BATCH_ROWS * len(columns))), [])
    concurrent.execute_concurrent_with_args(session, batch, batches, concurrency=8)


@contextmanager
def reader(jars: Path, table: pa.Table) -> Iterator[Callable[[], pa.Table]]:
    profile = cluster.ExecutionProfile(row_factory=query.tuple_factory, request_timeout=120)
    with (
        start_cassandra(jars, CONFIG, *JVM_FLAGS.split()) as node,
        cluster.Cluster(
            port=node.port, execution_profiles={cluster.EXEC_PROFILE_DEFAULT: profile}
        ) as nodes,
        ThreadPoolExecutor(READERS) as pool,
    ):
        session = nodes.connect()
        load(session, table)
        node.request("compact", "bench", "events")
        select = session.prepare(SELECT)
        select.fetch_size = PAGE_ROWS
        ranges = max(1, len(table) // ROWS_PER_TOKEN_RANGE)
        tokens = [-(2**63) + (2**64 - 1) * index // ranges for index in range(ranges + 1)]
        schema = table.schema.set(1, pa.field("at", pa.timestamp("ms")))

        def read_range(bounds: tuple[int, int]) -> list[pa.RecordBatch]:
            """With the driver's compiled parser. The one for NumPy returns no rows under NumPy 2."""
            result, pages = session.execute(select, bounds), []
            while True:
                if columns := list(zip(*result.current_rows, strict=True)):
                    pages.append(pa.record_batch(columns, schema))
                if not result.has_more_pages:
                    return pages
                result.fetch_next_page()

        def read() -> pa.Table:
            pages = itertools.chain(*pool.map(read_range, itertools.pairwise(tokens)))
            return pa.Table.from_batches(pages, schema)

        yield read
