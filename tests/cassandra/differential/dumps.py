"""Turns sstabledump JSON into a form in which both systems' dumps must be equal.

It leaves out what the wall clock decides, file positions, Barrow's extra fields, the paths of list
elements, and the order of partitions and of columns.
"""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

from . import canonical
from .recording import History, Step, Timestamps

Json = dict[str, Any]

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
NEVER = -(2**63)
TIMESTAMP = re.compile(r'"(?:tstamp|marked_deleted)" ?: ?"([^"]+)"')


def partitions(dump: str) -> list[Json]:
    if dump.lstrip().startswith("["):
        return list(canonical.parse_json(dump))
    return [canonical.parse_json(line) for line in dump.split("\n") if line]


def microseconds(time: str) -> int:
    if time.isdigit():
        return int(time)
    return (datetime.fromisoformat(time) - EPOCH) // timedelta(microseconds=1)


def comparable_times(dump: str, timestamps: Timestamps) -> dict[str, int]:
    """Default timestamps differ between the systems, but must come in the same order."""
    times = {text: microseconds(text) for text in TIMESTAMP.findall(dump)}
    if timestamps == "explicit":
        return times
    distinct = set(times.values())
    if timestamps == "conditional":
        # Cassandra moves a conditional write's tombstones a microsecond before its values.
        times = {text: time + (time + 1 in distinct) for text, time in times.items()}
    ranks = {time: rank for rank, time in enumerate(sorted(set(times.values())))}
    return {text: ranks[time] for text, time in times.items()}


def normalise(history: History, step: Step, dump: str, from_cassandra: bool) -> list[Any]:
    """Returns a flat list of entries, each starting with its partition's key."""
    normaliser = Normaliser(
        comparable_times(dump, history.timestamps),
        set(step.list_columns),
        drops_ties=from_cassandra or history.timestamps == "conditional",
    )
    ordered = sorted(partitions(dump), key=lambda entry: json.dumps(entry["partition"]["key"]))
    return [
        [entry["partition"]["key"], item]
        for entry in ordered
        for item in normaliser.partition(entry)
    ]


@dataclass
class Normaliser:
    times: dict[str, int]
    list_columns: set[str]
    # Cassandra keeps a tombstone under a wider one of the same timestamp if it came a second later.
    drops_ties: bool

    def deleted_at(self, holder: Json) -> int:
        deletion = holder.get("deletion_info")
        return self.times[deletion["marked_deleted"]] if deletion else NEVER

    def survives(self, time: int, cover: int) -> bool:
        return time != NEVER and not (self.drops_ties and time == cover)

    def partition(self, entry: Json) -> list[Json]:
        cover = self.deleted_at(entry["partition"])
        rows: list[Json] = []
        ranges: list[Json] = []
        open_range: Json | None = None
        for item in entry["rows"]:
            if "end" in item and open_range:
                open_range["end"], open_range = bound(item["end"]), None
            if "start" in item and self.survives(self.deleted_at(item["start"]), cover):
                open_range = self.open(ranges, item["start"])
            if "cells" in item:
                row = self.row(item, max(cover, open_range["deleted"] if open_range else NEVER))
                rows += [row] if row else []
        return ([{"partition deleted": cover}] if cover != NEVER else []) + ranges + rows

    def open(self, ranges: list[Json], start: Json) -> Json:
        """Joins touching pieces of one timestamp, as Cassandra does only within one second."""
        piece = {"start": bound(start), "deleted": self.deleted_at(start)}
        last = ranges[-1] if ranges else {}
        if last.get("deleted") != piece["deleted"] or not touch(last["end"], bound(start)):
            ranges.append(piece)
        return ranges[-1]

    def row(self, item: Json, cover: int) -> Json | None:
        row: Json = {}
        marker = item.get("liveness_info", {})
        if marker:
            row["marker"] = [self.times[marker["tstamp"]], marker.get("ttl")]
        if self.survives(self.deleted_at(item), cover):
            row["deleted"] = self.deleted_at(item)
        cells = sorted(item["cells"], key=lambda cell: cell["name"])
        if kept := list(self.cells(cells, marker, max(cover, self.deleted_at(item)))):
            row["cells"] = kept
        clustering = canonical.json_document(item.get("clustering", []))
        return {item["type"]: clustering, **row} if row else None

    def cells(self, cells: list[Json], marker: Json, cover: int) -> Iterator[Json]:
        collection_deleted: dict[str, int] = {}
        for cell in cells:
            name = cell["name"]
            if "marked_deleted" in cell.get("deletion_info", {}):
                collection_deleted[name] = self.deleted_at(cell)
                if self.survives(self.deleted_at(cell), cover):
                    yield {"name": name, "collection deleted": self.deleted_at(cell)}
                continue
            time = self.times[cell.get("tstamp") or marker["tstamp"]]
            path = None if name in self.list_columns else cell.get("path")
            entry = {"name": name, "path": path, "time": time}
            if "deletion_info" not in cell:
                # sstabledump prints no TTL that equals the marker's.
                ttl = None if cell.get("ttl") == marker.get("ttl") else cell.get("ttl")
                yield entry | {"value": canonical.json_document(cell["value"]), "ttl": ttl}
            elif self.survives(time, max(cover, collection_deleted.get(name, NEVER))):
                yield entry


def bound(side: Json) -> list[Any]:
    return [side["type"], canonical.json_document(side.get("clustering"))]


def touch(end: list[Any], start: list[Any]) -> bool:
    return bool(end[0] != start[0] and end[1] == start[1])
