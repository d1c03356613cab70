"""CQL types, as the generator picks them and a recording describes its columns."""

from dataclasses import dataclass
from typing import Any

COLLECTIONS = ("list", "set", "map")
INTEGERS = ("tinyint", "smallint", "int", "bigint", "varint", "counter")


@dataclass(frozen=True)
class Type:
    kind: str
    parts: tuple["Type", ...] = ()
    frozen: bool = False
    # These two are for user types, whose kind is "udt".
    name: str = ""
    fields: tuple[str, ...] = ()

    @property
    def is_multi_cell(self) -> bool:
        return self.kind in (*COLLECTIONS, "udt") and not self.frozen

    def contains(self, kind: str) -> bool:
        return self.kind == kind or any(part.contains(kind) for part in self.parts)

    def __str__(self) -> str:
        if not self.parts:
            return self.kind
        text = self.name or f"{self.kind}<{', '.join(map(str, self.parts))}>"
        return f"frozen<{text}>" if self.frozen else text

    def to_json(self) -> Any:
        if not self.parts:
            return self.kind
        return [self.kind, [part.to_json() for part in self.parts], self.fields]

    @staticmethod
    def from_json(json: Any) -> "Type":
        if isinstance(json, str):
            return Type(json)
        kind, parts, fields = json
        return Type(kind, tuple(map(Type.from_json, parts)), fields=tuple(fields))
