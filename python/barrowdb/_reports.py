"""Errors, warnings and notices."""


class Notice(Exception):
    """What Barrow says about a statement, with PostgreSQL's fields."""

    def __init__(
        self,
        message: str,
        sqlstate: str = "",
        detail: str | None = None,
        hint: str | None = None,
        position: tuple[int, int] | None = None,
        tombstones: dict[str, int] | None = None,
    ) -> None:
        super().__init__(message)
        self.message = message
        self.sqlstate = sqlstate
        self.detail = detail
        self.hint = hint
        self.position = position
        """The line and the column in the statement, from 1."""
        self.tombstones = tombstones or {}
        """The count of each kind, in a `TombstoneWarning` or a `TombstoneLimitError`."""

    def __str__(self) -> str:
        place = self.position and "line {}, column {}".format(*self.position)
        parts = {"AT": place, "DETAIL": self.detail, "HINT": self.hint}
        return "\n".join([self.message, *(f"{key}: {text}" for key, text in parts.items() if text)])


class DatabaseWarning(Notice, UserWarning):
    """A statement succeeded, but perhaps not as it was meant."""


class TombstoneWarning(DatabaseWarning):
    """A statement read more tombstones than `tombstone_warn_threshold`."""


class Error(Notice):
    """A statement failed."""


class DataError(Error):
    """A value is malformed or out of range."""


class IntegrityError(Error):
    """A NULL is where none may be."""


class ProgrammingError(Error):
    """A statement is wrong, names what is not there, or cannot run on this connection now."""


class NotSupportedError(Error):
    """Barrow does not do this. The hint says what to do instead."""


class InternalError(Error):
    """A file is damaged, or Barrow has a fault."""


class OperationalError(Error):
    """A limit, a lock, a conflict, a cancel or the disk stopped a statement."""


class TombstoneLimitError(OperationalError):
    """A statement was aborted for reading more tombstones than `tombstone_failure_threshold`."""


SQLSTATE_CLASSES: dict[type[Error], list[str]] = {
    DataError: ["21", "22"],
    IntegrityError: ["23"],
    ProgrammingError: ["25", "26", "2B", "34", "3B", "3F", "42"],
    NotSupportedError: ["0A"],
    InternalError: ["XX"],
}


def class_for(severity: str, sqlstate: str, has_tombstones: bool) -> type[Notice]:
    if severity == "NOTICE":
        return Notice
    if severity == "WARNING":
        return TombstoneWarning if has_tombstones else DatabaseWarning
    if has_tombstones:
        return TombstoneLimitError
    matches = (error for error, classes in SQLSTATE_CLASSES.items() if sqlstate[:2] in classes)
    return next(matches, OperationalError)
