"""Runs the examples of docs/clients.md, on an open server and on one with a password and TLS."""

import re
import sys
from pathlib import Path

import pytest
from samples import JOBS, JOBS_WARNING

pytestmark = pytest.mark.barrow_only

HERE = Path(__file__).parent
PAGE = (HERE / "../../docs/clients.md").read_text()
ADDRESS = "127.0.0.1:5442/barrow"
SECURE_ADDRESS = re.search(r"postgresql://(HOST.*)", PAGE)[1]
EXAMPLES = [
    pytest.param(
        language,
        code,
        id=title,
        marks=[] if language in ("sh", "python") else pytest.mark.toolchains,
    )
    for title, language, code in re.findall(r"## (.*)\n\n```(\w+)\n([^`]*)```", PAGE)
]


@pytest.fixture
def run_example(language, code, run, executable, tools, tmp_path):
    run(executable, "run", "--data", "barrow-data", "-c", JOBS)
    (tmp_path / "node_modules").symlink_to(tools / "node/node_modules")
    suffix, *command = {
        "sh": ["sh", "bash"],
        "python": ["py", sys.executable],
        "java": ["java", "java", "-XX:TieredStopAtLevel=1", "-cp", tools / "jdbc/postgresql.jar"],
        "js": ["mjs", "node"],
        "go": ["go", "go", "run", "-C", HERE / "pgx"],
    }[language]

    def run_example(address):
        assert ADDRESS in code
        source = tmp_path / f"example.{suffix}"
        source.write_text(code.replace(ADDRESS, address))
        output = run(*command, source)
        assert "1002" in output and "send" in output
        assert ("('row', 1001)" if "last_statement" in code else JOBS_WARNING) in output

    return run_example


@pytest.mark.parametrize(("language", "code"), EXAMPLES)
def test_with_no_settings(serve, run_example, monkeypatch):
    # node-postgres takes its default user name from here, and has no other.
    monkeypatch.setenv("USER", "anyone")
    with serve() as server:
        run_example(ADDRESS.replace("5442", str(server.port)))


@pytest.mark.parametrize(("language", "code"), EXAMPLES)
def test_with_a_password_and_tls(serve, run_example, run, executable, tls_options, tmp_path):
    run(executable, "run", "--data", "barrow-data", "-c", "CREATE ROLE ada PASSWORD 'SECRET' ADMIN")
    with serve(*tls_options) as server:
        address = SECURE_ADDRESS.replace("HOST:5442", f"localhost:{server.port}")
        run_example(address.replace("ca.pem", str(tmp_path / "ca.pem")))
