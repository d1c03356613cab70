"""Loads Cassandra's dump into an empty table, which must then read as Cassandra's did."""

import re
import time
from datetime import datetime, timedelta
from typing import Any

from . import allowed, dumps
from .barrow import BarrowError, Database
from .recording import TABLE, History, Row, Step
from .replay import parsed_rows
from .report import Difference, Report, error_kind, require_equal

SERVER_TIME = re.compile(r'("(?:local_delete_time|expires_at)" ?: ?")([^"]+)')
TTL_SELECTOR = re.compile(r"ttl\((.*)\)")


def check_load(database: Database, history: History, report: Report) -> None:
    for dump, read in zip(history.steps, history.steps[1:], strict=False):
        if dump.dump:
            report.totals["loads"] += 1
            try:
                load_and_read(database, history.keyspace, dump, read)
            except BarrowError as error:
                report.add(history, dump, Difference(f"load {error_kind(str(error))}", "", error))
            except Difference as difference:
                report.add(history, read, difference)


def load_and_read(database: Database, keyspace: str, dump: Step, read: Step) -> None:
    file = database.directory.with_suffix(".json")
    file.write_text(shifted(dump.dump, int(time.time()) - dump.dumped_at), encoding="utf-8")
    database.command("run", "-c", ";\n".join(dump.schema))
    database.command("load", f"{keyspace}.{TABLE}", str(file))
    with database.serve() as client:
        client.execute(f"USE {keyspace}")
        rows = parsed_rows(read, client.execute(read.text))
    expected = allowed.comparable(read, read.rows, same_timestamps=True)
    actual = allowed.comparable(read, rows, same_timestamps=True)
    excuse_unprinted_ttls(dump.dump, read.names, expected, actual)
    require_equal("rows after a load", expected, actual)


def shifted(dump: str, seconds: int) -> str:
    """Makes the dump look as if it was taken now, however old the recording is."""

    def shift(field: re.Match[str]) -> str:
        if field[2].isdigit():
            return f"{field[1]}{int(field[2]) + seconds}"
        later = datetime.fromisoformat(field[2]) + timedelta(seconds=seconds)
        return f"{field[1]}{later:%Y-%m-%dT%H:%M:%SZ}"

    return SERVER_TIME.sub(shift, dump)


def excuse_unprinted_ttls(
    dump: str, names: list[str], expected: list[Row], actual: list[Row]
) -> None:
    """Under a marker with a TTL, sstabledump prints a cell with that TTL and one with none alike.

    Barrow has to guess, so either guess is taken in the columns that have such cells: any TTL for a
    cell with its own timestamp, and the marker's TTL for a permanent cell that shares its timestamp.
    """
    unprinted = [
        cell
        for partition in dumps.partitions(dump)
        for row in partition["rows"]
        if "ttl" in row.get("liveness_info", {})
        for cell in row["cells"]
        if "value" in cell and "ttl" not in cell
    ]
    for index, name in enumerate(names):
        selector = TTL_SELECTOR.fullmatch(name)
        cells = [cell for cell in unprinted if selector and cell["name"].strip('"') == selector[1]]
        if cells:
            any_ttl = any("tstamp" in cell for cell in cells)
            for theirs, ours in zip(expected, actual, strict=False):
                ours[index] = excused(theirs[index], ours[index], any_ttl)


def excused(expected: Any, actual: Any, any_ttl: bool) -> Any:
    if isinstance(expected, list) and isinstance(actual, list) and len(expected) == len(actual):
        return [excused(*pair, any_ttl) for pair in zip(expected, actual, strict=True)]
    return expected if any_ttl or expected is None else actual
