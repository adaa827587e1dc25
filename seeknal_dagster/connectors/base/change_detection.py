"""The poll by which a sensor detects new rows in a table with a watermark column."""

from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime, time, timedelta
from decimal import Decimal
from typing import Any

from seeknal_dagster.connectors.base.bounds import (
    Bound,
    BoundValue,
    ColumnCategory,
    build_conditions,
    build_where_clause,
)
from seeknal_dagster.connectors.base.identifiers import require_column

DEFAULT_LOOKBACK_SECONDS = 3600
DEFAULT_LOOKBACK_COUNT = 1000
_MIN_TIME = datetime(1, 1, 2, tzinfo=UTC)


def poll_recent_rows(
    source: str,
    columns: Mapping[str, tuple[str, ColumnCategory | None]],
    watermark: str,
    lookback: float | None,
    *,
    run_query: Callable[[str], Sequence[Sequence[Any]]],
    format_value: Callable[[BoundValue], str],
    hash_sql: str,
) -> str:
    """Return the count and a checksum of the `watermark` values that the next read would cover.

    Both queries are range scans if the column has an index. `columns` maps each name to its SQL
    and category, `lookback` is seconds or a count, and `hash_sql` hashes `{}` to an integer.
    """
    name = require_column(list(columns), watermark, "`time_column`")
    column, category = columns[name]

    def aggregate_rows(expressions: str, bounds: Sequence[Bound]) -> Sequence[Any]:
        conditions = build_conditions(bounds, {name: columns[name]}, format_value)
        return run_query(f"SELECT {expressions} FROM {source}{build_where_clause(conditions)}")[0]

    overlap = []
    if category in ("number", "date", "naive", "zoned"):
        # Rows dated in the future do not move the watermark, so they must not move the overlap.
        past = [Bound(name, ">=", _MIN_TIME), Bound(name, "<", datetime.now(UTC))]
        (latest,) = aggregate_rows(
            f"concat(max({column}), '')", [] if category == "number" else past
        )
        if latest and (start := subtract_lookback(latest, category, lookback)) is not None:
            overlap = [Bound(name, ">=", start, or_null=True)]
    # The checksum detects an update, or an insert together with a delete.
    checksum = f"concat(sum({hash_sql.format(column)}), '')"
    return repr(tuple(aggregate_rows(f"count(*), {checksum}", overlap)))


def subtract_lookback(
    latest: str, category: ColumnCategory, lookback: float | None
) -> datetime | Decimal | None:
    """Return the start of the overlap, or None if that is not a finite number or a date."""
    try:
        if category == "number":
            count = DEFAULT_LOOKBACK_COUNT if lookback is None else lookback
            number = Decimal(latest) - Decimal(str(count))
            return number if number.is_finite() else None
        timestamp = datetime.fromisoformat(latest)
        seconds = DEFAULT_LOOKBACK_SECONDS if lookback is None else lookback
        start = timestamp.replace(tzinfo=timestamp.tzinfo or UTC) - timedelta(seconds=seconds)
    except (ValueError, ArithmeticError):
        return None
    return datetime.combine(start, time(), UTC) if category == "date" else start
