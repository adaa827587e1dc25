"""Commit keys and table names of hand-written Dagster assets, which share the project's stores."""

from collections.abc import Sequence

from seeknal_dagster.graph.names import ASSET_PREFIX, format_table_name, sanitize_name
from seeknal_dagster.storage.commits import CommitKey
from seeknal_dagster.storage.store import Store
from seeknal_dagster.storage.warehouse import StoredCommit, Warehouse

_SCHEME = "asset"


def format_asset_id(key: Sequence[str]) -> str:
    """Return the ref by which a node reads the asset with this Dagster `key`."""
    return ASSET_PREFIX + "/".join(key)


def is_asset_id(stored_id: str) -> bool:
    """Return whether an id from `Store.list_nodes` is an asset's. It may be a directory's name."""
    return stored_id.startswith((ASSET_PREFIX, sanitize_name(ASSET_PREFIX)))


def get_asset_table_name(ref: str) -> str:
    """Return the name of the stored table for the asset `ref`."""
    return format_table_name(("asset", *ref.removeprefix(ASSET_PREFIX).split("/")))


def get_asset_commit_key(ref: str, partition_key: str | None) -> CommitKey:
    """Return the commit key of the asset `ref`, or of one of its partitions."""
    return CommitKey(ref) if partition_key is None else CommitKey(ref, _SCHEME, partition_key)


def find_asset(warehouse: Warehouse, ref: str) -> tuple[Store, str, list[StoredCommit]]:
    """Return the store, table name and commits of the asset `ref`.

    Only Dagster knows an asset's IO manager and partition scheme, so both are taken from its latest
    commit. The list of commits is empty if the asset is not stored.
    """
    store, stored = warehouse.find_newest_commits(ref)
    return store, get_asset_table_name(ref), stored
