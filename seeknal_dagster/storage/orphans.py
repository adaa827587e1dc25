"""Find the stored data of nodes that the project no longer has."""

from contextlib import suppress

from seeknal_dagster.common.errors import StorageError
from seeknal_dagster.storage.assets import is_asset_id
from seeknal_dagster.storage.mirror import delete_mirrors, get_mirror_directory
from seeknal_dagster.storage.parquet_layout import PART_SUFFIX
from seeknal_dagster.storage.warehouse import Warehouse


def list_orphans(warehouse: Warehouse, env: str | None = None) -> list[str]:
    """Return the stored ids that are neither nodes, `renamed_from` ids nor hand-written assets."""
    graph = warehouse.project.graph
    known_ids = {*graph.nodes, *(node.renamed_from for node in graph if node.renamed_from)}
    stored_ids = {
        node for store in warehouse.list_stores(env) for node in store.list_nodes(known_ids)
    }
    return sorted(node_id for node_id in stored_ids if not is_asset_id(node_id))


def list_stored_tables(warehouse: Warehouse, node_id: str) -> set[str]:
    """Return the names of the tables in the latest commits of `node_id`, which may be an orphan."""
    names: set[str] = set()
    for store in warehouse.list_stores():
        for commit_key in store.list_commit_keys(node_id):
            with suppress(StorageError):
                names.update(commit.tables if (commit := store.get_head(commit_key)) else ())
    return names


def delete_orphaned_mirrors(warehouse: Warehouse) -> None:
    """Delete the copies of orphans' tables. Files that other tools put beside them are kept."""
    outputs = warehouse.project.graph.outputs.values()
    names = {path.stem for path in get_mirror_directory(warehouse).glob(f"*{PART_SUFFIX}")}
    if unknown_names := names - {output.table_name for output in outputs}:
        for node_id in list_orphans(warehouse):
            delete_mirrors(warehouse, unknown_names & list_stored_tables(warehouse, node_id))
