"""Find the stored keys that a source with `deletes: sync` no longer has."""

from collections.abc import Sequence

from seeknal_dagster.connectors.base.bounds import Bound
from seeknal_dagster.engine.context.execution_context import ExecutionContext
from seeknal_dagster.engine.context.results import RunnerResult
from seeknal_dagster.engine.context.slices import build_slice_condition
from seeknal_dagster.engine.sources import databases
from seeknal_dagster.engine.sources.source_locations import SourceLocation
from seeknal_dagster.sql.text import quote_identifier
from seeknal_dagster.storage.row_sets import align_tables, match_columns
from seeknal_dagster.storage.tables import Table
from seeknal_dagster.storage.unions import select_columns


def find_deleted_keys(
    execution: ExecutionContext,
    result: RunnerResult,
    location: SourceLocation,
    fetched: Table,
    window: Sequence[Bound],
) -> None:
    """Read only the source's keys, and set `deleted_keys` and `is_source_empty` in `result`.

    `fetched` gives the names of the source's columns. `window` has the partition's bounds.
    """
    node, request = execution.node, execution.request
    if not (request.previous_commit and request.previous_commit.has_rows):
        return
    names = {name.lower() for name in (*node.keys, *(bound.column for bound in window))}
    present = databases.fetch_rows(
        execution,
        location.settings,
        table=location.table,
        bounds=window,
        columns=[name for name in fetched.column_names if name.lower() in names],
    )
    scheme, partition = node.partitions, request.partition
    condition = scheme and partition and build_slice_condition(present, scheme, partition)
    keys = ", ".join(map(quote_identifier, node.keys))
    present = execution.write_table(
        f"SELECT {keys} FROM ({present.sql}) WHERE {condition or 'true'}"
    )
    commits = [(request.commit_key, request.previous_commit)]
    rows = request.warehouse.read_commits(request.node_store, node.get_output().table_name, commits)
    if not (rows and all(map(rows.find_column, node.keys))):
        return  # the merge reports the missing key
    stored = execution.write_table(f"SELECT {keys} FROM ({rows.sql})")
    aligned = align_tables(execution.cursor, stored, present, is_checked=False)
    deleted = (
        f"(FROM ({aligned.stored}) AS stored ANTI JOIN ({aligned.new}) AS present "
        f"ON {match_columns(node.keys, 'stored', 'present')})"
    )
    result.deleted_keys = execution.write_table(
        select_columns(deleted, aligned.columns, stored.columns)
    )
    result.is_source_empty = not present.row_count
    result.metadata["deleted rows"] = result.deleted_keys.row_count
