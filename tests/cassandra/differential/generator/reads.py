"""SELECT statements."""

from ..recording import TABLE, Order, Step
from .context import Context
from .relations import clustering_range, equalities, filter_relation, in_list, where
from .schema import Column, names
from .selectors import Selector, aggregate, selector


def select(selectors: list[Selector], rest: str, order: Order = "exact") -> Step:
    text = f"SELECT {', '.join(text for text, _ in selectors)} FROM {rest}"
    return Step("read", text, roles=[role for _, role in selectors], order=order)


def plain(columns: list[Column]) -> list[Selector]:
    return [(column.name, "value") for column in columns]


def with_metadata(columns: list[Column]) -> list[Selector]:
    selectors = plain(columns)
    for column in columns:
        if column.type.kind != "counter":
            selectors += [
                (f"WRITETIME({column.name})", "writetime"),
                (f"TTL({column.name})", "ttl"),
            ]
    return selectors


def read_everything(context: Context) -> Step:
    table = context.table
    step = select(plain(table.key) + with_metadata(table.values), TABLE, "within_partitions")
    step.partition_key_size = len(table.partition)
    return step


def read(context: Context) -> Step:
    kinds = (one_partition, many_partitions, merged_partitions, aggregates, distinct)
    return context.random.choices(kinds, (55, 25, 3, 13, 4))[0](context)


def restrictions(context: Context, partition: list[str]) -> tuple[str, str]:
    """Returns the table with its WHERE clause, and the ALLOW FILTERING that goes with that."""
    table = context.table
    relations = list(partition)
    filterable = table.values + ([] if partition else table.partition)
    if table.clustering and context.chance(0.5):
        relations += clustering_range(context, table.clustering)
    else:
        filterable += table.clustering
    filters = []
    if context.chance(0.3):
        candidates = (filter_relation(context, column) for column in context.some(filterable, 2))
        filters = [relation for relation in candidates if relation]
    needs_filtering = filters or (relations and not partition)
    return TABLE + where(relations + filters), " ALLOW FILTERING" if needs_filtering else ""


def several_partitions(context: Context) -> list[str]:
    *first, last = context.table.partition
    return [*equalities(context, first), in_list(context, last)]


def projection(context: Context, leading: list[Column], rest: str, order: Order) -> Step:
    table = context.table
    roll = context.random.random()
    if roll < 0.25:
        return Step("read", f"SELECT * FROM {rest}", order=order)
    columns = context.some(table.key + table.values, 4)
    # Cassandra refuses to restrict the clustering of a query that selects only static columns.
    if table.statics and all(column.static or column in table.partition for column in columns):
        columns.append(table.clustering[0])
    if roll < 0.35:
        text = f"SELECT JSON {context.pick(('*', names(columns)))} FROM {rest}"
        return Step("read", text, roles=["json"], order="any" if leading else order)
    return select(plain(leading) + [selector(context, column) for column in columns], rest, order)


def order_by(context: Context, columns: list[Column]) -> str:
    reverse = context.chance(0.7)
    return " ORDER BY " + ", ".join(column.ordering(reverse) for column in columns)


def one_partition(context: Context) -> Step:
    table = context.table
    rest, filtering = restrictions(context, equalities(context, table.partition))
    if table.clustering and context.chance(0.3):
        ordered = context.random.randint(1, len(table.clustering))
        rest += order_by(context, table.clustering[:ordered])
    if context.chance(0.05):
        rest += f" PER PARTITION LIMIT {context.random.randint(1, 3)}"
    if context.chance(0.25):
        rest += f" LIMIT {context.random.randint(1, 4)}"
    return projection(context, [], rest + filtering, "exact")


def many_partitions(context: Context) -> Step:
    table = context.table
    partition = several_partitions(context) if context.chance(0.35) else []
    rest, filtering = restrictions(context, partition)
    if context.chance(0.25):
        rest += f" PER PARTITION LIMIT {context.random.randint(1, 3)}"
    step = projection(context, table.partition, rest + filtering, "within_partitions")
    step.partition_key_size = len(table.partition)
    return step


def merged_partitions(context: Context) -> Step:
    """Selects only what it sorts by, so that the order of ties cannot show."""
    table = context.table
    if not table.clustering or table.statics:
        return read_everything(context)
    rest = TABLE + where(several_partitions(context)) + order_by(context, table.clustering)
    return select(plain(table.clustering), rest + context.pick(("", " LIMIT 3")))


def aggregates(context: Context) -> Step:
    table = context.table
    partition = equalities(context, table.partition) if context.chance(0.4) else []
    rest, filtering = restrictions(context, partition)
    groups = []
    if context.chance(0.6):
        groups = table.key[: context.random.randint(len(table.partition), len(table.key))]
        rest += f" GROUP BY {names(groups)}"
    selectors = [aggregate(context, column) for column in context.some(table.values, 2)]
    selectors.append(aggregate(context, table.regulars[0]))
    return select(plain(groups) + selectors, rest + filtering, "any")


def distinct(context: Context) -> Step:
    table = context.table
    columns = table.partition + (table.statics if context.chance(0.7) else [])
    relations = several_partitions(context) if context.chance(0.4) else []
    text = f"SELECT DISTINCT {names(columns)} FROM {TABLE}{where(relations)}"
    return Step("read", text, order="any")
