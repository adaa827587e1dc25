"""Add an extract to the versions of each key, under `mode: history`."""

from dataclasses import replace
from datetime import UTC, datetime

from seeknal_dagster.common.errors import NodeError, suggest_name
from seeknal_dagster.engine.accumulation.history_queries import VALIDITY_COLUMNS, HistoryQueries
from seeknal_dagster.engine.context import fingerprint_parts
from seeknal_dagster.engine.context.execution_context import ExecutionContext
from seeknal_dagster.graph.nodes import HistorySettings
from seeknal_dagster.sql.text import format_literal, quote_identifier
from seeknal_dagster.storage.commit_builder import CommitBuilder
from seeknal_dagster.storage.row_sets import (
    align_tables,
    exclude_keys,
    find_duplicate_key,
    require_key_columns,
)
from seeknal_dagster.storage.tables import Table
from seeknal_dagster.storage.unions import (
    merge_reformatted_columns,
    resolve_reformatted_columns,
    select_columns,
)


def update_history(
    execution: ExecutionContext, builder: CommitBuilder, name: str, extract: Table
) -> None:
    """Rewrite the versions of the keys that `extract` changes or lacks, in the table `name`.

    Raises:
        NodeError: The extract is ambiguous, or is dated before a recorded change.
    """
    settings, keys, previous = execution.node.history, execution.node.keys, builder.previous_commit
    assert settings
    is_history = previous is not None and fingerprint_parts.HISTORY_KEYS in previous.fingerprint
    stored = builder.read_previous_table(name) if is_history else None
    if stored and not stored.row_count:
        stored = None
    if extract.row_count:
        _validate_extract(execution, settings, extract)
    else:  # its columns may be placeholders
        columns = [c for c in (stored or extract).columns if c not in VALIDITY_COLUMNS]
        extract = execution.write_table(select_columns("range(0)", (), columns))
    earlier = stored or execution.write_table(
        select_columns("range(0)", (), [*extract.columns, *VALIDITY_COLUMNS])
    )
    if not (stored or extract.row_count):
        builder.replace_table(name, earlier)
        return
    extract = resolve_reformatted_columns(extract)
    aligned, change_time = align_tables(execution.cursor, earlier, extract), _get_time(execution)
    queries = HistoryQueries(aligned, keys, settings, change_time)
    changed_keys = execution.write_table(queries.select_changed_keys())
    if not changed_keys.row_count:
        builder.keep_table(name)
        return
    if stored and not settings.updated_at:
        _require_later_time(execution, stored, change_time)
    versions = execution.write_table(queries.select_versions(changed_keys.sql))
    reformatted_columns = merge_reformatted_columns([earlier, extract], versions.columns)
    versions = replace(versions, reformatted_columns=reformatted_columns)
    if stored is None:
        builder.replace_table(name, versions)
    elif _has_rows(execution, queries.select_differences(changed_keys.sql, versions)):
        # A key has no version left if a rerun for one date lacks what the first run added.
        removed_keys = execution.write_table(exclude_keys(changed_keys.sql, versions.sql, keys))
        builder.replace_keys(name, versions, keys, removed_keys)
    else:
        builder.keep_table(name)


def _get_time(execution: ExecutionContext) -> datetime:
    """Return `--date`, or else the current time, in UTC without a zone."""
    options, timestamp = execution.request.options, execution.clock.now()
    if options.date and options.scheduled_at is None:
        timestamp = datetime.fromisoformat(options.date)
    return timestamp.astimezone(UTC).replace(tzinfo=None) if timestamp.tzinfo else timestamp


def _has_rows(execution: ExecutionContext, query: str) -> bool:
    return bool(execution.cursor.execute(f"SELECT 1 FROM ({query}) LIMIT 1").fetchall())


def _validate_extract(
    execution: ExecutionContext, settings: HistorySettings, extract: Table
) -> None:
    keys, updated_at = execution.node.keys, settings.updated_at
    require_key_columns(None, extract, keys)
    for name, _ in VALIDITY_COLUMNS:
        if extract.find_column(name):
            raise NodeError(f"`mode: history` adds the column {name}. Rename the node's own.")
    named = [("track", name) for name in settings.tracked_columns]
    for setting, name in [*named, *([("updated_at", updated_at)] if updated_at else [])]:
        if extract.find_column(name) is None:
            hint = suggest_name(name, extract.column_names)
            raise NodeError(f"`{setting}` names '{name}', which is not a column. {hint}")
    if updated_at and (column := extract.find_column(updated_at)):
        time_sql = f"TRY_CAST({quote_identifier(column.name)} AS TIMESTAMPTZ)"
        is_time = column.data_type.is_date_or_timestamp or column.data_type.is_text
        if not is_time or _has_rows(execution, f"FROM ({extract.sql}) WHERE {time_sql} IS NULL"):
            raise NodeError(
                f"`updated_at` names the {column.type} column {column.name}, which must have a "
                "date or a timestamp in every row. Cast it, or fill its NULLs with coalesce()."
            )
    identity = [*keys, *filter(None, [updated_at])]
    if find_duplicate_key(execution.cursor, extract.sql, identity) and (
        key := find_duplicate_key(
            execution.cursor, f"SELECT DISTINCT * FROM ({extract.sql})", identity
        )
    ):
        hint = "" if updated_at else ", or name the time of each in `updated_at`"
        raise NodeError(
            f"Several different rows have {key}, so their order is unknown. Return only one{hint}."
        )


def _require_later_time(execution: ExecutionContext, stored: Table, change_time: datetime) -> None:
    latest = "max(greatest(valid_from, valid_to))"
    is_later = f"{latest} > {format_literal(change_time)}"
    query = f"SELECT {latest}::VARCHAR FROM ({stored.sql}) HAVING {is_later}"
    if rows := execution.cursor.execute(query).fetchall():
        raise NodeError(
            f"The history has a change at {rows[0][0]}, so it cannot record another at "
            f"{change_time}. Use a later --date, or set `updated_at` to load changes in any order."
        )
