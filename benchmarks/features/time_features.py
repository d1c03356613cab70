"""Times each feature at a small size and at ten times that, checks its result, and prints a table.

Times are milliseconds at the large size, of one run. Every client sends the same text, with no
parameters. Both systems have synchronous_commit off, but for the row that says otherwise: a sync
would hide what a small statement costs. Growth is the large time over the small, so 10 is linear.
"""

import argparse
import shutil
import signal
import statistics
import sys
import tempfile
import time
import warnings
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import barrowdb
import clients
import commands
import servers
from features import ROWS_PER_PARTITION, Step, scenarios

BARROW = ["psql", "psycopg", "barrow run", "Python", "Rust"]
POSTGRES = ["PostgreSQL, psql", "PostgreSQL, psycopg"]
POSTGRES_SETTINGS = ["shared_buffers=2GB", "work_mem=512MB", "max_wal_size=16GB"]


@contextmanager
def connect(name: str, options: argparse.Namespace, directory: Path) -> Iterator[clients.Client]:
    log, data, barrow = directory / "client.log", directory / "data", options.built / "barrow"
    if name in POSTGRES:
        start = servers.postgres(options.postgres, directory, *POSTGRES_SETTINGS)
    else:
        start = servers.barrow(barrow, directory, "--files", directory / "files")
    match name.removeprefix("PostgreSQL, "):
        case "psql":
            psql = ["psql", "--no-psqlrc", "--quiet", "--csv", "--set=ON_ERROR_STOP=1"]
            with start as server, clients.piped(log, *psql, server.url) as client:
                yield client
        case "psycopg":
            with start as server, clients.driver(server.url) as client:
                yield client
        case "barrow run":
            with clients.piped(log, barrow, "run", "--data", data, "--format", "csv") as client:
                yield client
        case "Python":
            with clients.package(data) as client:
                yield client
        case "Rust":
            with clients.piped(log, options.built / "barrow-session", data) as client:
                yield client


def play(client: clients.Client, steps: list[Step], is_postgres: bool) -> commands.Timings:
    client(["CREATE SCHEMA timed", "SET search_path = timed"])
    for step in steps:
        sql = step.postgres if is_postgres and step.postgres is not None else step.sql
        if sql is False:
            continue
        began = time.perf_counter()
        result = client([sql] if isinstance(sql, str) else sql)
        if step.name:
            yield step.name, time.perf_counter() - began
        result = client([step.check]) if step.check else result
        assert step.expected is None or result == str(step.expected), (step.name, result)
    client(["DROP SCHEMA timed CASCADE"])


def time_statements(name: str, options: argparse.Namespace, directory: Path) -> commands.Timings:
    files = directory / "files"
    files.mkdir()
    with connect(name, options, directory) as client:
        client(["SET synchronous_commit = off"])
        if name in BARROW:
            client(["SET tombstone_failure_threshold = off"])
        # The first round only warms up.
        for size in [options.size, options.size, 10 * options.size]:
            for scenario, steps in scenarios(size, str(files)).items():
                if not options.scenario or scenario in options.scenario:
                    yield from play(client, steps, name in POSTGRES)
            shutil.rmtree(files / "backup", ignore_errors=True)


def time_commands(name: str, options: argparse.Namespace, directory: Path) -> commands.Timings:
    barrow = options.built / "barrow"
    for rows in [2 * ROWS_PER_PARTITION * options.size * factor for factor in (1, 10)]:
        place = Path(tempfile.mkdtemp(dir=directory))
        if name == "barrow run":
            yield from commands.tools(barrow, place, rows)
        elif name == "psycopg":
            start = partial(servers.barrow, barrow, place)
            yield from commands.restarts(start, signal.SIGKILL, rows)
        elif name == "PostgreSQL, psycopg":
            start = partial(servers.postgres, options.postgres, place, *POSTGRES_SETTINGS)
            # It then stops with no checkpoint, and unlike after SIGKILL so do its children.
            yield from commands.restarts(start, signal.SIGQUIT, rows)


def row(feature: str, seconds: dict[str, list[float]]) -> list[str]:
    large = {name: runs[-1] for name, runs in seconds.items()}
    growths = [runs[-1] / runs[-2] for name, runs in seconds.items() if name in BARROW]
    pairs = zip(BARROW, POSTGRES, strict=False)
    ratios = [large[peer] / large[own] for own, peer in pairs if peer in large and own in large]
    return [
        feature,
        *(f"{large[name] * 1000:.1f}" if name in large else "" for name in BARROW + POSTGRES),
        f"{statistics.median(growths):.0f}" if growths else "",
        f"{statistics.geometric_mean(ratios):.2f}" if ratios else "",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(prog="benchmarks/features/run", description=__doc__)
    parser.add_argument("--size", type=int, default=100, help="the small number of partitions")
    parser.add_argument("--client", action="append", choices=BARROW + POSTGRES)
    parser.add_argument("--scenario", action="append", choices=[*scenarios(0, ""), "commands"])
    parser.add_argument("--built", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("--postgres", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    warnings.simplefilter("ignore", barrowdb.TombstoneWarning)

    seconds: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    has_commands = not options.scenario or "commands" in options.scenario
    for timer in [time_statements, time_commands] if has_commands else [time_statements]:
        for name in options.client or BARROW + POSTGRES:
            with tempfile.TemporaryDirectory() as directory:
                for feature, taken in timer(name, options, Path(directory)):
                    seconds[feature][name].append(taken)
                    print(f"{name}: {feature}: {taken * 1000:.1f} ms", file=sys.stderr)
    header = ["Feature", *BARROW, *POSTGRES, "Growth", "Times as fast"]
    for cells in [header, ["---"] * len(header), *(row(*item) for item in seconds.items())]:
        print("|", " | ".join(cells), "|")


if __name__ == "__main__":
    main()
