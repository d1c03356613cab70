"""Materialized views, and reads that can be answered from their base as well."""

from dataclasses import dataclass, replace

from ..recording import TABLE, Step
from .context import Context
from .reads import plain, select, with_metadata
from .relations import INEQUALITIES, column_slice, equalities, where
from .schema import Table, names


@dataclass
class View:
    name: str
    table: Table
    selects_all: bool
    filters: dict[str, str]

    def create(self) -> str:
        table = self.table
        selected = "*" if self.selects_all else names(table.key + table.values)
        relations = [self.filters.get(key.name, f"{key.name} IS NOT NULL") for key in table.key]
        return (
            f"CREATE MATERIALIZED VIEW {self.name} AS SELECT {selected} FROM {TABLE}"
            f"{where(relations)} {table.primary_key()}{table.options()}"
        )


def random_view(context: Context, name: str) -> View:
    base = context.table
    eligible = [
        column
        for column in base.regulars
        if not column.type.is_multi_cell and not column.type.contains("duration")
    ]
    extra = [context.pick(eligible)] if eligible and context.chance(0.7) else []
    key = [replace(column, descending=context.chance(0.3)) for column in base.key + extra]
    context.random.shuffle(key)
    split = context.random.randint(1, min(2, len(key)))
    values = [column for column in base.regulars if column not in extra]
    selects_all = not base.statics and context.chance(0.5)
    if not selects_all:
        values = [column for column in values if context.chance(0.6)]
    filters = {}
    if context.chance(0.35):
        column = context.pick(base.key)
        operator = context.pick(("=", *INEQUALITIES))
        filters[column.name] = f"{column.name} {operator} {context.key_value(column).cql}"
    return View(name, Table(key[:split], key[split:], values), selects_all, filters)


def read_view(context: Context, view: View) -> Step:
    table = view.table
    selectors = plain(table.key) + with_metadata(table.values)
    relations = []
    # Cassandra could not apply the view's filter and a second relation to one column of the base.
    if context.chance(0.5) and not any(key.name in view.filters for key in table.partition):
        relations = equalities(context, table.partition)
        if (
            table.clustering
            and table.clustering[0].name not in view.filters
            and context.chance(0.4)
        ):
            relations += column_slice(context, table.clustering[0])
    step = select(selectors, view.name + where(relations), "within_partitions")
    step.partition_key_size = len(table.partition)
    step.view_key_size = len(table.key)
    on_base = where([*relations, *view.filters.values()])
    # Cassandra can miss a row whose marker has expired unless the live column is selected.
    every_column = selectors + plain(context.table.regulars)
    step.base_read = select(every_column, f"{TABLE}{on_base} ALLOW FILTERING").text
    return step
