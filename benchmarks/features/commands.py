"""The features that are processes of their own: the commands, start-up and recovery."""

import os
import signal
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from pathlib import Path

import clients
import servers
from features import COUNT, TABLE, fill

# The name of a feature, and its seconds.
Timings = Iterator[tuple[str, float]]
Start = Callable[[], AbstractContextManager[servers.Server]]

ROWS_PER_COMMIT = 1000


def restarts(start: Start, crash: signal.Signals, rows: int) -> Timings:
    """Each runs from the launch to a first answer. The crash leaves all rows in the log alone."""
    with start() as server, clients.driver(server.url) as client:
        client([TABLE])
        for first in range(0, rows, ROWS_PER_COMMIT):
            client([fill(first + ROWS_PER_COMMIT, first)])
        os.kill(server.pid, crash)
    for name in ["Recovery after a crash", "Start-up"]:
        began = time.perf_counter()
        with start() as server, clients.driver(server.url) as client:
            client(["SELECT v FROM t WHERE p = 0 AND c = 0"])
            yield name, time.perf_counter() - began
            assert client([COUNT]) == str(rows), name


def tools(barrow: Path, directory: Path, rows: int) -> Timings:
    def run(*arguments: str, to: str = "output") -> float:
        with (directory / to).open("w") as output:
            began = time.perf_counter()
            subprocess.run([barrow, *arguments], cwd=directory, stdout=output, check=True)
            return time.perf_counter() - began

    def printed() -> str:
        return (directory / "output").read_text()

    deletes = "DELETE FROM t WHERE v % 10 = 0; FLUSH; BACKUP TO 'backup'"
    run("run", "--data", "first", "-c", TABLE, "-c", fill(rows), "-c", deletes)
    run("run", "--data", "loaded", "-c", TABLE)
    yield "barrow dump", run("dump", "--data", "first", "t", to="dump.json")
    yield "barrow load", run("load", "--data", "loaded", "t", "dump.json")
    assert f"with {rows // 10} tombstones" in printed()
    yield "barrow report", run("report", "--data", "first")
    assert f"{rows // 10:,}" in printed()
    yield "barrow verify", run("verify", "--data", "first")
    yield "barrow restore", run("restore", "--data", "restored", "backup")
    quietly = ["--set", "tombstone_warn_threshold=off", "--set", "tombstone_failure_threshold=off"]
    for data in ["loaded", "restored"]:
        run("run", "--data", data, "--format", "csv", *quietly, "-c", COUNT)
        assert printed().split()[-1] == str(rows - rows // 10), data
    yield "barrow run of one statement", run("run", "--data", "first", "-c", "SELECT 1")
