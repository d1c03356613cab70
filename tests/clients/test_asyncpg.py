import asyncio
import io
import json

import asyncpg
import pytest
from samples import COLUMNS, ENDLESS, FIRST_ROW, JOBS, JOBS_WARNING, NUMBERS, SCALARS, insert_items

pytestmark = pytest.mark.anyio

INSERT = "INSERT INTO items VALUES ($1, $2)"


@pytest.fixture
async def connection(sql):
    connection = await asyncpg.connect()
    yield connection
    await connection.close()


async def test_writes_and_reads(connection):
    await connection.executemany(INSERT, [(k, f"v{k}") for k in range(10)])
    assert await connection.execute("DELETE FROM items WHERE k = ANY($1)", [0, 99]) == "DELETE 1"
    rows = await connection.fetch("SELECT * FROM items ORDER BY k LIMIT $1 OFFSET $2", 2, 1)
    assert [dict(row) for row in rows] == [{"k": 2, "v": "v2"}, {"k": 3, "v": "v3"}]
    assert await connection.fetchval("SELECT count(*) FROM items") == 9
    assert await connection.fetchval(f"{INSERT} RETURNING k", 20, "a") == 20


async def test_every_type_is_inferred(connection, every_type):
    await connection.set_type_codec(
        "jsonb", encoder=json.dumps, decoder=json.loads, schema="pg_catalog"
    )
    slots = ", ".join(f"${n + 2}" for n in range(len(COLUMNS)))
    await connection.execute(f"INSERT INTO every_type VALUES ($1, {slots})", 2, *FIRST_ROW[1:])
    rows = await connection.fetch("SELECT * FROM every_type ORDER BY k")
    assert [tuple(row) for row in rows] == [FIRST_ROW, (2, *FIRST_ROW[1:])]


async def test_arrays_on_a_new_connection(connection, subtests):
    for column in SCALARS:
        with subtests.test(column.wire_type):
            query = f"SELECT $1::{column.wire_type}[]"
            assert await connection.fetchval(query, column.values) == column.values


@pytest.mark.parametrize(
    ("query", "types"),
    [
        ("SELECT $1::int, CAST($2 AS uuid), now() - $3::interval", "int4 uuid interval"),
        ("SELECT * FROM unnest($1::int[], $2::text[]) AS u (k, v)", "int4[] text[]"),
        ("SELECT k FROM items WHERE k BETWEEN $1 AND $2 OR v IN ($3) OR $4", "int4 int4 text bool"),
        (
            "SELECT coalesce($1, k), CASE WHEN v = $2 THEN $3 ELSE k END FROM items",
            "int4 text int4",
        ),
        ("SELECT k FROM items WHERE (k, v) > ($1, $2) LIMIT $3", "int4 text int8"),
        (f"{INSERT} ON CONFLICT (k) DO UPDATE SET v = items.v || $3", "int4 text text"),
    ],
)
async def test_parameters_take_the_type_of_their_place(connection, query, types):
    statement = await connection.prepare(query)
    assert [parameter.name for parameter in statement.get_parameters()] == types.split()


async def test_pool_resets_what_it_takes_back(sql, keys):
    async with asyncpg.create_pool(min_size=1, max_size=4) as pool:
        async with pool.acquire() as connection:
            await connection.execute("SET application_name = 'borrowed'")
        assert await pool.fetchval("SHOW application_name") == ""
        await asyncio.gather(*(pool.execute(INSERT, k, "a") for k in range(20)))
    assert keys() == list(range(20))


async def test_transactions_and_savepoints(connection, keys):
    async with connection.transaction(isolation="read_committed"):
        await connection.execute(INSERT, 1, "a")
        with pytest.raises(asyncpg.UndefinedColumnError):
            async with connection.transaction():
                await connection.execute(INSERT, 2, "b")
                await connection.execute("SELECT missing FROM items")
        assert keys() == []
    assert keys() == [1]


async def test_executemany_is_atomic(connection, keys):
    with pytest.raises(asyncpg.NotNullViolationError):
        await connection.executemany(INSERT, [(1, "a"), (None, "b"), (3, "c")])
    assert keys() == []


async def test_cursor_reads_one_snapshot(connection, sql):
    sql(insert_items(6))
    async with connection.transaction():
        cursor = await connection.cursor("SELECT k FROM items ORDER BY k")
        assert await cursor.fetch(2) == [(1,), (2,)]
        sql("DELETE FROM items WHERE k > 0")
        assert await cursor.forward(2) == 2
        assert await cursor.fetch(10) == [(5,), (6,)]


async def test_cached_statement_sees_an_added_column(connection, sql):
    sql(insert_items(1))
    assert await connection.fetch("SELECT * FROM items") == [(1, "v1")]
    sql("ALTER TABLE items ADD extra int")
    assert await connection.fetch("SELECT * FROM items") == [(1, "v1", None)]


async def test_copy(connection):
    assert await connection.copy_records_to_table("items", records=[(1, "a,b")]) == "COPY 1"
    await connection.copy_to_table("items", source=io.BytesIO(b"2,\n"), format="csv")
    output = io.BytesIO()
    await connection.copy_from_table("items", output=output, format="csv", header=True)
    assert output.getvalue() == b'k,v\n1,"a,b"\n2,\n'


async def test_timeout_cancels(connection, sql):
    sql(NUMBERS)
    with pytest.raises(asyncio.TimeoutError):
        await connection.fetch(ENDLESS, timeout=1)
    assert await connection.fetchval("SELECT 1") == 1


@pytest.mark.barrow_only
async def test_parameters_of_cql_clauses_are_inferred(connection):
    await connection.execute(f"{INSERT} USING TTL $3 AND TIMESTAMP $4", 1, "a", 1000, 2**50)
    query = "SELECT ttl(v) BETWEEN 800 AND 1000, writetime(v) FROM items PER PARTITION LIMIT $1"
    assert await connection.fetch(query, 1) == [(True, 2**50)]


@pytest.mark.barrow_only
@pytest.mark.parametrize("method", ["fetch", "fetchrow"])
async def test_tombstone_warning_reaches_log_listeners(connection, sql, method):
    sql(JOBS)
    messages = asyncio.Queue()
    connection.add_log_listener(lambda _, message: messages.put_nowait(message))
    assert await getattr(connection, method)("SELECT id FROM jobs")
    warning = await asyncio.wait_for(messages.get(), 5)
    assert (warning.severity, warning.message) == ("WARNING", JOBS_WARNING)
