"""Replays a recording on Barrow and reports how its answers differ from Cassandra's."""

import argparse
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from .barrow import Database
from .loading import check_load
from .recording import History, read_recording
from .replay import Replay, statement_for_barrow
from .report import Report


def check(binary: Path, history: History, report: Report) -> None:
    """Each history has its own databases, so that a crash in one cannot spoil the next."""
    report.totals["histories"] += 1
    with TemporaryDirectory(prefix="barrow-") as directory:
        database = Database(binary, Path(directory, "replayed"))
        with database.serve() as client:
            Replay(database, client, history, report).run()
        check_load(Database(binary, Path(directory, "loaded")), history, report)


def print_script(history: History) -> None:
    for index, step in enumerate(history.steps):
        if step.seconds:
            print(f"-- {index}: wait {step.seconds} seconds")
        if statement := statement_for_barrow(step):
            print(f"-- {index}")
            if step.refusal:
                print(f"-- Refused: {step.refusal}\n--", statement.replace("\n", "\n-- "))
            else:
                print(statement.removesuffix(";") + ";")
            for row in step.rows:
                print(f"--   {row}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recording", type=Path)
    parser.add_argument("--barrow", type=Path, help="the binary to check")
    parser.add_argument("--seed", type=int, action="append", help="only this history; repeatable")
    parser.add_argument("--print", action="store_true", help="print a script in place of checking")
    parser.add_argument("--examples", type=int, default=3, help="how many to show of each kind")
    options = parser.parse_args()
    if not options.barrow and not options.print:
        parser.error("give --barrow or --print")
    report = Report()
    for history in read_recording(options.recording):
        if options.seed and history.seed not in options.seed:
            continue
        if options.print:
            print_script(history)
        else:
            check(options.barrow.resolve(), history, report)
    if not options.print:
        report.print(options.examples)
        sys.exit(1 if report.differences or not report.totals["statements"] else 0)


if __name__ == "__main__":
    main()
