"""Move a node's data when its `store` or its id changes. Accumulated rows cannot be recomputed."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from seeknal_dagster.common.errors import NodeError, StorageError
from seeknal_dagster.common.hashing import compute_digest
from seeknal_dagster.graph.names import convert_id_to_key, format_table_name
from seeknal_dagster.graph.nodes import Node
from seeknal_dagster.storage.commits import Commit, CommitKey
from seeknal_dagster.storage.mirror import delete_mirrors
from seeknal_dagster.storage.store import (
    MOVE_MARKER_DIRECTORY,
    Store,
    format_missing_data_message,
)
from seeknal_dagster.storage.tables import Table
from seeknal_dagster.storage.volumes import LocalVolume
from seeknal_dagster.storage.warehouse import Warehouse


def migrate_node(warehouse: Warehouse, node: Node) -> bool:
    """Move the node's commits from the other store to its current one.

    A marker file records the migration until it is complete.

    Returns:
        Whether the other store had any commit of the node.
    """
    if not _get_other_store(warehouse, node).list_commit_keys(node.id):
        return False
    _move_from_other_store(warehouse, node)
    return True


def resume_migrations(warehouse: Warehouse) -> None:
    """Complete interrupted migrations, which leave a node's partitions split between the stores."""
    warehouse.get_store("parquet")  # a format upgrade moves the markers
    if markers := _open_marker_volume(warehouse).list_directory(""):
        for node in warehouse.project.graph:
            if compute_digest(node.id) in markers:
                _move_from_other_store(warehouse, node)


def has_renamed_data(warehouse: Warehouse, node: Node) -> bool:
    """Return whether `take_over_renamed_node` would move anything.

    Raises:
        NodeError: Both ids have data, and that of the old one cannot be recomputed.
    """
    return any(_iter_renamed_keys(warehouse, node))


def take_over_renamed_node(warehouse: Warehouse, node: Node) -> bool:
    """Move all versions of the node in `renamed_from` to `node`. It resumes if it is interrupted.

    Returns:
        Whether anything was moved.

    Raises:
        NodeError: Both ids have data, and that of the old one cannot be recomputed.
    """
    if not node.renamed_from:
        return False
    target = warehouse.get_node_store(node)
    with warehouse.lock_partition(CommitKey(node.id, scheme=MOVE_MARKER_DIRECTORY)):
        moves = list(_iter_renamed_keys(warehouse, node))
        for source, old_key in moves:
            with warehouse.lock_partition(old_key):  # a run of the old code may be writing it
                head, new_key = source.get_head(old_key), old_key._replace(node=node.id)
                delete_mirrors(warehouse, head.tables if head else ())
                _copy_versions(
                    warehouse,
                    source,
                    old_key,
                    target,
                    new_key,
                    lambda old: rename_commit(old, node),
                )
                source.delete_commits([old_key])
    return bool(moves)


def rename_commit(commit: Commit, node: Node) -> Commit:
    """Return a commit of the node in `renamed_from` with the table names and ids of `node`."""
    assert node.renamed_from
    old_prefix = format_table_name(convert_id_to_key(node.renamed_from))
    new_prefix = format_table_name(convert_id_to_key(node.id))
    return replace(
        commit,
        tables={
            new_prefix + name.removeprefix(old_prefix): table
            for name, table in commit.tables.items()
        },
        skipped_outputs=tuple(
            node.id + output_id.removeprefix(node.renamed_from)
            for output_id in commit.skipped_outputs
        ),
    )


def fetch_commit_parts(
    warehouse: Warehouse, store: Store, commit_key: CommitKey, commit: Commit
) -> dict[str, Table]:
    """Return the parts of `commit` in the scratch directory, for a write to another store."""
    tables = warehouse.fetch_parts(store, [(commit_key, part) for part in commit.all_parts])
    return {part.name: table for part, table in zip(commit.all_parts, tables, strict=True)}


def _iter_renamed_keys(warehouse: Warehouse, node: Node) -> Iterator[tuple[Store, CommitKey]]:
    if not node.renamed_from:
        return
    target = warehouse.get_node_store(node)
    for source in warehouse.list_stores():
        for old_key in source.list_commit_keys(node.renamed_from):
            versions = source.list_versions(old_key)
            head = target.get_latest_commit(old_key._replace(node=node.id))
            if head is None or any(head.version == commit.version for commit in versions):
                yield source, old_key
            elif versions and versions[0].is_irreplaceable and versions[0].tables:
                raise NodeError(
                    f"Both {node.id} and its `renamed_from`, {node.renamed_from}, have stored "
                    f"data. To take over the old data, run `seeknal-dagster clean --nodes "
                    f"{node.id}`. To keep the new data, remove `renamed_from`."
                )


def _get_other_store(warehouse: Warehouse, node: Node) -> Store:
    return warehouse.get_store(
        "duckdb" if warehouse.get_store_name(node) == "parquet" else "parquet"
    )


def _open_marker_volume(warehouse: Warehouse) -> LocalVolume:
    return LocalVolume(warehouse.state_directory / MOVE_MARKER_DIRECTORY / warehouse.project.env)


def _move_from_other_store(warehouse: Warehouse, node: Node) -> None:
    target, source = warehouse.get_node_store(node), _get_other_store(warehouse, node)
    markers, marker = _open_marker_volume(warehouse), compute_digest(node.id)
    with warehouse.lock_partition(CommitKey(node.id, scheme=MOVE_MARKER_DIRECTORY)):
        heads = {
            commit_key: head
            for commit_key in source.list_commit_keys(node.id, include_deleted=True)
            if (head := source.get_head(commit_key))
        }
        if not all(source.is_intact(commit_key, head) for commit_key, head in heads.items()):
            raise StorageError(
                format_missing_data_message(node.id, "Set its `store` back, and run it again.")
            )
        markers.create_file(marker, b"", durable=True)
        for commit_key in heads:
            _copy_versions(warehouse, source, commit_key, target, commit_key)
        source.delete_commits(list(heads))
        delete_mirrors(warehouse, [output.table_name for output in node.outputs])
        markers.delete_files([marker])


def _copy_versions(
    warehouse: Warehouse,
    source: Store,
    source_key: CommitKey,
    target: Store,
    target_key: CommitKey,
    convert: Callable[[Commit], Commit] = lambda commit: commit,
) -> None:
    """Copy the versions that follow the target's head, unless that is not one of them."""
    versions = source.list_versions(source_key)[::-1]
    head = target.get_head(target_key)
    if head and head.version.number:
        identities = [commit.version for commit in versions]
        if head.version in identities:
            versions = versions[identities.index(head.version) + 1 :]
        elif not head.is_deleted:
            return
    for commit in versions:
        if commit is not versions[-1] and not source.is_intact(source_key, commit):
            continue
        parts = fetch_commit_parts(warehouse, source, source_key, commit)
        successor = replace(convert(commit), sequence=head.sequence + 1 if head else 1)
        head = target.write_commit(target_key, successor, parts, durable=True)
