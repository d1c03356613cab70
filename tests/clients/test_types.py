"""Every type in text and in binary: as a parameter, as a result, in an array and in COPY."""

import math

import psycopg
import pytest
from conftest import ON_BARROW
from psycopg.types.json import Jsonb
from samples import COLUMNS, DOCUMENTS, FIRST_ROW, SCALARS

both_formats = pytest.mark.parametrize("binary", [False, True], ids=["text", "binary"])
both_parameter_formats = pytest.mark.parametrize("slot", ["%t", "%b"], ids=["text", "binary"])
WIRE_TYPES = ["int4", *(column.wire_type.partition("(")[0] for column in COLUMNS)]


@pytest.fixture
def cursor(every_type):
    with psycopg.connect(autocommit=True) as connection:
        yield connection.cursor()


def parameter(column, value):
    return Jsonb(value) if column in DOCUMENTS and value is not None else value


def read(cursor, query, *parameters):
    """The one value of the query, which must be the same in both formats."""
    text, binary = (cursor.execute(query, parameters, binary=b).fetchall() for b in (False, True))
    assert text == binary and len(text) == 1
    return text[0][0]


@both_formats
def test_results(cursor, binary):
    assert cursor.execute("SELECT * FROM every_type", binary=binary).fetchall() == [FIRST_ROW]
    types = [column.type_display for column in cursor.description]
    assert types == ["int4", *(column.wire_type.replace(" ", "") for column in COLUMNS)]


@both_parameter_formats
def test_parameters(cursor, slot, subtests):
    for column in COLUMNS:
        with subtests.test(column.barrow_type):
            for value in [*column.values, None]:
                update = f"UPDATE every_type SET {column.name} = {slot} WHERE k = 1"
                cursor.execute(update, [parameter(column, value)])
                assert read(cursor, f"SELECT {column.name} FROM every_type") == value


@both_parameter_formats
def test_parameters_in_comparisons(cursor, slot, subtests):
    for column in SCALARS:
        with subtests.test(column.barrow_type):
            for value in column.values:
                query = f"SELECT count(*) FROM every_type WHERE {column.name} = {slot}"
                assert read(cursor, query, value) == (value == column.values[0])


@both_parameter_formats
def test_not_a_number(cursor, slot):
    cursor.execute(f"UPDATE every_type SET wide = {slot} WHERE k = 1", [math.nan])
    for binary in (False, True):
        assert math.isnan(
            cursor.execute("SELECT wide FROM every_type", binary=binary).fetchone()[0]
        )


@both_parameter_formats
def test_arrays(cursor, slot, subtests):
    for column in SCALARS:
        with subtests.test(column.barrow_type):
            table = f"arrays_of_{column.name}"
            array_type = f"list<{column.barrow_type}>" if ON_BARROW else f"{column.wire_type}[]"
            cursor.execute(f"CREATE TABLE {table} (k int PRIMARY KEY, v {array_type})")
            # psycopg sends no list of both IPv4 and IPv6 addresses.
            values = column.values[:1] if column.name == "address" else column.values
            cursor.execute(f"INSERT INTO {table} VALUES (1, {slot})", [values])
            assert read(cursor, f"SELECT v FROM {table}") == values


@pytest.mark.parametrize("copy_format", ["text", "binary"])
def test_copy(cursor, copy_format):
    rows = [FIRST_ROW, (2, *(column.values[-1] for column in COLUMNS)), (3, *[None] * len(COLUMNS))]
    with cursor.copy(f"COPY every_type FROM STDIN (FORMAT {copy_format})") as copy:
        copy.set_types(WIRE_TYPES)
        for row in rows[1:]:
            copy.write_row(row)
    query = "SELECT * FROM every_type ORDER BY k"
    assert cursor.execute(query).fetchall() == rows
    with cursor.copy(f"COPY ({query}) TO STDOUT (FORMAT {copy_format})") as copy:
        copy.set_types(WIRE_TYPES)
        assert list(copy.rows()) == rows


@pytest.mark.barrow_only
@both_parameter_formats
def test_counter(cursor, slot):
    cursor.execute("CREATE TABLE hits (k int PRIMARY KEY, n counter)")
    cursor.executemany(f"UPDATE hits SET n = n + {slot} WHERE k = 1", [[2**40], [-1]])
    assert read(cursor, "SELECT n FROM hits") == 2**40 - 1
