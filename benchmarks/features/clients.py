"""Each way into the database, as a function that runs statements and reads all their rows."""

import os
import subprocess
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import barrowdb
import psycopg

# Returns the first value of the last row.
Client = Callable[[list[str]], str]

END = "end_of_script"


@contextmanager
def piped(log: Path, *command: str | Path) -> Iterator[Client]:
    """A program that reads a script and prints CSV. It stays up, so that its start is not timed."""
    pipe = subprocess.PIPE
    with (
        log.open("w") as errors,
        subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=errors) as process,
        ThreadPoolExecutor(1) as writer,
    ):

        def write(script: str) -> None:
            assert process.stdin
            process.stdin.write(script.encode())
            process.stdin.flush()

        def run(statements: list[str]) -> str:
            assert process.stdout
            writer.submit(write, ";\n".join([*statements, f"SELECT '{END}' AS mark;\n"]))
            tail = b""
            while not tail.endswith(f"{END}\n".encode()):
                if not (piece := os.read(process.stdout.fileno(), 1 << 20)):
                    raise RuntimeError(log.read_text()[-2000:])
                tail = (tail + piece)[-4096:]
            rows = [line for line in tail.decode().splitlines() if line not in ("mark", END)]
            return rows[-1].split(",")[0] if rows else ""

        yield run


@contextmanager
def driver(url: str) -> Iterator[Client]:
    with psycopg.connect(url, autocommit=True) as connection:

        def run(statements: list[str]) -> str:
            for statement in statements:
                cursor = connection.execute(statement.encode())
                rows = cursor.fetchall() if cursor.description else []
            return str(rows[-1][0]) if rows else ""

        yield run


@contextmanager
def package(directory: Path) -> Iterator[Client]:
    with barrowdb.connect(directory) as connection:

        def run(statements: list[str]) -> str:
            for statement in statements:
                rows = connection.execute(statement).fetchall()
            return str(rows[-1][0]) if rows else ""

        yield run
