"""Resolve an input of one partition to the commits, and the slice of them, that it reads."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto

from seeknal_dagster.engine.context.read_cache import ReadCache
from seeknal_dagster.engine.context.slices import get_span, list_required_partitions
from seeknal_dagster.graph.nodes import Input, Node
from seeknal_dagster.graph.partitions import Partition, Partitions
from seeknal_dagster.storage.assets import find_asset
from seeknal_dagster.storage.store import Store
from seeknal_dagster.storage.warehouse import StoredCommit, Warehouse


class Slicing(Enum):
    """How a partition selects rows from the commits of an input, by `partitions.column`."""

    NONE = auto()
    """It reads all rows: the input lacks the column, or is partitioned by it in the same way."""
    FILTERED = auto()
    """The commits are the partition's own, but may have rows of others."""
    SHARED = auto()
    """Other partitions read other slices of the same commits."""
    EMPTY = auto()
    """The window has no partition, or the node reads itself for the first time."""


@dataclass(frozen=True)
class ResolvedInput:
    """The commits that an input reads."""

    store: Store
    table: str
    commits: list[StoredCommit]
    missing: Sequence[str]
    """The keys of the partitions that are needed and not stored. An empty key is the output."""
    is_skipped: bool = False
    """Whether the output was not emitted, so that its readers are skipped."""
    slicing: Slicing = Slicing.NONE

    @property
    def data_versions(self) -> list[tuple[str, str]]:
        return [
            (commit_key.partition, commit.get_data_version(self.table))
            for commit_key, commit in self.commits
        ]


def list_window_partitions(
    node: Node, partition: Partition | None, edge: Input
) -> Sequence[Partition]:
    """Return the node's own partitions whose rows `partition` reads from `edge`."""
    if not (node.partitions and partition):
        return []
    return node.partitions.list_window(partition, edge.window) if edge.window else [partition]


def resolve_input(
    warehouse: Warehouse, cache: ReadCache, node: Node, partition: Partition | None, edge: Input
) -> ResolvedInput:
    """Return what `edge` of `node` reads for `partition`."""
    window = list_window_partitions(node, partition, edge)
    if edge.is_asset:
        return _resolve_asset(warehouse, cache, node, window, edge)
    output = warehouse.project.graph.outputs[edge.ref]
    if window and not output.node.partitions:  # every partition reads the same commit
        key = "input", node.id, edge.ref
        return cache.get_or_compute(
            key, lambda: _resolve_output(warehouse, cache, node, partition, edge)
        )
    return _resolve_output(warehouse, cache, node, partition, edge)


def _resolve_output(
    warehouse: Warehouse, cache: ReadCache, node: Node, partition: Partition | None, edge: Input
) -> ResolvedInput:
    output, window = (
        warehouse.project.graph.outputs[edge.ref],
        list_window_partitions(node, partition, edge),
    )
    parent, name, store = output.node, output.table_name, warehouse.get_node_store(output.node)
    is_empty = bool(partition) and not window
    if is_empty and parent.id == node.id:
        return ResolvedInput(store, name, [], (), slicing=Slicing.EMPTY)
    required = list_required_partitions(parent.partitions, node.partitions, partition, edge.window)
    # An empty window takes its columns from the oldest commit.
    stored = (
        cache.list_commits(parent, None)[:1] if is_empty else cache.list_commits(parent, required)
    )
    skipped_flags = [output.id in commit.skipped_outputs for _, commit in stored]
    is_skipped = bool(stored) and (all(skipped_flags) if required is None else any(skipped_flags))
    if output.port.has_table:
        stored = [(key, commit) for key, commit in stored if name in commit.tables]
    if parent.id == node.id and not partition:
        return ResolvedInput(
            store, name, stored, (), slicing=Slicing.NONE if stored else Slicing.EMPTY
        )
    keys = {commit_key.partition for commit_key, _ in stored}
    missing = [each.key for each in required or () if each.key not in keys]
    if not (stored or missing) and output.port.has_table:
        missing = [""]
    slicing = Slicing.EMPTY if is_empty else Slicing.NONE
    if node.partitions and window and _has_column(stored, name, node.partitions):
        slicing = _choose_slicing(parent.partitions, node.partitions, required, window)
    return ResolvedInput(store, name, stored, missing, is_skipped, slicing)


def _resolve_asset(
    warehouse: Warehouse, cache: ReadCache, node: Node, window: Sequence[Partition], edge: Input
) -> ResolvedInput:
    store, name, stored = cache.get_or_compute(edge.ref, lambda: find_asset(warehouse, edge.ref))
    if not stored:
        return ResolvedInput(store, name, stored, [""])
    if edge.window and not window:
        return ResolvedInput(store, name, stored[:1], (), slicing=Slicing.EMPTY)
    missing, slicing = [], Slicing.SHARED
    if window and stored[0][0].scheme:
        by_key = {commit_key.partition: (commit_key, commit) for commit_key, commit in stored}
        stored = [by_key[each.key] for each in window if each.key in by_key]
        missing, slicing = [each.key for each in window if each.key not in by_key], Slicing.FILTERED
    if not (node.partitions and _has_column(stored, name, node.partitions)):
        slicing = Slicing.NONE
    return ResolvedInput(store, name, stored, missing, slicing=slicing)


def _has_column(stored: Sequence[StoredCommit], name: str, scheme: Partitions) -> bool:
    tables = (commit.tables[name] for _, commit in stored if name in commit.tables)
    return bool(scheme.column) and any(table.find_column(scheme.column or "") for table in tables)


def _choose_slicing(
    upstream: Partitions | None,
    scheme: Partitions,
    required: Sequence[Partition] | None,
    window: Sequence[Partition],
) -> Slicing:
    if upstream is None or required is None:
        return Slicing.SHARED
    spans = [get_span(required), get_span(window)]
    (first, last), (start, end) = (
        [t.timestamp() for t in span] if span else (0, 0) for span in spans
    )
    if first < start or last > end:
        return Slicing.SHARED
    is_same_column = (upstream.column or "").lower() == (scheme.column or "").lower()
    is_aligned = is_same_column and upstream.timezone == scheme.timezone
    return Slicing.NONE if is_aligned and bool(spans[0]) == bool(spans[1]) else Slicing.FILTERED
