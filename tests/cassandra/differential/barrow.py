"""Runs the barrow binary, and talks to it as a server."""

import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import psycopg
from psycopg.pq import DiagnosticField, ExecStatus

from .ports import free_port

START_SECONDS = 60
COMMAND_SECONDS = 120


class BarrowError(Exception):
    def __init__(self, message: str, sqlstate: str = "") -> None:
        super().__init__(message)
        self.sqlstate = sqlstate

    @property
    def is_refusal(self) -> bool:
        """False for an internal error or a lost connection."""
        return self.sqlstate[:2] not in ("", "08", "XX")


@dataclass
class TextAnswer:
    names: list[str]
    rows: list[list[str | None]]
    notices: list[str]


class Client:
    def __init__(self, connection: psycopg.Connection[tuple[object, ...]]) -> None:
        self.connection = connection
        self.notices: list[str] = []
        connection.add_notice_handler(
            lambda notice: self.notices.append(f"{notice.severity}: {notice.message_primary}")
        )

    def execute(self, statement: str) -> TextAnswer:
        """Goes beneath the cursor, so that neither the statement nor the values are interpreted."""
        self.notices = []
        try:
            result = self.connection.pgconn.exec_(statement.encode())
        except psycopg.OperationalError as error:
            raise BarrowError(str(error)) from error
        if result.status == ExecStatus.FATAL_ERROR:
            message = text(result.error_field(DiagnosticField.MESSAGE_PRIMARY))
            sqlstate = text(result.error_field(DiagnosticField.SQLSTATE))
            raise BarrowError(message or "the connection was lost", sqlstate or "")
        columns = range(result.nfields)
        return TextAnswer(
            [text(result.fname(column)) or "" for column in columns],
            [[text(result.get_value(row, c)) for c in columns] for row in range(result.ntuples)],
            self.notices,
        )


def text(data: bytes | None) -> str | None:
    return None if data is None else data.decode()


@dataclass
class Database:
    binary: Path
    directory: Path

    def command(self, name: str, *arguments: str) -> str:
        done = subprocess.run(
            [self.binary, name, "--data", self.directory, *arguments],
            capture_output=True,
            check=False,
            encoding="utf-8",
            timeout=COMMAND_SECONDS,
        )
        if done.returncode:
            raise BarrowError(done.stderr.strip())
        return done.stdout

    @contextmanager
    def serve(self) -> Iterator[Client]:
        port = free_port()
        log = self.directory.with_suffix(".log")
        command = ["serve", "--data", str(self.directory), "--listen", f"127.0.0.1:{port}"]
        with (
            log.open("w") as output,
            subprocess.Popen([self.binary, *command], stdout=output, stderr=output) as server,
        ):
            try:
                deadline = time.monotonic() + START_SECONDS
                while not (connection := try_to_connect(port)):
                    if server.poll() is not None or time.monotonic() > deadline:
                        raise RuntimeError(f"Barrow did not start:\n{log.read_text()}")
                    time.sleep(0.01)
                yield Client(connection)
                connection.close()
            finally:
                server.kill()


def try_to_connect(port: int) -> psycopg.Connection[tuple[object, ...]] | None:
    try:
        return psycopg.connect(host="127.0.0.1", port=port, user="test", autocommit=True)
    except psycopg.OperationalError:
        return None
