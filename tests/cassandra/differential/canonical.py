"""One JSON form for each value, which both systems' answers are turned into."""

import json
from decimal import Context, Decimal
from typing import Any

EXACT = Context(prec=100)
NANOS_PER_SECOND = 10**9


def decimal(number: Decimal) -> str:
    return format(number.normalize(EXACT), "f")


def time_of_day(nanos: int) -> str:
    seconds, fraction = divmod(nanos, NANOS_PER_SECOND)
    return f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}.{fraction:09}"


def map_entries(entries: list[list[Any]]) -> list[list[Any]]:
    """A jsonb object has no order, so the order of keys is checked by map_keys() and by dumps."""
    return sorted(entries, key=json.dumps)


def parse_json(text: str) -> Any:
    """Parses with exact numbers."""
    return json.loads(text, parse_float=Decimal)


def json_document(document: Any) -> Any:
    """Makes parsed JSON comparable, whatever its numbers' spelling and its members' order."""
    if isinstance(document, dict):
        return {name: json_document(document[name]) for name in sorted(document)}
    if isinstance(document, list):
        return [json_document(element) for element in document]
    if isinstance(document, int | Decimal) and not isinstance(document, bool):
        return f"number {decimal(Decimal(document))}"
    return document
