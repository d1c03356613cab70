"""Every way in which Barrow's answer to a statement may differ from Cassandra's.

The forms of values are in barrow_values.py, and dumps are in dumps.py.
"""

import itertools
import json
import re
from typing import Any

from . import canonical
from .recording import TTL_UNIT, Role, Row, Step

# Barrow accepts more than Cassandra does, but it must refuse these too.
SHARED_REFUSALS = (
    "List index",
    "Attempted to set an element on a list which is null",
    "Attempted to delete an element from a list which is null",
    "null is not supported inside collections",
)
CAST_TO_DATE = re.compile(r"cast\(.* as date\)")
# The generator's two durations that are equally long.
FILTER_ON_LENGTH = re.compile(r" WHERE .*[=(,] ?(26h|1d2h|P1DT2H)\b", re.DOTALL)
ORDER_BY_CAST = re.compile(r"CAST\((\w+) AS text\).* ORDER BY (\w+( \w+)?, )*\1\b", re.DOTALL)
# The generator's read of a whole table or view, with the metadata of each column.
READS_EVERY_COLUMN = re.compile(r"SELECT (JSON )?\* |.*WRITETIME\((.+)\), TTL\(\2\) FROM \w+$")
FILTER_ON_ELEMENT = re.compile(r'("[^"]+"|\w+) CONTAINS ')


def must_refuse(step: Step) -> bool:
    return step.refusal.startswith(SHARED_REFUSALS)


def may_select_other_rows(step: Step, statics_with_tombstones: set[str]) -> bool:
    """Whether a read's rows, or their order, follow a rule that is not Cassandra's."""
    # Cassandra looks for an element of a static collection without asking if it is live.
    filtered = {name.strip('"') for name in FILTER_ON_ELEMENT.findall(step.text)}
    # As in PostgreSQL, durations are equal by length, and ORDER BY means an output of that name.
    follows_postgres = FILTER_ON_LENGTH.search(step.text) or ORDER_BY_CAST.search(step.text)
    return bool(follows_postgres or filtered & statics_with_tombstones)


def lacks_unselected_rows(step: Step, cassandra: list[Row], barrow: list[Row]) -> bool:
    """Cassandra can leave out a row whose marker has expired, if no live column of it is selected.

    It can also show one that is dead, which passes here only as a repeat of the row before it.
    Its reads of every column have neither fault, and must match.
    """
    remaining = iter(barrow)
    is_subsequence = all(row in remaining for row, _ in itertools.groupby(cassandra))
    return is_subsequence and not READS_EVERY_COLUMN.match(step.text)


def matching_columns(step: Step, names: list[str]) -> list[int] | None:
    """Finds each of Cassandra's columns among Barrow's, or returns None if they do not match."""
    # Computed columns have other names.
    if step.roles:
        return list(range(len(names))) if len(names) == len(step.names) else None
    # `*` lists columns as declared, and a conditional write has all of its columns every time.
    may_have_more = step.action == "write"
    if set(step.names) <= set(names) and (may_have_more or len(names) == len(step.names)):
        return [names.index(name) for name in step.names]
    return None


def comparable(step: Step, rows: list[Row], same_timestamps: bool) -> list[Row]:
    """Removes from either system's rows whatever may differ."""
    if step.roles:
        rows = [
            [blur(*pair, same_timestamps) for pair in zip(step.roles, row, strict=True)]
            for row in rows
        ]
    # Cassandra's cast takes an instant before 1970 to the day after it, and PostgreSQL's does not.
    casts = [index for index, name in enumerate(step.names) if CAST_TO_DATE.fullmatch(name)]
    rows = [
        [
            "1970-01-01" if i in casts and value == "1969-12-31" else value
            for i, value in enumerate(row)
        ]
        for row in rows
    ]
    match step.order:
        case "any":
            return sorted(rows, key=json.dumps)
        case "within_partitions":
            # Partitions come by value, not by token. The sort is stable.
            return sorted(rows, key=lambda row: json.dumps(row[: step.partition_key_size]))
    return rows


def blur(role: Role, value: Any, same_timestamps: bool) -> Any:
    if role in ("ttl", "writetime") and isinstance(value, list):
        return [blur(role, element, same_timestamps) for element in value]
    try:
        match role:
            case "ttl" if value is not None:
                # Time has passed since the write, but never a tenth of the unit.
                return round(value / TTL_UNIT * 5) * TTL_UNIT // 5
            case "writetime" if isinstance(value, int) and not same_timestamps:
                return "some time"
            case "json" if value is not None:
                return canonical.json_document(canonical.parse_json(value))
            # An aggregate of no values is NULL, where Cassandra has 0.
            case "sum":
                return value or 0
            case "average":
                return f"{float(value or 0):.9g}"
    except (TypeError, ValueError):
        return f"not a {role}: {value}"
    return value


def what_conditions_found(
    names: list[str], definition: str, cassandra: list[Row], barrow: list[Row]
) -> None:
    """Barrow shows the rows that the conditions name, as they are stored.

    Cassandra shows NULL for statics that the write did not make it read. For a condition on
    statics alone, it adds the partition's first row.
    """
    statics = [name.strip('"') for name in re.findall(r'(".*"|\w+) .* STATIC', definition)]
    order = re.search(r"CLUSTERING ORDER BY \((\S+) ", definition)
    first = order[1].strip('"') if order else None
    for theirs, ours in zip(cassandra, barrow, strict=False):
        is_static_row = first in names and ours[names.index(first)] is None
        for position, name in enumerate(names):
            if name in statics and theirs[position] is None:
                ours[position] = None
            elif name not in statics and is_static_row and ours[position] is None:
                theirs[position] = None
