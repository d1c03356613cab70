"""The relations of WHERE clauses and IF conditions."""

import re

from ..cql_types import COLLECTIONS, Type
from .context import Context
from .schema import Column, names
from .values import joined

INEQUALITIES = ("<", "<=", ">", ">=")


def where(relations: list[str]) -> str:
    return f" WHERE {' AND '.join(relations)}" if relations else ""


def equalities(context: Context, columns: list[Column]) -> list[str]:
    return [f"{column.name} = {context.key_value(column).cql}" for column in columns]


def equalities_or_in(context: Context, columns: list[Column]) -> list[str]:
    return [
        in_list(context, column) if context.chance(0.12) else equalities(context, [column])[0]
        for column in columns
    ]


def in_list(context: Context, column: Column) -> str:
    size = context.pick((0, 1, 2, 2, 2, 3, 3))
    return f"{column.name} IN ({joined([context.key_value(column) for _ in range(size)])})"


def column_slice(context: Context, column: Column) -> list[str]:
    bounds = context.values.distinct(column.type, 2)
    if context.chance(0.7) and column.name in context.keys:
        keys = context.keys[column.name]
        bounds = sorted((context.pick(keys), context.pick(keys)), key=keys.index)
    return between(context, [(column.name, bounds[0].cql), (column.name, bounds[-1].cql)])


def between(context: Context, bounds: list[tuple[str, str]]) -> list[str]:
    lower, upper = (
        f"{left} {operator}{context.pick(('', '='))} {right}"
        for operator, (left, right) in zip("><", bounds, strict=True)
    )
    return context.pick(([lower], [upper], [lower, upper], [lower, upper]))


def key_tuple(context: Context, columns: list[Column]) -> str:
    return f"({joined([context.key_value(column) for column in columns])})"


def clustering_range(context: Context, clustering: list[Column]) -> list[str]:
    """Restricts a prefix, and perhaps slices what follows it."""
    fixed = context.random.randrange(len(clustering))
    relations = equalities_or_in(context, clustering[:fixed])
    rest = clustering[fixed:]
    prefixes = [rest[: context.random.randint(1, len(rest))] for _ in range(2)]
    match context.pick(("prefix", "slice", "slice", "tuple slice", "tuple slice", "=", "IN")):
        case "prefix":
            return relations + equalities_or_in(context, rest[:1])
        case "slice":
            return relations + column_slice(context, rest[0])
        case "tuple slice":
            bounds = [(f"({names(prefix)})", key_tuple(context, prefix)) for prefix in prefixes]
            return relations + between(context, bounds)
        case "=":
            return [*relations, f"({names(prefixes[0])}) = {key_tuple(context, prefixes[0])}"]
    tuples = ", ".join(key_tuple(context, prefixes[0]) for _ in range(2))
    return [*relations, f"({names(prefixes[0])}) IN ({tuples})"]


def containment(context: Context, column: Column) -> str:
    parts = column.type.parts
    if column.type.kind == "map" and context.chance(0.5):
        return f"{column.name} CONTAINS KEY {context.values.one(parts[0]).cql}"
    return f"{column.name} CONTAINS {context.values.one(parts[-1]).cql}"


def filter_relation(context: Context, column: Column) -> str | None:
    """A relation that needs ALLOW FILTERING, if the column's type has one."""
    type_ = column.type
    if type_.kind == "map" and type_.is_multi_cell and context.chance(0.3):
        key, value = (context.values.one(part).cql for part in type_.parts)
        return f"{column.name}[{key}] = {value}"
    if type_.is_multi_cell:
        return containment(context, column) if type_.kind in COLLECTIONS else None
    if type_.kind in COLLECTIONS and context.chance(0.5):
        return containment(context, column)
    if type_.kind == "counter":
        return f"{column.name} {context.pick(INEQUALITIES)} {context.random.randint(-5, 5)}"
    if context.chance(0.15):
        return in_list(context, column)
    operator = "=" if type_.contains("duration") else context.pick(("=", *INEQUALITIES))
    return f"{column.name} {operator} {context.key_value(column).cql}"


def condition(context: Context, column: Column) -> str:
    target, type_ = column.name, column.type
    if type_.kind in COLLECTIONS and context.chance(0.2):
        return containment(context, column)
    if type_.kind in ("list", "map", "udt") and context.chance(0.5):
        target, type_ = element(context, column)
    test = comparison(context, type_)
    if column.type.kind == "map" and target != column.name:
        # Cassandra would order the values as if they were of the keys' type.
        test = re.sub("^[<>]=?", "!=", test)
    return f"{target} {test}"


def comparison(context: Context, type_: Type) -> str:
    roll = context.random.random()
    if roll < 0.3:
        return context.pick(("= null", "!= null"))
    if roll < 0.45:
        return f"IN ({joined([context.values.nullable(type_) for _ in range(3)])})"
    if roll < 0.7 or type_.contains("duration"):
        return f"{context.pick(('=', '!=', '!='))} {context.values.one(type_).cql}"
    return f"{context.pick(INEQUALITIES)} {context.values.one(type_, at_least=1).cql}"


def element(context: Context, column: Column) -> tuple[str, Type]:
    """Names one element or field of the column, and gives its type."""
    type_ = column.type
    if type_.kind == "udt":
        index = context.random.randrange(len(type_.fields))
        return f"{column.name}.{type_.fields[index]}", type_.parts[index]
    if type_.kind == "list":
        return f"{column.name}[{context.pick((0, 0, 0, 1, 2))}]", type_.parts[0]
    return f"{column.name}[{context.values.one(type_.parts[0]).cql}]", type_.parts[-1]
