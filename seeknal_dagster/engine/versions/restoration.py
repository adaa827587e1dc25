"""Return nodes to earlier versions. A restore is a new version, so it can be undone too."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from seeknal_dagster.common.errors import StorageError, UsageError
from seeknal_dagster.engine.context.reasons import ReasonCode, RunReason
from seeknal_dagster.engine.exports.appends.deduplication import has_append_state
from seeknal_dagster.graph.nodes import Node
from seeknal_dagster.storage.commits import Commit, CommitKey, Version
from seeknal_dagster.storage.store import Store
from seeknal_dagster.storage.warehouse import Warehouse

_MIN_RUN_ID_PREFIX = 8  # as much as Dagster's UI shows


@dataclass(frozen=True)
class Restoration:
    """The return of one node or partition from its `head` to an `earlier` commit."""

    node: Node
    commit_key: CommitKey
    head: Commit
    earlier: Commit | None
    """None to return to before its first version."""

    @property
    def earlier_number(self) -> int:
        return self.earlier.version.number if self.earlier else 0

    @property
    def is_needed(self) -> bool:
        """Whether applying it has any effect.

        An export keeps its commit, so that the next run delivers the restored input. One that
        appends returns too, or it would append that input again.
        """
        if self.node.task.is_export and not has_append_state(self.head.state):
            return False
        version = self.head.version
        return self.earlier_number not in (version.number, version.restored_number)


@dataclass(frozen=True)
class RunChanges:
    """What one run changed, as far as the retained versions show."""

    run_ids: set[str]
    """The Dagster runs, of which a command may start several."""
    restorations: list[Restoration]
    expired: list[tuple[Node, CommitKey]]
    """Changed by the run, but the version before it has expired."""
    undetermined: list[tuple[Node, CommitKey]]
    """Its versions from the time of the run have expired."""


def list_node_keys(warehouse: Warehouse, node: Node, partition_key: str | None) -> list[CommitKey]:
    """Return the keys of `node` that may have versions. Raises UsageError for an invalid key."""
    if node.partitions is None:
        if partition_key is not None:
            raise UsageError(f"--partition needs `partitions:`, and {node.id} has none.")
        return [CommitKey(node.id)]
    scheme_id = node.partitions.scheme_id
    if partition_key is not None:
        return [CommitKey(node.id, scheme_id, node.partitions.get_partition(partition_key).key)]
    keys = warehouse.get_node_store(node).list_commit_keys(node.id, include_deleted=True)
    return sorted(key for key in keys if key.scheme == scheme_id)


def find_version(
    warehouse: Warehouse, node: Node, number: int, partition_key: str | None
) -> Restoration:
    """Return the restoration of version `number`. Raises UsageError unless exactly one exists."""
    store, matches = warehouse.get_node_store(node), []
    for commit_key in list_node_keys(warehouse, node, partition_key):
        versions = store.list_versions(commit_key)
        matches += [
            Restoration(node, commit_key, versions[0], commit)
            for commit in versions
            if commit.version.number == number
        ]
    if len(matches) > 1:
        raise UsageError(
            f"{len(matches)} partitions of {node.id} have a version {number}. Choose one with "
            "--partition KEY, or undo a whole run with --before-run."
        )
    if not matches:
        raise UsageError(
            f"{node.id} has no version {number}. `seeknal-dagster history {node.id}` lists the "
            "versions that `retention` has kept."
        )
    return matches[0]


def find_run_changes(warehouse: Warehouse, nodes: Sequence[Node], run_id: str) -> RunChanges:
    """Find the versions of `nodes` from before the run `run_id`, or an id that starts with it.

    Raises:
        UsageError: No retained version is from that run.
    """
    heads = list(_iter_heads(warehouse, nodes))
    versions = [version for *_, head in heads for version in _list_versions(head).values()]
    matches = [version for version in versions if _is_from_run(version, run_id)]
    command_ids = {version.command_id for version in matches} - {""}
    if not matches or len(command_ids) > 1:
        raise UsageError(
            f"No retained version is from exactly one run '{run_id}'. The run changed no table, or "
            "its versions have expired. `seeknal-dagster history NODE` shows the run ids."
        )
    matches += [version for version in versions if version.command_id in command_ids]
    changes = RunChanges({version.run_id for version in matches}, [], [], [])
    run_time_ns = min(version.time_ns for version in matches)
    for node, store, commit_key, head in heads:
        own = _list_versions(head)
        sequences = {version.number: sequence for sequence, version in own.items()}
        numbers = [version.number for version in own.values() if version.run_id in changes.run_ids]
        if numbers:
            sequence = sequences.get(min(numbers) - 1)
            earlier = store.read_commit(commit_key, sequence) if sequence else None
            if earlier or min(numbers) == 1:
                changes.restorations.append(Restoration(node, commit_key, head, earlier))
            else:
                changes.expired.append((node, commit_key))
        elif any(
            each.time_ns > run_time_ns and each.number - 1 not in (0, *sequences)
            for each in own.values()
        ):
            changes.undetermined.append((node, commit_key))
    return changes


def apply_restoration(warehouse: Warehouse, restoration: Restoration) -> Commit:
    """Commit the earlier version again, waiting for a run that is writing the same key.

    Raises:
        StorageError: The key has changed since `restoration` was planned, or rows are missing.
    """
    node, commit_key = restoration.node, restoration.commit_key
    store, time_ns = warehouse.get_node_store(node), time.time_ns()
    with warehouse.lock_partition(commit_key):
        head = store.get_head(commit_key)
        if head is None or head.version != restoration.head.version:
            raise StorageError(f"A run changed {node.id} meanwhile. Repeat the command.")
        commit = restoration.earlier or Commit(sequence=0, time_ns=0, tables={}, is_deleted=True)
        if not store.is_intact(commit_key, commit):
            raise StorageError(f"Rows of that version of {node.id} are missing. Choose another.")
        commit = replace(
            commit,
            sequence=head.sequence + 1,
            time_ns=time_ns,
            version=Version(time_ns=time_ns, restored_number=restoration.earlier_number),
            is_inherited=False,
        )
        if node.targets:  # they still have the newer rows, which the internal tables describe
            reason = str(RunReason(ReasonCode.RESTORED))
            commit = replace(commit, not_reusable=reason, internal_tables=head.internal_tables)
        return store.write_commit(commit_key, commit, {}, durable=True)


def _iter_heads(
    warehouse: Warehouse, nodes: Sequence[Node]
) -> Iterator[tuple[Node, Store, CommitKey, Commit]]:
    for node in nodes:
        store = warehouse.get_node_store(node)
        for commit_key in list_node_keys(warehouse, node, None):
            if (head := store.get_head(commit_key)) and head.version.number:
                yield node, store, commit_key, head


def _list_versions(head: Commit) -> dict[int, Version]:
    return {**head.earlier_versions, head.sequence: head.version}


def _is_from_run(version: Version, run_id: str) -> bool:
    if len(run_id) >= _MIN_RUN_ID_PREFIX:
        return version.run_id.startswith(run_id)
    return bool(run_id) and version.run_id == run_id
