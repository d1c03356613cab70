"""One client of the soak: its random statements, and the rows that they must leave."""

import math
import random
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import psycopg

COLUMNS = "(p int, c bigint, v bigint, pad text, PRIMARY KEY (p, c))"
RETENTION = "gc_grace_seconds = 10 AND purge_deadline_seconds = 20"
SCHEMA = [
    f"CREATE TABLE events {COLUMNS} WITH {RETENTION}",
    f"CREATE TABLE jobs {COLUMNS} WITH {RETENTION}",
    (
        "CREATE MATERIALIZED VIEW events_by_v AS SELECT * FROM events"
        " WHERE v IS NOT NULL AND p IS NOT NULL AND c IS NOT NULL PRIMARY KEY (v, p, c)"
    ),
]
PARTITIONS = 30
ROWS_IN_PARTITION = 400
JOBS_WAITING = 500

Connection = psycopg.Connection[tuple[Any, ...]]


@dataclass(frozen=True)
class Row:
    v: int
    pad: str | None
    # The server read its clock at some point while the statement ran.
    expires_from: float = math.inf
    expires_by: float = math.inf


Place = tuple[str, int]
Rows = dict[Place, dict[int, Row]]


@dataclass
class Write:
    sql: str
    # Takes the rows, and the times between which the statement ran.
    apply: Callable[[Rows, float, float], None]
    copy_data: str | None = None


class Mismatch(Exception):
    pass


