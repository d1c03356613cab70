"""Collects differences, and prints them grouped by kind."""

import json
import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Any

from .recording import History, Step

SHOWN_ROWS = 3


@dataclass
class Difference(Exception):
    kind: str
    cassandra: object
    barrow: object


def require_equal(kind: str, cassandra: list[Any], barrow: list[Any]) -> None:
    """Shows both lists from the first item at which they part."""
    ours, theirs = ([json.dumps(x, ensure_ascii=False) for x in xs] for xs in (barrow, cassandra))
    if ours == theirs:
        return
    pairs = enumerate(zip(ours, theirs, strict=False))
    first = next((index for index, (a, b) in pairs if a != b), min(len(ours), len(theirs)))

    def excerpt(items: list[str]) -> str:
        shown = "".join(f"\n      {item}" for item in items[first : first + SHOWN_ROWS])
        return f"{len(items)} in all; after {first} equal:{shown}"

    raise Difference(kind, excerpt(theirs), excerpt(ours))


def error_kind(message: str) -> str:
    """Takes out the names and values, so that errors with one cause fall together."""
    return (
        "error: " + re.sub(r"\"[^\"]*\"|'[^']*'|`[^`]*`|\d+", "_", message.partition("\n")[0])[:60]
    )


@dataclass
class Report:
    totals: Counter[str] = field(default_factory=Counter)
    differences: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))

    def add(self, history: History, step: Step, difference: Difference) -> None:
        index = next(index for index, other in enumerate(history.steps) if other is step)
        lines = [f"  seed {history.seed}, step {index}"]
        lines += [
            f"    {earlier.text}"
            for earlier in history.steps[:index]
            if earlier.action == "schema" and not re.match("USE|CREATE KEYSPACE", earlier.text)
        ]
        lines.append(f"    > {step.text or step.action}")
        lines += [f"    Cassandra: {difference.cassandra}", f"    Barrow: {difference.barrow}"]
        self.differences[difference.kind].append("\n".join(lines))

    def print(self, examples: int) -> None:
        kinds = sorted(self.differences.items(), key=lambda item: -len(item[1]))
        for kind, found in kinds:
            print(f"{kind} ({len(found)})", *sorted(found, key=len)[:examples], "", sep="\n")
        for name, count in sorted(self.totals.items()):
            print(f"{count:8} {name}")
        print(f"{sum(len(found) for _, found in kinds):8} differences")
