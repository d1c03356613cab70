"""The table of features. Each scenario starts in an empty keyspace, and its steps run in order."""

from dataclasses import dataclass
from typing import Literal

ROWS_PER_PARTITION = 100
TABLE = "CREATE TABLE t (p int, c int, v int, s text, PRIMARY KEY (p, c))"
COUNT = "SELECT count(*) FROM t"


@dataclass
class Step:
    # A step with no name only prepares.
    name: str
    sql: str | list[str]
    # What `check` must give, or without that the last row of the step itself.
    expected: object = None
    check: str | None = None
    # PostgreSQL's spelling, if it differs, or False if it lacks the feature.
    postgres: str | list[str] | Literal[False] | None = None


def own(name: str, sql: str | list[str], expected: object = None, check: str | None = None) -> Step:
    return Step(name, sql, expected, check, postgres=False)


def series(rows: int, first: int = 0) -> str:
    return f"FROM generate_series({first}, {rows - 1}) AS numbers (i)"


def fill(rows: int, first: int = 0) -> str:
    size = ROWS_PER_PARTITION
    return f"INSERT INTO t SELECT i / {size}, i % {size}, i, 'text ' || i {series(rows, first)}"


def scenarios(n: int, files: str) -> dict[str, list[Step]]:
    """`t` has `n` partitions, and a step repeats its statement `n` times, a tenth of that, or not."""
    rows, few = n * ROWS_PER_PARTITION, n // 10

    def each(*templates: str, times: int = n) -> list[str]:
        return [text.replace("#", str(i)) for i in range(times) for text in templates]

    def some(*templates: str) -> list[str]:
        return each(*templates, times=few)

    def having(condition: str) -> str:
        return f"{COUNT} WHERE {condition}"

    filled = [Step("", [TABLE, fill(rows), "FLUSH"], postgres=[TABLE, fill(rows), "ANALYZE t"])]
    all_rows = ", ".join(f"({i}, {c}, 0, 'many')" for i in range(n) for c in range(200, 210))
    insert, key = "INSERT INTO t VALUES (#, {}, 1, 'new')".format, "WHERE p = # AND c = {}".format
    upsert = " ON CONFLICT (p, c) DO UPDATE SET v = t.v + 1"
    view = "CREATE MATERIALIZED VIEW by_v AS SELECT v, p, c FROM t WHERE v IS NOT NULL PRIMARY KEY (v, p, c)"
    nested = "CREATE TABLE t (p int PRIMARY KEY, l list<int>, e set<int>, m map<int, text>, u pair)"
    columns = "SELECT count(*) FROM pg_attribute a JOIN pg_class c ON c.oid = a.attrelid"

    def copy(name: str, form: str) -> list[Step]:
        make = own if form == "parquet" else Step
        file = f"'{files}/rows.{form}' (FORMAT {form})"
        total = rows * (rows - 1) // 2
        return [
            make(f"COPY TO, {name}", f"COPY t TO {file}"),
            make("", "TRUNCATE t"),
            make(f"COPY FROM, {name}", f"COPY t FROM {file}", total, "SELECT sum(v) FROM t"),
        ]

    # fmt: off
    return {
        "writes": [
            Step("", TABLE),
            Step("INSERT ... SELECT", fill(rows), rows, COUNT),
            Step("INSERT", each(insert(100)), n, having("c = 100")),
            Step("INSERT, synced", ["SET synchronous_commit = on", *some(insert(103)), "SET synchronous_commit = off"], few, having("c = 103")),
            Step("INSERT of many rows", f"INSERT INTO t VALUES {all_rows}", 10 * n, having("s = 'many'")),
            Step("INSERT ... RETURNING", each(insert(101) + " RETURNING p"), n - 1),
            own("INSERT JSON", each("""INSERT INTO t JSON '{"p": #, "c": 102, "v": 1}'"""), n, having("c = 102")),
            Step("ON CONFLICT", each(insert(100) + upsert), n, having("c = 100 AND v = 2")),
            Step("UPDATE by key", each(f"UPDATE t SET s = 'set' {key(1)}"), n, having("s = 'set'")),
            Step("UPDATE that reads", each(f"UPDATE t SET v = v + 1 {key(101)}"), n, having("c = 101 AND v = 2")),
            Step("UPDATE of a partition", each("UPDATE t SET s = 'all' WHERE p = # AND c < 50"), 50 * n, having("s = 'all'")),
            Step("UPDATE by predicate", "UPDATE t SET s = 'even' WHERE v % 2 = 0 AND c < 100", rows // 2, having("s = 'even'")),
            Step("ON CONFLICT, in bulk", fill(rows) + upsert, rows // 2, having("v % 2 = 1 AND s = 'even'")),
            Step("UPDATE ... FROM", "UPDATE t SET s = 'next' FROM t u WHERE u.p = t.p AND u.c = t.c + 1 AND u.c < 11", 10 * n, having("s = 'next'")),
        ],
        "atomic": [
            *filled,
            Step("IF NOT EXISTS", each(insert(100) + " IF NOT EXISTS"), n, having("c = 100"), each(insert(100) + " ON CONFLICT DO NOTHING")),
            Step("UPDATE ... IF", each(f"UPDATE t SET v = 2 {key(100)} IF v = 1"), n, having("c = 100 AND v = 2"), each(f"UPDATE t SET v = 2 {key(100)} AND v = 1")),
            own("BATCH of two", each(f"BEGIN BATCH {insert(101)}; {insert(102)}; APPLY BATCH"), 2 * n, having("c IN (101, 102)")),
            own("BATCH, large", f"BEGIN BATCH {'; '.join(each(insert(103)))}; APPLY BATCH", n, having("c = 103")),
            Step("Transaction of two", each("BEGIN", insert(104), insert(105), "COMMIT"), 2 * n, having("c IN (104, 105)")),
            Step("Transaction that reads its writes", ["BEGIN", *each(insert(106), f"SELECT v FROM t {key(106)}"), "COMMIT"], n, having("c = 106")),
            Step("Savepoints", ["BEGIN", *each(insert(107), "SAVEPOINT s", insert(108), "ROLLBACK TO s", "RELEASE s"), "COMMIT"], n, having("c IN (107, 108)")),
            Step("FOR UPDATE", each("BEGIN", f"SELECT v FROM t {key(106)} FOR UPDATE", f"UPDATE t SET v = 3 {key(106)}", "COMMIT"), n, having("c = 106 AND v = 3")),
            Step("Cursor", ["BEGIN", "DECLARE r CURSOR FOR SELECT v FROM t WHERE c < 100 ORDER BY p, c", *each("FETCH 100 FROM r")], rows - 1),
            Step("", "COMMIT"),
            Step("ROLLBACK of a large write", ["BEGIN", "UPDATE t SET s = 'never'", "ROLLBACK"], 0, having("s = 'never'")),
            Step("", "CREATE TABLE hits (p int PRIMARY KEY, n counter)", postgres=False),
            own("Counter", each("UPDATE hits SET n = n + 1 WHERE p = 0"), n, "SELECT n FROM hits"),
        ],
        "reads": [
            *filled,
            Step("SELECT by key", each(f"SELECT v FROM t {key(99)}"), rows - 1),
            Step("SELECT of a slice", each("SELECT v, s FROM t WHERE p = # AND c >= 80 ORDER BY c"), rows - 1),
            Step("SELECT in reverse", each("SELECT v, s FROM t WHERE p = # ORDER BY c DESC LIMIT 5"), rows - 5),
            Step("SELECT ... IN", f"SELECT v FROM t WHERE p IN ({', '.join(each('#'))}) AND c = 99 ORDER BY p", rows - 1),
            Step("Expression by key", each(f"SELECT v + 1, upper(s) FROM t {key(99)}"), rows),
            Step("Aggregate of a partition", each("SELECT max(v), count(*) FROM t WHERE p = #"), rows - 1),
            Step("SELECT of a constant", each("SELECT #"), n - 1),
            own("writetime and ttl", each(f"SELECT v, writetime(v), ttl(v) FROM t {key(99)}"), rows - 1),
            Step("Whole table", "SELECT v, p, c, s FROM t ORDER BY p, c", rows - 1),
            Step("Filter", having("s LIKE '%7'"), rows // 10),
            Step("GROUP BY", "SELECT count(*), avg(v) FROM t GROUP BY c", n),
            Step("Sort", "SELECT v FROM t ORDER BY s DESC", 0),
            Step("Join", "SELECT count(*) FROM t JOIN t u ON u.v = t.v + 1", rows - 1),
            Step("Subquery", having("v > (SELECT avg(v) FROM t u WHERE u.p = t.p AND u.c < 100)"), rows // 2),
            Step("Window", "SELECT max(r) FROM (SELECT rank() OVER (PARTITION BY c ORDER BY v) r FROM t) x", n),
            Step("PER PARTITION LIMIT", "SELECT p FROM t PER PARTITION LIMIT 1", n - 1, postgres="SELECT DISTINCT ON (p) p FROM t ORDER BY p, c"),
            Step("EXPLAIN", some(f"EXPLAIN SELECT v FROM t {key(1)}")),
            Step("EXPLAIN ANALYZE", "EXPLAIN ANALYZE SELECT sum(v) FROM t"),
        ],
        "deletes": [
            *filled,
            Step("DELETE of a cell", each(f"DELETE s FROM t {key(99)}"), n, having("s IS NULL"), each(f"UPDATE t SET s = NULL {key(99)}")),
            Step("DELETE of a row", each(f"DELETE FROM t {key(0)}"), 99 * n, COUNT),
            Step("DELETE of a range", each("DELETE FROM t WHERE p = # AND c < 20"), 80 * n, COUNT),
            Step("DELETE by predicate", "DELETE FROM t WHERE v % 2 = 0", 40 * n, COUNT),
            Step("Scan past tombstones", "SELECT count(s) FROM t", 39 * n),
            own("system.tombstones", "SELECT count(*) FROM system.tombstones WHERE kind = 'range'", n),
            own("system.table_stats", "SELECT live_rows FROM system.table_stats", 40 * n),
            own("system.partition_stats", "SELECT count(*) FROM system.partition_stats", n),
            own("FLUSH", "FLUSH", 40 * n, COUNT),
            own("system.segments", "SELECT count(DISTINCT table_name) FROM system.segments", 1),
            own("system.purge_blockers", "SELECT DISTINCT reason FROM system.purge_blockers", "grace"),
            own("system.statement_stats", "SELECT count(*) FROM system.statement_stats WHERE calls < 1", 0),
            own("system.last_statement", some("SELECT count(*) FROM system.last_statement"), 6),
            Step("COMPACT", "COMPACT", 40 * n, COUNT, "VACUUM t"),
            Step("DELETE of a partition", each("DELETE FROM t WHERE p = #", times=n // 2), 20 * n, COUNT),
            Step("DELETE of partitions by range", f"DELETE FROM t WHERE p < {n - few}", 40 * few, COUNT),
            own("UNDELETE of a statement", "UNDELETE FROM t", 20 * n, COUNT),
            own("UNDELETE by key", some("UNDELETE FROM t WHERE p = # AND c = 5 SINCE '2020-01-01'"), few, having("c = 5")),
            own("", f"DELETE FROM t WHERE p < {n - few}"),
            Step("PURGE", "PURGE TABLE t", 40 * few, COUNT, "VACUUM FULL t"),
        ],
        "expiry": [
            own("", TABLE),
            own("INSERT ... USING TTL", each(insert(100) + " USING TTL 1000"), n, having("ttl(v) > 0")),
            own("", ["ALTER TABLE t WITH default_time_to_live = 1000", fill(rows), "FLUSH"]),
            own("Scan of rows with a TTL", "SELECT count(s) FROM t", rows + n),
        ],
        "collections": [
            own("", ["CREATE TYPE pair (a int, b text)", nested]),
            own("INSERT of collections", each("INSERT INTO t VALUES (#, [1, 2], {1, 2}, {1: 'a'}, {a: 1, b: 'b'})"), n, COUNT),
            own("Append to one list", each("UPDATE t SET l = l + [#] WHERE p = 0"), n + 2, "SELECT collection_count(l) FROM t WHERE p = 0"),
            own("Put in one map", each("UPDATE t SET m[#] = 'v' WHERE p = 1"), n, "SELECT collection_count(m) FROM t WHERE p = 1"),
            own("SELECT of an element", each("SELECT m[#] FROM t WHERE p = 1"), "v"),
            own("Remove from a set", each("UPDATE t SET e = e - {1} WHERE p = #"), 0, having("e CONTAINS 1")),
            own("Set a field", each("UPDATE t SET u.a = 2 WHERE p = #"), n, having("u.a = 2")),
            own("INSERT ... SELECT of lists", f"INSERT INTO t (p, l) SELECT i, [i, -1] {series(rows // 10)}", rows // 10, COUNT),
            own("CONTAINS", having("l CONTAINS -1"), rows // 10),
            own("SELECT of collections", "SELECT * FROM t", rows // 10 - 1),
        ],
        "views": [
            *filled,
            Step("CREATE MATERIALIZED VIEW", view, rows, having("v >= 0"), "CREATE INDEX ON t (v)"),
            Step("UPDATE under a view", each(f"UPDATE t SET v = -1 - # {key(1)}"), n, having("v < 0")),
            Step("SELECT from a view", each("SELECT p FROM by_v WHERE v = -1 - #"), n - 1, postgres=each("SELECT p FROM t WHERE v = -1 - #")),
            Step("DELETE under a view", "DELETE FROM t WHERE c >= 50", rows // 2, COUNT),
            own("", "SELECT count(*) FROM by_v", rows // 2),
        ],
        "definitions": [
            *filled,
            Step("ADD a column with a default", "ALTER TABLE t ADD d int DEFAULT 7", rows, having("d = 7")),
            Step("CREATE TABLE", some("CREATE TABLE t# (k int PRIMARY KEY, v int)")),
            Step("ALTER TABLE", some("ALTER TABLE t# ADD w int")),
            Step("pg_catalog", some(f"{columns} WHERE c.relname = 't#' AND a.attnum > 0"), 3),
            Step("information_schema", some("SELECT count(*) FROM information_schema.columns WHERE table_name = 't#'"), 3),
            own("DESCRIBE", some("DESCRIBE TABLE t#")),
            Step("TRUNCATE", some("TRUNCATE t#")),
            Step("DROP TABLE", some("DROP TABLE t#"), 0, "SELECT count(*) FROM pg_tables WHERE tablename = 't0'"),
        ],
        "files": [
            *filled,
            *copy("text", "text"), *copy("CSV", "csv"), *copy("binary", "binary"), *copy("Parquet", "parquet"),
            own("BACKUP", f"BACKUP TO '{files}/backup'"),
        ],
    }
    # fmt: on
