"""Compute nodes in a temporary warehouse, so that nothing is published or exported."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any

from seeknal_dagster.common.errors import NodeError
from seeknal_dagster.engine.context.execution_context import NodeLog
from seeknal_dagster.engine.context.options import RunOptions
from seeknal_dagster.engine.context.results import NodeResult
from seeknal_dagster.engine.execution.engine import Engine
from seeknal_dagster.engine.planning.planner import PlanEntry, plan_run
from seeknal_dagster.engine.planning.selection import PartitionSelection
from seeknal_dagster.graph.nodes import Node, StoreName
from seeknal_dagster.graph.partitions import Partition
from seeknal_dagster.graph.project import Project
from seeknal_dagster.storage.migration import fetch_commit_parts
from seeknal_dagster.storage.store import Store
from seeknal_dagster.storage.warehouse import Warehouse


@dataclass(frozen=True, kw_only=True, eq=False)
class DryRunProject(Project):
    """The same project, with its target/ directory redirected to a temporary one."""

    original: Project = field(repr=False)
    directory: Path

    @property
    def target_directory(self) -> Path:
        return self.directory / "target"

    def get_connection(self, name: str) -> dict[str, Any]:
        """Return the original project's connection `name`."""
        return self.original.get_connection(name)


class _DryRunWarehouse(Warehouse):
    def get_store_name(self, node: Node) -> StoreName:
        return "parquet"

    def is_local_parquet(self, node: Node) -> bool:
        return False  # so that no mirror is written


@dataclass(frozen=True)
class DryRun:
    """A planned dry run, whose results are in `warehouse`."""

    warehouse: Warehouse
    entries: Sequence[PlanEntry]
    """The nodes to compute, in topological order."""
    _engine: Engine
    _options: RunOptions

    def compute_entry(
        self, entry: PlanEntry, log: NodeLog, timeout: float | None
    ) -> list[NodeResult]:
        """Compute each partition of `entry`. A `timeout` in seconds overrides the node's own."""
        node = replace(entry.node, timeout=timeout or entry.node.timeout)
        partitions: Sequence[Partition | None] = [*entry.partitions] or [None]
        policies = {each and each.key: policy for each, policy in entry.scope}
        return [
            self._engine.run_node(
                node, self._options, each, log=log, policy=policies[each and each.key]
            )
            for each in partitions
        ]


@contextmanager
def open_dry_run(
    project: Project, nodes: Sequence[Node], options: RunOptions, selection: PartitionSelection
) -> Iterator[DryRun]:
    """Plan `nodes` and their stale ancestors, in a temporary copy of the tables that they read."""
    ids = tuple(node.id for node in nodes)
    options = replace(options, reuse=True, force=ids)
    with Warehouse(project) as original:
        entries = plan_run(original, {*ids, *project.graph.get_ancestors(ids)}, options, selection)
        pending = [entry for entry in entries if entry.is_pending and not entry.node.task.is_export]
        for entry in entries:
            if entry.node.id in ids and not entry.is_pending and entry.notices:
                raise NodeError(
                    f"{entry.node.position}: {entry.node.id}: {entry.notices[0].message}."
                )
        pending_nodes = [entry.node for entry in pending]
        directory = original.scratch.create_path(".dry-run")
        shared = {each.name: getattr(project, each.name) for each in fields(Project)}
        dry_run_project = DryRunProject(**shared, original=project, directory=directory)
        temporary = _DryRunWarehouse(dry_run_project, directory)
        with Engine(temporary) as engine:
            engine.prepare_nodes(pending_nodes)
            _copy_required_commits(original, temporary, [*nodes, *pending_nodes], ids)
            yield DryRun(temporary, pending, engine, replace(options, materialize=False))


def _copy_required_commits(
    original: Warehouse, temporary: Warehouse, readers: Sequence[Node], selected_ids: Sequence[str]
) -> None:
    graph = original.project.graph
    node_ids = {node.id for node in readers}
    node_ids.update(parent for node in readers for parent in graph.parents[node.id])
    # A code node receives the contexts of all its ancestors.
    ancestor_ids = graph.get_ancestors(selected_ids)
    node_ids.update(each for each in ancestor_ids if graph.nodes[each].kind == "code")
    for node_id in node_ids:
        _copy_node_commits(original.get_node_store(graph.nodes[node_id]), node_id, temporary)
    for ref in {edge.ref for node in readers for edge in node.edges if edge.is_asset}:
        _copy_node_commits(original.get_store("parquet"), ref, temporary)
        _copy_node_commits(original.get_store("duckdb"), ref, temporary)


def _copy_node_commits(store: Store, node_id: str, temporary: Warehouse) -> None:
    target = temporary.get_store("parquet")
    with store.batch_reads():
        for commit_key in store.list_commit_keys(node_id):
            commit = store.get_latest_commit(commit_key)
            if (
                commit
                and store.is_intact(commit_key, commit)
                and not target.get_latest_commit(commit_key)
            ):
                parts = fetch_commit_parts(temporary, store, commit_key, commit)
                target.write_commit(commit_key, replace(commit, sequence=1), parts, durable=False)
