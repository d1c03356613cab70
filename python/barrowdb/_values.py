"""Values for which Python has no type of its own."""

from dataclasses import dataclass
from enum import Enum
from typing import Any, Final


class Unset(Enum):
    UNSET = "UNSET"


UNSET: Final = Unset.UNSET
"""As a parameter, leaves a column as it is, where `None` would write a tombstone."""


@dataclass(frozen=True)
class Duration:
    """A duration that `timedelta` cannot hold, since it has months or parts of a microsecond."""

    months: int = 0
    days: int = 0
    nanoseconds: int = 0


class FrozenDict(dict[Any, Any]):
    """A map or a user type's value inside a set or a map's key, where it needs a hash."""

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset(self.items()))
