"""Determine which keys an upsert target updates, and which it deletes."""

from collections.abc import Sequence
from dataclasses import replace

from seeknal_dagster.common.errors import MissingFileError, NodeError
from seeknal_dagster.connectors.base.database import WriteRequest
from seeknal_dagster.connectors.base.rows import Rows
from seeknal_dagster.engine.context import fingerprint_parts
from seeknal_dagster.engine.context.execution_context import ExecutionContext
from seeknal_dagster.engine.context.fingerprints import Fingerprint
from seeknal_dagster.engine.exports.targets.output_changes import OutputChange
from seeknal_dagster.engine.exports.targets.replacement_scopes import find_partition_window
from seeknal_dagster.graph.partitions import Partition
from seeknal_dagster.sql.text import quote_identifier
from seeknal_dagster.storage.row_sets import (
    ROW_NUMBER,
    add_row_numbers,
    find_duplicate_key,
    match_columns,
)
from seeknal_dagster.storage.tables import Table


def plan_upsert(
    change: OutputChange, write: WriteRequest, unpublished: Sequence[Table], is_synchronized: bool
) -> WriteRequest:
    """Return `write` with the rows to upsert and the keys to delete.

    Args:
        change: The node's output before and after this run.
        write: An upsert of the whole output.
        unpublished: The rows that uncommitted attempts sent to the target.
        is_synchronized: Whether the target is known to contain the previous commit's rows.
    """
    execution, partition = change.execution, change.execution.request.partition
    keys = [change.rows.require_column(key, "key") for key in write.keys]
    is_time_partition = bool(partition and partition.start)
    if change.mode == "append":
        write = replace(write, rows=_select_last_per_key(write.rows, keys))
    if change.mode == "append" and is_synchronized:
        rows, added, removed = change.align_rows(
            change.current_table, change.added_rows, change.removed_rows
        )
        if change.removed_rows.row_count:
            # An earlier version of a removed row becomes the latest again.
            changed = rows.with_query(f"({added.sql}) UNION ALL ({removed.sql})")
            added = _join_keys(_select_last_per_key(rows, keys), "SEMI", changed, keys)
        added = _select_last_per_key(added, keys).select_columns(
            *map(quote_identifier, change.current_table.column_names)
        )
        write = replace(write, added=added)

    # Any other output is an increment, so keys that it lacks are not deleted.
    if (change.is_accumulating or is_time_partition) and write.inserts_unmatched:
        earlier = change.removed_rows if change.is_accumulating else change.previous_table
        if candidates := change.union_tables([earlier, *unpublished]):
            rows, candidate_rows = change.align_rows(change.current_table, candidates)
            obsolete = _join_keys(candidate_rows, "ANTI", rows, keys)
            write = replace(write, obsolete=obsolete if obsolete.row_count else None)

    scheme = execution.node.partitions
    if not (scheme and partition) or (scheme.column or "").lower() in map(str.lower, keys):
        return write
    if not is_time_partition:
        _reject_shared_keys(change, write, keys)
    elif window := find_partition_window(change):
        write = replace(write, window=window, later_window=[replace(window[1], operator=">=")])
    else:
        write = _exclude_keys_of_later_partitions(change, write, keys)
    return _restore_keys_of_other_partitions(change, write, keys)


def _select_last_per_key(rows: Rows, keys: Sequence[str]) -> Rows:
    """Return the last row of each key, since a history may have several versions of it."""
    key_list = ", ".join(map(quote_identifier, keys))
    return rows.with_query(
        f"SELECT * EXCLUDE ({ROW_NUMBER}) FROM ({add_row_numbers(rows.sql)}) "
        f"QUALIFY {ROW_NUMBER} = max({ROW_NUMBER}) OVER (PARTITION BY {key_list})"
    )


def _join_keys(rows: Rows, join_type: str, other: Rows, keys: Sequence[str]) -> Rows:
    match = match_columns(keys, "selected", "other")
    return rows.with_query(
        f"FROM ({rows.sql}) AS selected {join_type} JOIN ({other.sql}) AS other ON {match}"
    )


def _exclude_keys_of_later_partitions(
    change: OutputChange, write: WriteRequest, keys: Sequence[str]
) -> WriteRequest:
    stored = [
        (key, commit) for key, commit in change.other_partitions if change.is_later_partition(key)
    ]
    if not ((later := change.read_partitions(stored)) and later.row_count):
        return write
    write.rows.require_unique_keys(keys)
    output_rows, later_rows = change.align_rows(change.execution.write_table(write.rows.sql), later)
    superseded = _join_keys(_select_last_per_key(later_rows, keys), "SEMI", output_rows, keys)
    remaining = _join_keys(output_rows, "ANTI", later_rows, keys)
    rows = output_rows.with_query(f"({remaining.sql}) UNION ALL ({superseded.sql})")
    return replace(
        write,
        rows=rows.select_columns(*map(quote_identifier, change.current_table.column_names)),
        added=None,
    )


def _restore_keys_of_other_partitions(
    change: OutputChange, write: WriteRequest, keys: Sequence[str]
) -> WriteRequest:
    """Revert each key that this partition no longer has to its last row in another partition."""
    others = write.obsolete and change.read_partitions(change.other_partitions)
    if not (write.obsolete and others):
        return write
    tables = (change.execution.write_table(rows.sql) for rows in (write.rows, write.obsolete))
    output_rows, obsolete, other_rows = change.align_rows(*tables, others)
    restored = _join_keys(_select_last_per_key(other_rows, keys), "SEMI", obsolete, keys)
    if not restored.row_count:
        return write
    rows = output_rows.with_query(f"({output_rows.sql}) UNION ALL ({restored.sql})")
    obsolete = _join_keys(obsolete, "ANTI", restored, keys)
    return replace(write, rows=rows, added=None, obsolete=obsolete)


def _reject_shared_keys(change: OutputChange, write: WriteRequest, keys: Sequence[str]) -> None:
    """Raise NodeError if two current static partitions differ in the row of a key.

    A stale partition may still have a row that moved here.
    """
    if not change.other_partitions:
        return
    if change.is_accumulating or _compute_fresh_fingerprint(change.execution).impurity:
        return
    stored = [
        (commit_key, commit)
        for commit_key, commit in change.other_partitions
        if commit.fingerprint.items()
        >= _compute_fresh_fingerprint(
            change.execution, Partition(commit_key.partition)
        ).parts.items()
    ]
    if not (others := change.read_partitions(stored)):
        return
    write.rows.require_unique_keys(keys)
    output_rows, other_rows = change.align_rows(change.current_table, others)
    union = f"({output_rows.sql}) UNION ({_join_keys(other_rows, 'SEMI', output_rows, keys).sql})"
    if key := find_duplicate_key(change.execution.cursor, union, keys):
        raise NodeError(
            f"Another partition has a different row with the key {key}, which this one would "
            "overwrite. Add the column that identifies the partition to `unique_keys`."
        )


def _compute_fresh_fingerprint(
    execution: ExecutionContext, partition: Partition | None = None
) -> Fingerprint:
    """Use a new request, which has rendered no placeholders, as when a commit's was computed."""
    request = replace(execution.request, runner_cache={})
    if partition:
        request = replace(request, partition=partition, resolved_inputs={})
    fresh = execution.with_request(request)
    with fresh.cleanup:
        try:
            return fresh.compute_fingerprint()
        except MissingFileError:
            return Fingerprint({fingerprint_parts.SOURCE_FILE: ""}, None)
