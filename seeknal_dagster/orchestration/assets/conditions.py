"""A node's `automation` and `freshness` as Dagster's conditions and policies."""

from datetime import timedelta
from typing import Any

import dagster as dg

from seeknal_dagster.engine.planning.triggers import hash_new_inputs
from seeknal_dagster.graph.automation import Cron, Deadline, MaxAge
from seeknal_dagster.graph.nodes import Node
from seeknal_dagster.graph.project import Project
from seeknal_dagster.orchestration.naming import Naming
from seeknal_dagster.storage.warehouse import Warehouse

_Condition = dg.AutomationCondition


class _HasNewInputs(dg.AutomationCondition[dg.AssetKey]):
    """True once for each state in which the planner finds partitions with new input rows."""

    def __init__(self, project: Project, node: Node) -> None:
        self._project, self._node = project, node

    @property
    def name(self) -> str:
        return "partitions_are_missing_or_have_new_inputs"

    def evaluate(
        self, context: dg.AutomationContext[dg.AssetKey]
    ) -> dg.AutomationResult[dg.AssetKey]:
        """Request the newest partition. Its run computes every pending one."""
        scheme, cursor = self._node.partitions, context.cursor
        newest = scheme.get_latest() if scheme else None
        subset = context.get_empty_subset()
        if newest and not context.candidate_subset.is_empty:
            candidate = context.candidate_subset.compute_intersection_with_partition_keys(
                {newest.key}
            )
            if not candidate.is_empty:
                with Warehouse(self._project) as warehouse:
                    cursor = hash_new_inputs(warehouse, self._node)
                subset = candidate if cursor and cursor != context.cursor else subset
        return dg.AutomationResult(context, subset, cursor=cursor)


def build_automation_arguments(node: Node, naming: Naming) -> dict[str, Any]:
    """Return the AssetSpec keyword arguments for the node's `automation` and `freshness`."""
    arguments: dict[str, Any] = {}
    if node.automation:
        arguments["automation_condition"] = _build_condition(node, naming)
    if node.freshness:
        arguments["freshness_policy"] = _build_freshness_policy(node.freshness)
    return arguments


def needs_planner(node: Node) -> bool:
    """Return whether the node's condition must be evaluated where the project is loaded."""
    return bool(node.partitions and node.automation and not isinstance(node.automation, Cron))


def _build_condition(node: Node, naming: Naming) -> "dg.AutomationCondition[Any]":
    """Dagster's `eager` also fires on unchanged data, and its `on_cron` waits for inputs to run."""
    is_idle = ~_Condition.any_deps_in_progress() & ~_Condition.in_progress()
    if needs_planner(node):
        return (is_idle & _HasNewInputs(naming.project, node)).with_label("eager")
    trigger: dg.AutomationCondition[Any]
    if isinstance(cron := node.automation, Cron):
        trigger = _Condition.cron_tick_passed(cron.expression, cron.timezone)
        label = f"at {cron.expression} ({cron.timezone})"
    else:
        changed = _Condition.data_version_changed() & ~_Condition.executed_with_root_target()
        trigger = _Condition.newly_missing() | _Condition.any_deps_match(
            changed | _Condition.will_be_requested()
        )
        label = "eager"
    # A gap in a partitioned input is the planner's concern, and may never be filled.
    outputs, is_input_missing = naming.project.graph.outputs, _Condition.any_deps_missing()
    edges = (edge for edge in node.edges if not edge.is_asset and outputs[edge.ref].node.partitions)
    if keys := list(map(naming.get_input_key, edges)):
        is_input_missing = is_input_missing.ignore(dg.AssetSelection.assets(*keys))
    # `since_last_handled` counts the first tick as handled, and would leave a new node empty.
    is_due = trigger.since(_Condition.newly_requested() | _Condition.newly_updated())
    condition = _Condition.in_latest_time_window() & is_due & ~is_input_missing & is_idle
    return condition.with_label(label)


def _build_freshness_policy(freshness: MaxAge | Deadline) -> dg.FreshnessPolicy:
    if isinstance(freshness, Deadline):
        cron, within = freshness.cron, timedelta(seconds=freshness.within)
        return dg.FreshnessPolicy.cron(cron.expression, within, cron.timezone)
    warn_window = timedelta(seconds=freshness.warn_after) if freshness.warn_after else None
    return dg.FreshnessPolicy.time_window(timedelta(seconds=freshness.fail_after), warn_window)
