"""Select the rows and the upstream partitions that belong to a partition."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime, time
from decimal import Decimal
from zoneinfo import ZoneInfo

from seeknal_dagster.common.errors import NodeError
from seeknal_dagster.graph.partitions import Partition, Partitions
from seeknal_dagster.sql.data_types import DataType
from seeknal_dagster.sql.text import format_literal, quote_identifier
from seeknal_dagster.storage.tables import Column, Table

NO_PARTITION = ""
"""Stands for the key of rows whose value is NULL, or is not a static key."""
_BOOLEANS = {
    **dict.fromkeys(("true", "t", "yes", "y", "1"), True),
    **dict.fromkeys(("false", "f", "no", "n", "0"), False),
}


def list_required_partitions(
    upstream: Partitions | None,
    downstream: Partitions | None,
    partition: Partition | None,
    window: tuple[int, int] | None = None,
) -> list[Partition] | None:
    """Return the `upstream` partitions that `partition` reads, or None for all stored ones."""
    if not (upstream and downstream and partition):
        return None
    if upstream.type != "static" and partition.start:
        span = get_span(downstream.list_window(partition, window) if window else [partition])
        return upstream.list_overlapping(*span) if span else []
    if upstream.type == "static" and upstream.get_index(partition.key) is not None:
        return [partition]
    return None


def get_span(partitions: Sequence[Partition]) -> tuple[datetime, datetime] | None:
    """Return the start of the first time partition and the end of the last, if there is one."""
    start, end = (partitions[0].start, partitions[-1].end) if partitions else (None, None)
    return (start, end) if start and end else None


def build_slice_condition(table: Table, scheme: Partitions, partition: Partition) -> str | None:
    """Return SQL that is true for the partition's rows, or None if `table` lacks the column.

    Raises:
        NodeError: The column's type cannot be compared with the partition.
    """
    column = table.find_column(scheme.column) if scheme.column else None
    if column is None:
        return None
    if not (partition.start and partition.end):
        return _match_static_key(column, scheme, partition.key)
    start, end = partition.start, partition.end
    if not column.data_type.is_zoned_timestamp:
        start, end = start.replace(tzinfo=None), end.replace(tzinfo=None)
    name = _format_time(column, scheme)
    return f"{name} >= {format_literal(start)} AND {name} < {format_literal(end)}"


def build_group_sql(column: Column, scheme: Partitions) -> str:
    """Return SQL for an integer that identifies a row's partition, or is NULL if it has none.

    `format_group_key` converts it to the key. It does not depend on the scheme's bounds.
    """
    if scheme.type == "static":
        values = [_parse_key(key, column.data_type) for key in scheme.values]
        for key in [key for key, count in Counter(values).items() if count > 1]:
            _match_static_key(column, scheme, scheme.values[values.index(key)])  # raises
        operand, literals = _format_operands(column, values)
        position = f"list_position([{literals}], {operand})" if literals else "NULL::BIGINT"
        return f"CASE WHEN {operand} IS NOT NULL THEN {position} END"
    time_sql, first = _format_time(column, scheme), scheme.get_first_start()
    if column.data_type.is_zoned_timestamp and scheme.type == "hourly":
        return _floor_to_multiple(f"floor(epoch({time_sql}))::BIGINT", 3600, first)
    if column.data_type.is_zoned_timestamp and scheme.timezone != "UTC":
        time_sql = f"timezone({format_literal(scheme.timezone)}, {time_sql})"
    if scheme.type == "monthly":
        time_sql = f"date_trunc('month', {time_sql})"
    seconds = {"hourly": 3600, "weekly": 7 * 86400}.get(scheme.type, 86400)
    return _floor_to_multiple(
        f"floor(epoch({time_sql}))::BIGINT", seconds, first.replace(tzinfo=UTC)
    )


def format_group_key(group: int | None, column: Column, scheme: Partitions) -> str:
    """Return the key for a value of `build_group_sql`, or NO_PARTITION."""
    if group is None:
        return NO_PARTITION
    if scheme.type == "static":
        return scheme.values[group - 1]
    with suppress(OverflowError, ValueError):
        start = datetime.fromtimestamp(group, UTC)
        if not (column.data_type.is_zoned_timestamp and scheme.type == "hourly"):
            # As in `build_slice_condition`, a repeated hour's rows are in its second partition,
            # and a skipped hour's are in the one before. A day may have no midnight.
            hour = start.hour if scheme.type == "hourly" else 12
            start = start.replace(hour=hour, tzinfo=ZoneInfo(scheme.timezone), fold=1)
        return scheme.format_containing_key(start.astimezone(UTC)) if start.year > 999 else "0"
    return "0" if group < 0 else "9999"


def _floor_to_multiple(seconds_sql: str, step: int, origin: datetime) -> str:
    offset = int(origin.timestamp()) % step
    return f"floor(({seconds_sql} - {offset}) / {step})::BIGINT * {step} + {offset}"


def _format_time(column: Column, scheme: Partitions) -> str:
    """Return the column as a time. One without a zone is in the scheme's time zone."""
    name, data_type = quote_identifier(column.name), column.data_type
    if data_type.is_text:
        has_offset = f"regexp_matches({name}, ':\\d\\d(\\.\\d+)? ?(Z|[+-]\\d\\d(:?\\d\\d)?)$')"
        zoned = f"timezone({format_literal(scheme.timezone)}, {name}::TIMESTAMPTZ)"
        return f"CASE WHEN {has_offset} THEN {zoned} ELSE {name}::TIMESTAMP END"
    if not (data_type.is_date_or_timestamp or data_type.is_null):
        raise NodeError(
            f"The partition column {column.name} is {column.type}, and {scheme.type} partitions "
            "need a date or a timestamp. Cast it in an earlier node."
        )
    return f"{name}::TIMESTAMP" if data_type.is_null else name


