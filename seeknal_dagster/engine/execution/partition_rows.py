"""Confine a node's output to its partition, and report the rows that belong to none."""

from collections.abc import Collection
from contextlib import suppress
from datetime import datetime

from seeknal_dagster.common.errors import NodeError, suggest_name
from seeknal_dagster.engine.context.execution_context import ExecutionContext
from seeknal_dagster.engine.context.run_params import uses_partition_values
from seeknal_dagster.engine.context.slices import build_slice_condition
from seeknal_dagster.graph.partitions import Partition
from seeknal_dagster.storage.tables import Table

_ISO_TYPES = ("DATE", "TIMESTAMP", "TIMESTAMP WITH TIME ZONE")


def confine_to_partition(execution: ExecutionContext, port: str | None, table: Table) -> Table:
    """Slice the output of a node with no inputs. Any other node must stay within its partition."""
    scheme, partition = execution.node.partitions, execution.request.partition
    condition = scheme and partition and build_slice_condition(table, scheme, partition)
    if not (scheme and scheme.column and partition and condition):
        return table
    if not execution.node.inputs:
        return execution.slice_output(table, port)
    if _is_within_statistics(table, scheme.column, partition):
        return table
    query = f"SELECT count(*) FROM ({table.sql}) WHERE ({condition}) IS NOT TRUE"
    if outside_count := execution.cursor.execute(query).fetchall()[0][0]:
        hint = "Filter them out, or rename the column."
        if any(edge.window for edge in execution.node.inputs):
            hint = "After a window function, filter them out with QUALIFY or in an outer query."
        raise NodeError(
            f"{outside_count} rows have a {scheme.column} outside the partition {partition.key}, "
            f"and would be stored more than once. {hint}"
        )
    return table


def _is_within_statistics(table: Table, name: str, partition: Partition) -> bool:
    """Return whether the writer's statistics prove that all rows are in the time partition."""
    column = table.find_column(name)
    statistics = column and table.statistics and table.statistics.get(column.name)
    if not (
        statistics and column and column.type in _ISO_TYPES and partition.start and partition.end
    ):
        return not table.row_count
    with suppress(ValueError):  # as for `infinity`
        first, last = (datetime.fromisoformat(text or "") for text in statistics[1:])
        # Two times in one zone compare by their local values, as naive ones do.
        zone = first.tzinfo or partition.start.tzinfo
        first, last = first.replace(tzinfo=zone), last.replace(tzinfo=zone)
        return not statistics.null_count and partition.start <= first and last < partition.end
    return False


def require_partition_column(execution: ExecutionContext, outputs: Collection[Table]) -> None:
    """Raise NodeError if `partitions.column` is in no input and in none of `outputs`."""
    node, request = execution.node, execution.request
    if not (node.partitions and (column := node.partitions.column) and request.partition):
        return
    names = [name for table in outputs for name in table.column_names]
    resolved_inputs = [request.resolve_input(edge) for edge in node.inputs]
    tables = [
        commit.tables.get(each.table) for each in resolved_inputs for _, commit in each.commits
    ]
    names += [name for table in filter(None, tables) for name, _ in table.columns]
    is_empty = not any(table and table.row_count for table in [*outputs, *tables])
    if is_empty or column.lower() in map(str.lower, names):
        return
    cause = f"`partitions.column` is '{column}', which is not a column of the node or its inputs"
    hint = suggest_name(column, list(dict.fromkeys(names)))
    if not _reads_only_own_partition(execution):
        raise NodeError(f"{cause}, so every partition would get all rows. {hint}")
    execution.warn_once(f"{cause}, so it is ignored. {hint}")


def _reads_only_own_partition(execution: ExecutionContext) -> bool:
    request = execution.request
    if not execution.node.inputs:
        return uses_partition_values(request)
    commit_keys = [
        commit_key
        for edge in execution.node.inputs
        for commit_key, _ in request.resolve_input(edge).commits
    ]
    is_windowed = any(edge.window for edge in execution.node.inputs)
    return all(
        commit_key.scheme if is_windowed else commit_key[1:] == request.commit_key[1:]
        for commit_key in commit_keys
    )
