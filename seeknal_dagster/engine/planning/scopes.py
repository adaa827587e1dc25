"""Determine which partitions a run considers: the selected ones, and those that they need."""

from collections.abc import Collection, Mapping
from dataclasses import replace

from seeknal_dagster.common.errors import UsageError
from seeknal_dagster.engine.context.options import RunOptions
from seeknal_dagster.engine.context.policies import PartitionPolicy
from seeknal_dagster.engine.context.read_cache import ReadCache
from seeknal_dagster.engine.context.resolved_inputs import resolve_input
from seeknal_dagster.engine.context.slices import list_required_partitions
from seeknal_dagster.engine.planning.selection import LATEST, PartitionSelection
from seeknal_dagster.graph.nodes import Input, Node
from seeknal_dagster.graph.partitions import Partition, Partitions
from seeknal_dagster.storage.warehouse import Warehouse

Scope = list[tuple[Partition | None, PartitionPolicy]]
"""A node's partitions in order, or None for a node without partitions."""

_NAMED = PartitionPolicy(waits_for_inputs=True)
_NEEDED = replace(_NAMED, is_requested=False, may_restate=False, has_default_lookback=True)


def require_selected_partitions(nodes: Collection[Node], selection: PartitionSelection) -> None:
    """Raise UsageError if `selection` has a key or a range that matches no partition."""
    schemes = {node.partitions for node in nodes if node.partitions}
    if (
        selection.is_automatic
        or selection == LATEST
        or any(map(selection.select_partitions, schemes))
    ):
        return
    if selection.key is not None and schemes:
        min(schemes, key=repr).get_partition(selection.key)
    raise UsageError(
        "No partition is in the selected range."
        if schemes
        else "No selected node has `partitions:`."
    )


