"""Frontend messages as bytes, and a server's replies in a form that two servers can agree on."""

import socket
import struct
from collections.abc import Iterator

import servers

PROTOCOL_3_0 = 3 << 16
TEXT, BINARY = 0, 1
INT4 = 23


def message(kind: str, *parts: bytes | str) -> bytes:
    body = b"".join(part.encode() + b"\0" if isinstance(part, str) else part for part in parts)
    return kind.encode() + struct.pack("!i", len(body) + 4) + body


def counted(layout: str, numbers: tuple[int, ...]) -> bytes:
    return struct.pack(f"!h{len(numbers)}{layout}", len(numbers), *numbers)


def fields(*values: bytes | None) -> bytes:
    """The values of a Bind message, or a row of a binary COPY."""
    sized = (b"\xff" * 4 if v is None else struct.pack("!i", len(v)) + v for v in values)
    return struct.pack("!h", len(values)) + b"".join(sized)


def startup(version: int = PROTOCOL_3_0, **parameters: str) -> bytes:
    parameters = {"user": servers.USER, "database": servers.DATABASE, **parameters}
    words = (word for pair in parameters.items() for word in pair)
    return message("", struct.pack("!i", version), *words, "")


def query(text: str) -> bytes:
    return message("Q", text)


def parse(text: str, name: str = "", types: tuple[int, ...] = ()) -> bytes:
    return message("P", name, text, counted("i", types))


def bind(
    *values: bytes | None,
    statement: str = "",
    portal: str = "",
    formats: tuple[int, ...] = (),
    results: tuple[int, ...] = (),
) -> bytes:
    parts = counted("h", formats), fields(*values), counted("h", results)
    return message("B", portal, statement, *parts)


def execute(portal: str = "", rows_max: int = 0) -> bytes:
    return message("E", portal, struct.pack("!i", rows_max))


def describe_statement(name: str = "") -> bytes:
    return message("D", b"S", name)


def describe_portal(name: str = "") -> bytes:
    return message("D", b"P", name)


def close_statement(name: str = "") -> bytes:
    return message("C", b"S", name)


def close_portal(name: str = "") -> bytes:
    return message("C", b"P", name)


def extended(text: str, *values: bytes | None) -> bytes:
    """One statement of a pipeline, as libpq sends it."""
    return parse(text) + bind(*values) + describe_portal() + execute()


def copy_data(data: bytes) -> bytes:
    return message("d", data)


SYNC, FLUSH, TERMINATE = message("S"), message("H"), message("X")
COPY_DONE, COPY_FAIL = message("c"), message("f", "the client gave up")


def columns(description: bytes) -> Iterator[str]:
    """Leaves out each column's table, whose OID is the server's own."""
    rest = description[2:]
    while rest:
        name, rest = rest.split(b"\0", 1)
        oid, size, modifier, form = struct.unpack("!6xihih", rest[:18])
        yield f"{name.decode()}(type {oid}, size {size}, modifier {modifier}, format {form})"
        rest = rest[18:]


def summary(kind: str, body: bytes) -> str:
    if kind in "EN":
        parts = {part[:1]: part[1:].decode() for part in body.split(b"\0")}
        return f"{kind} {parts[b'V']} {parts[b'C']}"
    if kind == "T":
        return f"T {', '.join(columns(body))}"
    return kind if kind == "K" else f"{kind} {body!r}"


def replies(server: servers.Server, sent: bytes) -> list[str]:
    """Sends everything on a new connection, and reads until the server closes it."""
    with socket.create_connection((servers.HOST, server.port), timeout=30) as connection:
        connection.sendall(sent)
        connection.shutdown(socket.SHUT_WR)
        found = []
        with connection.makefile("rb") as stream:
            while header := stream.read(5):
                kind, length = struct.unpack("!ci", header)
                found.append(summary(kind.decode(), stream.read(length - 4)))
        return found
