"""Restrict a replacing write to the current and former rows of the node or its partition."""

import re
from collections.abc import Sequence
from dataclasses import replace

from seeknal_dagster.common.errors import NodeError
from seeknal_dagster.common.hashing import compute_digest
from seeknal_dagster.compiler.placeholders import DATE_FUNCTIONS
from seeknal_dagster.connectors.base.bounds import Bound
from seeknal_dagster.connectors.base.database import WriteRequest
from seeknal_dagster.connectors.base.rows import Rows
from seeknal_dagster.engine.accumulation.batches import hash_batch_parameters
from seeknal_dagster.engine.exports.targets.output_changes import OutputChange
from seeknal_dagster.engine.sources import databases
from seeknal_dagster.sql.data_types import parse_type
from seeknal_dagster.sql.text import format_literal, quote_identifier
from seeknal_dagster.storage.row_sets import match_columns
from seeknal_dagster.storage.tables import Table

_DATE_PLACEHOLDERS = ("date", "run_date", "start_date", "end_date", *DATE_FUNCTIONS)
# The extra columns of the stored extents.
_PARAMETERS_COLUMN = quote_identifier("\x1frun values")
_CODE_COLUMN = quote_identifier("\x1fcode")


def find_partition_window(change: OutputChange, is_required: bool = False) -> list[Bound]:
    """Return the bounds of the partition's rows in a target. Empty if no column identifies them.

    With `is_required`, a missing partition column raises NodeError, and any type is accepted.
    """
    scheme, partition = change.execution.node.partitions, change.execution.request.partition
    if not (scheme and partition):
        return []
    if is_required:
        change.rows.require_column(scheme.column or "", "partition column")
    # The column types of an empty table may be placeholders.
    table = change.current_table
    if not table.row_count:
        table = change.previous_table or table
    if not (column := table.find_column(scheme.column or "")):
        return []
    data_type = parse_type(column.type)
    if scheme.type == "static":
        is_comparable = data_type.is_text or data_type.is_enum or data_type.is_integer
    else:
        is_comparable = data_type.is_date_or_timestamp
    if not (is_required or is_comparable):
        return []
    return databases.get_write_window(column.name, column.type, partition)


def restrict_replacement(
    change: OutputChange, write: WriteRequest, unpublished: Sequence[Table]
) -> WriteRequest:
    """Return `write`, which replaces a time span or `partition_by` values, with its scope set.

    `unpublished` are the rows that uncommitted attempts sent to the target.
    """
    partition, window = change.execution.request.partition, find_partition_window(change)
    role = "`time_column`" if write.mode == "replace_span" else "`partition_by`"
    names = [change.rows.require_column(name, role) for name in write.match_columns]
    is_time_partition = bool(partition and partition.start)
    # Other `partition_by` values in the window may belong to another writer.
    if window and is_time_partition and write.mode == "replace_span":
        return replace(write, mode="replace", window=window)
    if change.is_accumulating:
        obsolete = change.union_tables([change.removed_rows, *unpublished])
    elif is_time_partition:
        obsolete = change.union_tables([change.previous_table, *unpublished])
    else:
        obsolete = _find_restated_rows(change, write, names)
    write = replace(
        write,
        window=window,
        obsolete=databases.create_rows(change.execution, obsolete) if obsolete else None,
    )
    if partition and not window:
        return _add_rows_of_other_partitions(change, write, names, obsolete)
    return write


def _select_within(rows: Rows, region: Rows, write: WriteRequest, names: Sequence[str]) -> Rows:
    """Return those of `rows` that a write of the rows `region` replaces."""
    if write.mode == "replace_partitions":
        match = match_columns(names, "selected", "other")
        return rows.with_query(
            f"FROM ({rows.sql}) AS selected SEMI JOIN ({region.sql}) AS other ON {match}"
        )
    column = quote_identifier(names[0])
    start, end, has_null = (
        f"(SELECT {aggregate} FROM ({region.sql}))"
        for aggregate in (f"min({column})", f"max({column})", f"bool_or({column} IS NULL)")
    )
    condition = f"{column} BETWEEN {start} AND {end} OR {column} IS NULL AND {has_null}"
    return rows.with_query(f"FROM ({rows.sql}) WHERE {condition}")