def require_comparable_keys(column: Column, scheme: Partitions) -> None:
    """Raise NodeError for a key such as 31.01.2026, which a reader may have stored as a value."""
    for key in scheme.values:
        if any(map(str.isdigit, key)) and _parse_key(key, column.data_type) is None:
            raise NodeError(
                f"The partition '{key}' cannot be compared with the {column.type} column "
                f"{column.name}. Write the key as `inspect` shows the value, or read the column as "
                f"text, with `types: {{{column.name}: text}}` under the source's `params`."
            )


def _match_static_key(column: Column, scheme: Partitions, key: str) -> str:
    """Compare as the column's type, since a file's `yes` or `1.50` is not stored as that text."""
    value = _parse_key(key, column.data_type)
    others = (each for each in scheme.values if each != key and not isinstance(value, str | None))
    if equal_key := next(
        (each for each in others if _parse_key(each, column.data_type) == value), None
    ):
        raise NodeError(
            f"The partitions '{key}' and '{equal_key}' are the same value in the {column.type} "
            f"column {column.name}. Read it as text, with `types: {{{column.name}: text}}` under "
            "the source's `params`."
        )
    operand, literal = _format_operands(column, [value])
    return f"{operand} = {literal}" if literal else "false"


def _parse_key(key: str, data_type: DataType) -> object:
    """Return the value of `key` in a column of `data_type`, or None if it has none."""
    try:
        if data_type.name == "BOOLEAN":
            return _BOOLEANS.get(key.lower())
        if data_type.is_number:
            number = Decimal(key)
            return number if number.is_finite() and abs(number.adjusted()) < 38 else None
        if data_type.is_date_or_timestamp:
            timestamp = datetime.fromisoformat(key)
            return timestamp.astimezone(UTC).replace(tzinfo=None) if timestamp.tzinfo else timestamp
        return time.fromisoformat(key) if data_type.name == "TIME" else key
    except (ValueError, ArithmeticError):
        return None


def _format_operands(column: Column, values: Sequence[object]) -> tuple[str, str]:
    """Return the column and a list of `values` to compare. The list is empty if all are None."""

    def format_value(value: object) -> str:
        if isinstance(value, Decimal):
            return f"'{value}'::{column.type}" if column.data_type.is_float else f"{value:f}"
        return f"TIME '{value}'" if isinstance(value, time) else format_literal(value)

    cast = "::VARCHAR" if isinstance(values[0], str) else ""
    has_value = any(value is not None for value in values)
    return quote_identifier(column.name) + cast, ", ".join(map(format_value, values)) * has_value
