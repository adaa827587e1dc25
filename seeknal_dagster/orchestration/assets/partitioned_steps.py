"""The step of a partitioned node, which reports each partition to Dagster as it commits."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

import dagster as dg

from seeknal_dagster.engine.context.execution_context import NodeLog
from seeknal_dagster.engine.context.policies import PartitionPolicy
from seeknal_dagster.engine.context.results import CheckResult, ChecksFailedError, NodeResult
from seeknal_dagster.engine.execution.partition_runs import PartitionFailure, PartitionRun
from seeknal_dagster.engine.planning.scopes import Scope
from seeknal_dagster.graph.nodes import Node
from seeknal_dagster.orchestration import dagster_internals
from seeknal_dagster.orchestration.assets.asset_history import AssetHistory
from seeknal_dagster.orchestration.assets.output_events import (
    iterate_output_events,
    iterate_partition_events,
    iterate_recorded_outputs,
)
from seeknal_dagster.orchestration.execution.project_run import ProjectRun


class PartitionedStep:
    """One attempt at the partitions that the run names, or that the planner selects."""

    def __init__(
        self,
        context: dg.AssetExecutionContext,
        node: Node,
        project_run: ProjectRun,
        overrides: Mapping[str, Any],
        log: NodeLog,
    ) -> None:
        self._context, self._node, self._project_run = context, node, project_run
        self._run = PartitionRun(project_run.engine, node, project_run.options, overrides, log)
        self._history = AssetHistory(context.instance, project_run.naming)
        has_keys = context.has_partition_key or context.has_partition_key_range
        self._tagged_keys = dict.fromkeys(context.partition_keys if has_keys else ())

    def iterate_events(self) -> Iterator[Any]:
        """Yield the step's events. Raises NodeError at the end if any partition failed."""
        context, node, project_run, run = self._context, self._node, self._project_run, self._run
        scope = self._get_scope()
        is_single = len(self._tagged_keys) == 1 and [
            partition and partition.key for partition, _ in scope
        ] == list(self._tagged_keys)
        try:
            pending_count = run.plan_scope(scope)
        finally:
            if node.id in project_run.engine.renamed_node_ids:
                self._history.report_rename(node, project_run.engine.warehouse)
        finished_count = 0
        try:
            for outcome, was_pending in run.iter_results():
                if isinstance(outcome, PartitionFailure):
                    self._report_failure(outcome)
                elif is_single and outcome.partition and outcome.partition.key in self._tagged_keys:
                    yield from iterate_output_events(context, project_run, node, outcome)
                elif self._needs_event(outcome):
                    yield from iterate_partition_events(context, project_run, node, outcome)
                if was_pending:
                    finished_count += 1
                    project_run.progress.on_progress(node, finished_count, pending_count)
        finally:
            for node_id, keys in run.finish_node().items():
                self._history.wipe_partitions(project_run.naming.project.graph.nodes[node_id], keys)
        run.report_notices()
        error = run.combine_failures() if run.failures else None
        retries = max(node.retries, project_run.options.retries)
        will_retry = (
            error and not isinstance(error, ChecksFailedError) and context.retry_number < retries
        )
        if not (is_single or will_retry):
            yield from iterate_recorded_outputs(
                context, project_run.naming, node, run.results.values()
            )
        if error:
            raise error
        project_run.progress.on_success(node, list(run.results.values()))

    def list_check_results(self) -> list[CheckResult]:
        """Return the check results of every partition, including the failed ones."""
        errors = (failure.error for failure in self._run.failures)
        return [
            *(check for e in errors if isinstance(e, ChecksFailedError) for check in e.results),
            *(check for result in self._run.results.values() for check in result.checks),
        ]

    def _get_scope(self) -> Scope:
        scheme = self._node.partitions
        if scheme and self._tagged_keys and self._project_run.selection is None:
            return [(scheme.get_partition(key), PartitionPolicy()) for key in self._tagged_keys]
        return self._project_run.get_scope(self._node)

    def _needs_event(self, result: NodeResult) -> bool:
        """An unchanged partition gets one only if Dagster expects it, or lacks it after a wipe."""
        key = result.partition.key if result.partition else ""
        if result.status == "computed" or key in self._tagged_keys:
            return True
        return result.commit is not None and key not in self._recorded_keys

    @cached_property
    def _recorded_keys(self) -> set[str]:
        return self._history.list_recorded_partitions(self._node)

    def _report_failure(self, failure: PartitionFailure) -> None:
        """Mark the partition as failed, unless the next run may find its stored rows current."""
        node, naming = self._node, self._project_run.naming
        if failure.key in self._tagged_keys or not failure.needs_rerun:
            return
        for key in map(naming.get_asset_key, node.outputs):
            if key in self._context.selected_asset_keys:
                step_context = self._context.get_step_execution_context()
                dagster_internals.report_planned_partition(step_context, key, failure.key)
