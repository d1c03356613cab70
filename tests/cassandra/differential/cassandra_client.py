"""Sends statements to Cassandra, and gives its answers in canonical form."""

# The driver has no type hints.
# mypy: disable-error-code="import-untyped"

import logging
from dataclasses import dataclass
from typing import IO, Any

from cassandra import InvalidRequest, ReadFailure, WriteFailure, protocol
from cassandra.cluster import EXEC_PROFILE_DEFAULT, Cluster, ExecutionProfile
from cassandra.policies import FallthroughRetryPolicy, WhiteListRoundRobinPolicy
from cassandra.query import tuple_factory

from .cassandra_values import decode
from .cql_types import Type
from .recording import Row

REFUSALS = (InvalidRequest, protocol.RequestValidationException)
FAILURES = (protocol.ServerError, ReadFailure, WriteFailure)


class Refused(Exception):
    """Cassandra declined the statement, and changed nothing."""


class Failed(Exception):
    """Cassandra broke on the statement, and may have applied part of it."""


@dataclass
class Answer:
    names: list[str]
    types: list[Type]
    rows: list[Row]
    warnings: list[str]


class UndecodedResult(protocol.ResultMessage):  # type: ignore[misc]
    """Keeps values as bytes. The driver fails on the nulls in TTL(collection), and sorts sets."""

    def recv_results_rows(self, body: IO[bytes], *_: object) -> None:
        self.recv_results_metadata(body, {})
        self.column_names = [column[2] for column in self.column_metadata]
        self.column_types = [column[3] for column in self.column_metadata]
        count = protocol.read_int(body)
        self.parsed_rows = [self.recv_row(body, len(self.column_names)) for _ in range(count)]


class UndecodedProtocol(protocol._ProtocolHandler):  # type: ignore[misc]
    message_types_by_opcode = protocol._ProtocolHandler.message_types_by_opcode | {
        UndecodedResult.opcode: UndecodedResult
    }


class CassandraClient:
    def __init__(self, port: int) -> None:
        # The driver would log every tombstone warning.
        logging.getLogger("cassandra").setLevel(logging.CRITICAL)
        profile = ExecutionProfile(
            load_balancing_policy=WhiteListRoundRobinPolicy(["127.0.0.1"]),
            retry_policy=FallthroughRetryPolicy(),
            request_timeout=120,
            row_factory=tuple_factory,
        )
        self.cluster = Cluster(
            ["127.0.0.1"],
            port=port,
            protocol_version=4,
            execution_profiles={EXEC_PROFILE_DEFAULT: profile},
            schema_metadata_enabled=False,
            token_metadata_enabled=False,
            max_schema_agreement_wait=0,
        )
        self.session = self.cluster.connect()
        self.session.client_protocol_handler = UndecodedProtocol
        self.session.use_client_timestamp = False
        self.session.default_fetch_size = None

    def close(self) -> None:
        self.cluster.shutdown()

    def execute(self, statement: str) -> Answer:
        try:
            result = self.session.execute(statement)
        except REFUSALS as error:
            raise Refused(message_of(error)) from error
        except FAILURES as error:
            raise Failed(message_of(error)) from error
        types = [type_of(driver_type) for driver_type in result.column_types or []]
        rows = [[decode(*pair) for pair in zip(types, row, strict=True)] for row in result]
        return Answer(result.column_names or [], types, rows, result.response_future.warnings or [])


def message_of(error: Exception) -> str:
    return str(error).partition('message="')[2].rstrip('">') or str(error)


def type_of(driver_type: Any) -> Type:
    if driver_type.cassname == "ReversedType":
        return type_of(driver_type.subtypes[0])
    parts = tuple(map(type_of, driver_type.subtypes))
    if fields := getattr(driver_type, "fieldnames", None):
        return Type("udt", parts, fields=tuple(fields))
    if driver_type.cassname.endswith("LegacyTimeUUIDType"):
        return Type("timeuuid")
    return Type(driver_type.typename, parts)
