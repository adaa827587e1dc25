"""Schedules, sensors, automation conditions and freshness policies."""

from dataclasses import dataclass, field

from seeknal_dagster.common.hashing import Record


@dataclass(frozen=True)
class Cron:
    """A normalized cron expression, and the time zone in which it is evaluated."""

    expression: str
    timezone: str = "UTC"

    def to_record(self) -> Record:
        """Return the fields that are hashed, under their stored names."""
        return Record("Cron", expression=self.expression, timezone=self.timezone)


@dataclass(frozen=True)
class Eager:
    """Runs a node when the data of one of its inputs changes."""

    def to_record(self) -> Record:
        """Return the fields that are hashed, under their stored names."""
        return Record("Eager")


@dataclass(frozen=True)
class MaxAge:
    """A freshness policy, in seconds since the last materialization."""

    fail_after: float
    warn_after: float | None = None

    def to_record(self) -> Record:
        """Return the fields that are hashed, under their stored names."""
        return Record("MaxAge", fail_after=self.fail_after, warn_after=self.warn_after)


@dataclass(frozen=True)
class Deadline:
    """A materialization is due in the last `within` seconds before each tick."""

    cron: Cron
    within: float

    def to_record(self) -> Record:
        """Return the fields that are hashed, under their stored names."""
        return Record("Deadline", cron=self.cron, within=self.within)


@dataclass(frozen=True, kw_only=True)
class Trigger:
    """The settings that schedules and sensors share. `nodes` holds node ids."""

    name: str
    nodes: frozenset[str]
    description: str | None = None
    is_enabled: bool = True


@dataclass(frozen=True, kw_only=True)
class Schedule(Trigger):
    """Computes its nodes, and refreshes their stale ancestors."""

    cron: Cron


@dataclass(frozen=True, kw_only=True)
class Sensor(Trigger):
    """Polls its `nodes`, which are sources, for changes."""

    interval_seconds: int
    settle_seconds: float
    """The minimum time for which a source's files must have been unchanged."""


@dataclass(frozen=True, kw_only=True)
class Automation:
    """The project-level automation in seeknal_project.yml."""

    schedules: tuple[Schedule, ...] = ()
    sensors: tuple[Sensor, ...] = ()
    failure_webhook: str | None = field(default=None, repr=False)
    """The URL, with any ${VARIABLE} unexpanded."""
