"""Passwords, roles, TLS and server-side files: what is let in, and what is refused."""

import stat
from pathlib import Path

import pexpect
import psycopg
import pytest
from psycopg import errors
from samples import ITEMS, JOBS

pytestmark = pytest.mark.barrow_only

PASSWORDS = {"ada": "first-s3cret", "writer": "it's 2nd-s3cret", "reader": "thïrd-s3cret"}
ROLES = """CREATE ROLE ada PASSWORD 'first-s3cret' ADMIN;
    CREATE ROLE writer WITH PASSWORD 'it''s 2nd-s3cret' READ WRITE;
    CREATE ROLE reader PASSWORD 'thïrd-s3cret' READ ONLY"""
READS = ["SELECT * FROM items", "EXPLAIN SELECT * FROM items", "SET null_writes = 'skip'"]
WRITES = [
    "INSERT INTO items VALUES (2, 'b')",
    "UPDATE items SET v = 'c' WHERE v = 'b' RETURNING k",
    "BEGIN BATCH INSERT INTO items (k) VALUES (3); APPLY BATCH",
    "BEGIN READ WRITE; DELETE FROM items WHERE k = 2; COMMIT",
    "CREATE TABLE others (k int PRIMARY KEY)",
    "TRUNCATE items",
    "ALTER TABLE items ADD extra int",
    "DROP TABLE items",
]
FOR_ADMINS = [
    "SELECT * FROM system.tombstones",
    "SELECT k FROM items WHERE EXISTS (SELECT 1 FROM system.tombstones)",
    "UNDELETE FROM items",
    "PURGE TABLE items",
    "CREATE ROLE guest PASSWORD 'fourth-s3cret' READ ONLY",
    "ALTER ROLE ada PASSWORD 'first-s3cret'",
    "ALTER ROLE writer ADMIN",
    "DROP ROLE reader",
]


def connect(server, user="ada", **options):
    options = {"password": PASSWORDS.get(user), "autocommit": True, **options}
    return psycopg.connect(server.url, user=user, **options)


def execute(server, statement, user="ada", **options):
    with connect(server, user, **options) as connection:
        cursor = connection.execute(statement)
        return cursor.fetchall() if cursor.description else None


def refusal(server, user, password):
    with pytest.raises(psycopg.OperationalError) as refused:
        connect(server, user, password=password)
    return str(refused.value)


@pytest.fixture
def locked(barrow):
    execute(barrow, f"{ITEMS}; INSERT INTO items VALUES (1, 'a')")
    execute(barrow, ROLES)
    return barrow


def test_any_name_is_an_admin_until_the_first_password(barrow):
    execute(barrow, "CREATE USER ada WITH LOGIN SUPERUSER PASSWORD 'first-s3cret'", "anyone")
    assert "no password supplied" in refusal(barrow, "anyone", None)
    assert execute(barrow, "SELECT current_user", require_auth="scram-sha-256") == [("ada",)]


def test_the_first_password_must_be_an_admins(barrow):
    with pytest.raises(psycopg.DatabaseError, match="(?i)admin"):
        execute(barrow, "CREATE ROLE writer PASSWORD 'a' READ WRITE")
    assert execute(barrow, "SELECT 1", "anyone") == [(1,)]


def test_a_wrong_password_and_an_unknown_role_look_alike(locked):
    wrong = refusal(locked, "ada", PASSWORDS["writer"])
    assert "password authentication failed" in wrong
    assert refusal(locked, "bob", PASSWORDS["writer"]) == wrong.replace("ada", "bob")


def test_roles_outlive_a_restart_and_run_needs_none(serve, run, executable):
    for statement in (ROLES, ITEMS):
        run(executable, "run", "--data", "barrow-data", "-c", statement)
    with serve() as server:
        assert "no password supplied" in refusal(server, "ada", None)
        assert execute(server, "SELECT * FROM items", "reader") == []


@pytest.mark.parametrize(
    ("user", "allowed", "refused"),
    [
        ("reader", READS, WRITES + FOR_ADMINS),
        ("writer", READS + WRITES, FOR_ADMINS),
        ("ada", READS + FOR_ADMINS, []),
    ],
)
def test_each_level_has_its_rights(locked, subtests, user, allowed, refused):
    for statement in refused:
        with subtests.test(statement), pytest.raises(errors.InsufficientPrivilege):
            execute(locked, statement, user)
    assert execute(locked, "SELECT * FROM items") == [(1, "a")]
    for statement in allowed:
        execute(locked, statement, user)


