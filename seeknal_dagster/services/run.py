"""Computes the selected nodes as a Dagster run in this process."""

import gc
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from seeknal_dagster.common.errors import StorageError
from seeknal_dagster.common.garbage_collection import pause_gc
from seeknal_dagster.engine.context.run_locks import find_dead_runs
from seeknal_dagster.engine.execution.engine import Engine
from seeknal_dagster.engine.planning.planner import PlanEntry
from seeknal_dagster.graph.nodes import Node
from seeknal_dagster.graph.project import Project
from seeknal_dagster.orchestration.instance.home import find_wiped_nodes
from seeknal_dagster.services.listener import Listener
from seeknal_dagster.services.plan import plan_entries
from seeknal_dagster.services.run_arguments import (
    ResolvedArguments,
    RunArguments,
    resolve_arguments,
)
from seeknal_dagster.services.run_progress import (
    UNCHANGED_STATUSES,
    NodeReport,
    NodeStatus,
    ReportCollector,
    RunListener,
)
from seeknal_dagster.storage.mirror import refresh_mirror
from seeknal_dagster.storage.warehouse import Warehouse

_COMMITTED_STATUSES = (NodeStatus.SUCCESS, NodeStatus.ADOPTED)


@dataclass(frozen=True)
class RunResult:
    """The plan of a run, and what became of each of its nodes."""

    entries: Sequence[PlanEntry]
    reports: Mapping[str, NodeReport]
    """By node id, for every entry."""
    duration_seconds: float
    is_cancelled: bool

    @property
    def has_failures(self) -> bool:
        """Whether any node failed."""
        return any(report.status is NodeStatus.FAILED for report in self.reports.values())


def run_project(
    project: Project,
    arguments: RunArguments | None = None,
    listener: RunListener | None = None,
    *,
    max_workers: int | None = None,
) -> RunResult:
    """Plan and compute `project`. Dagster is imported only if there is something to record.

    A node's failure is part of the result, not an exception.

    Args:
        project: The project to run.
        arguments: What to compute. None computes the nodes that are missing or stale.
        listener: Receives the plan, warnings and each node's progress.
        max_workers: The maximum number of concurrent nodes. None uses the project's setting.

    Raises:
        UsageError: If `arguments` are not valid for `project`, or dagster.yaml is not valid.
        SeeknalDagsterError: If the store or the run history cannot be used.
    """
    listener = listener or RunListener()
    resolved = resolve_arguments(project, arguments or RunArguments(), listener)
    warehouse = Warehouse(project)
    if max_workers:
        warehouse.limits = replace(
            warehouse.limits, max_concurrent_steps=max_workers, query_weight=1
        )
    collector = ReportCollector(listener)
    with Engine(warehouse) as engine:
        entries = plan_entries(warehouse, resolved, listener)
        pending = [entry.node for entry in entries if entry.is_pending]
        engine.prepare_nodes(pending)
        may_speculate = not resolved.options.promoted_env  # it would compute what is adopted
        if pending and may_speculate and warehouse.limits.max_concurrent_steps > 1:
            engine.speculative_executor.start_nodes(pending, resolved.options)
        start_time = time.monotonic()
        listener.on_run_planned(entries)
        is_cancelled = False
        unrecorded = find_wiped_nodes(warehouse)
        if any(find_dead_runs(project)):  # it may have been killed between a commit and its event
            unrecorded = list(project.graph)
        if pending or unrecorded:
            is_cancelled = _launch_run(engine, entries, resolved, unrecorded, collector, listener)
        duration_seconds = time.monotonic() - start_time
        _restore_mirrors(warehouse, collector.get_node_ids(*_COMMITTED_STATUSES), listener)
    for entry in entries:
        for notice in () if entry.is_pending else entry.notices:
            listener.on_node_output(entry.node, f"warning: {notice.message}")
    reports = {
        entry.node.id: collector.reports.get(entry.node.id) or _report_unstarted_node(entry)
        for entry in entries
    }
    return RunResult(entries, reports, duration_seconds, is_cancelled)


def _launch_run(
    engine: Engine,
    entries: Sequence[PlanEntry],
    resolved: ResolvedArguments,
    unrecorded: Sequence[Node],
    collector: ReportCollector,
    listener: Listener,
) -> bool:
    """Run the pending `entries`, and record the tables of `unrecorded` that Dagster lacks.

    Returns:
        Whether the run was cancelled.
    """
    project, pending = engine.project, [entry for entry in entries if entry.is_pending]
    with pause_gc():
        from seeknal_dagster.orchestration.assets.asset_history import AssetHistory
        from seeknal_dagster.orchestration.instance.opening import fail_dead_runs, open_instance
        from seeknal_dagster.orchestration.launch import launch_run
        from seeknal_dagster.orchestration.naming import Naming

        gc.freeze()
    with open_instance(project) as instance:
        fail_dead_runs(instance, project)
        with suppress(StorageError):  # the node's own run reports it
            AssetHistory(instance, Naming(project)).report_unrecorded(engine.warehouse, unrecorded)
        options, selection = resolved.options, resolved.partition_selection
        return bool(pending) and launch_run(
            instance, engine, pending, options, selection, collector, listener.on_warning
        )


def _report_unstarted_node(entry: PlanEntry) -> NodeReport:
    return NodeReport(entry.node, UNCHANGED_STATUSES.get(entry.action, NodeStatus.SKIPPED))


def _restore_mirrors(warehouse: Warehouse, computed_ids: set[str], listener: Listener) -> None:
    """Rewrite the copies of unchanged nodes, since target/ may have been deleted."""
    last_error = None
    for node in warehouse.project.graph:
        if node.id not in computed_ids and warehouse.is_local_parquet(node):
            try:
                with suppress(StorageError):  # a node whose data is missing was planned to run
                    refresh_mirror(warehouse, node)
            except OSError as error:
                last_error = error
    if last_error:
        listener.on_warning(f"The copies under target/ are incomplete: {last_error}")
