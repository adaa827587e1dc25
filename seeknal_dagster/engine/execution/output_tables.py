"""Combine a runner's tables with the stored ones, by the node's write mode."""

from dataclasses import replace

from seeknal_dagster.engine.accumulation.appending import Appender
from seeknal_dagster.engine.accumulation.guard import is_status_port
from seeknal_dagster.engine.context import fingerprint_parts
from seeknal_dagster.engine.context.execution_context import ExecutionContext
from seeknal_dagster.engine.context.fingerprints import Fingerprint
from seeknal_dagster.engine.context.request import NodeRequest
from seeknal_dagster.engine.context.results import RunnerResult
from seeknal_dagster.engine.execution.partition_rows import (
    confine_to_partition,
    require_partition_column,
)
from seeknal_dagster.storage.commit_builder import CommitBuilder
from seeknal_dagster.storage.commits import BatchOrigin, Commit
from seeknal_dagster.storage.tables import Table


def prepare_tables(execution: ExecutionContext, result: RunnerResult) -> None:
    """Enforce the contract, and confine each output to the partition."""
    node = execution.node
    require_partition_column(execution, result.tables.values())
    for port, table in result.tables.items():
        if node.contract and port == node.ports[0].name:
            from seeknal_dagster.engine.checks.contracts import enforce_contract

            table = enforce_contract(execution, table)
        if not (is_status_port(node, port) or result.is_sliced):
            table = confine_to_partition(execution, port, table)
        result.tables[port] = table


def is_emptied(execution: ExecutionContext, result: RunnerResult, previous: Commit) -> bool:
    """Return whether an empty extract would delete or close all stored rows."""
    node, request = execution.node, execution.request
    tables = [table for port, table in result.tables.items() if not is_status_port(node, port)]
    if request.is_restated or not (tables and previous.has_rows):
        return False
    if any(table.row_count for table in tables):
        return False
    if node.history:
        return node.history.closes_deleted
    reads_outside = node.task.is_source or (
        not node.inputs and execution.compute_fingerprint().impurity
    )
    is_replaced = bool(request.partition and reads_outside) and result.mode == "replace"
    is_intact = request.node_store.is_intact(request.commit_key, previous)
    return is_intact and (is_replaced or result.is_source_empty)


def create_builder(request: NodeRequest) -> CommitBuilder:
    """Return a builder for the commit that follows the request's previous one."""
    node, source = request.node, request.node.task.as_database_source
    return CommitBuilder(
        request.warehouse,
        request.node_store,
        request.commit_key,
        request.previous_commit,
        key_columns=node.keys,
        watermark_column=source.watermark if source else None,
    )


def _add_outputs(
    execution: ExecutionContext,
    result: RunnerResult,
    builder: CommitBuilder,
    fingerprint: Fingerprint,
) -> dict[str, Table] | None:
    """Add the outputs to `builder`, except the batches to which the append rules apply.

    Returns:
        Those batches by table name, or None if only status ports produced a table.
    """
    node = execution.node
    batches: dict[str, Table] = {}
    has_data_output = False
    for output in node.outputs:
        port, name = output.port.name, output.table_name
        if port not in result.tables:
            assert port in result.skipped_ports or not output.port.has_table, output.id
            builder.keep_table(name)
            continue
        if is_status_port(node, port):
            builder.replace_table(name, result.tables[port])
            continue
        has_data_output = True
        table = result.tables[port]
        if result.mode == "replace" and _is_reordered(execution, builder, name, table, fingerprint):
            builder.keep_table(name)
        elif result.mode == "replace":
            builder.replace_table(name, table)
        elif result.mode == "merge":
            builder.merge_rows(name, table, node.keys, result.deleted_keys)
        elif result.mode == "history":
            from seeknal_dagster.engine.accumulation.history import update_history

            update_history(execution, builder, name, table)
        elif not result.is_increment:
            batches[name] = table
        elif table.row_count or not builder.get_previous_table(name):
            builder.append_rows(name, table)
        else:
            builder.keep_table(name)
    return batches if has_data_output else None


def _is_reordered(
    execution: ExecutionContext,
    builder: CommitBuilder,
    name: str,
    table: Table,
    fingerprint: Fingerprint,
) -> bool:
    """A GROUP BY may return a partition's stored rows in another order, which is no change."""
    previous, stored = builder.previous_commit, builder.get_previous_table(name)
    if not (previous and stored and execution.request.partition and execution.node.inputs):
        return False
    parts = (fingerprint_parts.CODE, fingerprint_parts.PARAMETERS)
    if any(previous.fingerprint.get(part) != fingerprint.parts[part] for part in parts):
        return False
    if (stored.row_count, stored.columns) != (
        table.row_count,
        table.columns,
    ) or table.row_count < 2:
        return False
    hash_rows = execution.request.warehouse.hash_rows
    return (
        stored.data_version != table.content_version
        and builder.store.is_intact(builder.commit_key, previous)
        and hash_rows(builder.read_parts(stored.parts)) == hash_rows(table)
    )


def build_commit(
    execution: ExecutionContext,
    result: RunnerResult,
    fingerprint: Fingerprint,
    origin: BatchOrigin | None,
) -> tuple[CommitBuilder, BatchOrigin | None]:
    """Return the next commit's tables, and the origin of its latest batch."""
    request, previous = execution.request, execution.request.previous_commit
    builder = create_builder(request)
    batches = _add_outputs(execution, result, builder, fingerprint)
    for name, table in result.internal_tables.items():
        builder.set_internal_table(name, table)
    if origin is None:
        return builder, None
    if batches is None:  # the latest batch was computed from other inputs than this commit
        return builder, replace((previous and previous.batch_origin) or origin, inputs="")
    if result.is_increment:
        return builder, replace(origin, is_separate_part=False)
    appender = Appender(execution, result, builder, fingerprint, origin)
    appender.append_batches(batches)
    return builder, appender.origin