def test_a_reader_copies_out_but_not_in(locked):
    with connect(locked, "reader") as connection:
        with connection.cursor().copy("COPY items TO STDOUT") as copy:
            assert list(copy.rows()) == [("1", "a")]
        with (
            pytest.raises(errors.InsufficientPrivilege),
            connection.cursor().copy("COPY items FROM STDIN") as copy,
        ):
            copy.write_row((2, "b"))


@pytest.mark.parametrize("change", ["ALTER ROLE writer READ ONLY", "DROP ROLE writer"])
def test_an_open_connection_loses_its_rights(locked, change):
    with connect(locked, "writer") as connection:
        connection.execute("INSERT INTO items (k) VALUES (%s)", [2], prepare=True)
        execute(locked, change)
        with pytest.raises(psycopg.DatabaseError):
            connection.execute("INSERT INTO items (k) VALUES (%s)", [3], prepare=True)
    assert execute(locked, "SELECT k FROM items") == [(1,), (2,)]


@pytest.mark.parametrize("change", ["ALTER ROLE ada READ WRITE", "DROP ROLE ada"])
def test_the_last_admin_stays(locked, change):
    with pytest.raises(psycopg.DatabaseError, match="(?i)admin"):
        execute(locked, change)
    assert "no password supplied" in refusal(locked, "ada", None)


def test_only_an_admin_is_told_a_deleted_key(locked):
    execute(locked, f"{JOBS}; DELETE FROM jobs WHERE queue = 'mail' AND id = 1002")
    for user, is_told in [("ada", True), ("reader", False)]:
        with pytest.raises(errors.ProgramLimitExceeded) as failure:
            execute(locked, "SET tombstone_failure_threshold = 9; SELECT * FROM jobs", user)
        assert ("mail" in str(failure.value)) == is_told


def test_psql_lists_roles_and_changes_a_password(locked, psql_path):
    with pexpect.spawn(psql_path, ["--pset=pager=off", locked.url]) as terminal:
        for prompt, answer in [
            ("Password for user", PASSWORDS["ada"]),
            ("=# ", r"\du"),
            (r"(?s)ada +\| Superuser.*reader +\|.*=# ", r"\password reader"),
            ("new password", "new-s3cret"),
            ("again", "new-s3cret"),
            ("=# ", r"\q"),
        ]:
            terminal.expect(prompt)
            terminal.sendline(answer)
    assert "authentication failed" in refusal(locked, "reader", PASSWORDS["reader"])
    execute(locked, "ALTER ROLE reader PASSWORD 'own-s3cret'", "reader", password="new-s3cret")
    assert execute(locked, "SELECT 1", "reader", password="own-s3cret") == [(1,)]


def test_passwords_keys_and_values_stay_out_of_logs_and_statistics(locked):
    refusal(locked, "ada", "wrong-s3cret")
    execute(locked, "ALTER ROLE reader PASSWORD $$new-s3cret$$")
    for mistake in [
        "CREATE ROLE ada PASSWORD 'again-s3cret'",
        "CREATE ROLE bob PASSWORD 'typo-s3cret' ADMINN",
        'CREATE ROLE bob PASSWORD "quoted-s3cret"',
        "INSERT INTO items VALUES ('key-s3cret', 'value-s3cret')",
    ]:
        with pytest.raises(psycopg.DatabaseError):
            execute(locked, mistake)
    execute(locked, JOBS.replace("mail", "key-s3cret") + "; SELECT * FROM jobs")
    statistics, log = (
        execute(locked, "SELECT * FROM system.statement_stats"),
        locked.log.read_text(),
    )
    assert "jobs" in str(statistics) and "tombstones in public.jobs" in log
    assert "s3cret" not in str(statistics) + log


def test_data_is_private_and_holds_no_password(locked):
    paths = [Path("barrow-data"), *Path("barrow-data").rglob("*")]
    assert [path for path in paths if path.stat().st_mode & (stat.S_IRWXG | stat.S_IRWXO)] == []
    assert [path for path in paths if path.is_file() and b"s3cret" in path.read_bytes()] == []


def test_one_process_writes_to_a_directory(barrow, run, executable):
    assert "barrow-data" in run(executable, "run", "--data", "barrow-data", "-c", ITEMS, fails=True)


