"""What the statements of one history share: the table, its keys and the clock."""

from collections.abc import Sequence
from random import Random
from typing import TypeVar

from ..recording import TTL_UNIT, Timestamps
from .schema import Column, Table, Types
from .values import Value, Values

T = TypeVar("T")


class Context:
    def __init__(self, types: Types, table: Table, timestamps: Timestamps) -> None:
        self.random: Random = types.random
        self.types = types
        self.timestamps = timestamps
        self.values = Values(self.random, non_finite=self.chance(0.12))
        self.short_ttls = False
        self.clock: float = self.pick((100, 1_700_000_000_000_000))
        self.expiring_writes: set[tuple[int, int]] = set()
        self.use_table(table)

    def use_table(self, table: Table) -> None:
        self.table = table
        self.keys: dict[str, list[Value]] = {}
        for column in table.partition:
            candidates = self.values.distinct(column.type, 4)
            # Cassandra refuses an empty partition key.
            candidates = [value for value in candidates if value.json not in ("", "0x")]
            self.keys[column.name] = candidates[: 4 - len(table.partition)]
        for column in table.clustering:
            size = (6, 3, 2)[len(table.clustering) - 1]
            self.keys[column.name] = self.values.distinct(column.type, size)

    def chance(self, probability: float) -> bool:
        return self.random.random() < probability

    def pick(self, choices: Sequence[T]) -> T:
        return self.random.choice(choices)

    def some(self, choices: Sequence[T], at_most: int) -> list[T]:
        return self.random.sample(choices, self.random.randint(1, min(at_most, len(choices))))

    def key_value(self, column: Column) -> Value:
        """Also serves other columns, since a view may have one in its key."""
        if column.name in self.keys:
            return self.pick(self.keys[column.name])
        return self.values.one(column.type)

    def timestamp(self) -> int | None:
        """Rises so slowly, and so unevenly, that writes often tie or arrive out of order."""
        if self.timestamps != "explicit":
            return None
        self.clock += 0.25
        return int(self.clock) + self.random.randint(-3, 3)

    def ttl(self, timestamp: int | None) -> int | None:
        if self.short_ttls:
            return self.pick((None, 0, 1, 2))
        ttl = self.pick((0, TTL_UNIT, 3 * TTL_UNIT, 50 * TTL_UNIT)) if self.chance(0.25) else None
        effective = self.table.default_ttl if ttl is None else ttl
        if timestamp is not None and effective:
            # With the same timestamp and TTL, the winner depends on when a second ticks over.
            while (timestamp, effective) in self.expiring_writes:
                ttl = effective = effective + TTL_UNIT
            self.expiring_writes.add((timestamp, effective))
        return ttl
