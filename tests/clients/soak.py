"""Writes, deletes, expires and scans on a real server, which is killed at random.

Every read is compared with a model. The middle half of the run is one process, so that a leak has
time to show. It fails unless memory, file handles and disk stay flat. Linux only.
"""

import argparse
import os
import random
import signal
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psycopg
from servers import Server, barrow
from soak_model import SCHEMA, Client

CLIENTS = 3
# Memtables then hold 1 MiB, so that flushes and compactions are always under way.
SETTINGS = ["--set=memory_limit=32MiB", "--set=tombstone_warn_threshold=off"]
SETTINGS += ["--set=tombstone_failure_threshold=off"]
SHORT_LIFE_SECONDS = (0.2, 10.0)
GROWTH_MAX = 1.2


class Sample(NamedTuple):
    memory_mib: float
    file_handles: float
    disk_mib: float


def sample(server: Server, data: Path) -> Sample:
    process = Path(f"/proc/{server.pid}")
    # The pages of the program itself are shared, and are left out.
    _, resident_pages, shared_pages, *_ = map(int, (process / "statm").read_text().split())
    disk_bytes = 0
    for file in data.iterdir():
        with suppress(FileNotFoundError):
            disk_bytes += file.stat().st_size
    return Sample(
        (resident_pages - shared_pages) * os.sysconf("SC_PAGE_SIZE") / 2**20,
        len(list((process / "fd").iterdir())),
        disk_bytes / 2**20,
    )


def work(client: Client, server: Server, killed: threading.Event, pause: float) -> None:
    try:
        with psycopg.connect(server.url, autocommit=True) as connection:
            client.resume(connection)
            while True:
                client.step(connection)
                time.sleep(client.random.uniform(0, 2 * pause))
    except psycopg.OperationalError as error:
        if error.sqlstate or not killed.is_set():
            raise


def live(
    server: Server, data: Path, clients: list[Client], seconds: float, rate: float
) -> list[Sample]:
    """Works the server for so long, and then kills it in the midst of that."""
    killed = threading.Event()
    samples = []
    end = time.monotonic() + seconds
    with ThreadPoolExecutor(len(clients)) as pool:
        jobs = [pool.submit(work, each, server, killed, len(clients) / rate) for each in clients]
        try:
            while (left := end - time.monotonic()) > 0:
                if wait(jobs, min(left, 1), FIRST_EXCEPTION).done:
                    break
                samples.append(sample(server, data))
        finally:
            killed.set()
            os.kill(server.pid, signal.SIGKILL)
    for job in jobs:
        job.result()
    for line in server.log.read_text().splitlines():
        if "ERROR" in line or "panicked" in line:
            sys.exit(f"the server logged: {line}")
    return samples


def lifetimes(seconds: float, pick: random.Random) -> list[float]:
    def short_ones() -> list[float]:
        lives: list[float] = []
        while sum(lives) < seconds / 4:
            lives.append(pick.uniform(*SHORT_LIFE_SECONDS))
        return lives

    return [*short_ones(), seconds / 2, *short_ones()]


def is_flat(title: str, samples: list[Sample], measures: tuple[str, ...]) -> bool:
    """Prints the median of each fifth. The first is the warm-up, and the second the baseline."""
    size = len(samples) // 5
    fifths = [samples[start : start + size] for start in range(0, 5 * size, size)]
    flat = True
    for measure in measures:
        medians = [statistics.median(getattr(each, measure) for each in part) for part in fifths]
        grew = medians[-1] > GROWTH_MAX * medians[1]
        flat &= not grew
        figures = " ".join(f"{median:7.1f}" for median in medians)
        print(f"{title:13} {measure:13} {figures}  {'GREW' if grew else 'flat'}")
    return flat


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=lambda path: Path(path).resolve())
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--rate", type=float, default=200, help="statements a second, at most")
    parser.add_argument("--seed", type=int, default=random.randrange(10**6))
    arguments = parser.parse_args()
    print(f"seed {arguments.seed}", flush=True)

    clients = [Client(number, arguments.seed) for number in range(CLIENTS)]
    lives: list[list[Sample]] = []
    with tempfile.TemporaryDirectory() as name:
        data = Path(name) / "data"
        options = [f"--data={data}", *SETTINGS]
        schema = [f"--command={statement}" for statement in SCHEMA]
        subprocess.run([arguments.binary, "run", *options, *schema], check=True)
        for seconds in lifetimes(60 * arguments.minutes, random.Random(arguments.seed)):
            with barrow(arguments.binary, Path(name), *options) as server:
                lives.append(live(server, data, clients, seconds, arguments.rate))
        with (
            barrow(arguments.binary, Path(name), *options) as server,
            psycopg.connect(server.url, autocommit=True) as connection,
        ):
            for client in clients:
                client.resume(connection)
        subprocess.run([arguments.binary, "verify", f"--data={data}"], check=True)

    writes = sum(client.writes for client in clients)
    reads = sum(client.reads for client in clients)
    print(f"{writes} writes, {reads} scans that matched the model, {len(lives)} kills")
    all_samples = [each for life in lives for each in life]
    flat = is_flat("longest life", max(lives, key=len), Sample._fields)
    flat &= is_flat("whole run", all_samples, ("disk_mib",))
    sys.exit(0 if flat else 1)


if __name__ == "__main__":
    main()
