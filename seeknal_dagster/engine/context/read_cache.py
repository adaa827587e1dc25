"""What the requests of one planning pass share, so that each thing is read or hashed once."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar

from seeknal_dagster.graph.nodes import Node
from seeknal_dagster.graph.partitions import Partition
from seeknal_dagster.storage.commits import Commit, CommitKey
from seeknal_dagster.storage.store import Store
from seeknal_dagster.storage.warehouse import StoredCommit, Warehouse, get_commit_key

T = TypeVar("T")


class ReadCache:
    """Caches commits and derived values. It does not see later commits, so it is short-lived."""

    def __init__(self, warehouse: Warehouse) -> None:
        self._warehouse = warehouse
        self._snapshots: dict[str, Store] = {}
        self._commits: dict[CommitKey, Commit | None] = {}
        self._values: dict[Hashable, Any] = {}

    def get_or_compute(self, key: Hashable, compute: Callable[[], T]) -> T:
        """Return the result of the first call of `compute` with `key`."""
        if key not in self._values:
            self._values[key] = compute()
        value: T = self._values[key]
        return value

    def get_store(self, node: Node) -> Store:
        """Return a store for reading the node's commits."""
        return self._snapshots.get(node.id) or self._warehouse.get_node_store(node)

    def list_stored_keys(self, node: Node) -> set[str]:
        """Return the keys of the stored partitions in the node's scheme, and prefetch them."""

        def list_keys() -> set[str]:
            store = self._snapshots[node.id] = self.get_store(node).open_snapshot(node.id)
            scheme_id = node.partitions.scheme_id if node.partitions else ""
            keys = store.list_commit_keys(node.id)
            return {key.partition for key in keys if key.scheme == scheme_id}

        return self.get_or_compute(("stored keys", node.id), list_keys)

    def get_commit(self, node: Node, commit_key: CommitKey) -> Commit | None:
        """Return the latest commit of one of the node's keys."""
        if commit_key not in self._commits:
            self._commits[commit_key] = self.get_store(node).get_latest_commit(commit_key)
        return self._commits[commit_key]

    def list_commits(
        self, node: Node, partitions: Sequence[Partition] | None
    ) -> list[StoredCommit]:
        """Like `Warehouse.list_commits`, but "all" omits the partitions that `keep` deletes."""
        if node.partitions and partitions is None:
            return self.get_or_compute(("commits", node.id), lambda: self._list_all_commits(node))
        selected: Sequence[Partition | None] = [None] if partitions is None else partitions
        keys = (get_commit_key(node, partition) for partition in selected)
        return [(key, commit) for key in keys if (commit := self.get_commit(node, key))]

    def _list_all_commits(self, node: Node) -> list[StoredCommit]:
        assert node.partitions
        keys = self.list_stored_keys(node)
        stored = [each for each in node.partitions.list_partitions() if each.key in keys]
        return self.list_commits(node, stored[-(node.partitions.keep or 0) :])