def test_tls(serve, tls_options):
    verified = {"sslmode": "verify-full", "sslrootcert": "ca.pem", "hostaddr": "127.0.0.1"}
    with serve(*tls_options) as server:
        execute(server, ROLES)
        for options in [{}, {**verified, "host": "localhost"}]:
            with connect(server, **options) as connection:
                assert connection.pgconn.ssl_in_use
                # It opens a second TLS connection, and fails unless that is closed in good order.
                connection.cancel_safe()
                query = "SELECT repeat('x', 1000) FROM generate_series(1, 5000)"
                assert connection.execute(query).fetchall() == [("x" * 1000,)] * 5000
        with pytest.raises(psycopg.OperationalError, match="does not match host name"):
            connect(server, **verified)


def test_without_a_certificate_tls_is_declined(barrow):
    with pytest.raises(psycopg.OperationalError, match="does not support SSL"):
        connect(barrow, sslmode="require")


def test_another_address_needs_passwords_and_tls(run, executable, tls_options):
    def refusal(*options):
        return run(executable, "serve", "--listen", "0.0.0.0:0", *options, fails=True, timeout=20)

    advice = refusal(*tls_options)
    assert "barrow run" in advice and "CREATE ROLE" in advice
    run(executable, "run", "--data", "barrow-data", "-c", ROLES)
    assert "--tls-cert" in refusal()


@pytest.fixture
def shared(tmp_path):
    """A directory to offer with --files, whose links lead out of it."""
    for name in ("shared", "shared-not"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "in.csv").write_text(f"1,{name}\n")
    (tmp_path / "shared/file.csv").symlink_to("../shared-not/in.csv")
    (tmp_path / "shared/dangling.csv").symlink_to("../shared-not/new.csv")
    (tmp_path / "shared/directory").symlink_to("../shared-not")
    return tmp_path / "shared"


def check_out_of_reach(server, path):
    for statement in ["COPY items FROM", "COPY items TO", "BACKUP TO"]:
        with pytest.raises(errors.InsufficientPrivilege):
            execute(server, f"{statement} '{path}'")
    for statement in [
        f"COPY (SELECT 1) TO '{path}' STORED AS CSV",
        f"EXPLAIN ANALYZE COPY (SELECT 1) TO '{path}'",
        f"CREATE EXTERNAL TABLE outside STORED AS CSV LOCATION '{path}'",
        f"SELECT * FROM '{path}'",
        f"SELECT * FROM read_csv('{path}')",
    ]:
        with pytest.raises(psycopg.DatabaseError):
            execute(server, statement)


def test_no_file_can_be_named_by_default(barrow, shared):
    execute(barrow, ITEMS)
    check_out_of_reach(barrow, shared / "in.csv")
    assert (shared / "in.csv").read_text() == "1,shared\n"


def test_files_can_be_named_only_under_the_prefix(serve, shared, subtests):
    outside = shared.with_name("shared-not")
    with serve("--files", shared) as server:
        execute(server, ITEMS)
        execute(server, f"COPY items FROM '{shared}/in.csv' (FORMAT csv)")
        execute(server, f"COPY items TO '{shared}/out.csv' (FORMAT csv)")
        assert (shared / "out.csv").read_text() == "1,shared\n"
        ways_out = ["../shared-not/in.csv", "file.csv", "dangling.csv", "directory/new/deeper"]
        for path in [outside / "in.csv", *ways_out, *(shared / way for way in ways_out)]:
            with subtests.test(str(path)):
                check_out_of_reach(server, path)
    assert [path.read_text() for path in outside.iterdir()] == ["1,shared-not\n"]


def test_files_under_the_prefix_still_need_the_right_role(serve, shared):
    with serve("--files", shared) as server:
        execute(server, f"{ITEMS}; {ROLES}")
        for user, statement in [("reader", "COPY items TO 'new'"), ("writer", "BACKUP TO 'new'")]:
            with pytest.raises(errors.InsufficientPrivilege):
                execute(server, statement, user)
        assert not (shared / "new").exists()
        execute(server, "BACKUP TO 'new'")
        assert any((shared / "new").iterdir())


def test_the_prefix_cannot_hold_the_data(run, executable, tmp_path):
    command = [executable, "serve", "--listen", "127.0.0.1:0", "--files", tmp_path]
    assert "data directory" in run(*command, fails=True, timeout=20)
