"""Determine which nodes a run would compute, and why, without computing any."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace

from seeknal_dagster.common.garbage_collection import pause_gc
from seeknal_dagster.engine.accumulation.guard import check_stored_partitions
from seeknal_dagster.engine.context.options import RunOptions
from seeknal_dagster.engine.context.policies import PartitionPolicy
from seeknal_dagster.engine.context.read_cache import ReadCache
from seeknal_dagster.engine.context.reasons import ReasonCode, RunReason
from seeknal_dagster.engine.planning.decisions import PENDING_ACTIONS, Action, Decision
from seeknal_dagster.engine.planning.notices import Notice, build_notices
from seeknal_dagster.engine.planning.partition_plans import (
    PartitionPlanner,
    list_unassigned_rows,
    predict_failure,
)
from seeknal_dagster.engine.planning.scopes import Scope, ScopeResolver, require_selected_partitions
from seeknal_dagster.engine.planning.selection import PartitionSelection
from seeknal_dagster.graph.nodes import Node
from seeknal_dagster.graph.partitions import Partition
from seeknal_dagster.storage.migration import has_renamed_data
from seeknal_dagster.storage.warehouse import Warehouse

_STALE_CODES = (ReasonCode.PART_CHANGED, ReasonCode.EXPORT_CHANGED, ReasonCode.LIVE_DATABASE)
# A node has the first of these that any of its partitions has.
_ACTION_ORDER: Sequence[Action] = (
    *("run", "maybe", "retained", "waiting", "frozen", "cached", "skipped"),
)


@dataclass(frozen=True)
class PlanEntry:
    """What a run does with one node, and why."""

    node: Node
    action: Action
    reason: RunReason
    scope: Scope
    partitions: Sequence[Partition] = ()
    """The pending partitions, or if there are none, those that have `action`."""
    notices: Sequence[Notice] = ()

    @property
    def is_pending(self) -> bool:
        return self.action in PENDING_ACTIONS


def plan_run(
    warehouse: Warehouse,
    selected: Collection[str],
    options: RunOptions,
    selection: PartitionSelection | None = None,
    named_keys: Mapping[str, Collection[str]] | None = None,
) -> list[PlanEntry]:
    """Plan the `selected` node ids and their missing ancestors, in topological order.

    `named_keys` replaces `selection` for the node ids that it has. Only missing inputs are added to
    those partitions.

    Raises:
        UsageError: `selection` matches no partition of a selected node.
    """
    graph, cache = warehouse.project.graph, ReadCache(warehouse)
    selection = selection or PartitionSelection()
    require_selected_partitions([graph.nodes[node_id] for node_id in selected], selection)
    reader_flags: dict[tuple[str, str], bool] = {}
    with warehouse.batch_reads(), pause_gc():
        # Whether a partition that `keep` deleted is worth computing again depends on its readers.
        while True:
            resolver = ScopeResolver(warehouse, cache, selected, options, selection, reader_flags)
            scopes, planner = (
                resolver.resolve_scopes(named_keys or {}),
                PartitionPlanner(warehouse, cache, options),
            )
            entries = [
                _plan_node(planner, node, scopes[node.id]) for node in graph if node.id in scopes
            ]
            if not (selection.is_automatic and _update_reader_flags(planner, reader_flags)):
                return entries


def resolve_scopes(
    warehouse: Warehouse,
    selected: Collection[str],
    options: RunOptions,
    selection: PartitionSelection,
) -> dict[str, Scope]:
    """Return the scopes that `plan_run` gives, planning only if they depend on that."""
    if any(node.partitions and node.partitions.keep for node in warehouse.project.graph):
        return {
            entry.node.id: entry.scope
            for entry in plan_run(warehouse, selected, options, selection)
        }
    resolver = ScopeResolver(warehouse, ReadCache(warehouse), selected, options, selection)
    with warehouse.batch_reads():
        return resolver.resolve_scopes({})


def find_stale_ancestors(
    warehouse: Warehouse, entries: Sequence[PlanEntry], options: RunOptions
) -> list[PlanEntry]:
    """Return the changed ancestors that are not in `entries`, whose stale tables the run reads."""
    graph, planned = warehouse.project.graph, {entry.node.id for entry in entries}
    unplanned_ids = graph.get_ancestors(planned) - planned
    nodes = [node for node in graph if node.id in unplanned_ids and not node.partitions]
    options, cache = replace(options, reuse=True, restate=False), ReadCache(warehouse)
    with warehouse.batch_reads() if nodes else nullcontext():
        candidates = (
            _plan_node(
                PartitionPlanner(warehouse, cache, options), node, [(None, PartitionPolicy())]
            )
            for node in nodes
        )
        return [entry for entry in candidates if entry.reason.code in _STALE_CODES]


def _update_reader_flags(planner: PartitionPlanner, flags: dict[tuple[str, str], bool]) -> bool:
    """Flag the stale partitions that lack an input, and clear those that cannot run anyway.

    A flag is set at most once and then cleared at most once. Returns whether any changed.
    """
    graph, earlier_flags = planner.warehouse.project.graph, dict(flags)
    expiring_ids = {node.id for node in graph if node.partitions and node.partitions.keep}
    affected_ids = expiring_ids | graph.get_descendants(expiring_ids)
    for plan in planner.blocked_plans:
        identity = plan.request.node.id, plan.key
        if plan.request.node.id not in affected_ids:
            continue
        if identity in flags or plan.decision.action == "waiting":
            flags[identity] = False
        elif planner.has_changed_since_commit(plan):
            flags[identity] = True
    return flags != earlier_flags


def _plan_node(planner: PartitionPlanner, node: Node, scope: Scope) -> PlanEntry:
    if decision := _check_stored_data(planner, node):
        planner.mark_pending(node, scope)
        return PlanEntry(node, *decision, scope, [each for each, _ in scope if each])
    if not (plans := planner.plan_partitions(node, scope)):
        return PlanEntry(node, "skipped", RunReason(ReasonCode.NO_PARTITION), scope)
    first = min(
        (plan.decision for plan in plans), key=lambda each: _ACTION_ORDER.index(each.action)
    )
    actions = PENDING_ACTIONS if first.action in PENDING_ACTIONS else (first.action,)
    partitions = [
        plan.request.partition
        for plan in plans
        if plan.request.partition and plan.decision.action in actions
    ]
    notices = build_notices(node, ((plan.key, plan.decision) for plan in plans))
    if first.reason.code is not ReasonCode.INPUT_PENDING:
        notices += list_unassigned_rows(plans)
    return PlanEntry(node, *first, scope, partitions, notices)


def _check_stored_data(planner: PartitionPlanner, node: Node) -> Decision | None:
    """Return a decision for the whole node, if its stored data must be moved or is in the way."""
    try:
        if has_renamed_data(planner.warehouse, node):
            return Decision("run", RunReason(ReasonCode.RENAMED, node.renamed_from or ""))
        check_stored_partitions(planner.warehouse, node, planner.cache.get_store(node))
    except Exception as error:
        return predict_failure(error)
    return None
