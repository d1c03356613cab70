"""Sends the same messages to Barrow and to PostgreSQL, and expects the same replies."""

import struct

import pytest
from messages import (
    BINARY,
    COPY_DONE,
    COPY_FAIL,
    FLUSH,
    INT4,
    SYNC,
    TERMINATE,
    TEXT,
    bind,
    close_portal,
    close_statement,
    copy_data,
    describe_portal,
    describe_statement,
    execute,
    extended,
    fields,
    message,
    parse,
    query,
    replies,
    startup,
)
from samples import ITEMS, insert_items

pytestmark = [pytest.mark.toolchains, pytest.mark.barrow_only]

# A string in a conversation is a simple query. Each starts with the keys 1 to 4 in `items`.
ALL = "SELECT * FROM items ORDER BY k"
ONE = "SELECT v FROM items WHERE k = $1"
INSERT = "INSERT INTO items VALUES ($1, $2)"
ADD_7, ADD_8, ADD_9 = (f"INSERT INTO items VALUES ({k}, 'new')" for k in (7, 8, 9))
FAIL = "SELECT 1 / (k - k) FROM items"
DECLARE = f"DECLARE c CURSOR FOR {ALL}"
COPY_IN = "COPY items FROM STDIN"
EMPTY = ["", " ", ";", " ; ; ", "-- ping", "/* a /* b */ */"]
SEVEN = struct.pack("!i", 7)
BINARY_HEADER = b"PGCOPY\n\xff\r\n\0" + bytes(8)
COPY_STREAMS = {
    "text": "7\té\\t\\\\\r\n8\t\\N\r\n\\.\r\n".encode(),
    "csv": '7,"é ""\n,"\n8,\n9,""'.encode(),
    "binary": BINARY_HEADER + fields(SEVEN, "é".encode()) + fields(bytes(4), None) + b"\xff\xff",
}


def each_synced(*messages):
    return [part for one in messages for part in (one, SYNC)]


