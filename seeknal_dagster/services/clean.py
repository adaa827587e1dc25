"""Deletes the stored tables and state of nodes, with all of their versions."""

from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass

from seeknal_dagster.common.errors import UsageError
from seeknal_dagster.graph.nodes import Node
from seeknal_dagster.graph.project import DEFAULT_ENV, Project
from seeknal_dagster.services.run_history import open_asset_history
from seeknal_dagster.storage.commits import CommitKey
from seeknal_dagster.storage.mirror import delete_mirrors, refresh_mirror
from seeknal_dagster.storage.orphans import list_orphans, list_stored_tables
from seeknal_dagster.storage.slice_indexes import delete_indexes
from seeknal_dagster.storage.warehouse import Warehouse, get_commit_key

_MAX_OPEN_LOCKS = 100  # each is a file descriptor


@dataclass(frozen=True)
class Deletion:
    """The stored results of one node that are to be deleted, with a key per partition."""

    node_id: str
    commit_keys: Sequence[CommitKey]
    result_count: int
    """How many of the keys have a current result. The others have only earlier versions."""
    is_partitioned: bool


def plan_clean(
    project: Project, nodes: Iterable[Node], before: str | None = None, orphans: bool = False
) -> list[Deletion]:
    """Find what `clean_nodes` would delete, so that the user can confirm it.

    Args:
        project: The project whose stores are searched.
        nodes: The nodes to clean.
        before: An ISO date. If set, only partitions that end on or before it are included.
        orphans: Whether to add the nodes that have stored data and are no longer defined.

    Raises:
        UsageError: If `before` is invalid, or a node has no time partitions.
    """
    with Warehouse(project) as warehouse, warehouse.batch_reads():
        deletions = [_plan_deletion(warehouse, node.id, before) for node in nodes]
        orphan_ids = list_orphans(warehouse) if orphans else []
        return deletions + [_plan_deletion(warehouse, node_id, None) for node_id in orphan_ids]


def clean_nodes(project: Project, deletions: Sequence[Deletion]) -> None:
    """Apply `deletions` to both stores, target/ and Dagster, waiting for runs that write them."""
    if not deletions:
        return
    with open_asset_history(project) as history, Warehouse(project) as warehouse:
        for deletion in deletions:
            node, keys = project.graph.nodes.get(deletion.node_id), deletion.commit_keys
            may_wipe = not _is_shared_with_default(warehouse, deletion.node_id)
            if node is None:  # first, since only its commits name its tables
                table_names = list_stored_tables(warehouse, deletion.node_id)
                table_names -= {output.table_name for output in project.graph.outputs.values()}
                if may_wipe:
                    history.wipe_orphan(deletion.node_id, table_names)
                delete_mirrors(warehouse, table_names)
            for start in range(0, len(keys), _MAX_OPEN_LOCKS):
                _drop_commits(warehouse, keys[start : start + _MAX_OPEN_LOCKS])
            if node is None or not node.partitions:
                delete_indexes(warehouse.stores.root_volume, project.env, deletion.node_id)
            if node:
                remaining = warehouse.list_commits(node)
                if may_wipe and (keys or not remaining):
                    history.reset_assets(node, remaining)
                refresh_mirror(warehouse, node)


def _is_shared_with_default(warehouse: Warehouse, node_id: str) -> bool:
    """Return whether the node's assets in DAGSTER_HOME may describe the default environment."""
    from seeknal_dagster.orchestration.instance.home import get_configured_home

    if warehouse.project.env == DEFAULT_ENV or not get_configured_home(warehouse.project):
        return False
    return any(store.list_commit_keys(node_id) for store in warehouse.list_stores(DEFAULT_ENV))


def _drop_commits(warehouse: Warehouse, commit_keys: Sequence[CommitKey]) -> None:
    with ExitStack() as locks:
        for commit_key in sorted(commit_keys):
            locks.enter_context(warehouse.lock_partition(commit_key))
        for store in warehouse.list_stores():
            store.delete_commits(commit_keys)


def _plan_deletion(warehouse: Warehouse, node_id: str, before: str | None) -> Deletion:
    node = warehouse.project.graph.nodes.get(node_id)
    all_keys, current_keys = (
        {key for store in warehouse.list_stores() for key in store.list_commit_keys(node_id, flag)}
        for flag in (True, False)
    )
    if node and before is not None:
        all_keys &= _list_keys_before(node, before)
    is_partitioned = bool(node and node.partitions) or any(key.scheme for key in all_keys)
    return Deletion(node_id, sorted(all_keys), len(all_keys & current_keys), is_partitioned)


def _list_keys_before(node: Node, before: str) -> set[CommitKey]:
    if not node.partitions or node.partitions.type == "static":
        raise UsageError(f"--before needs time partitions, and {node.id} has none.")
    try:
        cutoff = node.partitions.parse_timestamp(before)
    except (ValueError, OverflowError):
        raise UsageError(f"'{before}' is not a date. Write it as 2026-01-31.") from None
    return {
        get_commit_key(node, partition)
        for partition in node.partitions.list_partitions()
        if partition.end and partition.end <= cutoff
    }
