"""The source of the current time for placeholders, checks and profiles."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Protocol


class Clock(Protocol):
    """A source of the current time."""

    def now(self) -> datetime:
        """Return the current time, in UTC."""


@dataclass(frozen=True)
class SystemClock:
    """The operating system's clock."""

    def now(self) -> datetime:
        """Return the current time, in UTC."""
        return datetime.now(UTC)


@dataclass(frozen=True)
class FixedClock:
    """A clock that always reports `instant`, which must have a time zone."""

    instant: datetime

    def now(self) -> datetime:
        """Return `instant`, in UTC."""
        return self.instant.astimezone(UTC)


SYSTEM_CLOCK = SystemClock()
