"""Run the partitions of one node. One that fails blocks only the partitions that read it."""

from collections import deque
from collections.abc import Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from seeknal_dagster.common.errors import NodeError, RunCancelledError, StorageError
from seeknal_dagster.engine.context.error_translation import translate_errors
from seeknal_dagster.engine.context.execution_context import NodeLog
from seeknal_dagster.engine.context.options import RunOptions
from seeknal_dagster.engine.context.read_cache import ReadCache
from seeknal_dagster.engine.context.reasons import ReasonCode
from seeknal_dagster.engine.context.results import ChecksFailedError, NodeResult
from seeknal_dagster.engine.execution.commit import update_mirror
from seeknal_dagster.engine.execution.engine import Engine
from seeknal_dagster.engine.execution.moved_keys import delete_moved_keys
from seeknal_dagster.engine.execution.outcomes import build_unchanged_result
from seeknal_dagster.engine.planning.decisions import PENDING_ACTIONS
from seeknal_dagster.engine.planning.notices import format_keys, list_result_notices
from seeknal_dagster.engine.planning.partition_plans import (
    PartitionPlan,
    PartitionPlanner,
    find_input_among,
    list_unassigned_rows,
)
from seeknal_dagster.engine.planning.scopes import Scope
from seeknal_dagster.engine.runners.registry import get_runner
from seeknal_dagster.graph.nodes import Node
from seeknal_dagster.storage.warehouse import get_commit_key

_MAX_LISTED_ERRORS = 5
_MIN_CONCURRENT_PARTITIONS = 32
_MAX_THREADS = 4  # a third of a small partition's time holds the interpreter lock


class InputFailedError(NodeError):
    """A partition was not computed, because one that it reads failed in this run."""


@dataclass(frozen=True)
class PartitionFailure:
    """The error of one partition."""

    key: str
    error: NodeError
    needs_rerun: bool
    """Whether it is missing or marked as failed, so that the next run will compute it."""


