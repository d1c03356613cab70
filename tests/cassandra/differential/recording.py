"""A recording is gzipped JSON Lines: one history a line, with Cassandra's answer to each step."""

import gzip
import json
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

Action = Literal["schema", "write", "read", "barrow_only", "flush", "compact", "wait", "dump"]
Order = Literal["exact", "within_partitions", "any"]
Role = Literal["value", "writetime", "ttl", "json", "sum", "average"]
Timestamps = Literal["explicit", "default", "conditional"]
Row = list[Any]

TABLE = "t"
# Long TTLs are multiples of this, which is far longer than a history takes to run.
TTL_UNIT = 100_000


@dataclass
class Step:
    action: Action
    text: str = ""
    seconds: float = 0

    # How to compare. Columns without roles are plain values, matched by name.
    roles: list[Role] = field(default_factory=list)
    order: Order = "exact"
    partition_key_size: int = 0
    counts_tombstones: bool = False
    # For a read of a view: the same read of its base, with more columns. Both start with the
    # view's key.
    base_read: str = ""
    view_key_size: int = 0
    # For a dump: the statements that make an empty copy of the table, and its non-frozen lists.
    schema: list[str] = field(default_factory=list)
    list_columns: list[str] = field(default_factory=list)

    # What Cassandra said.
    refusal: str = ""
    names: list[str] = field(default_factory=list)
    types: list[Any] = field(default_factory=list)
    rows: list[Row] = field(default_factory=list)
    # Live rows and tombstones, if it warned.
    warning: list[int] = field(default_factory=list)
    view_was_wrong: bool = False
    dump: str = ""
    dumped_at: int = 0


@dataclass
class History:
    seed: int
    timestamps: Timestamps
    steps: list[Step]

    @property
    def keyspace(self) -> str:
        return keyspace_of(self.seed)


def keyspace_of(seed: int) -> str:
    return f"h{seed}"


def write_recording(path: Path, histories: Iterable[History]) -> None:
    defaults = asdict(Step("read")) | {"action": None}
    with gzip.open(path, "wt", encoding="utf-8") as file:
        for history in histories:
            steps = [
                {name: value for name, value in vars(step).items() if value != defaults[name]}
                for step in history.steps
            ]
            print(json.dumps(vars(history) | {"steps": steps}, separators=(",", ":")), file=file)


def read_recording(path: Path) -> Iterator[History]:
    with gzip.open(path, "rt", encoding="utf-8") as file:
        for line in file:
            history = json.loads(line)
            yield History(**history | {"steps": [Step(**step) for step in history["steps"]]})
