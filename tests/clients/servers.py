"""Barrow and PostgreSQL, each started on a directory of its own and a free loopback port."""

import os
import re
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

HOST = "127.0.0.1"
USER = "ada"
DATABASE = "postgres"
WAIT_SECONDS_MAX = 30


@dataclass
class Server:
    port: int
    pid: int
    log: Path

    @property
    def url(self) -> str:
        return f"postgresql://{USER}@{HOST}:{self.port}/{DATABASE}"

    @property
    def environment(self) -> dict[str, str]:
        return {"PGHOST": HOST, "PGPORT": str(self.port), "PGUSER": USER, "PGDATABASE": DATABASE}


def wait_until(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + WAIT_SECONDS_MAX
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {WAIT_SECONDS_MAX} seconds for {condition}")
        time.sleep(0.005)


@contextmanager
def running(command: list[str | Path], directory: Path, ready: str) -> Iterator[Server]:
    """`ready` matches the log once the server takes clients, and captures its port."""
    log = directory / "server.log"
    with log.open("w") as output:
        process = subprocess.Popen(command, stdout=output, stderr=output, cwd=directory)
    try:
        wait_until(lambda: process.poll() is not None or re.search(ready, log.read_text()))
        started = re.search(ready, log.read_text())
        if not started:
            raise RuntimeError(f"the server did not start:\n{log.read_text()}")
        yield Server(int(started[1]), process.pid, log)
    finally:
        process.send_signal(signal.SIGINT)
        process.wait()


@contextmanager
def barrow(binary: Path, directory: Path, *options: str | Path) -> Iterator[Server]:
    command: list[str | Path] = [binary, "serve", "--listen", f"{HOST}:0", *options]
    with running(command, directory, r"serving .* on [\d.]+:(\d+)\D") as server:
        yield server


@contextmanager
def postgres(
    programs: Path, directory: Path, *settings: str, password: str | None = None
) -> Iterator[Server]:
    # PostgreSQL will not run as root, and no other user may be able to read `programs`.
    launcher = ["unshare", "--map-user=65534"] if os.geteuid() == 0 else []
    options = ["--encoding=UTF8", "--locale=C", "--no-sync", f"--username={USER}"]
    if password:
        (directory / "password").write_text(password)
        options += ["--auth=scram-sha-256", "--pwfile=password"]
    initdb: list[str | Path] = [*launcher, programs / "initdb", *options, "data"]
    if not (directory / "data").exists():
        subprocess.run(initdb, cwd=directory, check=True, capture_output=True)
    with socket.create_server((HOST, 0)) as probe:
        port = probe.getsockname()[1]
    own = [f"listen_addresses={HOST}", f"port={port}", "unix_socket_directories=", "timezone=UTC"]
    command: list[str | Path] = [*launcher, programs / "postgres", "-D", "data"]
    command += [f"--{setting}" for setting in [*own, *settings]]
    with running(command, directory, r"(?s)port (\d+).*ready to accept") as server:
        yield server
