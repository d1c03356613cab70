import re
from pathlib import Path

import pexpect
import pytest
from samples import ENDLESS, JOBS, JOBS_WARNING, NUMBERS, ORDERS, PLACE, insert_items


@pytest.fixture
def psql(psql_path, sql, run):
    """Runs each command, and returns the lines printed, with single spaces and no indent."""

    def psql(*commands, options=(), **how):
        arguments = [argument for command in commands for argument in ("-c", command)]
        output = run(psql_path, "-v", "ON_ERROR_STOP=1", *options, *arguments, **how)
        return [" ".join(line.split()) for line in output.splitlines()]

    return psql


@pytest.fixture
def terminal(psql_path, sql, monkeypatch):
    monkeypatch.setenv("TERM", "dumb")
    with pexpect.spawn(psql_path, encoding="utf-8", dimensions=(50, 200)) as terminal:
        terminal.expect("postgres=# ")
        yield terminal


def has(lines, pattern):
    return any(re.match(pattern, line) for line in lines)


def test_describes_a_table(psql, sql):
    sql(ORDERS)
    for command in (r"\d orders", r"\d+ public.orders"):
        lines = psql(command)
        assert lines[0] == 'Table "public.orders"'
        assert [[cell.strip() for cell in line.split("|")[:4]] for line in lines[3:8]] == [
            ["region", "text", "", "not null"],
            ["id", "integer", "", "not null"],
            ["total", "numeric(10,2)", "", ""],
            ["tags", "text[]", "", ""],
            ["placed_at", "timestamp with time zone", "", ""],
        ]
        assert has(lines, r".*PRIMARY KEY.*region.*id")
    assert has(psql(r"\d missing", fails=True), "Did not find any relation")


@pytest.mark.barrow_only
def test_describes_keys_clustering_order_and_options(psql, sql):
    sql("""CREATE TABLE readings (site text, day date, at time, PRIMARY KEY ((site, day), at))
        WITH CLUSTERING ORDER BY (at DESC) AND gc_grace_seconds = 3600""")
    lines = psql(r"\d+ readings")
    assert has(lines, r".*PRIMARY KEY.*\(site, \"?day\"?\)")
    assert has(lines, r".*\bat\"? DESC")
    assert has(lines, r".*gc_grace_seconds ?= ?3600")


def test_lists_tables_schemas_databases_and_roles(psql, sql):
    sql("CREATE SCHEMA shop", 'CREATE TABLE shop."Old orders" (k int PRIMARY KEY)')
    for command in (r"\d", r"\dt", r"\dt+"):
        lines = psql(command)
        assert has(lines, r"public \| items \| table") and "(1 row)" in lines
    assert has(psql(r"\dt shop.*"), r"shop \| Old orders \| table")
    assert psql(r'\d shop."Old orders"')[0] == 'Table "shop.Old orders"'
    assert has(psql("SET search_path = shop", r"\dt"), r"shop \| Old orders")
    assert has(psql(r"\dn"), r"public \|") and has(psql(r"\dn+"), r"shop \|")
    assert has(psql(r"\l"), r"postgres \|.*\| UTF8 \|")
    assert has(psql(r"\du"), r"ada \| Superuser")


@pytest.mark.barrow_only
def test_lists_views_and_types(psql, sql):
    sql(
        PLACE,
        """CREATE MATERIALIZED VIEW by_value AS SELECT * FROM items
        WHERE v IS NOT NULL AND k IS NOT NULL PRIMARY KEY (v, k)""",
    )
    assert has(psql(r"\dm"), r"public \| by_value \| materialized view")
    assert has(psql(r"\d+ by_value"), r"v \| text")
    assert has(psql(r"\dT"), r"public \| place")


