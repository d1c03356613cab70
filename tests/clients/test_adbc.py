import json
from concurrent.futures import ThreadPoolExecutor, wait
from decimal import Decimal

import pandas as pd
import pyarrow as pa
import pytest
from adbc_driver_postgresql import dbapi
from samples import COLUMNS, DOCUMENTS, ENDLESS, NUMBERS, ORDERS, insert_items

ITEMS_SCHEMA = pa.schema({"k": pa.int32(), "v": pa.string()})
# The driver has no Arrow type for these, and hands over their text or their bytes.
CONVERTED = {
    "huge": Decimal,
    "exact": Decimal,
    "price": Decimal,
    **{column.name: json.loads for column in DOCUMENTS},
}
UNLIKE_PYTHONS = {
    "address": bytes([2, 32, 0, 4, 192, 0, 2, 1]),
    "span": pa.MonthDayNano([0, 3, 3723 * 10**9]),
}


@pytest.fixture
def connection(server, sql):
    with dbapi.connect(server.url) as connection:
        yield connection


@pytest.fixture
def cursor(connection):
    with connection.cursor() as cursor:
        yield cursor


@pytest.mark.parametrize("count", [0, 1, 20_000])
def test_fetches_arrow(cursor, sql, count):
    if count:
        sql(insert_items(count))
    table = cursor.execute("SELECT * FROM items ORDER BY k").fetch_arrow_table()
    assert table.schema == ITEMS_SCHEMA
    assert table.to_pylist() == [{"k": k, "v": f"v{k}"} for k in range(1, count + 1)]


def test_every_type_as_a_result(cursor, every_type):
    (row,) = cursor.execute("SELECT * FROM every_type").fetch_arrow_table().to_pylist()
    row |= {name: convert(row[name]) for name, convert in CONVERTED.items()}
    assert row == {"k": 1} | {column.name: column.values[0] for column in COLUMNS} | UNLIKE_PYTHONS


def test_ingests_what_it_fetched(connection, cursor, sql, every_type):
    names = ", ".join(c.name for c in COLUMNS if c.name not in {*CONVERTED, "address"})
    table = cursor.execute(f"SELECT k + 1 AS k, {names} FROM every_type").fetch_arrow_table()
    assert cursor.adbc_ingest("every_type", table, mode="append") == 1
    connection.commit()
    first, second = sql(f"SELECT {names} FROM every_type")
    assert first == second


def test_parameters_and_transactions(connection, cursor, keys):
    cursor.executemany("INSERT INTO items VALUES ($1, $2)", [(1, "a"), (2, None)])
    connection.commit()
    cursor.execute("DELETE FROM items WHERE k = $1", [1])
    assert cursor.execute("SELECT * FROM items WHERE k > $1", [0]).fetchall() == [(2, None)]
    connection.rollback()
    assert keys() == [1, 2]


def test_metadata(connection, sql):
    sql(ORDERS)
    assert connection.adbc_get_info()["vendor_version"].startswith("15")
    assert connection.adbc_get_table_schema("items") == ITEMS_SCHEMA
    filters = {"catalog_filter": "postgres", "db_schema_filter": "public"}
    objects = connection.adbc_get_objects(**filters, table_name_filter="orders").read_all()
    (table,) = objects.to_pylist()[0]["catalog_db_schemas"][0]["db_schema_tables"]
    names = [column["column_name"] for column in table["table_columns"]]
    assert names == ["region", "id", "total", "tags", "placed_at"]
    (key,) = table["table_constraints"]
    assert (key["constraint_type"], key["constraint_column_names"]) == ("PRIMARY KEY", names[:2])


def test_pandas(connection):
    frame = pd.DataFrame({"k": pd.Series([1, 2], dtype="int32"), "v": ["a", None]})
    frame.to_sql("items", connection, if_exists="append", index=False)
    pd.testing.assert_frame_equal(pd.read_sql("SELECT * FROM items ORDER BY k", connection), frame)


def test_cancel(cursor, sql):
    sql(NUMBERS)
    with ThreadPoolExecutor() as threads:
        query = threads.submit(lambda: cursor.execute(ENDLESS).fetch_arrow_table())
        while not wait([query], timeout=0.3).done:
            cursor.adbc_cancel()
    assert "canceling statement" in str(query.exception())
