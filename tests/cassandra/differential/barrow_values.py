"""Parses values in PostgreSQL's text form into their canonical form."""

import re
from datetime import date, datetime
from decimal import Decimal
from ipaddress import ip_address
from typing import Any

from . import canonical
from .cql_types import INTEGERS, Type

ARRAY_ELEMENT = re.compile(r'"((?:[^"\\]|\\.)*)"|([^,]+)', re.DOTALL)
CLOCK = re.compile(r"([+-]?)(\d+):(\d\d):(\d\d)(?:\.(\d{1,9}))?")
INTERVAL = re.compile(r"(?:([+-]?\d+) years? ?)?(?:([+-]?\d+) mons? ?)?(?:([+-]?\d+) days? ?)?(.*)")


def parse(type_: Type, text: str | None) -> Any:
    """Gives text that is not of the type back with a mark, so that it shows as a difference."""
    if text is None:
        return None
    try:
        if not type_.parts:
            return parse_scalar(type_.kind, text)
        if type_.kind in ("list", "set") and not type_.parts[0].parts:
            return [parse(type_.parts[0], element) for element in split_array(text)]
        return from_jsonb(type_, canonical.parse_json(text))
    except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError):
        return f"not a {type_.kind}: {text}"


def split_array(text: str) -> list[str | None]:
    if text[0] + text[-1] != "{}":
        raise ValueError(text)
    return [
        None if bare == "NULL" else bare or re.sub(r"\\(.)", r"\1", quoted, flags=re.DOTALL)
        for quoted, bare in ARRAY_ELEMENT.findall(text[1:-1])
    ]


def from_jsonb(type_: Type, json: Any) -> Any:
    if json is None:
        return None
    match type_.kind:
        case "list" | "set" if isinstance(json, list):
            return [from_jsonb(type_.parts[0], element) for element in json]
        case "map":
            key, value = type_.parts
            return canonical.map_entries(
                [[parse_map_key(key, name), from_jsonb(value, json[name])] for name in json]
            )
        case "tuple":
            return [from_jsonb(*pair) for pair in zip(type_.parts, json, strict=True)]
        case "udt" if len(json) == len(type_.fields):
            values = [json[name] for name in type_.fields]
            return [from_jsonb(*pair) for pair in zip(type_.parts, values, strict=True)]
        case "boolean" if isinstance(json, bool):
            return json
    return parse_scalar(type_.kind, str(json))


def parse_map_key(type_: Type, text: str) -> Any:
    if type_.parts:
        return from_jsonb(type_, canonical.parse_json(text))
    return parse_scalar(type_.kind, text)


def parse_scalar(kind: str, text: str) -> Any:
    if kind in INTEGERS:
        return int(text)
    match kind:
        case "ascii" | "text" | "varchar" | "uuid" | "timeuuid":
            return text
        case "blob" if text.startswith("\\x"):
            return text[2:]
        case "boolean":
            return {"t": True, "true": True, "f": False, "false": False}[text]
        case "float" | "double":
            return repr(float(text))
        case "decimal":
            return canonical.decimal(Decimal(text))
        case "date":
            return date.fromisoformat(text).isoformat()
        case "time":
            return canonical.time_of_day(parse_clock(text))
        case "timestamp":
            return datetime.fromisoformat(text).isoformat()
        case "inet":
            return str(ip_address(text))
        case "duration" if interval := INTERVAL.fullmatch(text):
            years, months, days = (int(number or 0) for number in interval.groups()[:3])
            return [years * 12 + months, days, parse_clock(interval[4] or "0:00:00")]
    raise ValueError(text)


def parse_clock(text: str) -> int:
    clock = CLOCK.fullmatch(text)
    if not clock:
        raise ValueError(text)
    sign, hours, minutes, seconds, fraction = clock.groups("")
    whole = (int(hours) * 60 + int(minutes)) * 60 + int(seconds)
    nanos = whole * canonical.NANOS_PER_SECOND + int(fraction.ljust(9, "0"))
    return -nanos if sign == "-" else nanos
