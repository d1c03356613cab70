"""Replays one history on Barrow, comparing each answer with Cassandra's."""

import re
import time
from dataclasses import dataclass

from . import allowed, dumps
from .barrow import BarrowError, Client, Database, TextAnswer
from .barrow_values import parse
from .cql_types import Type
from .recording import TABLE, History, Row, Step
from .report import Difference, Report, error_kind, require_equal

TOMBSTONE_WARNING = re.compile(r"WARNING: Read (\d+) live rows and (\d+) tombstones in ")
HAS_EXPIRED = f"SELECT 1 FROM system.tombstones WHERE table_name = '{TABLE}' AND kind = 'ttl'"
STATICS_WITH_TOMBSTONES = (
    "SELECT column_name FROM system.tombstones"
    " WHERE kind IN ('cell', 'ttl') AND coalesce(clustering, '') = ''"
)


def statement_for_barrow(step: Step) -> str | None:
    if step.action in ("flush", "compact", "dump"):
        return f"{'FLUSH' if step.action == 'flush' else 'COMPACT'} TABLE {TABLE}"
    if step.action == "wait" or (step.refusal and not allowed.must_refuse(step)):
        return None
    return step.text


def parsed_rows(step: Step, answer: TextAnswer) -> list[Row]:
    """Gives Barrow's rows with Cassandra's columns, in canonical form."""
    positions = allowed.matching_columns(step, answer.names)
    if positions is None:
        raise Difference("columns", step.names, answer.names)
    columns = list(zip(map(Type.from_json, step.types), positions, strict=True))
    return [[parse(type_, row[position]) for type_, position in columns] for row in answer.rows]


@dataclass
class Replay:
    database: Database
    client: Client
    history: History
    report: Report

    def run(self) -> None:
        for step in self.history.steps:
            try:
                self.perform(step)
            except Difference as difference:
                self.report.add(self.history, step, difference)
                if self.has_diverged(step, difference):
                    self.report.totals["histories abandoned"] += 1
                    return

    def has_diverged(self, step: Step, difference: Difference) -> bool:
        if self.client.connection.closed:
            return True
        if difference.kind in ("columns", "rows of a conditional write"):
            return False
        return step.action not in ("read", "dump")

    def perform(self, step: Step) -> None:
        time.sleep(step.seconds)
        statement = statement_for_barrow(step)
        if statement is None:
            return
        self.report.totals["statements"] += step.action in ("schema", "write", "read")
        try:
            if step.refusal:
                self.expect_refusal(step)
            elif step.counts_tombstones:
                self.compare_counts(step)
            else:
                self.compare_rows(step, self.client.execute(statement))
            if step.action == "dump":
                self.compare_dumps(step)
        except BarrowError as error:
            kind = error_kind(str(error))
            raise Difference(
                kind, step.refusal or "accepted", f"{error.sqlstate} {error}"
            ) from None

    def expect_refusal(self, step: Step) -> None:
        try:
            self.client.execute(step.text)
        except BarrowError as error:
            if not error.is_refusal:
                raise
        else:
            raise Difference("accepted what must be refused", step.refusal, "accepted")

    def compare_rows(self, step: Step, answer: TextAnswer) -> None:
        if not step.names:
            return
        kind = "rows of a view" if step.view_key_size else "rows"
        if step.action == "write":
            kind = "rows of a conditional write"
            applied = [parse(Type("boolean"), row[0]) for row in answer.rows[:1]]
            require_equal("whether a write applied", step.rows[0][:1], applied)
        same_timestamps = self.history.timestamps == "explicit"
        expected = allowed.comparable(step, step.rows, same_timestamps)
        actual = allowed.comparable(step, parsed_rows(step, answer), same_timestamps)
        if step.action == "write" and expected != actual:
            definition = self.client.execute(f"DESCRIBE TABLE {TABLE}").rows[0][3] or ""
            allowed.what_conditions_found(step.names, definition, expected, actual)
        if step.action == "read" and expected != actual:
            dead = self.client.execute(STATICS_WITH_TOMBSTONES).rows
            if allowed.may_select_other_rows(step, {name or "" for [name] in dead}):
                self.report.totals["reads whose filter or order may differ, and did"] += 1
                return
            is_narrow = not step.view_key_size and allowed.lacks_unselected_rows(
                step, expected, actual
            )
            if is_narrow and self.client.execute(HAS_EXPIRED).rows:
                self.report.totals["narrow reads that Cassandra got wrong"] += 1
                return
        self.report.totals["reads of a view that Cassandra got wrong"] += step.view_was_wrong
        require_equal(kind, expected, actual)

    def compare_counts(self, step: Step) -> None:
        # The same threshold as the Cassandra node has.
        self.client.execute("SET tombstone_warn_threshold = 0")
        answer = self.client.execute(step.text)
        counted = self.client.execute("SELECT sum(tombstones_read) FROM system.last_statement")
        self.client.execute("SET tombstone_warn_threshold = off")
        self.compare_rows(step, answer)
        warned = TOMBSTONE_WARNING.search("\n".join(answer.notices))
        warning = [int(number) for number in warned.groups()] if warned else []
        self.report.totals["tombstone counts"] += 1
        require_equal("warning of live rows and tombstones", [step.warning], [warning])
        count = int(counted.rows[0][0] or 0)
        require_equal("tombstone count", step.warning[1:] or [0], [count])

    def compare_dumps(self, step: Step) -> None:
        dump = self.database.command("dump", f"{self.history.keyspace}.{TABLE}")
        expected = dumps.normalise(self.history, step, step.dump, from_cassandra=True)
        try:
            actual = dumps.normalise(self.history, step, dump, from_cassandra=False)
        except (ValueError, LookupError, TypeError) as error:
            raise Difference("malformed dump", "well formed", repr(error)) from None
        self.report.totals["dumps"] += 1
        require_equal("dump", expected, actual)
