"""Starts a throwaway Cassandra node, and has it flush, compact and dump its tables."""

import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO

from .ports import free_port

NODE_FILES = Path(__file__).resolve().parent.parent / "node"


@dataclass
class CassandraNode:
    port: int
    directory: Path
    requests: IO[str]
    replies: IO[str]

    def request(self, *words: str) -> None:
        print(*words, sep="\t", file=self.requests, flush=True)
        self.await_reply()

    def await_reply(self) -> None:
        reply = self.replies.readline().strip()
        if reply != "ok":
            log = (self.directory / "log").read_text()
            raise RuntimeError(f"Cassandra failed: {reply}\n{log[-4000:]}")

    def dump(self, keyspace: str, table: str, *flags: str) -> str:
        """Compacts the table and returns sstabledump's output, which is empty if no file is left."""
        output = self.directory / "dump.json"
        self.request("dump", keyspace, table, str(output), *flags)
        return output.read_text(encoding="utf-8")


@contextmanager
def start_cassandra(
    jars: Path, template: Path = NODE_FILES / "cassandra.yaml", *jvm_flags: str
) -> Iterator[CassandraNode]:
    with TemporaryDirectory(prefix="cassandra-") as name:
        directory = Path(name)
        port = free_port()
        config = template.read_text()
        config = config.replace("@PORT@", str(port)).replace("@STORAGE_PORT@", str(free_port()))
        (directory / "cassandra.yaml").write_text(config)
        command = [
            "java",
            f"@{NODE_FILES / 'jvm.options'}",
            *jvm_flags,
            f"-javaagent:{next(jars.glob('jamm-*.jar'))}",
            f"-Dlogback.configurationFile={NODE_FILES / 'logback.xml'}",
            f"-Dcassandra.config=file://{directory}/cassandra.yaml",
            f"-Dcassandra.storagedir={directory}",
            "--class-path",
            f"{jars}/*",
            str(NODE_FILES / "Node.java"),
        ]
        with (
            (directory / "log").open("w") as log,
            subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log, text=True
            ) as process,
        ):
            assert process.stdin and process.stdout
            try:
                node = CassandraNode(port, directory, process.stdin, process.stdout)
                node.await_reply()
                yield node
            finally:
                process.kill()
