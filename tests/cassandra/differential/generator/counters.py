"""Writes to a counter table."""

from dataclasses import dataclass, field

from ..recording import TABLE
from .context import Context
from .relations import equalities, where
from .schema import Column
from .writes import key_for


@dataclass
class CounterWrites:
    """Never increments a deleted counter, which stays dead in Cassandra and restarts in Barrow."""

    context: Context
    # The relations of each delete, with its column if it named one.
    deleted: list[set[str]] = field(default_factory=list)

    def any(self) -> str:
        if self.context.chance(0.06):
            return self.delete()
        updates = [update for _ in range(self.context.pick((1, 1, 3))) if (update := self.update())]
        if len(updates) > 1:
            return f"BEGIN COUNTER BATCH {'; '.join(updates)}; APPLY BATCH"
        return updates[0] if updates else self.delete()

    def update(self) -> str | None:
        for _ in range(10):
            columns = self.context.some(self.context.table.values, 2)
            relations = equalities(self.context, key_for(self.context, columns))
            touched = {*relations, *(column.name for column in columns)}
            if not any(delete <= touched for delete in self.deleted):
                changes = ", ".join(map(self.increment, columns))
                return f"UPDATE {TABLE} SET {changes}{where(relations)}"
        return None

    def increment(self, column: Column) -> str:
        name = column.name
        form = self.context.pick((f"= {name} +", f"= {name} -", "+=", "-="))
        return f"{name} {form} {self.context.pick((0, 1, 1, 2, -3, 2**40))}"

    def delete(self) -> str:
        context, table = self.context, self.context.table
        if context.chance(0.6):
            column = context.pick(table.values)
            relations = equalities(context, key_for(context, [column]))
            self.deleted.append({column.name, *relations})
            return f"DELETE {column.name} FROM {TABLE}{where(relations)}"
        size = len(table.key) - (1 if table.clustering and context.chance(0.2) else 0)
        relations = equalities(context, table.key[:size])
        self.deleted.append(set(relations))
        return f"DELETE FROM {TABLE}{where(relations)}"
