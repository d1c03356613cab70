"""Runs the suites in jdbc/, node/ and pgx/, each on the tables of samples.py."""

import pytest
from conftest import ON_BARROW
from samples import ENDLESS, JOBS, JOBS_WARNING, NUMBERS, ORDERS

pytestmark = pytest.mark.toolchains


@pytest.fixture(autouse=True)
def tables(sql, every_type, monkeypatch):
    sql(NUMBERS, ORDERS)
    monkeypatch.setenv("ENDLESS_QUERY", ENDLESS)
    if ON_BARROW:
        sql(JOBS)
        monkeypatch.setenv("JOBS_WARNING", JOBS_WARNING)


# The driver sends the JVM's time zone when it connects, and writes timestamps in it.
@pytest.mark.parametrize("zone", ["UTC", "America/New_York"])
def test_jdbc(run, tools, zone):
    classes = f"{tools}/jdbc:{tools}/jdbc/postgresql.jar"
    run("java", "-XX:TieredStopAtLevel=1", f"-Duser.timezone={zone}", "-cp", classes, "JdbcSuite")


def test_node_postgres(run, tools):
    run("node", "--test-reporter=spec", tools / "node/suite.mjs")


def test_pgx(run, tools):
    run(tools / "pgx/suite")
