"""Delete a watermarked source's row from its old partition after it has moved to another."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from seeknal_dagster.engine.accumulation.guard import WATERMARK
from seeknal_dagster.engine.context.error_translation import translate_errors
from seeknal_dagster.engine.context.execution_context import NodeLog
from seeknal_dagster.engine.context.fingerprints import Fingerprint
from seeknal_dagster.engine.context.options import RunOptions
from seeknal_dagster.engine.context.request import NodeRequest
from seeknal_dagster.engine.context.results import NodeResult
from seeknal_dagster.engine.execution.commit import commit_outputs
from seeknal_dagster.engine.execution.engine import Engine
from seeknal_dagster.graph.nodes import Node
from seeknal_dagster.sql.text import quote_identifier
from seeknal_dagster.storage.tables import Table
from seeknal_dagster.storage.unions import select_columns, unify_columns, union_all
from seeknal_dagster.storage.warehouse import StoredCommit, Warehouse

_INDEX_COLUMN = "__partition_index"


def delete_moved_keys(
    engine: Engine, node: Node, options: RunOptions, overrides: Mapping[str, Any], log: NodeLog
) -> Iterator[NodeResult]:
    """Keep each key only in the partition with its newest watermark. Yield each changed one.

    All partitions are compared, so that the next run completes an interrupted call.
    """
    scheme, source, warehouse = node.partitions, node.task.as_database_source, engine.warehouse
    if not (scheme and scheme.column and source and source.watermark and node.keys):
        return
    if scheme.column.lower() in map(str.lower, node.keys):
        return
    with translate_errors(node):
        stored = [
            (commit_key, commit)
            for commit_key, commit in warehouse.list_commits(node)
            if commit.has_rows and WATERMARK in commit.state
        ]
        if len(stored) < 2:
            return
        stored.sort(key=lambda entry: entry[1].version.time_ns)
        outdated = _find_outdated_keys(warehouse, node, stored, source.watermark)
        with warehouse.open_cursor() as cursor:
            query = f"SELECT DISTINCT {_INDEX_COLUMN} FROM ({outdated.sql}) ORDER BY ALL"
            indexes = cursor.execute(query).fetchall()
    for (index,) in indexes:
        commit_key, commit = stored[index]
        partition = scheme.get_partition(commit_key.partition)
        request = NodeRequest(warehouse, node, options, partition, overrides, clock=engine.clock)
        with (
            translate_errors(node),
            warehouse.lock_partition(commit_key),
            engine.open_execution(request, log) as execution,
        ):
            if request.previous_commit != commit:
                continue  # the concurrent run that replaced it makes this call too
            columns = commit.tables[node.get_output().table_name].columns
            result = execution.create_result(
                execution.write_table(select_columns("range(0)", (), columns))
            )
            result.mode, result.is_increment = "merge", True
            rows = f"(FROM ({outdated.sql}) WHERE {_INDEX_COLUMN} = {index})"
            key_columns = [column for column in columns if outdated.find_column(column.name)]
            result.deleted_keys = execution.write_table(
                select_columns(rows, outdated.columns, key_columns)
            )
            result.metadata["moved rows"] = result.deleted_keys.row_count
            fingerprint = Fingerprint(commit.fingerprint, None)
            committed = commit_outputs(
                execution, result, fingerprint, commit.batch_origin, commit.input_state
            )
        yield replace(committed, request=request)


def _find_outdated_keys(
    warehouse: Warehouse, node: Node, stored: list[StoredCommit], watermark: str
) -> Table:
    """Return the key and the index in `stored` of each outdated row. A later index wins a tie."""
    store, name = warehouse.get_node_store(node), node.get_output().table_name
    tables = [
        warehouse.read_parts(store, [(key, part) for part in commit.tables[name].parts])
        for key, commit in stored
    ]
    names = {name.lower() for name in (*node.keys, watermark)}
    with warehouse.open_cursor() as cursor:
        columns = [c for c in unify_columns(cursor, tables, False) if c.name.lower() in names]
    rows = union_all(
        [
            f"SELECT *, {index} AS {_INDEX_COLUMN} "
            f"FROM ({select_columns(f'({table.sql})', table.columns, columns)})"
            for index, table in enumerate(tables)
        ]
    )
    keys = ", ".join(map(quote_identifier, node.keys))
    order = f"{quote_identifier(watermark)} DESC NULLS LAST, {_INDEX_COLUMN} DESC"
    return warehouse.write_table(
        f"SELECT {keys}, {_INDEX_COLUMN} FROM ({rows}) "
        f"QUALIFY row_number() OVER (PARTITION BY {keys} ORDER BY {order}) > 1"
    )