class ScopeResolver:
    """Adds to the selected nodes and partitions the inputs that they lack."""

    def __init__(
        self,
        warehouse: Warehouse,
        cache: ReadCache,
        selected: Collection[str],
        options: RunOptions,
        selection: PartitionSelection,
        reader_flags: Mapping[tuple[str, str], bool] | None = None,
    ) -> None:
        """`reader_flags` overrides, by node id and key, whether missing inputs are added."""
        self._reader_flags = reader_flags or {}
        self._warehouse, self._cache, self._graph = warehouse, cache, warehouse.project.graph
        self._selected, self._options, self._selection = selected, options, selection
        self._policies: dict[str, dict[str, PartitionPolicy]] = {}
        self._newest_indexes: dict[str, int] = {}
        self._named_ids: Collection[str] = ()

    def resolve_scopes(self, named_keys: Mapping[str, Collection[str]]) -> dict[str, Scope]:
        """Return the scopes by node id. `named_keys` replaces the selection for the nodes in it."""
        for node_id in self._selected:
            node = self._graph.nodes[node_id]
            if node_id in named_keys:
                self._policies[node_id] = dict.fromkeys(named_keys[node_id], _NAMED)
            else:
                self._select_partitions(node, self._selection)
        self._named_ids = named_keys.keys()
        scopes: dict[str, Scope] = {}
        for node in reversed(self._graph.topological_order):
            if node.id in self._policies:
                self._add_inputs(node)
                policies = self._policies[node.id]
                existing = node.partitions.list_partitions() if node.partitions else []
                scope: Scope = [
                    (each, policies[each.key]) for each in existing if each.key in policies
                ]
                scopes[node.id] = scope if node.partitions else [(None, _NAMED)]
        return scopes

    def _select_partitions(self, node: Node, selection: PartitionSelection) -> None:
        policies = self._policies.setdefault(node.id, {})
        if not (scheme := node.partitions):
            return
        older = _NAMED
        if selection.is_automatic:
            older = replace(
                _NAMED,
                is_requested=self._options.full,
                has_default_lookback=True,
                may_expire=bool(scheme.keep),
            )
        partitions = selection.select_partitions(scheme, self._options.scheduled_at)
        if selection.key is not None:
            policies |= {partition.key: _NAMED for partition in partitions}
        else:
            self._add_partitions(node, partitions, older)

    def _add_partitions(
        self, node: Node, partitions: Collection[Partition], older: PartitionPolicy
    ) -> None:
        """Add those that are not in scope yet. All but the newest get the policy `older`."""
        scheme, policies = node.partitions, self._policies.setdefault(node.id, {})
        assert scheme
        if node.id not in self._newest_indexes:
            self._newest_indexes[node.id] = (
                len(scheme.list_partitions(self._options.scheduled_at)) - 1
            )
        newest_index = self._newest_indexes[node.id]
        newest = replace(older, has_default_lookback=False, may_expire=False)
        newest = replace(newest, is_requested=older.may_restate)
        frozen = replace(older, is_past_lookback=True)
        if scheme.lookback is not None:
            older = replace(older, has_default_lookback=False)
        for partition in partitions:
            age = newest_index - (scheme.get_index(partition.key) or 0)
            if scheme.type == "static" or age <= 0:
                policy = newest
            else:
                policy = frozen if scheme.lookback is not None and age > scheme.lookback else older
            policies.setdefault(partition.key, policy)

    def _add_inputs(self, node: Node) -> None:
        readers: list[Partition | None] = [None]
        if node.partitions:
            readers = [*self._list_readers(node, node.partitions)]
        for edge in node.upstream_edges:
            if edge.is_asset:
                continue
            parent = self._graph.outputs[edge.ref].node
            is_selected = parent.id in self._selected
            if not (parent.partitions and node.partitions):
                if not is_selected and (self._policies[node.id] or not node.partitions):
                    self._add_if_missing(node, None, edge)
            elif parent.partitions.keep or not (is_selected and self._selection.is_automatic):
                for partition in readers:
                    self._add_parent_partitions(node, partition, edge, parent)

    def _list_readers(self, node: Node, scheme: Partitions) -> list[Partition]:
        """Return the partitions whose inputs must exist, and add earlier ones that they read."""
        policies, stored = self._policies[node.id], self._cache.list_stored_keys(node)
        existing = scheme.list_partitions(self._options.scheduled_at)
        readers, has_newer_commit = [], False
        for age, partition in enumerate(reversed(existing)):
            is_stored = partition.key in stored
            has_newer_commit |= is_stored
            policy = policies.get(partition.key)
            is_reader = not (is_stored and self._selection.is_automatic) or self._options.restate
            if policy is None or not self._reader_flags.get((node.id, partition.key), is_reader):
                continue
            if policy.may_expire and age >= (scheme.keep or 0) and (has_newer_commit or not stored):
                continue
            readers.append(partition)
            for edge in node.self_inputs:
                earlier = scheme.list_window(partition, edge.window or (0, 0))
                self._add_needed(node, [each for each in earlier if each.key not in stored])
        return readers

    def _add_parent_partitions(
        self, node: Node, partition: Partition | None, edge: Input, parent: Node
    ) -> None:
        schemes = parent.partitions, node.partitions
        required = list_required_partitions(*schemes, partition, edge.window)
        if required is None:
            if parent.id not in self._selected:
                self._add_if_missing(node, partition, edge)
        elif parent.id not in self._selected or parent.id in self._named_ids:
            stored = self._cache.list_stored_keys(parent)
            self._add_needed(parent, [each for each in required if each.key not in stored])
        else:
            if not self._selection.is_automatic:
                overlapping = list_required_partitions(*schemes, partition) or []
                self._add_partitions(parent, [p for p in overlapping if p in required], _NAMED)
            self._add_needed(parent, required)

    def _add_needed(self, node: Node, partitions: list[Partition]) -> None:
        policies = self._policies.get(node.id, {})
        if absent := [partition for partition in partitions if partition.key not in policies]:
            self._add_partitions(node, absent, _NEEDED)
        for key in (partition.key for partition in partitions):
            if (policy := self._policies[node.id][key]).may_expire:
                policies[key] = replace(policy, may_expire=False)

    def _add_if_missing(self, node: Node, partition: Partition | None, edge: Input) -> None:
        upstream = resolve_input(self._warehouse, self._cache, node, partition, edge)
        if upstream.missing and not upstream.is_skipped:
            parent = self._graph.outputs[edge.ref].node
            self._select_partitions(
                parent, self._selection if self._selection.is_automatic else LATEST
            )