SIMPLE = {
    "tags": [ADD_7, "UPDATE items SET v = 'x' WHERE k < 3", "DELETE FROM items WHERE k > 3"],
    "tags of definitions": [
        "CREATE SCHEMA shop; CREATE TABLE shop.t (k int PRIMARY KEY)",
        *[
            "ALTER TABLE shop.t ADD v int",
            "TRUNCATE shop.t",
            "DROP TABLE shop.t",
            "DROP SCHEMA shop",
        ],
    ],
    "returning": [f"{ADD_7} RETURNING k", "DELETE FROM items WHERE k = 99 RETURNING *"],
    "names and types of columns": [
        "SELECT count(*), max(k), sum(k), min(v) FROM items",
        "SELECT 1, 'a', true AS yes, NULL, k + 1, k::text, upper(v) FROM items WHERE k = 1",
    ],
    "empty": [*EMPTY, f";{ADD_7};;"],
    "errors": ["SELEC", "SELECT * FROM missing", "SELECT missing FROM items", "SELECT $1", ITEMS],
    "invalid UTF-8": [message("Q", b"SELECT '\xff'\0")],
    "an error undoes the string": [f"{ADD_7}; {FAIL}; {ADD_8}"],
    "a syntax error runs none of it": [f"{ADD_7}; COMMIT; SELEC"],
    "commit within a string": [f"{ADD_7}; COMMIT; {ADD_8}; {FAIL}"],
    "rollback within a string": [f"{ADD_7}; ROLLBACK; {ADD_8}"],
    "begin takes in the string so far": [f"{ADD_7}; BEGIN; {ADD_8}", "ROLLBACK"],
    "an error skips the commit": [f"BEGIN; {ADD_7}; {FAIL}; COMMIT", ALL, "ROLLBACK"],
    "delete then insert": ["DELETE FROM items WHERE k = 1; INSERT INTO items VALUES (1, 'again')"],
}
TRANSACTIONS = {
    "spellings": ["START TRANSACTION", ADD_7, "END", "BEGIN WORK", ADD_8, "ABORT"],
    "out of place": ["COMMIT", "ROLLBACK", "BEGIN", "BEGIN", "COMMIT"],
    "savepoints out of place": [
        "SAVEPOINT a",
        "RELEASE a",
        "ROLLBACK TO a",
        "SELECT 1; SAVEPOINT a",
    ],
    "aborted": ["BEGIN", ADD_7, FAIL, ALL, "", "SELEC", "SAVEPOINT a", "BEGIN", "COMMIT"],
    "aborted by a syntax error": ["BEGIN", ADD_7, "SELEC", "COMMIT"],
    "aborted, extended": [
        *["BEGIN", parse(ALL, "s"), bind(statement="s", portal="p"), SYNC, FAIL],
        *each_synced(parse(ALL), bind(statement="s"), describe_statement("s"), execute("p")),
        *each_synced(close_statement("s"), extended("ROLLBACK")),
    ],
    "savepoints": [
        *["BEGIN", ADD_7, "SAVEPOINT a", ADD_8, "SAVEPOINT b", FAIL, "RELEASE b", "ROLLBACK TO a"],
        *["ROLLBACK TO b", "ROLLBACK TO SAVEPOINT a", ADD_9, "RELEASE a", "COMMIT"],
    ],
    "savepoints of one name": [
        *["BEGIN", "SAVEPOINT a", ADD_7, "SAVEPOINT a", ADD_8, "ROLLBACK TO a", ALL],
        *["RELEASE a", "ROLLBACK TO a", "COMMIT"],
    ],
    "read only": [
        *["BEGIN READ ONLY", ALL, ADD_7, "ROLLBACK"],
        *["BEGIN", "SET TRANSACTION READ ONLY", "TRUNCATE items", "ROLLBACK"],
        *["SET SESSION CHARACTERISTICS AS TRANSACTION READ ONLY", ADD_8],
        f"BEGIN READ WRITE; {ADD_9}; COMMIT",
    ],
    "chains": ["BEGIN", ADD_7, "COMMIT AND CHAIN", ADD_8, "ROLLBACK AND CHAIN", "COMMIT"],
    "left open": ["BEGIN", ADD_7],
    "settings roll back": [
        *["BEGIN", "SET application_name = 'a'", "SAVEPOINT s", "SET application_name = 'b'"],
        *["ROLLBACK TO s", "ROLLBACK", "SHOW application_name"],
    ],
    "local settings": [
        *["SET LOCAL statement_timeout = '9s'", "BEGIN", "SET LOCAL statement_timeout = 60000"],
        *["SHOW statement_timeout", "COMMIT", "SHOW statement_timeout"],
    ],
    "probes": ["SHOW TRANSACTION ISOLATION LEVEL", "SHOW missing", "SET statement_timeout = 'x'"],
}
EXTENDED = {
    "describe": [
        *[parse(ONE), describe_statement(), bind(b"1"), describe_portal(), execute()],
        *[
            parse(INSERT),
            describe_statement(),
            bind(b"7", None),
            describe_portal(),
            execute(),
            SYNC,
        ],
    ],
    "formats": [
        *[parse(INSERT, types=(INT4, 0)), bind(SEVEN, b"a", formats=(BINARY, TEXT)), execute()],
        *[parse(ALL), bind(results=(BINARY,)), describe_portal(), execute()],
        *[bind(results=(TEXT, BINARY)), describe_portal(), execute(), SYNC],
    ],
    "empty": each_synced(*(extended(text) + describe_statement() for text in EMPTY)),
    "sync and flush alone": [SYNC, FLUSH, SYNC],
    "errors in parse": each_synced(
        *map(extended, ["SELEC", "SELECT * FROM missing", f"{ALL}; {ALL}"])
    ),
    "errors in bind": [
        parse(ONE, "s"),
        *each_synced(bind(statement="s"), bind(b"1", b"2", statement="s")),
        *each_synced(bind(b"x", statement="s"), bind(b"3000000000", statement="s")),
        *each_synced(bind(SEVEN + b"\0", statement="s", formats=(BINARY,))),
        *each_synced(bind(b"1", statement="s", formats=(TEXT, TEXT))),
        *each_synced(bind(b"1", statement="s", results=(TEXT, TEXT))),
        *each_synced(extended(INSERT, b"7", b"\xff")),
    ],
    "missing names": each_synced(
        *[bind(statement="s"), describe_statement("s"), describe_portal("p"), execute("p")],
        *[bind(), execute(), close_statement("s"), close_portal("p")],
    ),
    "names in use": each_synced(
        parse(ALL, "s"), parse(ALL, "s"), bind(statement="s", portal="p") * 2
    ),
    "closing": each_synced(
        parse(ALL, "s") + bind(statement="s", portal="p") + close_portal("p") + execute("p"),
        close_statement("s") + bind(statement="s"),
    ),
    "a simple query drops the unnamed statement": [parse(ALL), SYNC, "SELECT 1", bind(), SYNC],
    "a pipeline sees its own writes": [extended(ADD_7), extended(ALL), SYNC],
    "a pipeline fails whole": [
        *[extended(INSERT, k, b"a") for k in (b"7", None, b"9")],
        *[ADD_8, SYNC],
    ],
    "each sync commits": each_synced(extended(ADD_7), extended(FAIL), extended(ADD_9)),
    "commit within a pipeline": [*map(extended, ["BEGIN", ADD_7, "COMMIT", ADD_8, FAIL]), SYNC],
    "begin within a pipeline": [extended(ADD_7), extended("BEGIN"), SYNC, "ROLLBACK"],
    "a simple query ends a pipeline": [extended(ADD_7), ADD_8],
    "a pipeline with no sync": [extended(ADD_7), FLUSH],
    "a write runs once": [extended("UPDATE items SET v = v || '!' WHERE k = 1"), execute(), SYNC],
    "a changed table": [
        *[parse(ALL, "all"), parse(ONE, "one"), SYNC, "ALTER TABLE items ADD extra int"],
        *each_synced(bind(b"1", statement="one") + execute(), bind(statement="all") + execute()),
    ],
    "deallocate": [
        *["BEGIN", parse(ALL, "a"), parse(ALL, "b"), SYNC, ADD_7, "DEALLOCATE a", parse(ALL, "a")],
        *[SYNC, "DEALLOCATE PREPARE ALL", "COMMIT", bind(statement="b"), SYNC, "DEALLOCATE b"],
    ],
    "discard": [
        *[parse(ALL, "s"), SYNC, "SET application_name = 'a'", "BEGIN", "DISCARD ALL", "ROLLBACK"],
        *["DISCARD ALL", bind(statement="s"), SYNC, "DISCARD PLANS", "DISCARD TEMP"],
    ],
    "pool reset": ["SET application_name = 'a'", "CLOSE ALL; UNLISTEN *; RESET ALL"],
    "unknown message": [message("?")],
}
PORTALS = {
    "pages": [parse(ALL), bind(), *[execute(rows_max=3)] * 3, SYNC],
    "pages that end with the rows": [parse(ALL), bind(), *[execute(rows_max=2)] * 3, SYNC],
    "pages of returning": [
        *[parse("INSERT INTO items VALUES (7, 'a'), (8, 'b') RETURNING k"), bind()],
        *[execute(rows_max=1), SYNC],
    ],
    "sync ends a portal": [parse(ALL), bind(portal="p"), *each_synced(*[execute("p", 1)] * 2)],
    "a transaction keeps a portal": [
        *["BEGIN", parse(ALL), bind(portal="p"), bind(portal="q"), execute("p", 1), SYNC],
        *["DELETE FROM items WHERE k = 3", execute("q", 1), execute("p"), execute("q", 2), SYNC],
        *["COMMIT", execute("q"), SYNC],
    ],
    "fetch and move": [
        *["BEGIN", DECLARE, "FETCH c", "MOVE 1 IN c", "FETCH FORWARD 1 FROM c", "FETCH ALL c"],
        *["FETCH NEXT FROM c", "MOVE ALL c", "CLOSE c", "FETCH c", "ROLLBACK"],
    ],
    "cursors out of place": [DECLARE, "CLOSE c", "BEGIN", DECLARE, DECLARE, "ROLLBACK", "FETCH c"],
    "a cursor ignores later writes": ["BEGIN", ADD_7, DECLARE, ADD_8, "FETCH ALL c", "COMMIT"],
    "a cursor within a string": [f"{DECLARE}; FETCH 2 c", "FETCH c"],
    "cursors and savepoints": [
        *["BEGIN", DECLARE, "SAVEPOINT s", f"DECLARE d CURSOR FOR {ALL}", "FETCH c"],
        *["ROLLBACK TO s", "FETCH c", "FETCH d", "ROLLBACK"],
    ],
    "held cursors": [
        *[f"DECLARE c CURSOR WITH HOLD FOR {ALL}", ADD_7, "BEGIN", "FETCH c"],
        *[f"DECLARE d CURSOR WITH HOLD FOR {ALL}", "ROLLBACK", "FETCH ALL c", "FETCH d"],
    ],
    "binary cursor": ["BEGIN", f"DECLARE c BINARY CURSOR FOR {ALL}", "FETCH c", "COMMIT"],
    "cursors are portals": [
        *["BEGIN", extended(f"DECLARE c CURSOR FOR {ONE}", b"2"), describe_portal("c")],
        *[execute("c"), parse(ALL), bind(portal="p"), SYNC, "MOVE FORWARD 1 p"],
        *[parse("FETCH 2 p"), describe_statement(), bind(results=(BINARY,)), execute(), SYNC],
        *["CLOSE p", "COMMIT"],
    ],
}
COPIES = {
    **{
        f"{name} out": [f"COPY {source} TO STDOUT (FORMAT {name})" for source in sources]
        for name in COPY_STREAMS
        for sources in [["items", "items (v)", "(SELECT k FROM items WHERE k < 0)"]]
    },
    "out with a header": ["COPY items TO STDOUT CSV HEADER"],
    "out, extended": [extended("COPY items TO STDOUT"), SYNC],
    "out fails": [f"COPY ({FAIL}) TO STDOUT", "COPY missing TO STDOUT"],
    **{
        f"{name} cut at every byte": [
            part
            for cut in range(len(data) + 1)
            for part in [
                f"BEGIN; {COPY_IN} (FORMAT {name})",
                copy_data(data[:cut]) + copy_data(data[cut:]) + COPY_DONE,
                f"{ALL}; ROLLBACK",
            ]
        ]
        for name, data in COPY_STREAMS.items()
    },
    "no data": [COPY_IN, COPY_DONE],
    "fail": [COPY_IN, copy_data(b"7\ta\n"), COPY_FAIL],
    "fail in a transaction": ["BEGIN", ADD_8, COPY_IN, COPY_FAIL, "COMMIT"],
    "bad value": [COPY_IN, copy_data(b"7\ta\nx\tb\n"), copy_data(b"9\tc\n"), COPY_DONE],
    "bad binary": [
        part
        for data in [b"7\ta\n" * 9, BINARY_HEADER + fields(SEVEN), COPY_STREAMS["binary"][:-14]]
        for part in [f"{COPY_IN} BINARY", copy_data(data), COPY_DONE]
    ],
    "within a string": [f"{ADD_8}; {COPY_IN}; {FAIL}", copy_data(b"7\ta\n"), COPY_DONE],
    "extended": [extended(COPY_IN), SYNC, copy_data(b"7\ta\n"), FLUSH, COPY_DONE, SYNC],
    "extended fail": [extended(COPY_IN), SYNC, copy_data(b"7\ta\n"), COPY_FAIL, SYNC],
    "stray data": [copy_data(b"7\ta\n"), COPY_DONE, COPY_FAIL, "SELECT 1"],
}
CONVERSATIONS = {
    f"{group}: {name}": parts
    for group, conversations in {
        "simple": SIMPLE,
        "transaction": TRANSACTIONS,
        "extended": EXTENDED,
        "portal": PORTALS,
        "copy": COPIES,
    }.items()
    for name, parts in conversations.items()
}


