"""INSERT, UPDATE, DELETE and BATCH, with and without conditions."""

import json
from dataclasses import dataclass, replace

from ..cql_types import Type
from ..recording import TABLE
from .context import Context
from .relations import clustering_range, condition, element, equalities_or_in, where
from .scalars import quote
from .schema import Column, names
from .values import Value


@dataclass(frozen=True)
class Write:
    """What a statement has been told by its batch, or has chosen for itself."""

    key: dict[str, Value]
    timestamp: int | None
    states_timestamp: bool = True
    conditional: bool = False
    # Conditions, on the statement or elsewhere in its batch, rule out IN.
    exact_key: bool = False


def random_key(context: Context, columns: list[Column]) -> dict[str, Value]:
    return {column.name: context.key_value(column) for column in columns}


def write(context: Context) -> str:
    conditional = context.timestamps == "conditional" and context.chance(0.5)
    key = random_key(context, context.table.key)
    plan = Write(key, context.timestamp(), conditional=conditional, exact_key=conditional)
    return batch(context, plan) if context.chance(0.15) else modification(context, plan)


def batch(context: Context, plan: Write) -> str:
    table = context.table
    shares_timestamp = plan.timestamp is not None and context.chance(0.6)
    statements = []
    rows_with_conditions = []
    for index in range(context.random.randint(2, 4)):
        moved = table.clustering if plan.conditional or context.chance(0.6) else table.key
        key = plan.key | random_key(context, moved if context.chance(0.6) else [])
        # Cassandra refuses most mixes of conditions on one row.
        conditional = plan.conditional and (index == 0 or context.chance(0.5))
        conditional = conditional and key not in rows_with_conditions
        if conditional:
            rows_with_conditions.append(key)
        timestamp = plan.timestamp if shares_timestamp else context.timestamp()
        member = Write(key, timestamp, not shares_timestamp, conditional, plan.exact_key)
        statements.append(modification(context, member))
    kind = context.pick(("BATCH", "UNLOGGED BATCH"))
    options = f" USING TIMESTAMP {plan.timestamp}" if shares_timestamp else ""
    separator = context.pick(("; ", " ", ";\n"))
    return f"BEGIN {kind}{options} {separator.join([*statements, 'APPLY BATCH'])}"


def modification(context: Context, plan: Write) -> str:
    kinds = (insert, insert_json, update, delete_cells, delete_rows)
    return context.random.choices(kinds, (30, 8, 38, 10, 14))[0](context, plan)


def using(context: Context, plan: Write, with_ttl: bool = True) -> str:
    options = []
    if plan.timestamp is not None and plan.states_timestamp:
        options.append(f"TIMESTAMP {plan.timestamp}")
    if with_ttl and (ttl := context.ttl(plan.timestamp)) is not None:
        options.append(f"TTL {ttl}")
    context.random.shuffle(options)
    return f" USING {' AND '.join(options)}" if options else ""


def key_for(context: Context, columns: list[Column]) -> list[Column]:
    table = context.table
    return table.partition if columns and all(column.static for column in columns) else table.key


def locate(context: Context, plan: Write, key: list[Column]) -> str:
    if not plan.exact_key and context.chance(0.25):
        return where(equalities_or_in(context, key))
    return where([f"{column.name} = {plan.key[column.name].cql}" for column in key])


def locate_cells(context: Context, plan: Write, columns: list[Column]) -> str:
    key = key_for(context, columns)
    target = locate(context, plan, key)
    # Cassandra crashes when it has to read a list from no partitions.
    while "IN ()" in target and any(column.type.kind == "list" for column in columns):
        target = locate(context, plan, key)
    return target + if_clause(context, plan, key)


def if_clause(context: Context, plan: Write, key: list[Column]) -> str:
    if not plan.conditional:
        return ""
    if context.chance(0.25):
        return " IF EXISTS"
    testable = context.table.values if key == context.table.key else context.table.statics
    return " IF " + " AND ".join(condition(context, c) for c in context.some(testable, 2))


