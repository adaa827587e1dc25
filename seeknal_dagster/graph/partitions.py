"""Partition schemes, with their keys and time windows. Keys have Dagster's format."""

import time
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from typing import Literal, NamedTuple
from zoneinfo import ZoneInfo

from seeknal_dagster.common.errors import UsageError, suggest_name
from seeknal_dagster.common.hashing import Record

PartitionType = Literal["hourly", "daily", "weekly", "monthly", "static"]


@dataclass(frozen=True)
class Partition:
    """One partition: its key, and its time window unless the scheme is static."""

    key: str
    start: datetime | None = None
    end: datetime | None = None
    """The window is `start <= t < end`, in the scheme's time zone. A static key has none."""


class _Timeline(NamedTuple):
    partitions: tuple[Partition, ...]
    indexes: dict[str, int]
    boundaries: list[float]
    """The Unix time of each window's start, and then that of the last one's end."""


@dataclass(frozen=True)
class Partitions:
    """A partition scheme: consecutive time windows, or a static list of keys."""

    type: PartitionType
    start: datetime | None = None
    end: datetime | None = None
    """Both bounds are naive, and read in `timezone`."""
    timezone: str = "UTC"
    values: tuple[str, ...] = ()
    column: str | None = None
    keep: int | None = None
    lookback: int | None = None
    """How many partitions before the newest are kept up to date. None is the node's default."""
    end_offset: int = 0
    """How many windows exist after the last closed one."""

    @property
    def scheme_id(self) -> str:
        """Distinguishes stored keys that are equal but cover different windows."""
        return self.type if self.type == "static" else f"{self.type}-{self.timezone}"

    def list_partitions(self, as_of: float | None = None) -> list[Partition]:
        """Return the partitions that exist now, or existed at Unix time `as_of`, oldest first."""
        timeline = self._get_timeline()
        if as_of is None or self.type == "static":
            return list(timeline.partitions)
        count = bisect_right(timeline.boundaries, self._get_horizon(as_of)) - 1
        return list(timeline.partitions[: max(count, 0)])

    def get_index(self, key: str) -> int | None:
        """Return the index of `key` in `list_partitions()`, or None if it does not exist."""
        return self._get_timeline().indexes.get(key)

    def list_window(self, partition: Partition, window: tuple[int, int]) -> Sequence[Partition]:
        """Return the existing partitions between two offsets from `partition`, both included."""
        timeline = self._get_timeline()
        index = timeline.indexes.get(partition.key, 0)
        return timeline.partitions[max(index + window[0], 0) : max(index + window[1] + 1, 0)]

    def _get_timeline(self) -> _Timeline:
        # In every time zone, windows close on a quarter of an hour.
        return self._build_timeline(time.time() // 900)

    @lru_cache(maxsize=64)  # noqa: B019
    def _build_timeline(self, quarter_hour: float) -> _Timeline:
        partitions = tuple(map(Partition, self.values))
        if self.type != "static":
            partitions = tuple(self._iter_windows(self.get_first_start()))
        times = [each.start for each in partitions] + [each.end for each in partitions[-1:]]
        return _Timeline(
            partitions,
            {partition.key: index for index, partition in enumerate(partitions)},
            [each.timestamp() for each in times if each],
        )

    def get_latest(self) -> Partition | None:
        """Return the last of `list_partitions`, or None if there is none."""
        return next(reversed(self.list_partitions()), None)

    def get_partition(self, key: str) -> Partition:
        """Return the partition `key`, or raise `UsageError` if it is not in the scheme."""
        if partition := self.find_partition(key):
            return partition
        if self.type == "static":
            raise UsageError(f"'{key}' is not a partition. {suggest_name(key, self.values)}")
        partitions = self.list_partitions()
        extent = (
            f"from {partitions[0].key} to {partitions[-1].key}"
            if partitions
            else "and none has ended yet"
        )
        raise UsageError(f"'{key}' is not a partition. They are {self.type}, {extent}.")

    def find_partition(self, key: str) -> Partition | None:
        """Return the partition `key`, or None if it does not exist."""
        if self.type == "static":
            return Partition(key) if key in self.values else None
        try:
            partition = self.find_containing(self.parse_timestamp(key))
        except (ValueError, OverflowError):
            return None
        return partition if partition and partition.key == key else None

    def parse_timestamp(self, text: str) -> datetime:
        """Parse a key or an ISO 8601 time, in the scheme's time zone unless it has an offset."""
        timestamp = datetime.fromisoformat(text)
        zone = ZoneInfo(self.timezone)
        return timestamp.astimezone(zone) if timestamp.tzinfo else timestamp.replace(tzinfo=zone)

    def find_containing(self, timestamp: datetime) -> Partition | None:
        """Return the partition that contains `timestamp`, if there is one."""
        start = self._get_window_start(timestamp)
        if start.timestamp() < self.get_first_start().timestamp():
            return None
        return next(self._iter_windows(start), None)

    def format_containing_key(self, timestamp: datetime) -> str:
        """Return the key of the window that contains `timestamp`, whether or not it exists."""
        return self._format_key(self._get_window_start(timestamp))

    def list_overlapping(self, start: datetime, end: datetime) -> list[Partition]:
        """Return the partitions that overlap the range from `start` to `end` (exclusive)."""
        partitions, _, boundaries = self._get_timeline()
        first = max(bisect_right(boundaries, start.timestamp()) - 1, 0)
        return list(partitions[first : bisect_left(boundaries, end.timestamp())])

    def _iter_windows(self, start: datetime) -> Iterator[Partition]:
        horizon = self._get_horizon(time.time())
        while (end := self._get_next_start(start)).timestamp() <= horizon:
            yield Partition(self._format_key(start), start, end)
            start = end

    def _get_horizon(self, now: float) -> float:
        """Return the Unix time at which the last window that exists at `now` ends."""
        horizon = self._get_window_start(datetime.fromtimestamp(now, UTC))
        for _ in range(self.end_offset):
            horizon = self._get_next_start(horizon)
        end = self.end.replace(tzinfo=horizon.tzinfo) if self.end else horizon
        return min(horizon.timestamp(), end.timestamp())

    def get_first_start(self) -> datetime:
        """Return the start of the first window that begins at or after `start`."""
        assert self.start is not None
        start = self.start.replace(tzinfo=ZoneInfo(self.timezone))
        floor = self._get_window_start(start)
        return floor if floor == start else self._get_next_start(floor)

    def _get_window_start(self, timestamp: datetime) -> datetime:
        assert self.start is not None
        hour = timestamp.astimezone(ZoneInfo(self.timezone)).replace(
            minute=0, second=0, microsecond=0
        )
        day = hour.replace(hour=0, fold=0)
        if self.type == "weekly":
            return day - timedelta(days=(day.weekday() - self.start.weekday()) % 7)
        return {"hourly": hour, "daily": day, "monthly": day.replace(day=1)}[self.type]

    def _get_next_start(self, start: datetime) -> datetime:
        if self.type == "hourly":
            return (start.astimezone(UTC) + timedelta(hours=1)).astimezone(start.tzinfo)
        if self.type == "monthly":
            return (start + timedelta(days=32)).replace(day=1)
        return start + timedelta(days=7 if self.type == "weekly" else 1)

    def _format_key(self, start: datetime) -> str:
        if self.type != "hourly":
            return start.strftime("%Y-%m-%d")
        # The hour that repeats at the end of daylight saving time includes its UTC offset.
        return start.strftime("%Y-%m-%d-%H:%M%z" if start.fold else "%Y-%m-%d-%H:%M")

    def to_record(self) -> Record:
        """Return the fields that are hashed, under their stored names."""
        return Record(
            "Partitions",
            type=self.type,
            start=self.start,
            end=self.end,
            timezone=self.timezone,
            values=self.values,
            column=self.column,
            keep=self.keep,
            lookback=self.lookback,
            end_offset=self.end_offset,
        )
