"""Runs random histories on Cassandra and records its answers."""

import argparse
import itertools
import re
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path

from . import allowed
from .cassandra_client import CassandraClient, Failed, Refused
from .cassandra_node import CassandraNode, start_cassandra
from .generator.histories import generate
from .recording import TABLE, History, Step, write_recording

TOMBSTONE_WARNING = re.compile(r"Read (\d+) live rows and (\d+) tombstone cells")
VIEW_CREATION = re.compile(r"CREATE MATERIALIZED VIEW (\w+)")
VIEW_BUILD_SECONDS = 60


@dataclass
class Recorder:
    node: CassandraNode
    client: CassandraClient
    totals: Counter[str] = field(default_factory=Counter)

    def histories(self, first_seed: int, statements: int, length: int) -> Iterator[History]:
        for seed in itertools.count(first_seed):
            if self.totals["answered"] >= statements:
                return
            history = generate(seed, length)
            self.run(history)
            self.totals["histories"] += 1
            yield history

    def run(self, history: History) -> None:
        for index, step in enumerate(history.steps):
            try:
                self.perform(history, step)
            except Refused as refusal:
                step.refusal = str(refusal)
                self.totals["refused by both" if allowed.must_refuse(step) else "refused"] += 1
                if step.action != "schema":
                    continue
            except Failed as failure:
                step.refusal = f"internal error: {failure}"
                self.totals["failed"] += 1
                if step.action == "read":
                    continue
            else:
                continue
            # The table is no longer what the remaining steps were generated for.
            del history.steps[index + 1 :]
            self.client.execute(f"DROP KEYSPACE IF EXISTS {history.keyspace}")
            self.totals["histories cut short"] += 1
            return

    def perform(self, history: History, step: Step) -> None:
        match step.action:
            case "flush" | "compact":
                self.node.request(step.action, history.keyspace, TABLE)
            case "wait":
                time.sleep(step.seconds)
            case "dump":
                # Real dumps come in all of these forms, and Barrow must load each.
                flags = (["-l"], ["-l", "-t"], [])[history.seed % 3]
                step.dump = self.node.dump(history.keyspace, TABLE, *flags)
                step.dumped_at = int(time.time())
            case "schema" | "write" | "read":
                self.execute(step)
                if view := VIEW_CREATION.match(step.text):
                    self.await_view(history.keyspace, view[1])
                if step.action != "read" and history.timestamps != "explicit":
                    # Within a millisecond Cassandra's timestamps rise by one, so the tombstone
                    # under an overwritten collection would tie with the statement before.
                    time.sleep(0.001)

    def execute(self, step: Step) -> None:
        answer = self.client.execute(step.text)
        step.names, step.rows = answer.names, answer.rows
        step.types = [type_.to_json() for type_ in answer.types]
        if step.counts_tombstones and (
            warned := TOMBSTONE_WARNING.search("".join(answer.warnings))
        ):
            step.warning = [int(warned[1]), int(warned[2])]
        if step.base_read:
            self.correct_view(step)
        self.totals["answered"] += 1

    def correct_view(self, step: Step) -> None:
        """Cassandra's views can drift from their base, and it is the base that Barrow follows."""
        base = [row[: len(step.names)] for row in self.client.execute(step.base_read).rows]
        computed = [row for row in base if None not in row[: step.view_key_size]]
        unordered = replace(step, order="any")
        self.totals["view reads"] += 1
        if allowed.comparable(unordered, computed, True) != allowed.comparable(
            unordered, step.rows, True
        ):
            step.rows, step.order, step.view_was_wrong = computed, "any", True
            self.totals["view reads that disagreed with the base"] += 1
        step.base_read = ""

    def await_view(self, keyspace: str, view: str) -> None:
        built = (
            "SELECT view_name FROM system.built_views"
            f" WHERE keyspace_name = '{keyspace}' AND view_name = '{view}'"
        )
        deadline = time.monotonic() + VIEW_BUILD_SECONDS
        while not self.client.execute(built).rows:
            if time.monotonic() > deadline:
                raise Failed("the view was never built")
            time.sleep(0.02)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recording", type=Path, help="the file to write")
    parser.add_argument("--jars", type=Path, required=True, help="the folder of Cassandra's jars")
    parser.add_argument("--first-seed", type=int, default=1)
    parser.add_argument("--statements", type=int, default=100_000, help="how many to get answered")
    parser.add_argument("--length", type=int, default=200, help="statements in a history, roughly")
    options = parser.parse_args()
    with (
        start_cassandra(options.jars.resolve()) as node,
        closing(CassandraClient(node.port)) as client,
    ):
        recorder = Recorder(node, client)
        histories = recorder.histories(options.first_seed, options.statements, options.length)
        write_recording(options.recording, histories)
    for name, count in sorted(recorder.totals.items()):
        print(f"{count:8} {name}")


if __name__ == "__main__":
    main()
