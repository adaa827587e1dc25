"""The data quality rules of checks, which `engine.checks` evaluates."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field

from seeknal_dagster.common.errors import Position
from seeknal_dagster.common.hashing import Record

WHOLE_TABLE = "_table_"
"""The column name of a profile's table-level rows."""


@dataclass(frozen=True, kw_only=True)
class Rule(ABC):
    """The base of all rules."""

    message: str | None = None
    """A custom failure message."""

    @abstractmethod
    def to_record(self) -> Record:
        """Return the fields that are hashed, under their stored names."""


@dataclass(frozen=True, kw_only=True)
class NotNull(Rule):
    """Requires that none of `columns` is NULL."""

    columns: tuple[str, ...]
    tolerance: float = 0
    """The maximum fraction of rows, from 0 to 1, that may have a NULL."""

    def to_record(self) -> Record:
        return Record(
            "NotNull", message=self.message, columns=self.columns, tolerance=self.tolerance
        )


@dataclass(frozen=True, kw_only=True)
class Unique(Rule):
    """Requires that each combination of `columns` is unique. NULLs are equal."""

    columns: tuple[str, ...]

    def to_record(self) -> Record:
        return Record("Unique", message=self.message, columns=self.columns)


@dataclass(frozen=True, kw_only=True)
class AcceptedValues(Rule):
    """Requires that each non-NULL value of `column` is one of `values`."""

    column: str
    values: tuple[str | float | bool, ...]

    def to_record(self) -> Record:
        return Record(
            "AcceptedValues", message=self.message, column=self.column, values=self.values
        )


@dataclass(frozen=True, kw_only=True)
class InRange(Rule):
    """Requires that `column` is between two inclusive bounds, which are SQL expressions."""

    column: str
    low: str | None
    high: str | None

    def to_record(self) -> Record:
        return Record(
            "InRange", message=self.message, column=self.column, low=self.low, high=self.high
        )


@dataclass(frozen=True, kw_only=True)
class Fresh(Rule):
    """Limits the age of the timestamps in `column` to `seconds`."""

    column: str
    seconds: float

    def to_record(self) -> Record:
        return Record("Fresh", message=self.message, column=self.column, seconds=self.seconds)


@dataclass(frozen=True, kw_only=True)
class Assertion(Rule):
    """A query whose rows are the violations."""

    sql: str
    refs: tuple[str, ...] = ()
    """The outputs that it may read, by their table names."""
    sql_position: Position | None = field(default=None, repr=False, compare=False)
    """Where `sql` starts. It is not hashed, so moving the query changes no fingerprint."""

    def to_record(self) -> Record:
        return Record("Assertion", message=self.message, sql=self.sql, refs=self.refs)


@dataclass(frozen=True, kw_only=True)
class MetricLimit(Rule):
    """Limits one metric of a profile. `warn` and `fail` are SQL for a violation, such as `> 5`."""

    column: str
    metric: str
    warn: str | None
    fail: str | None

    def to_record(self) -> Record:
        return Record(
            "MetricLimit",
            message=self.message,
            column=self.column,
            metric=self.metric,
            warn=self.warn,
            fail=self.fail,
        )


@dataclass(frozen=True, kw_only=True)
class Unsupported(Rule):
    """A rule that cannot be evaluated, and always fails with `reason`."""

    reason: str

    def to_record(self) -> Record:
        return Record("Unsupported", message=self.message, reason=self.reason)
