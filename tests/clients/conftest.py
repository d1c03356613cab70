"""Gives each test an empty database, which the PG* variables name, so clients need no settings."""

import os
import shutil
import subprocess
from pathlib import Path

import psycopg
import pytest
import samples
import servers
import trustme

ON_BARROW = os.environ.get("AGAINST", "barrow") != "postgres"


def pytest_runtest_setup(item):
    if not ON_BARROW and item.get_closest_marker("barrow_only"):
        pytest.skip("PostgreSQL has no such thing")


@pytest.fixture(autouse=True)
def plain_environment(monkeypatch, tmp_path):
    """Keeps the user's own servers, passwords and psqlrc out of it."""
    for name in [name for name in os.environ if name.startswith(("PG", "PSQL"))]:
        monkeypatch.delenv(name)
    for name in ("PSQLRC", "PSQL_HISTORY", "PGPASSFILE"):
        monkeypatch.setenv(name, str(tmp_path / name))
    monkeypatch.setenv("LC_ALL", "C.UTF-8")
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="session")
def executable():
    return Path(os.environ["BARROW"])


@pytest.fixture(scope="session")
def tools():
    """Where `install` has put the clients."""
    return Path(os.environ["CLIENT_TOOLS"])


@pytest.fixture(scope="session")
def running_postgres(tools, tmp_path_factory):
    directory = tmp_path_factory.mktemp("postgres")
    with servers.postgres(tools / "postgresql-15/bin", directory, "fsync=off") as server:
        yield server


@pytest.fixture
def postgres(running_postgres):
    with psycopg.connect(running_postgres.url) as connection:
        connection.execute("DROP SCHEMA IF EXISTS public, shop CASCADE; CREATE SCHEMA public")
    return running_postgres


@pytest.fixture
def serve(executable, tmp_path):
    """Starts Barrow with the given options, for a `with` block."""
    return lambda *options: servers.barrow(executable, tmp_path, *options)


@pytest.fixture
def barrow(serve):
    with serve() as server:
        yield server
    assert "panicked" not in server.log.read_text()


@pytest.fixture
def server(request, monkeypatch):
    server = request.getfixturevalue("barrow" if ON_BARROW else "postgres")
    for name, value in server.environment.items():
        monkeypatch.setenv(name, value)
    return server


@pytest.fixture
def sql(server):
    """Runs statements on a connection of its own, and returns the rows of the last, if any."""
    with psycopg.connect(autocommit=True, prepare_threshold=None) as connection:

        def run(*statements):
            for statement in statements:
                cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else None

        run(samples.ITEMS)
        yield run


@pytest.fixture
def keys(sql):
    """The keys that have been committed to `items`."""
    return lambda: [k for (k,) in sql("SELECT k FROM items ORDER BY k")]


@pytest.fixture
def every_type(sql):
    sql(samples.every_type(ON_BARROW))


@pytest.fixture(
    params=[
        "PATH",
        pytest.param("postgresql-15", marks=pytest.mark.toolchains),
        pytest.param("postgresql-18", marks=pytest.mark.toolchains),
    ]
)
def psql_path(request, tools):
    return shutil.which("psql") if request.param == "PATH" else f"{tools}/{request.param}/bin/psql"


@pytest.fixture(scope="session")
def run():
    """Runs a program, checks whether it fails, and returns all that it printed."""

    def run(*command, fails=False, **options):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, **options}
        done = subprocess.run(command, check=False, encoding="utf-8", **options)
        assert (done.returncode != 0) == fails, done.stdout
        return done.stdout

    return run


@pytest.fixture
def tls_options(tmp_path):
    """For `serve`: a certificate for localhost, signed by the authority in ca.pem."""
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    certificate = authority.issue_cert("localhost")
    certificate.cert_chain_pems[0].write_to_path(tmp_path / "cert.pem")
    certificate.private_key_pem.write_to_path(tmp_path / "key.pem")
    return ["--tls-cert", tmp_path / "cert.pem", "--tls-key", tmp_path / "key.pem"]