@pytest.mark.parametrize(
    ("options", "written"),
    [
        ("", '1\ta,"b"\\tc\\nd\n2\t\\N\n3\t\n'),
        ("csv header", 'k,v\n1,"a,""b""\tc\nd"\n2,\n3,""\n'),
        ("(FORMAT csv, DELIMITER ';', NULL 'NA')", '1;"a,""b""\tc\nd"\n2;NA\n3;\n'),
    ],
)
def test_copies_to_a_file_and_back(psql, sql, options, written):
    sql("INSERT INTO items VALUES (1, 'a,\"b\"\tc\nd'), (2, NULL), (3, '')")
    assert psql(rf"\copy items TO 'items.out' {options}") == ["COPY 3"]
    assert Path("items.out").read_text() == written
    assert psql("TRUNCATE items", rf"\copy items FROM 'items.out' {options}")[-1] == "COPY 3"
    assert sql("SELECT * FROM items ORDER BY k") == [(1, 'a,"b"\tc\nd'), (2, None), (3, "")]


def test_copy_of_a_bad_file_names_the_place_and_loads_nothing(psql, keys):
    Path("items.csv").write_text("1,a\nx,b\n")
    assert has(psql(r"\copy items FROM 'items.csv' csv", fails=True), r".*line 2. column \"?k")
    assert keys() == []


def test_runs_a_script(psql):
    Path("script.sql").write_text(r"""
        BEGIN;
        COPY items (k, v) FROM stdin;
1	a;b
2	c
\.
        SAVEPOINT before; DELETE FROM items WHERE k = 1; ROLLBACK TO before;
        COMMIT;
        SELECT max(k) AS last FROM items \gset
        \set FETCH_COUNT 1
        SELECT v /* ; */ FROM items WHERE k <= :last ORDER BY k;
        SELECT k, v FROM items \gdesc
    """)
    assert psql(options=["-At", "-f", "script.sql"]) == [
        *["BEGIN", "COPY 2", "SAVEPOINT", "DELETE 1", "ROLLBACK", "COMMIT"],
        *["a;b", "c", "k|integer", "v|text"],
    ]


def test_script_in_a_single_transaction_keeps_nothing_after_an_error(psql, keys):
    script = f"{insert_items(3)};\nSELECT * FROM missing;"
    assert has(psql(options=["-1", "-f", "-"], input=script, fails=True), ".*:2: ERROR")
    assert keys() == []


@pytest.mark.barrow_only
def test_shows_tombstone_warnings(psql, sql):
    sql(JOBS)
    warning, detail, hint, *_ = psql("SELECT * FROM jobs")
    assert warning == f"WARNING: {JOBS_WARNING}"
    assert "row 1001" in detail and hint.startswith("HINT:")


def test_prompt_follows_the_transaction(terminal):
    for line, prompt in [("BEGIN;", "=*# "), ("SELECT 1/0;", "=!# "), ("ROLLBACK;", "=# ")]:
        terminal.sendline(line)
        terminal.expect_exact(prompt)


def test_ctrl_c_cancels(terminal, sql):
    sql(NUMBERS)
    terminal.sendline(" ".join(ENDLESS.split()) + ";")
    while terminal.expect([pexpect.TIMEOUT, "ERROR: +canceling statement"], timeout=0.5) == 0:
        terminal.sendintr()
    terminal.sendline("SELECT 6 * 7;")
    terminal.expect("42")


def test_tab_completes(terminal, sql):
    sql(ORDERS, "CREATE SCHEMA shop", "CREATE TABLE shop.invoices (k int PRIMARY KEY)")
    for typed, completed in [
        ("SELECT * FROM ord", "orders "),
        ("SELECT * FROM shop.inv", "shop.invoices "),
        (r"\dt ite", "items "),
        (r"\dn sho", "shop "),
        ("UPDATE orders SET pla", "placed_at "),
        ("SELECT * FROM orders WHERE reg", "region "),
        ("SET statement_t", "statement_timeout "),
    ]:
        terminal.send(f"{typed}\t")
        terminal.expect_exact(completed, timeout=20)
        terminal.sendcontrol("u")
