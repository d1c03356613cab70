"""Changes to the schema in the middle of a history."""

from dataclasses import dataclass, field, replace

from ..recording import TABLE, TTL_UNIT
from .context import Context
from .schema import ALTERABLE_TYPE, Column, random_table


@dataclass
class Alterations:
    context: Context
    dropped: list[Column] = field(default_factory=list)
    altered_type: bool = False
    names_made: int = 0

    def any(self) -> list[str]:
        kinds = (self.add, self.add, self.drop, self.drop, self.rename, self.set_option)
        return self.context.pick((*kinds, self.alter_type, self.truncate, self.recreate))()

    def new_name(self) -> str:
        self.names_made += 1
        return f"n{self.names_made}"

    def add(self) -> list[str]:
        context = self.context
        # Cassandra would hide backdated writes to a column that was once dropped.
        if self.dropped and context.timestamps != "explicit":
            column = self.dropped.pop()
        else:
            static = bool(context.table.clustering) and context.chance(0.25)
            column = Column(self.new_name(), context.types.value(), static)
        context.table.values.append(column)
        return [f"ALTER TABLE {TABLE} ADD {column.definition()}"]

    def drop(self) -> list[str]:
        values = self.context.table.values
        # The first stays, as statements need a regular column. Cassandra cannot drop a non-frozen
        # user type, nor add back a column whose type holds a user type.
        droppable = [column for column in values[1:] if not column.type.contains("udt")]
        if not droppable:
            return self.add()
        column = self.context.pick(droppable)
        values.remove(column)
        self.dropped.append(column)
        statement = f"ALTER TABLE {TABLE} DROP {column.name}"
        return [statement, *(self.add() if self.context.chance(0.4) else [])]

    def rename(self) -> list[str]:
        column = self.context.pick(self.context.table.key)
        old, column.name = column.name, self.new_name()
        self.context.keys[column.name] = self.context.keys.pop(old)
        return [f"ALTER TABLE {TABLE} RENAME {old} TO {column.name}"]

    def set_option(self) -> list[str]:
        context = self.context
        context.table.default_ttl = context.pick((0, TTL_UNIT, 7 * TTL_UNIT))
        others = ("comment = 'it''s'", "gc_grace_seconds = 86400", "caching = {'keys': 'NONE'}")
        options = f"default_time_to_live = {context.table.default_ttl} AND {context.pick(others)}"
        return [f"ALTER TABLE {TABLE} WITH {options}"]

    def alter_type(self) -> list[str]:
        types = self.context.types
        old, name = types.user_types[ALTERABLE_TYPE], self.new_name()
        if self.context.chance(0.5):
            part = types.frozen(is_key=False, depth=1)
            new = replace(old, fields=(*old.fields, name), parts=(*old.parts, part))
            change = f"ADD {name} {part}"
        else:
            new = replace(old, fields=(name, *old.fields[1:]))
            change = f"RENAME {old.fields[0]} TO {name}"
        types.user_types[ALTERABLE_TYPE] = new
        for column in self.context.table.values:
            if column.type.name == ALTERABLE_TYPE:
                column.type = replace(new, frozen=column.type.frozen)
        self.altered_type = True
        return [f"ALTER TYPE {ALTERABLE_TYPE} {change}"]

    def truncate(self) -> list[str]:
        return [self.context.pick((f"TRUNCATE {TABLE}", f"TRUNCATE TABLE {TABLE}"))]

    def recreate(self) -> list[str]:
        if self.context.chance(0.5):
            self.context.use_table(random_table(self.context.types))
        self.dropped.clear()
        return [f"DROP TABLE {TABLE}", self.context.table.create()]