def assigned(context: Context, type_: Type) -> str:
    if type_.kind == "list" and context.chance(0.01):
        return "[null]"
    return "null" if context.chance(0.12) else context.values.term(type_)


def insert(context: Context, plan: Write) -> str:
    columns = context.some(context.table.values, 6) if context.chance(0.93) else []
    key = key_for(context, columns) if context.chance(0.7) else context.table.key
    terms = [plan.key[column.name].cql for column in key]
    terms += [assigned(context, column.type) for column in columns]
    values = f"({names(key + columns)}) VALUES ({', '.join(terms)})"
    return finish_insert(context, plan, values)


def insert_json(context: Context, plan: Write) -> str:
    document = {name: value.json for name, value in plan.key.items()}
    for column in context.some(context.table.values, 6):
        document[column.name] = context.values.nullable(column.type).json
    default = context.pick(("", " DEFAULT NULL", " DEFAULT UNSET", " DEFAULT UNSET"))
    text = json.dumps(document, ensure_ascii=context.chance(0.5))
    return finish_insert(context, plan, f"JSON {quote(text)}{default}")


def finish_insert(context: Context, plan: Write, values: str) -> str:
    guard = " IF NOT EXISTS" if plan.conditional else ""
    return f"INSERT INTO {TABLE} {values}{guard}{using(context, plan)}"


def update(context: Context, plan: Write) -> str:
    columns = context.some(context.table.values, 3)
    changes = [change for column in columns for change in assignments(context, column)]
    target = locate_cells(context, plan, columns)
    return f"UPDATE {TABLE}{using(context, plan)} SET {', '.join(changes)}{target}"


def assignments(context: Context, column: Column) -> list[str]:
    if not column.type.is_multi_cell or context.chance(0.2):
        return [f"{column.name} = {assigned(context, column.type)}"]
    # Cassandra refuses to set a field twice.
    count = 1 if column.type.kind == "udt" else context.pick((1, 1, 1, 2))
    return [element_change(context, column) for _ in range(count)]


def element_change(context: Context, column: Column) -> str:
    name, type_ = column.name, column.type
    if context.chance({"udt": 1, "map": 0.35, "list": element_share(context)}.get(type_.kind, 0)):
        target, element_type = element(context, column)
        return f"{target} = {context.values.nullable(element_type).cql}"
    # Removing from a list reads it, and what it finds would depend on the clock.
    can_remove = not (context.short_ttls and type_.kind == "list")
    operator = "-" if can_remove and context.chance(0.35) else "+"
    if operator == "-" and type_.kind == "map":
        type_ = replace(type_, kind="set", parts=type_.parts[:1])
    operand = context.values.one(type_).cql
    if operator == "+" and type_.kind == "list" and context.chance(0.4):
        return f"{name} = {operand} + {name}"
    return context.pick((f"{name} = {name} {operator} {operand}", f"{name} {operator}= {operand}"))


def element_share(context: Context) -> float:
    """How often to address a list by index. That reads it, and often finds it too short."""
    return 0 if context.short_ttls else 0.15


def delete_cells(context: Context, plan: Write) -> str:
    columns = context.some(context.table.values, 2)
    targets = []
    for column in columns:
        share = element_share(context) * 2 if column.type.kind == "list" else 0.6
        by_element = column.type.is_multi_cell and context.chance(share)
        targets.append(element(context, column)[0] if by_element else column.name)
    target = locate_cells(context, plan, columns)
    return f"DELETE {', '.join(targets)} FROM {TABLE}{using(context, plan, False)}{target}"


def delete_rows(context: Context, plan: Write) -> str:
    table = context.table
    roll = context.random.random()
    if plan.conditional or not table.clustering or roll < 0.35:
        target = locate(context, plan, table.key) + if_clause(context, plan, table.key)
    else:
        target = locate(context, plan, table.partition)
        if roll < 0.9:
            target = " AND ".join([target, *clustering_range(context, table.clustering)])
    return f"DELETE FROM {TABLE}{using(context, plan, False)}{target}"
