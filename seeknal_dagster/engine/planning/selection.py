"""The partitions that a run was asked for."""

from dataclasses import dataclass
from datetime import timedelta

from seeknal_dagster.common.errors import UsageError
from seeknal_dagster.graph.partitions import Partition, Partitions


@dataclass(frozen=True)
class PartitionSelection:
    """One key, a range, or the newest partition. The default leaves the choice to the planner."""

    key: str | None = None
    start: str | None = None
    end: str | None = None
    includes_all: bool = False
    is_latest: bool = False
    """Whether it selects only the newest time partition, and all static ones."""

    @property
    def is_automatic(self) -> bool:
        return self == PartitionSelection()

    def select_partitions(self, scheme: Partitions, as_of: float | None = None) -> list[Partition]:
        """Return the selected partitions of `scheme` that exist now, or at Unix time `as_of`.

        Raises:
            UsageError: `start` or `end` is not a date.
        """
        if self.key is not None:
            return [partition] if (partition := scheme.find_partition(self.key)) else []
        all_partitions = scheme.list_partitions(as_of)
        if scheme.type == "static" or not all_partitions:
            return all_partitions
        if not (self.start or self.end):
            return all_partitions[-1:] if self.is_latest else all_partitions
        assert all_partitions[0].start and all_partitions[-1].end
        try:
            start = scheme.parse_timestamp(self.start) if self.start else all_partitions[0].start
            end = scheme.parse_timestamp(self.end) if self.end else all_partitions[-1].end
        except (ValueError, OverflowError) as error:
            raise UsageError(f"--start and --end take ISO dates or times: {error}.") from None
        is_whole_day = self.end is not None and len(self.end) <= len("2026-01-01")
        # Clamped first, since arithmetic on the years 1 and 9999 overflows.
        margin = timedelta(days=2)
        lower, upper = all_partitions[0].start - margin, all_partitions[-1].end + margin
        start, end = (min(max(instant, lower), upper) for instant in (start, end))
        return scheme.list_overlapping(
            start, end + timedelta(days=is_whole_day, seconds=not is_whole_day)
        )


LATEST = PartitionSelection(is_latest=True)