def _add_rows_of_other_partitions(
    change: OutputChange, write: WriteRequest, names: Sequence[str], obsolete: Table | None
) -> WriteRequest:
    """Rewrite the overlapping rows of other partitions, which no column in the target
    identifies.
    """
    others = change.read_partitions(change.other_partitions)
    if not (others and others.row_count):
        return write
    output_rows, other_rows, obsolete_rows = change.align_rows(
        change.current_table, others, obsolete
    )
    region = output_rows.with_query(f"({output_rows.sql}) UNION ALL ({obsolete_rows.sql})")
    overlap = _select_within(other_rows, region, write, names)
    if not overlap.row_count:
        return write
    if (scheme := change.execution.node.partitions) and scheme.keep:
        raise NodeError(
            f"Several partitions share values of {', '.join(names)}, so this one would delete the "
            "rows of those that `keep` has expired. Set `partitions.column` to a column of the "
            "output that identifies the partition."
        )
    return replace(
        write, rows=output_rows.with_query(f"({output_rows.sql}) UNION ALL ({overlap.sql})")
    )


def _find_restated_rows(
    change: OutputChange, write: WriteRequest, names: Sequence[str]
) -> Table | None:
    """Return the extent of the last write for the same period, if the output restates it.

    A period is a static partition, or the run's dates, together with the params. An output that
    extends beyond that write is an increment, and deletes only what it covers.
    """
    execution, request = change.execution, change.execution.request
    used_names = {re.split(r"\W", name.strip("{ "))[0] for name in request.scope.used_values}
    has_dates = request.options.date or request.options.start_date or request.options.end_date
    if not (request.partition or (has_dates and used_names.intersection(_DATE_PLACEHOLDERS))):
        return None
    table_name = f"target extents {compute_digest(write.mode, [name.lower() for name in names])}"
    parameters_hash = format_literal(hash_batch_parameters(execution))
    code = format_literal(execution.get_code_version())
    extents = execution.read_internal_table(table_name)
    new_extent = _select_extent(change.rows, write, names).select_columns(
        "*", f"{parameters_hash} AS {_PARAMETERS_COLUMN}", f"{code} AS {_CODE_COLUMN}"
    )
    updated = [execution.write_table(new_extent.sql)]
    previous_extent = None
    if extents:
        updated.append(
            execution.write_table(
                f"FROM ({extents.sql}) WHERE {_PARAMETERS_COLUMN} <> {parameters_hash}"
            )
        )
        previous_extent = execution.write_table(
            f"FROM ({extents.sql}) WHERE {_PARAMETERS_COLUMN} = {parameters_hash}"
        )
    elif request.partition and not (used_names.intersection(_DATE_PLACEHOLDERS) or request.params):
        previous_extent = change.previous_table  # written by a release that recorded no extent
    union = change.union_tables(updated) or updated[0]
    column_list = ", ".join([*map(quote_identifier, names), _PARAMETERS_COLUMN, _CODE_COLUMN])
    change.set_internal_table(
        table_name, execution.write_table(f"SELECT {column_list} FROM ({union.sql})")
    )
    if not (previous_extent and previous_extent.row_count):
        return None
    output_rows, previous_rows = change.align_rows(change.current_table, previous_extent)
    if _select_within(output_rows, previous_rows, write, names).row_count < output_rows.row_count:
        return None
    if request.partition:
        return previous_extent
    # An edit may narrow a query from all history to recent days, which restates nothing.
    days = ", ".join(f"left({quote_identifier(name)}::VARCHAR, 10)" for name in names)
    condition = f"bool_and({_CODE_COLUMN} = {code}) OR count(DISTINCT ({days})) = 1"
    return previous_extent if previous_rows.fetch_aggregates(condition)[0] else None


def _select_extent(rows: Rows, write: WriteRequest, names: Sequence[str]) -> Rows:
    """Return the fewest rows whose write replaces the same rows as a write of `rows`."""
    distinct = rows.with_query(
        f"SELECT DISTINCT {', '.join(map(quote_identifier, names))} FROM ({rows.sql})"
    )
    if write.mode == "replace_partitions":
        return distinct
    column = quote_identifier(names[0])
    is_end = f"{column} IN (min({column}) OVER (), max({column}) OVER ()) OR {column} IS NULL"
    return rows.with_query(f"FROM ({distinct.sql}) QUALIFY {is_end}")
