"""Plan each partition of one node, from the store and from the plans of its parents."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from seeknal_dagster.engine.context import fingerprint_parts
from seeknal_dagster.engine.context.error_translation import describe_error
from seeknal_dagster.engine.context.options import RunOptions
from seeknal_dagster.engine.context.read_cache import ReadCache
from seeknal_dagster.engine.context.reasons import ReasonCode, RunReason
from seeknal_dagster.engine.context.request import NodeRequest
from seeknal_dagster.engine.context.resolved_inputs import Slicing
from seeknal_dagster.engine.context.slices import list_required_partitions
from seeknal_dagster.engine.planning import decisions
from seeknal_dagster.engine.planning.decisions import PENDING_ACTIONS, Decision
from seeknal_dagster.engine.planning.fingerprint import compute_fingerprint, get_code_version
from seeknal_dagster.engine.planning.input_digests import list_unassigned_input_rows
from seeknal_dagster.engine.planning.notices import UNASSIGNED, Notice
from seeknal_dagster.engine.planning.scopes import Scope
from seeknal_dagster.engine.runners.registry import get_runner
from seeknal_dagster.graph.nodes import Node
from seeknal_dagster.storage.warehouse import Warehouse


class PartitionPlan(NamedTuple):
    """The decision for one partition, and the request that it was made from."""

    request: NodeRequest
    decision: Decision

    @property
    def key(self) -> str:
        return self.request.commit_key.partition


def find_input_among(
    request: NodeRequest, keys_by_node: Mapping[str, set[str]]
) -> tuple[str, str] | None:
    """Return the id and key of the first of these partitions that `request` reads."""
    node, outputs = request.node, request.project.graph.outputs
    for edge in node.edges if keys_by_node else ():
        parent = None if edge.is_asset else outputs[edge.ref].node
        if parent and (keys := keys_by_node.get(parent.id)):
            required = list_required_partitions(
                parent.partitions, node.partitions, request.partition, edge.window
            )
            candidates = keys if required is None else (partition.key for partition in required)
            if (key := next((key for key in candidates if key in keys), None)) is not None:
                return parent.id, key
    return None


@dataclass
class PartitionPlanner:
    """Plans nodes in topological order, remembering the partitions that will run or be skipped."""

    warehouse: Warehouse
    cache: ReadCache
    options: RunOptions
    overrides: Mapping[str, Any] = field(default_factory=dict)
    skipped_keys: dict[str, set[str]] = field(default_factory=dict)
    blocked_plans: list[PartitionPlan] = field(default_factory=list)
    """Those that are waiting or retained for lack of an input."""
    _pending_keys: dict[str, set[str]] = field(default_factory=dict)

    def plan_partitions(self, node: Node, scope: Scope) -> list[PartitionPlan]:
        """Return a plan for each partition in `scope`, except those that `keep` would delete."""
        if node.partitions:
            for node_id in (node.id, *self.warehouse.project.graph.parents[node.id]):
                self.cache.list_stored_keys(self.warehouse.project.graph.nodes[node_id])
        plans = []
        for partition, policy in scope:
            request = NodeRequest(
                self.warehouse,
                node,
                self.options,
                partition,
                self.overrides,
                policy=policy,
                shared_cache=self.cache,
            )
            try:
                plan = PartitionPlan(request, self._decide_partition(request))
            except Exception as error:
                decision = decisions.decide_without_file(request, error)
                plan = PartitionPlan(request, decision or predict_failure(error))
            plans.append(plan)
            if plan.decision.action in PENDING_ACTIONS:
                self._pending_keys.setdefault(node.id, set()).add(plan.key)
            elif plan.decision.action == "skipped":
                self.skipped_keys.setdefault(node.id, set()).add(plan.key)
            elif plan.decision.reason.code is ReasonCode.INPUT_MISSING:
                self.blocked_plans.append(plan)
        if node.partitions and node.partitions.keep:
            plans = _drop_expired(plans, node.partitions.keep, self.cache.list_stored_keys(node))
            self._pending_keys.get(node.id, set()).intersection_update(plan.key for plan in plans)
        return plans

    def mark_pending(self, node: Node, scope: Scope) -> None:
        """Record that all of `scope` will run, without planning it."""
        self._pending_keys[node.id] = {each.key if each else "" for each, _ in scope}

    def _decide_partition(self, request: NodeRequest) -> Decision:
        node = request.node
        if not node.partitions and decisions.is_forced(request):
            return Decision("run", RunReason(ReasonCode.REQUESTED))
        if (skipped := find_input_among(request, self.skipped_keys)) and self._needs_all(
            request, skipped[0]
        ):
            return Decision("skipped", RunReason(ReasonCode.PARENT_SKIPPED, skipped[0]))
        pending = find_input_among(request, self._pending_keys)
        maybe = pending and Decision("maybe", RunReason(ReasonCode.INPUT_PENDING, pending[0]))
        inputs = [request.resolve_input(edge) for edge in node.edges]
        for edge, upstream in zip(node.edges, inputs, strict=True):
            if upstream.is_skipped:
                return maybe or Decision("skipped", RunReason(ReasonCode.INPUT_SKIPPED, edge.ref))
        unavailable = decisions.find_unavailable_input(request, self._pending_keys)
        if unavailable and (held := decisions.decide_without_input(request, *unavailable)):
            return held
        if node.partitions and inputs:
            if request.previous_commit is None:
                return Decision("run", RunReason(ReasonCode.NEVER_RUN))
            if any(upstream.missing for upstream in inputs):
                return maybe or Decision("run", RunReason(ReasonCode.INPUT_MISSING, "an input"))
        decision = decisions.decide_from_fingerprint(request, compute_fingerprint(request))
        return maybe if maybe and decision.action in ("cached", "retained") else decision

    def _needs_all(self, request: NodeRequest, parent_id: str) -> bool:
        """A reader of all partitions of a parent still runs if the parent has others."""
        parent = self.warehouse.project.graph.nodes[parent_id]
        if list_required_partitions(parent.partitions, request.node.partitions, request.partition):
            return True
        has_others = self._pending_keys.get(parent_id) or self.cache.list_stored_keys(parent)
        return not (parent.partitions and has_others)

    def has_changed_since_commit(self, plan: PartitionPlan) -> bool:
        """Return whether a stored partition that lacks an input may be stale, by what remains."""
        request, previous = plan.request, plan.request.previous_commit
        if previous is None:
            return False
        code_version = self.cache.get_or_compute(
            ("code version", request.node.id),
            lambda: get_code_version(request.node, request.project),
        )
        # A whole table changes too often to compute all deleted partitions again each time.
        partition_commits = [
            (commit_key, commit)
            for upstream in map(request.resolve_input, request.node.edges)
            for commit_key, commit in upstream.commits
            if commit_key.scheme and upstream.slicing is not Slicing.SHARED
        ]
        return previous.fingerprint.get(fingerprint_parts.CODE) != code_version or any(
            commit.version.time_ns > previous.time_ns
            or commit_key.partition in self._pending_keys.get(commit_key.node, ())
            for commit_key, commit in partition_commits
        )


def list_unassigned_rows(plans: list[PartitionPlan]) -> list[Notice]:
    """Count the rows that are in none of a node's partitions, given its `plans`."""
    if not (plans and plans[-1].request.partition):
        return []
    request, messages = plans[-1].request, []
    try:
        messages = list_unassigned_input_rows(request)
        messages += get_runner(request.node).list_unassigned_rows(request.node.task, request)
    except Exception as error:
        predict_failure(error)  # the partitions' own runs report any but an internal error
    return [Notice(UNASSIGNED, message) for message in messages]


def predict_failure(error: Exception) -> Decision:
    """Return the decision for a node that cannot be planned. Re-raise an internal error."""
    if (cause := describe_error(error)) is None:
        raise error
    return Decision("run", RunReason(ReasonCode.FAILURE_EXPECTED, cause.partition("\n")[0]))


def _drop_expired(plans: list[PartitionPlan], keep: int, stored: set[str]) -> list[PartitionPlan]:
    """Those after the newest stored one remain, so that targets get the days of missed ticks."""
    kept, table_count, has_newer_commit = [], 0, False
    for plan in reversed(plans):
        is_stored = plan.key in stored
        has_newer_commit |= is_stored
        is_old = table_count >= keep and (has_newer_commit or not stored)
        if not (is_old and plan.request.policy.may_expire):
            kept.append(plan)
        table_count += is_stored or plan.decision.action in PENDING_ACTIONS
    return kept[::-1]
