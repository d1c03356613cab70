"""Decodes values of Cassandra's native protocol into their canonical form."""

import struct
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from io import BytesIO
from ipaddress import ip_address
from typing import Any
from uuid import UUID

from . import canonical
from .cql_types import INTEGERS, Type

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def decode(type_: Type, data: bytes | None) -> Any:
    if data is None:
        return None
    match type_.kind:
        case "list" | "set":
            return [decode(type_.parts[0], item) for item in split(data[4:])]
        case "map":
            items = split(data[4:])
            key, value = type_.parts
            return canonical.map_entries(
                [[decode(key, item), decode(value, next(items))] for item in items]
            )
        case "tuple" | "udt":
            items = split(data)
            return [decode(part, next(items, None)) for part in type_.parts]
    return decode_scalar(type_.kind, data)


def decode_scalar(kind: str, data: bytes) -> Any:
    if kind in INTEGERS:
        return signed(data)
    match kind:
        case "ascii" | "text" | "varchar":
            return data.decode()
        case "blob":
            return data.hex()
        case "boolean":
            return data != b"\0"
        case "float" | "double":
            return repr(struct.unpack(">f" if kind == "float" else ">d", data)[0])
        case "decimal":
            return canonical.decimal(Decimal(f"{signed(data[4:])}e{-signed(data[:4])}"))
        case "date":
            return (EPOCH + timedelta(days=int.from_bytes(data) - 2**31)).date().isoformat()
        case "time":
            return canonical.time_of_day(signed(data))
        case "timestamp":
            return (EPOCH + timedelta(milliseconds=signed(data))).isoformat()
        case "uuid" | "timeuuid":
            return str(UUID(bytes=data))
        case "inet":
            return str(ip_address(data))
        case "duration":
            stream = BytesIO(data)
            return [read_varint(stream) for _ in ("months", "days", "nanoseconds")]
    raise ValueError(f"unknown type {kind}")


def signed(data: bytes) -> int:
    return int.from_bytes(data, signed=True)


def split(data: bytes) -> Iterator[bytes | None]:
    stream = BytesIO(data)
    while prefix := stream.read(4):
        length = signed(prefix)
        yield None if length < 0 else stream.read(length)


def read_varint(stream: BytesIO) -> int:
    """The first byte's leading ones count the bytes that follow. The sign is the lowest bit."""
    first = stream.read(1)[0]
    extra = 8 - (first ^ 0xFF).bit_length()
    number = int.from_bytes(bytes([first & (0xFF >> extra)]) + stream.read(extra))
    return (number >> 1) ^ -(number & 1)