class Client:
    """It alone writes to its partitions, so it knows what they hold. `jobs` is a queue, whose keys
    are never used again: only a purge keeps it from growing."""

    def __init__(self, number: int, seed: int) -> None:
        self.random = random.Random(f"{seed}/{number}")
        self.partitions = range(number * PARTITIONS, (number + 1) * PARTITIONS)
        self.queue = ("jobs", number)
        self.rows: Rows = {("events", p): {} for p in self.partitions} | {self.queue: {}}
        self.last_value = 0
        self.last_job = 0
        self.unanswered: tuple[Write, float] | None = None
        self.writes = 0
        self.reads = 0

    def step(self, connection: Connection) -> None:
        roll = self.random.random()
        if roll < 0.002:
            self.check_all(connection)
        elif roll < 0.15:
            self.check(connection, self.random.choice(list(self.rows)))
        else:
            self.run(connection, self.next_write())

    def run(self, connection: Connection, write: Write) -> None:
        started = time.time()
        self.unanswered = (write, started)
        if write.copy_data is None:
            connection.execute(write.sql.encode(), prepare=False)
        else:
            with connection.cursor().copy(write.sql.encode()) as copy:
                copy.write(write.copy_data)
        self.unanswered = None
        write.apply(self.rows, started, time.time())
        self.writes += 1

    def resume(self, connection: Connection) -> None:
        """After a kill, a write that got no answer is there whole or not at all."""
        try:
            self.check_all(connection)
        except Mismatch:
            if not self.unanswered:
                raise
            write, started = self.unanswered
            write.apply(self.rows, started, time.time())
            self.unanswered = None
            self.check_all(connection)
        self.unanswered = None

    def check(self, connection: Connection, place: Place) -> None:
        self.compare(connection, place[0], range(place[1], place[1] + 1))

    def check_all(self, connection: Connection) -> None:
        self.check(connection, self.queue)
        self.compare(connection, "events", self.partitions)
        self.compare(connection, "events_by_v", self.partitions)

    def compare(self, connection: Connection, table: str, partitions: range) -> None:
        query = f"SELECT p, c, v, pad FROM {table} WHERE p >= %s AND p < %s"
        started = time.time()
        answer = connection.execute(query.encode(), (partitions.start, partitions.stop)).fetchall()
        ended = time.time()
        found = {(p, c): (v, pad) for p, c, v, pad in answer}
        if len(found) != len(answer):
            raise Mismatch(f"{table} has a key twice")
        for p in partitions:
            for c, row in self.rows[table.removesuffix("_by_v"), p].items():
                got = found.pop((p, c), None)
                if not (
                    (got is None and row.expires_from <= ended)
                    or (got == (row.v, row.pad) and row.expires_by >= started)
                ):
                    raise Mismatch(f"{table} ({p}, {c}) at {started} is {got}, and not {row}")
        if found:
            raise Mismatch(f"{table} has {len(found)} rows too many: {next(iter(found.items()))}")
        self.reads += 1

    def next_write(self) -> Write:
        pick = self.random
        place = ("events", pick.choice(self.partitions))
        c = pick.randrange(ROWS_IN_PARTITION)
        some = pick.sample(range(ROWS_IN_PARTITION), pick.randint(1, 20))
        roll = pick.random()
        if roll < 0.35:
            return self.insert(place, some)
        if roll < 0.47:
            return self.insert(place, some, ttl=pick.randint(1, 30))
        if roll < 0.48:
            return self.copy(place)
        if roll < 0.63:
            return delete(place, f"AND c = {c}", lambda key, _: key == c)
        if roll < 0.70:
            return delete(place, f"AND c >= {c} AND c < {c + 30}", lambda k, _: c <= k < c + 30)
        if roll < 0.71:
            return delete(place, "", lambda *_: True)
        if roll < 0.72:
            return delete(place, "AND v % 7 = 0", lambda _, row: row.v % 7 == 0)
        if roll < 0.80:
            return delete_cell(place, c)
        jobs = list(range(self.last_job + 1, self.last_job + 11))
        self.last_job = jobs[-1]
        done = self.last_job - JOBS_WAITING
        return transaction(
            self.insert(self.queue, jobs),
            delete(self.queue, f"AND c <= {done}", lambda key, _: key <= done),
            self.insert(place, some),
        )

    def new_rows(self, keys: list[int]) -> dict[int, Row]:
        first = self.last_value + 1
        self.last_value += len(keys)
        return {c: Row(v, self.random.randbytes(50).hex()) for v, c in enumerate(keys, first)}

    def insert(self, place: Place, keys: list[int], ttl: int | None = None) -> Write:
        new = self.new_rows(keys)
        values = ", ".join(f"({place[1]}, {c}, {row.v}, '{row.pad}')" for c, row in new.items())
        using = f" USING TTL {ttl}" if ttl else ""
        life = ttl or math.inf

        def apply(rows: Rows, started: float, ended: float) -> None:
            for c, row in new.items():
                rows[place][c] = Row(row.v, row.pad, started + life, ended + life)

        return Write(f"INSERT INTO {place[0]} (p, c, v, pad) VALUES {values}{using}", apply)

    def copy(self, place: Place) -> Write:
        """Large enough to commit as a segment, without the log."""
        new = self.new_rows(list(range(ROWS_IN_PARTITION)))
        data = "".join(f"{place[1]}\t{c}\t{row.v}\t{row.pad}\n" for c, row in new.items())
        return Write(f"COPY {place[0]} FROM STDIN", lambda rows, *_: rows[place].update(new), data)


def delete(place: Place, condition: str, matches: Callable[[int, Row], bool]) -> Write:
    def apply(rows: Rows, *_: float) -> None:
        rows[place] = {c: row for c, row in rows[place].items() if not matches(c, row)}

    return Write(f"DELETE FROM {place[0]} WHERE p = {place[1]} {condition}", apply)


def delete_cell(place: Place, c: int) -> Write:
    def apply(rows: Rows, *_: float) -> None:
        if c in rows[place]:
            rows[place][c] = replace(rows[place][c], pad=None)

    return Write(f"DELETE pad FROM {place[0]} WHERE p = {place[1]} AND c = {c}", apply)


def transaction(*writes: Write) -> Write:
    def apply(rows: Rows, started: float, ended: float) -> None:
        for write in writes:
            write.apply(rows, started, ended)

    return Write("; ".join(["BEGIN", *(write.sql for write in writes), "COMMIT"]), apply)
