"""Statements whose tombstones both systems count alike.

Those are deleted rows that are never written again, and the cells and elements of other rows.
"""

from dataclasses import dataclass, field

from ..recording import TABLE, Step
from .context import Context
from .relations import column_slice, equalities, where
from .schema import Column
from .writes import element_change


@dataclass
class CountedStatements:
    context: Context
    deleted_rows: set[str] = field(default_factory=set)

    def write(self) -> str:
        context, table = self.context, self.context.table
        row = where(equalities(context, table.key))
        if row in self.deleted_rows or context.chance(0.08):
            self.deleted_rows.add(row)
            return f"DELETE FROM {TABLE}{row}"
        changes = map(self.change, context.some(table.values, 3))
        return f"UPDATE {TABLE} SET {', '.join(changes)}{row}"

    def change(self, column: Column) -> str:
        if column.type.is_multi_cell:
            return element_change(self.context, column)
        value = "null" if self.context.chance(0.3) else self.context.values.term(column.type)
        return f"{column.name} = {value}"

    def read(self) -> Step:
        context, table = self.context, self.context.table
        relations = equalities(context, table.partition)
        if context.chance(0.4):
            relations += column_slice(context, table.clustering[0])
        limit = f" LIMIT {context.random.randint(1, 3)}" if context.chance(0.3) else ""
        text = f"SELECT * FROM {TABLE}{where(relations)}{limit}"
        return Step("read", text, counts_tombstones=True)
