"""The expressions of a select list, each with the way that its answer is compared."""

from ..cql_types import COLLECTIONS
from ..recording import Role
from .context import Context
from .relations import element
from .schema import Column

Selector = tuple[str, Role]

SMALL_INTEGERS = ("tinyint", "smallint", "int")
# Only casts on which Cassandra and PostgreSQL agree.
CASTS = {
    **dict.fromkeys(SMALL_INTEGERS, ("bigint", "varint", "decimal", "double", "text")),
    "bigint": ("varint", "decimal", "text"),
    "counter": ("bigint", "text"),
    "float": ("double",),
    "ascii": ("text",),
    "boolean": ("text",),
    "uuid": ("text",),
    "date": ("timestamp", "text"),
    "timestamp": ("date",),
    "timeuuid": ("timestamp", "date", "text"),
}
FUNCTIONS = {
    "date": ("to_timestamp", "toTimestamp", "to_unix_timestamp", "toUnixTimestamp"),
    "timestamp": ("to_date", "toDate", "to_unix_timestamp", "toUnixTimestamp"),
    "timeuuid": ("to_date", "toDate", "to_timestamp", "toTimestamp", "to_unix_timestamp"),
    "map": ("map_keys", "map_values", "collection_count"),
    "set": ("collection_count", "collection_min", "collection_max"),
    "list": ("collection_count", "collection_min", "collection_max"),
}


def selector(context: Context, column: Column) -> Selector:
    name, kind = column.name, column.type.kind
    choices: list[Selector] = [(name, "value")] * 2
    choices.append((f"{context.pick(('toJson', 'to_json'))}({name})", "json"))
    if column in context.table.values and kind != "counter":
        choices += [cell_metadata(context, column) for _ in range(2)]
    if kind in CASTS:
        choices.append((f"CAST({name} AS {context.pick(CASTS[kind])})", "value"))
    if kind in FUNCTIONS and not column.type.contains("duration"):
        choices.append((f"{context.pick(FUNCTIONS[kind])}({name})", "value"))
    if kind in ("set", "map", "udt"):
        choices.append((element(context, column)[0], "value"))
    if kind in ("set", "map"):
        choices.append((collection_slice(context, column), "value"))
    if not column.type.parts and kind not in ("blob", "float"):
        choices.append((f"{kind}{context.pick(('AsBlob', '_as_blob'))}({name})", "value"))
    return context.pick(choices)


def cell_metadata(context: Context, column: Column) -> Selector:
    target = column.name
    if column.type.is_multi_cell and column.type.kind != "list" and context.chance(0.3):
        target = element(context, column)[0]
    function = context.pick(("WRITETIME", "MAXWRITETIME", "TTL"))
    return f"{function}({target})", "ttl" if function == "TTL" else "writetime"


def collection_slice(context: Context, column: Column) -> str:
    bounds = context.values.distinct(column.type.parts[0], 2)
    # The spaces keep the dots from being read as part of a number.
    lower, upper = f"{bounds[0].cql} ", f" {bounds[-1].cql}"
    return f"{column.name}[{context.pick((f'{lower}..{upper}', f'{lower}..', f'..{upper}'))}]"


def aggregate(context: Context, column: Column) -> Selector:
    name, kind = column.name, column.type.kind
    choices: list[Selector] = [("count(*)", "value"), (f"count({name})", "value")]
    if kind not in (*COLLECTIONS, "tuple", "udt", "duration"):
        choices += [(f"min({name})", "value"), (f"max({name})", "value")]
    # The casts keep Cassandra from wrapping a sum and truncating an average.
    if kind in (*SMALL_INTEGERS, "counter"):
        choices.append((f"sum(CAST({name} AS bigint))", "sum"))
        choices.append((f"avg(CAST({name} AS double))", "average"))
    return context.pick(choices)
