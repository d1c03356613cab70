"""The table that every system gets: readings of devices, a thousand for each."""

import numpy as np
import pyarrow as pa  # type: ignore[import-untyped]
import pyarrow.compute as pc  # type: ignore[import-untyped]

ROWS_PER_DEVICE = 1000
KEY = ["device", "at"]
COLUMNS = [*KEY, "kind", "reading", "status", "note"]
KINDS = ["temperature", "humidity", "pressure", "light", "motion", "door", "battery", "signal"]
NOTE_BYTES = 24
CREATE = """CREATE TABLE events (device bigint, "at" timestamp, kind text, reading double,
    status int, note text, PRIMARY KEY (device, "at"))"""


def events(rows: int) -> pa.Table:
    """In key order."""
    random, numbers = np.random.default_rng(1), np.arange(rows)
    millis = 1_700_000_000_000 + numbers % ROWS_PER_DEVICE * 1000 + random.integers(0, 1000, rows)
    letters = random.integers(ord("a"), ord("z") + 1, rows * NOTE_BYTES, dtype=np.uint8)
    notes = pa.Array.from_buffers(pa.binary(NOTE_BYTES), rows, [None, pa.py_buffer(letters)])
    columns = [
        numbers // ROWS_PER_DEVICE,
        pa.array(millis * 1000, pa.timestamp("us")),
        pa.array(KINDS).take(random.integers(0, len(KINDS), rows)),
        random.integers(0, 100_000, rows) / 100,
        random.integers(0, 100, rows, dtype=np.int32),
        notes.cast(pa.binary()).cast(pa.string()),
    ]
    return pa.table(columns, COLUMNS)


def shuffled(table: pa.Table) -> pa.Table:
    return table.take(np.random.default_rng(2).permutation(len(table)))


def with_status_from(table: pa.Table, least: int) -> pa.Table:
    return table.filter(pc.field("status") >= least)


def check(system: str, found: pa.Table, expected: pa.Table) -> None:
    found = found.select(COLUMNS).cast(expected.schema)
    if found != expected and found.sort_by([(name, "ascending") for name in KEY]) != expected:
        raise SystemExit(f"{system} returned other rows than it was given")