class PartitionRun:
    """Plans a node's partitions against the store, and computes the pending ones in order."""

    def __init__(
        self,
        engine: Engine,
        node: Node,
        options: RunOptions,
        overrides: Mapping[str, Any],
        log: NodeLog,
    ) -> None:
        self._engine, self._node, self._options = engine, node, options
        self._overrides, self._log = overrides, log
        self.plans: list[PartitionPlan] = []
        self.results: dict[str, NodeResult] = {}
        self.failures: list[PartitionFailure] = []

    def plan_scope(self, scope: Scope) -> int:
        """Plan `scope`, and return how many of its partitions may be computed."""
        engine, node = self._engine, self._node
        for keys in (engine.failed_keys, engine.unavailable_keys, engine.skipped_keys):
            keys.pop(node.id, None)  # those of an earlier attempt
        engine.resources.shared_sources.pop(node.id, None)
        if len(scope) == 1:
            engine.named_keys[node.id] = {partition.key for partition, _ in scope if partition}
        with translate_errors(node):
            engine.prepare_stored_data(node)
            self._plan_partitions(scope)
            plans = (
                plan
                for plan in self.plans
                if plan.decision.reason.code is ReasonCode.PART_UNRESOLVED
            )
            if unresolved := next(plans, None):
                with suppress(NodeError):  # each partition reports it
                    engine.resolve_parts(replace(unresolved.request, shared_cache=None), self._log)
                    self._plan_partitions(scope)
        pending = [plan.request.partition for plan in self.plans if _is_pending(plan)]
        engine.resources.pending_partitions[node.id] = [each for each in pending if each]
        return len(pending)

    def iter_results(self) -> Iterator[tuple[NodeResult | PartitionFailure, bool]]:
        """Yield each outcome as it is committed, and whether its partition was pending.

        Raises:
            RunCancelledError: The run was cancelled.
        """
        engine, node = self._engine, self._node
        for plan, outcome in self._iter_outcomes():
            if isinstance(outcome, NodeError):
                engine.failed_keys.setdefault(node.id, set()).add(plan.key)
                self.failures.append(PartitionFailure(plan.key, outcome, _needs_rerun(plan)))
                yield self.failures[-1], _is_pending(plan)
                continue
            self.results[plan.key] = outcome
            if outcome.status in ("waiting", "skipped"):
                keys = (
                    engine.unavailable_keys if outcome.status == "waiting" else engine.skipped_keys
                )
                keys.setdefault(node.id, set()).add(plan.key)
            yield outcome, _is_pending(plan)
        for result in delete_moved_keys(engine, node, self._options, self._overrides, self._log):
            self.results[get_commit_key(node, result.partition).partition] = result
            yield result, False

    def report_notices(self) -> None:
        """Log the partitions that were held, and the rows that are in no partition."""
        for notice in list_result_notices(self._node, self.results) + list_unassigned_rows(
            self.plans
        ):
            if self._engine.resources.is_first_occurrence(self._node.id, notice.message):
                self._log.log_warning(notice.message)

    def finish_node(self) -> dict[str, list[str]]:
        """Apply `keep` to the node and its parents, and update their copies under target/.

        Returns:
            The keys of the deleted partitions, by node id.
        """
        engine, graph = self._engine, self._engine.project.graph
        engine.finished_node_ids.add(self._node.id)
        parent_ids = engine.finished_node_ids.intersection(graph.parents[self._node.id])
        expired = {}
        for node in (self._node, *(graph.nodes[node_id] for node_id in sorted(parent_ids))):
            with suppress(StorageError):  # a partition's own execution reports it
                expired[node.id] = self._expire_partitions(node)
                if node is self._node or expired[node.id]:
                    update_mirror(engine.warehouse, node, self._log, commit=None)
        return expired

    def combine_failures(self) -> NodeError:
        """Return one error that names each failed partition, grouped by cause."""
        groups: dict[str, list[str]] = {}
        for failure in sorted(self.failures, key=lambda each: type(each.error) is InputFailedError):
            groups.setdefault(str(failure.error), []).append(failure.key)
        lines = []
        for message, keys in list(groups.items())[:_MAX_LISTED_ERRORS]:
            subject = "partition" if len(keys) == 1 else "partitions"
            lines += [message, f"Failed {subject}: {format_keys(self._node, keys)}"]
        if other_keys := [
            key for keys in list(groups.values())[_MAX_LISTED_ERRORS:] for key in keys
        ]:
            lines.append(f"Failed with other errors: {format_keys(self._node, other_keys)}")
        errors = [failure.error for failure in self.failures]
        if all(isinstance(error, ChecksFailedError | InputFailedError) for error in errors):
            return ChecksFailedError("\n".join(lines), None, [])  # a retry would not help
        return NodeError("\n".join(lines))

    def _plan_partitions(self, scope: Scope) -> None:
        warehouse, skipped_keys = self._engine.warehouse, dict(self._engine.skipped_keys)
        cache = ReadCache(warehouse)
        planner = PartitionPlanner(warehouse, cache, self._options, self._overrides, skipped_keys)
        with warehouse.batch_reads():
            self.plans = planner.plan_partitions(self._node, scope)

    def _iter_outcomes(self) -> Iterator[tuple[PartitionPlan, NodeResult | NodeError]]:
        """The first pending partition runs alone, since it reads what the others share."""
        plans = iter(self.plans)
        thread_count = self._count_threads()
        for plan in plans:
            yield plan, self._try_partition(plan)
            if thread_count > 1 and _is_pending(plan):
                break
        with ThreadPoolExecutor(thread_count) as pool:
            running: deque[tuple[PartitionPlan, Future[NodeResult | NodeError]]] = deque()
            for plan in plans:
                running.append((plan, pool.submit(self._try_partition, plan)))
                if len(running) > thread_count:
                    yield running[0][0], running.popleft()[1].result()
            yield from ((plan, future.result()) for plan, future in running)

    def _count_threads(self) -> int:
        """Partitions run concurrently only if their order can have no effect."""
        node, limits = self._node, self._engine.warehouse.limits
        pending = list(filter(_is_pending, self.plans))
        is_ordered = node.self_inputs or node.targets or node.pool or node.mode != "replace"
        if is_ordered or len(pending) < _MIN_CONCURRENT_PARTITIONS or node.task.as_database_source:
            return 1
        with suppress(NodeError):
            if get_runner(node).is_side_effect_free(node.task, pending[0].request):
                return min(limits.threads, limits.max_concurrent_steps, _MAX_THREADS)
        return 1

    def _try_partition(self, plan: PartitionPlan) -> NodeResult | NodeError:
        try:
            return self._run_partition(plan)
        except RunCancelledError:
            raise
        except NodeError as error:
            return error

    def _run_partition(self, plan: PartitionPlan) -> NodeResult:
        request, node = plan.request, self._node
        if plan.decision.action != "frozen" and (
            failed := find_input_among(request, self._engine.failed_keys)
        ):
            subject = (
                "An earlier partition" if failed[0] == node.id else f"{failed[0]} [{failed[1]}]"
            )
            raise InputFailedError(
                f"{node.position}: {node.id}: {subject}, which it reads, failed."
            )
        if not _is_pending(plan):
            return build_unchanged_result(request, plan.decision)
        return self._engine.run_node(
            node, self._options, request.partition, self._overrides, self._log, request.policy
        )

    def _expire_partitions(self, node: Node) -> list[str]:
        """The readers in this run get the partitions that they need before those are deleted."""
        engine, scheme, graph = self._engine, node.partitions, self._engine.project.graph
        if not (scheme and scheme.keep):
            return []
        reader_ids = {child for child in graph.children[node.id] if graph.nodes[child].partitions}
        has_reader = bool(reader_ids & engine.planned_node_ids - engine.finished_node_ids)
        if has_reader and node is not self._node:
            return []
        protected = set(engine.named_keys.get(node.id, ()))
        if has_reader:
            protected.update(
                plan.key
                for plan in self.plans
                if _is_pending(plan) or not plan.request.policy.may_expire
            )
        keys = ReadCache(engine.warehouse).list_stored_keys(node)
        stored = [partition for partition in scheme.list_partitions() if partition.key in keys]
        expired = [each for each in stored[: -scheme.keep] if each.key not in protected]
        store = engine.warehouse.get_node_store(node)
        store.delete_commits([get_commit_key(node, partition) for partition in expired])
        return [partition.key for partition in expired]


def _needs_rerun(plan: PartitionPlan) -> bool:
    with suppress(StorageError):
        commit = plan.request.node_store.get_latest_commit(plan.request.commit_key)
        return commit is None or bool(commit.not_reusable)
    return True


def _is_pending(plan: PartitionPlan) -> bool:
    return plan.decision.action in PENDING_ACTIONS
