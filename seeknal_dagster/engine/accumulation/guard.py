"""Refuse edits that would drop or orphan appended, merged or watermarked rows."""

from collections.abc import Iterable

from seeknal_dagster.common.errors import NodeError
from seeknal_dagster.common.hashing import compute_digest
from seeknal_dagster.engine.context import fingerprint_parts
from seeknal_dagster.engine.context.request import NodeRequest
from seeknal_dagster.engine.context.slices import build_slice_condition
from seeknal_dagster.graph.nodes import Node
from seeknal_dagster.storage.commits import Commit, CommitKey
from seeknal_dagster.storage.row_sets import find_duplicate_key
from seeknal_dagster.storage.store import (
    STORE_DIRECTORY,
    MissingPartError,
    Store,
    format_missing_data_message,
)
from seeknal_dagster.storage.warehouse import Warehouse, get_commit_key

WATERMARK = "watermark"
"""The key of a source's watermark in its state."""


def is_accumulating(node: Node) -> bool:
    """Return whether `node` appends, merges or reads from a watermark."""
    task = node.task.as_database_source
    has_watermark = task is not None and task.watermark is not None
    return node.mode != "replace" or (has_watermark and "query" not in node.params)


def has_accumulated_rows(node: Node, commit: Commit) -> bool:
    """Return whether `commit` holds rows that a new run may be unable to recompute."""
    is_accumulated = commit.is_accumulated or (node.kind == "source" and WATERMARK in commit.state)
    return is_accumulated and commit.has_rows


def hash_history_keys(node: Node) -> str:
    """Return a hash of the keys of `mode: history`, or an empty string in any other mode."""
    return compute_digest(sorted(map(str.lower, node.keys))) if node.history else ""


def check_stored_partitions(warehouse: Warehouse, node: Node, store: Store) -> None:
    """Raise NodeError if accumulated rows are stored where `node`, as defined, does not read them.

    It lists all stored partitions in the node's `store`, so call it once per node and run.
    """
    stored = store.list_commit_keys(node.id)
    if stored:
        scheme = node.partitions
        defined = (
            {get_commit_key(node, each) for each in scheme.list_partitions()}
            if scheme
            else {get_commit_key(node)}
        )
        if orphan := _find_accumulated_key(store, node, set(stored) - defined):
            if orphan.scheme:
                cause = f"The stored partition {orphan.partition} ({orphan.scheme}) is not among"
                cause += " the node's `partitions`, so its rows would be hidden"
            else:
                cause = "They were stored without `partitions`, and would be hidden"
            raise _build_data_loss_error(
                node, cause, "`partitions`", has_partitions=bool(orphan.scheme)
            )
    elif warehouse.project.settings.store_url and warehouse.get_store_name(node) == "parquet":
        local_store = warehouse.stores.open_local_parquet_store(warehouse.project.env)
        if _find_accumulated_key(local_store, node, local_store.list_commit_keys(node.id)):
            raise NodeError(
                "The node has accumulated rows in the local store, and none at `store_url`. Copy "
                f"{warehouse.state_directory / STORE_DIRECTORY} to the same name under "
                "`store_url`, or remove `store_url` and delete the rows with "
                "`seeknal-dagster clean --nodes`."
            )


def check_stored_rows(request: NodeRequest, is_edited: bool) -> None:
    """Raise NodeError if this write would drop or duplicate the partition's accumulated rows.

    `is_edited` tells whether the node's definition changed since the previous commit.
    """
    node, previous = request.node, request.previous_commit
    if not (previous and has_accumulated_rows(node, previous)):
        return
    if not is_accumulating(node):
        setting = "`freshness.time_column`" if WATERMARK in previous.state else "`mode`"
        raise _build_data_loss_error(node, "This run would replace them", setting)
    if previous.fingerprint.get(fingerprint_parts.HISTORY_KEYS, "") != hash_history_keys(node):
        cause = "A history cannot change its keys, or be converted to or from another mode"
        raise _build_data_loss_error(node, cause, "`mode` and `keys`")
    _check_outputs(node, previous)
    if not request.node_store.is_intact(request.commit_key, previous):
        raise MissingPartError(format_missing_data_message(node.id))
    for output in node.outputs if is_edited else ():
        if output.table_name in previous.tables and not is_status_port(node, output.port.name):
            _check_table(request, previous, output.table_name)


def is_status_port(node: Node, port: str | None) -> bool:
    """Return whether `port` describes one run only, and so is replaced in every mode."""
    return bool(port) and node.task.has_status_ports


def _check_outputs(node: Node, previous: Commit) -> None:
    names = {output.table_name for output in node.outputs if output.port.has_table}
    if node.task.has_status_ports and node.get_output().table_name in previous.tables:
        return
    for name, table in previous.tables.items():
        if table.row_count and name not in names:
            cause = f"The table {name} is no longer an output, so this run would delete it"
            raise _build_data_loss_error(node, cause, "outputs")


def _check_table(request: NodeRequest, previous: Commit, name: str) -> None:
    node, warehouse = request.node, request.warehouse
    is_merged = (
        node.keys and not node.history and (node.mode == "merge" or node.task.as_database_source)
    )
    if not (is_merged or (node.partitions and node.partitions.column)):
        return
    table = warehouse.read_commits(request.node_store, name, [(request.commit_key, previous)])
    assert table
    with warehouse.open_cursor() as cursor:
        if is_merged and all(map(table.find_column, node.keys)):
            distinct_rows = f"SELECT DISTINCT * FROM ({table.sql})"
            if key := find_duplicate_key(cursor, distinct_rows, node.keys):
                cause = f"Several of them have the key {key}, and a merge would keep only one"
                raise _build_data_loss_error(node, cause, "`keys` and `mode`")
        scheme, partition = node.partitions, request.partition
        if condition := scheme and partition and build_slice_condition(table, scheme, partition):
            query = f"FROM ({table.sql}) WHERE NOT ({condition}) LIMIT 1"
            if cursor.execute(f"SELECT 1 FROM ({query})").fetchall():
                cause = "By `partitions.column`, some are stored in the wrong partition"
                raise _build_data_loss_error(node, cause, "`partitions.column`")


def _find_accumulated_key(
    store: Store, node: Node, commit_keys: Iterable[CommitKey]
) -> CommitKey | None:
    with store.batch_reads():
        for commit_key in sorted(commit_keys):
            commit = store.get_latest_commit(commit_key)
            if commit and has_accumulated_rows(node, commit):
                return commit_key
    return None


def _build_data_loss_error(
    node: Node, cause: str, setting: str, has_partitions: bool = False
) -> NodeError:
    clean_command = f"`seeknal-dagster clean --nodes {node.id}`"
    if has_partitions:
        clean_command += (
            " (add `--before DATE` to delete only old partitions, before you move `start`)"
        )
    return NodeError(
        f"The node has accumulated rows that cannot be recomputed. {cause}. Restore the previous "
        f"{setting}, or delete the stored rows with {clean_command}."
    )
