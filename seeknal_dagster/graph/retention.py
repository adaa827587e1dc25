"""The setting that decides which earlier versions of a table are kept."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Retention:
    """The versions to keep for each node and partition."""

    version_count: int = 3
    """The number of newest versions, including the current one."""
    day_count: int = 7
    """The number of recent UTC days of which the last version is kept."""
