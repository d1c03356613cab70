"""Tables and values that the suites share."""

import math
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from ipaddress import ip_address
from typing import NamedTuple
from uuid import UUID

ITEMS = "CREATE TABLE items (k int PRIMARY KEY, v text)"
NUMBERS = """CREATE TABLE numbers (n int PRIMARY KEY);
    INSERT INTO numbers SELECT * FROM generate_series(1, 1000)"""
ENDLESS = """SELECT count(*) FROM numbers a, numbers b, numbers c, numbers d
    WHERE a.n + b.n + c.n + d.n < 0"""
JOBS = """CREATE TABLE jobs (queue text, id int, task text, PRIMARY KEY (queue, id));
    INSERT INTO jobs SELECT 'mail', value, 'send' FROM generate_series(1, 1002);
    DELETE FROM jobs WHERE id % 1002 <> 0"""
JOBS_WARNING = "Read 1 live rows and 1001 tombstones in public.jobs (see tombstone_warn_threshold)"
ORDERS = """CREATE TABLE orders (
    region text, id int, total numeric(10, 2), tags text[], placed_at timestamptz,
    PRIMARY KEY (region, id))"""
PLACE = "CREATE TYPE place (number int, street text)"


class Column(NamedTuple):
    """A column of the table `every_type`. Its first value is what `literal` means."""

    name: str
    barrow_type: str
    wire_type: str
    literal: str
    values: list[object]


def whole_numbers(bits: int) -> list[object]:
    return [-7, 0, -(2 ** (bits - 1)), 2 ** (bits - 1) - 1]


ID = UUID("123e4567-e89b-42d3-a456-426614174000")
TIME_ID = UUID("50554d6e-29bb-11e5-b345-feff819cdc9f")
MOMENT = datetime(2024, 1, 31, 14, 30, 0, 123000, UTC)
MOMENTS: list[object] = [MOMENT, datetime(1969, 12, 31, 23, 59, 59, 999999, UTC)]
DECIMALS = ["-12345.678", "0", "10000", "0.0001", "1E-28", "1234567890123456789012345678"]
TEXTS: list[object] = ["it's é😀", "", "NULL", ' {a,"b"}\\\t\r\n', "x" * 70_000]
SPANS: list[object] = [timedelta(days=3, seconds=3723), timedelta(0), timedelta(microseconds=1)]
ADDRESSES: list[object] = [ip_address("192.0.2.1"), ip_address("2001:db8::1")]

SCALARS = [
    Column("flag", "boolean", "bool", "true", [True, False]),
    Column("tiny", "tinyint", "int2", "-7", whole_numbers(8)),
    Column("small", "smallint", "int2", "-7", whole_numbers(16)),
    Column("whole", "int", "int4", "-7", whole_numbers(32)),
    Column("big", "bigint", "int8", "-7", whole_numbers(64)),
    Column("huge", "varint", "numeric(29, 0)", "-7", [Decimal(-7), Decimal(10**25)]),
    Column("single", "real", "float4", "1.5", [1.5, -math.inf]),
    Column("wide", "double", "float8", "0.1", [0.1, 5e-324, 1.7976931348623157e308, math.inf]),
    Column("exact", "decimal", "numeric", "-12345.678", [Decimal(text) for text in DECIMALS]),
    Column("price", "numeric(10, 2)", "numeric(10, 2)", "19.90", [Decimal("19.90")]),
    Column("words", "text", "text", "'it''s é😀'", TEXTS),
    Column("plain", "ascii", "text", "'abc'", ["abc"]),
    Column("bytes", "blob", "bytea", r"'\x00ff'", [b"\x00\xff", b"", bytes(range(256))]),
    Column("moment", "timestamp", "timestamptz", "'2024-01-31 15:30:00.123+01'", MOMENTS),
    Column("day", "date", "date", "'2024-01-31'", [date(2024, 1, 31), date(1, 1, 2)]),
    Column("clock", "time", "time", "'14:30:00'", [time(14, 30), time(0), time.max]),
    Column("id", "uuid", "uuid", f"'{ID}'", [ID, UUID(int=0)]),
    Column("time_id", "timeuuid", "uuid", f"'{TIME_ID}'", [TIME_ID]),
    Column("address", "inet", "inet", "'192.0.2.1'", ADDRESSES),
    Column("span", "duration", "interval", "'3 days 01:02:03'", SPANS),
]
ARRAYS = [
    Column("counts", "list<int>", "int4[]", "'{3,1,3}'", [[3, 1, 3]]),
    Column("tags", "set<text>", "text[]", """'{a,"b c"}'""", [["a", "b c"]]),
]
DOCUMENTS = [
    Column("scores", "map<text, int>", "jsonb", """'{"a": 1}'""", [{"a": 1}, {'"é': 2, "b": 3}]),
    Column("pair", "tuple<int, text>", "jsonb", """'[1, "a"]'""", [[1, "a"], [None, ""]]),
    Column("grid", "list<frozen<list<int>>>", "jsonb", "'[[1], [2, 3]]'", [[[1], [2, 3]]]),
    Column(
        "home",
        "place",
        "jsonb",
        """'{"number": 4, "street": "Elm"}'""",
        [{"number": 4, "street": "Elm"}],
    ),
]
COLUMNS = SCALARS + ARRAYS + DOCUMENTS
FIRST_ROW = (1, *(column.values[0] for column in COLUMNS))


def every_type(on_barrow: bool) -> str:
    """Makes the table, with `FIRST_ROW` in it."""
    columns = (f"{c.name} {c.barrow_type if on_barrow else c.wire_type}" for c in COLUMNS)
    return f"""{PLACE if on_barrow else ""};
        CREATE TABLE every_type (k int PRIMARY KEY, {", ".join(columns)});
        INSERT INTO every_type VALUES (1, {", ".join(column.literal for column in COLUMNS)})"""


def insert_items(count: int) -> str:
    return f"INSERT INTO items SELECT n, 'v' || n FROM generate_series(1, {count}) AS s (n)"
