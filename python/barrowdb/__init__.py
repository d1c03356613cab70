"""Barrow, a wide-column database with SQL and visible tombstones, inside Python."""

from ._barrowdb import Connection, Result, __version__, connect
from ._reports import (
    DatabaseWarning,
    DataError,
    Error,
    IntegrityError,
    InternalError,
    Notice,
    NotSupportedError,
    OperationalError,
    ProgrammingError,
    TombstoneLimitError,
    TombstoneWarning,
)
from ._values import UNSET, Duration, FrozenDict

__all__ = [
    "UNSET",
    "Connection",
    "DataError",
    "DatabaseWarning",
    "Duration",
    "Error",
    "FrozenDict",
    "IntegrityError",
    "InternalError",
    "NotSupportedError",
    "Notice",
    "OperationalError",
    "ProgrammingError",
    "Result",
    "TombstoneLimitError",
    "TombstoneWarning",
    "__version__",
    "connect",
]
