"""Random values of any type, as CQL literals and as JSON."""

import json
from dataclasses import dataclass
from random import Random
from typing import Any

from ..cql_types import Type
from .scalars import NON_FINITE, SCALARS, Scalar, quote


@dataclass(frozen=True)
class Value:
    cql: str
    json: Any


NULL = Value("null", None)


def joined(values: list[Value]) -> str:
    return ", ".join(value.cql for value in values)


def json_text(value: Value) -> str:
    return json.dumps(value.json, ensure_ascii=False, sort_keys=True)


@dataclass
class Values:
    random: Random
    non_finite: bool

    def one(self, type_: Type, at_least: int = 0) -> Value:
        size = max(at_least, self.random.choice((0, 1, 1, 2, 2, 3)))
        match type_.kind:
            case "list":
                items = [self.one(type_.parts[0]) for _ in range(size)]
                return Value(f"[{joined(items)}]", [item.json for item in items])
            case "set":
                items = self.distinct(type_.parts[0], size)
                elements = [item.json for item in sorted(items, key=json_text)]
                self.random.shuffle(items)
                return Value(f"{{{joined(items)}}}", elements)
            case "map":
                return self.map(type_, size)
            case "tuple":
                items = [self.nullable(part) for part in type_.parts]
                return Value(f"({joined(items)})", [item.json for item in items])
            case "udt":
                return self.user_type(type_)
        return self.spell(self.random.choice(self.scalars(type_)))

    def nullable(self, type_: Type) -> Value:
        return NULL if self.random.random() < 0.1 else self.one(type_)

    def distinct(self, type_: Type, at_most: int) -> list[Value]:
        """Scalars come in their type's order."""
        if type_.parts:
            # Cassandra crashes on `{}` as the value of a descending map column.
            at_least = 1 if type_.kind == "map" else 0
            values = (self.one(type_, at_least) for _ in range(at_most))
            return list({json_text(value): value for value in values}.values())
        scalars = self.scalars(type_)
        chosen = self.random.sample(range(len(scalars)), min(at_most, len(scalars)))
        return [self.spell(scalars[index]) for index in sorted(chosen)]

    def term(self, type_: Type) -> str:
        """A value to assign, now and then by way of a function."""
        value = self.one(type_)
        roll = self.random.random()
        if roll < 0.04:
            return f"{self.random.choice(('fromJson', 'from_json'))}({quote(json_text(value))})"
        if roll < 0.06 and not type_.parts and type_.kind != "blob":
            return f"blob_as_{type_.kind}({type_.kind}AsBlob({value.cql}))"
        return value.cql

    def map(self, type_: Type, size: int) -> Value:
        keys = self.distinct(type_.parts[0], size)
        self.random.shuffle(keys)
        entries = [(key, self.one(type_.parts[1])) for key in keys]
        return Value(
            "{" + ", ".join(f"{key.cql}: {value.cql}" for key, value in entries) + "}",
            {
                key.json if isinstance(key.json, str) else json_text(key): value.json
                for key, value in entries
            },
        )

    def user_type(self, type_: Type) -> Value:
        fields = list(zip(type_.fields, type_.parts, strict=True))
        given = self.random.sample(fields, self.random.randint(1, len(fields)))
        values = {name: self.nullable(part) for name, part in given}
        return Value(
            "{" + ", ".join(f"{name}: {value.cql}" for name, value in values.items()) + "}",
            {name: value.json for name, value in values.items() if value is not NULL},
        )

    def scalars(self, type_: Type) -> list[Scalar]:
        if self.non_finite and type_.kind in ("float", "double"):
            return [NON_FINITE[0], *SCALARS[type_.kind], *NON_FINITE[1:]]
        return SCALARS[type_.kind]

    def spell(self, scalar: Scalar) -> Value:
        return Value(self.random.choice(scalar.spellings), scalar.json)
