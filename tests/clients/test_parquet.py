"""Parquet files between psql's \\copy and pyarrow."""

from datetime import UTC, datetime
from decimal import Decimal
from uuid import UUID

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

pytestmark = pytest.mark.barrow_only

ROW = {
    "k": UUID("ffffffff-0000-4000-8000-000000000001"),
    "at": datetime(9999, 12, 31, 1, 2, 3, 4, tzinfo=UTC),
    "price": Decimal("1.000000000000000000000000001"),
    "host": "::1",
    "span": {"months": -12, "days": 0, "nanoseconds": -3},
    "tags": [],
    "notes": [("a", [""])],
}


@pytest.fixture
def copy(psql_path, sql, run):
    sql(
        """CREATE TABLE t (k uuid PRIMARY KEY, at timestamp, price decimal, host inet,
           span duration, tags frozen<list<int>>, notes map<text, frozen<list<text>>>)"""
    )

    def copy(what, **how):
        return run(psql_path, "-v", "ON_ERROR_STOP=1", "-c", rf"\copy {what}", **how)

    return copy


@pytest.mark.parametrize(
    "options",
    [
        {"compression": "zstd", "data_page_version": "2.0"},
        {"compression": "gzip", "use_deprecated_int96_timestamps": True},
    ],
)
def test_pyarrow_reads_an_export_and_writes_what_loads(copy, sql, options):
    sql(
        """INSERT INTO t VALUES (ffffffff-0000-4000-8000-000000000001, '9999-12-31 01:02:03.000004',
           '1.000000000000000000000000001', '::1', '-1y3ns', [], {'a': ['']})"""
    )
    assert copy("t TO 'ours.parquet' (FORMAT parquet)") == "COPY 1\n"
    table = pq.read_table("ours.parquet")
    assert table.to_pylist() == [ROW]

    pq.write_table(table, "theirs.parquet", **options)
    sql("TRUNCATE t")
    assert "COPY 1" in copy("t FROM 'theirs.parquet' (FORMAT parquet)")
    copy("(SELECT * FROM t) TO 'again.parquet' (FORMAT parquet)")
    assert pq.read_table("again.parquet").to_pylist() == [ROW]


def test_a_lossy_value_or_a_forgotten_format_loads_nothing(copy, sql):
    nanoseconds = pa.array([1000, 1001], pa.timestamp("ns"))
    pq.write_table(pa.table({"k": [str(ROW["k"])] * 2, "at": nanoseconds}), "t.parquet")
    assert 'row 2: column "at"' in copy("t FROM 't.parquet' (FORMAT parquet)", fails=True)
    assert "Add (FORMAT parquet)" in copy("t FROM 't.parquet'", fails=True)
    assert sql("SELECT count(*) FROM t") == [(0,)]


def test_a_page_that_fails_its_checksum_loads_nothing(copy, sql, tmp_path):
    table = pa.table({"k": [str(ROW["k"])], "host": ["10.0.0.1"]})
    pq.write_table(
        table, "t.parquet", compression="none", write_statistics=False, write_page_checksum=True
    )
    file = tmp_path / "t.parquet"
    file.write_bytes(file.read_bytes().replace(b"10.0.0.1", b"10.0.0.3"))
    assert "checksum mismatch" in copy("t FROM 't.parquet' (FORMAT parquet)", fails=True)
    assert sql("SELECT count(*) FROM t") == [(0,)]
