from pathlib import Path

import pytest

pytestmark = pytest.mark.toolchains

INCREMENT = "UPDATE accounts SET balance = balance + 1 WHERE id = 1;"
TRANSFER = r"""\set amount random(1, 100)
    BEGIN;
    UPDATE accounts SET balance = balance - :amount WHERE id = 2;
    UPDATE accounts SET balance = balance + :amount + 1 WHERE id = 3;
    END;"""
READ_THEN_WRITE = r"""BEGIN;
    SELECT balance FROM accounts WHERE id = 1 FOR UPDATE \gset
    UPDATE accounts SET balance = :balance + 1 WHERE id = 1;
    END;"""
PIPELINE = f"\\startpipeline\n{INCREMENT}\nSELECT 1;\n\\endpipeline"


@pytest.mark.parametrize(
    ("protocol", "script"),
    [
        pytest.param("simple", INCREMENT, id="increment"),
        pytest.param("prepared", INCREMENT, id="prepared increment"),
        pytest.param("extended", TRANSFER, id="transfer"),
        pytest.param("prepared", READ_THEN_WRITE, id="read then write"),
        pytest.param("prepared", PIPELINE, id="pipeline"),
    ],
)
def test_32_clients_lose_no_update(tools, run, sql, protocol, script):
    sql("CREATE TABLE accounts (id int PRIMARY KEY, balance bigint)")
    sql("INSERT INTO accounts VALUES (1, 0), (2, 0), (3, 0)")
    Path("script.sql").write_text(script)
    options = ["--no-vacuum", "--client=32", "--transactions=10", f"--protocol={protocol}"]
    output = run(tools / "postgresql-18/bin/pgbench", *options, "--file=script.sql")
    assert "actually processed: 320/320" in output
    assert sql("SELECT sum(balance) FROM accounts") == [(320,)]
