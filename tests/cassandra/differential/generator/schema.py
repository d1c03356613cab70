"""Random types and tables."""

from dataclasses import dataclass, field, replace
from random import Random

from ..cql_types import Type
from ..recording import TABLE, TTL_UNIT
from .scalars import SCALARS

# Cassandra tells a frozen value written before ALTER TYPE ADD from the same one written after, by
# its bytes. So only this type is altered, and it is never a key or an element.
ALTERABLE_TYPE = "details"
KEY_TYPE = "label"


@dataclass
class Column:
    name: str
    type: Type
    static: bool = False
    descending: bool = False

    def definition(self) -> str:
        return f"{self.name} {self.type}{' STATIC' if self.static else ''}"

    def ordering(self, reverse: bool = False) -> str:
        return f"{self.name} {'DESC' if self.descending != reverse else 'ASC'}"


def names(columns: list[Column]) -> str:
    return ", ".join(column.name for column in columns)


@dataclass
class Table:
    partition: list[Column]
    clustering: list[Column]
    values: list[Column]
    default_ttl: int = 0

    @property
    def key(self) -> list[Column]:
        return self.partition + self.clustering

    @property
    def statics(self) -> list[Column]:
        return [column for column in self.values if column.static]

    @property
    def regulars(self) -> list[Column]:
        return [column for column in self.values if not column.static]

    def primary_key(self) -> str:
        partition = names(self.partition)
        first = f"({partition})" if len(self.partition) > 1 else partition
        return f"PRIMARY KEY ({', '.join([first, *(column.name for column in self.clustering)])})"

    def options(self) -> str:
        options = []
        if any(column.descending for column in self.clustering):
            order = ", ".join(column.ordering() for column in self.clustering)
            options.append(f"CLUSTERING ORDER BY ({order})")
        if self.default_ttl:
            options.append(f"default_time_to_live = {self.default_ttl}")
        return f" WITH {' AND '.join(options)}" if options else ""

    def create(self) -> str:
        columns = ", ".join(column.definition() for column in self.key + self.values)
        return f"CREATE TABLE {TABLE} ({columns}, {self.primary_key()}){self.options()}"


@dataclass
class Types:
    random: Random
    user_types: dict[str, Type] = field(default_factory=dict)

    def define_user_types(self) -> None:
        for name, is_key in ((KEY_TYPE, True), (ALTERABLE_TYPE, False)):
            fields = ("x", '"Y"', "w")[: self.random.randint(2, 3)]
            parts = tuple(self.frozen(is_key, depth=1) for _ in fields)
            self.user_types[name] = Type("udt", parts, True, name, fields)

    def create_user_types(self) -> list[str]:
        statements = []
        for name, type_ in self.user_types.items():
            fields = zip(type_.fields, type_.parts, strict=True)
            statements.append(f"CREATE TYPE {name} ({', '.join(f'{f} {t}' for f, t in fields)})")
        return statements

    def frozen(self, is_key: bool, depth: int = 0) -> Type:
        """A type stored in one cell. Depth is the number of types that it will be nested in."""
        if depth >= 2 or self.random.random() < 0.75:
            # A dump shows a collection in a key as its bytes, where float's width would show.
            excluded = ("duration", "float" if depth else "") if is_key else ()
            return Type(self.random.choice([kind for kind in SCALARS if kind not in excluded]))
        kind = self.random.choice(("list", "set", "map", "tuple", "udt"))
        if kind == "udt" and KEY_TYPE in self.user_types:
            return self.user_types[KEY_TYPE]
        if kind in ("tuple", "udt"):
            size = self.random.randint(2, 3)
            return Type("tuple", tuple(self.frozen(is_key, depth + 1) for _ in range(size)))
        return replace(self.collection(kind, is_key, depth), frozen=True)

    def collection(self, kind: str, is_key: bool = False, depth: int = 0) -> Type:
        first = self.frozen(is_key or kind != "list", depth + 1)
        return Type(kind, (first, self.frozen(is_key, depth + 1)) if kind == "map" else (first,))

    def value(self) -> Type:
        roll = self.random.random()
        if roll < 0.35:
            return self.collection(self.random.choice(("list", "set", "map")))
        if roll < 0.5 and self.user_types:
            return replace(self.user_types[ALTERABLE_TYPE], frozen=roll < 0.39)
        return self.frozen(is_key=False)


def random_table(types: Types, counters: bool = False) -> Table:
    random = types.random
    partition = [
        Column(f"p{index}", types.frozen(is_key=True)) for index in range(random.choice((1, 1, 2)))
    ]
    clustering = [
        Column(f"c{index}", types.frozen(is_key=True), descending=random.random() < 0.35)
        for index in range(random.choice((0, 1, 1, 2, 2, 3)))
    ]
    static_share = random.choice((0, 0.4)) if clustering else 0
    values = [
        Column(
            name,
            Type("counter") if counters else types.value(),
            static=name != "v" and random.random() < static_share,
        )
        for name in ("v", "b", '"Mixed Case"', "a", "z", "m")[: random.randint(2, 6)]
    ]
    default_ttl = 0 if counters else random.choice((0, 0, 0, 3 * TTL_UNIT))
    return Table(partition, clustering, values, default_ttl)