def converse(server, parts):
    """The replies after the greeting, less notices such as COPY's count of tombstones."""
    sent = b"".join(query(part) if isinstance(part, str) else part for part in parts)
    found = replies(server, startup() + sent + TERMINATE)
    return [reply for reply in found[found.index("Z b'I'") + 1 :] if reply != "N NOTICE 00000"]


@pytest.mark.parametrize("name", CONVERSATIONS)
def test_same_replies_and_same_rows_left(barrow, postgres, name):
    def outcome(server):
        converse(server, [ITEMS, insert_items(4)])
        return converse(server, CONVERSATIONS[name]) + converse(server, [ALL])

    assert outcome(barrow) == outcome(postgres)


@pytest.mark.parametrize(
    "greeting",
    [
        pytest.param(startup(application_name="shop", DateStyle="ISO"), id="settings"),
        pytest.param(startup(options="-c application_name=a\\ b"), id="options"),
        pytest.param(startup(missing="1"), id="unknown setting"),
        pytest.param(startup(3 << 16 | 2), id="protocol 3.2"),
        pytest.param(startup(**{"_pq_.unknown": "1"}), id="protocol extension"),
        pytest.param(startup(4 << 16), id="protocol 4"),
    ],
)
def test_same_greeting(barrow, postgres, greeting):
    def outcome(server):
        found = replies(server, greeting)
        # The order of settings is free, and two values are the server's own.
        settings = {reply for reply in found if reply.startswith("S ")}
        shared = {s for s in settings if "server_version" not in s and "DateStyle" not in s}
        return [reply for reply in found if reply not in settings], shared

    assert outcome(barrow) == outcome(postgres)
