"""Run one node: reuse its stored result, or compute, check and commit a new one."""

import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

from seeknal_dagster.common.errors import NodeError, RunCancelledError, SourceChangedError
from seeknal_dagster.engine.accumulation.batches import describe_origin
from seeknal_dagster.engine.accumulation.guard import (
    check_stored_partitions,
    check_stored_rows,
    is_accumulating,
)
from seeknal_dagster.engine.context import fingerprint_parts
from seeknal_dagster.engine.context.clock import SYSTEM_CLOCK, Clock
from seeknal_dagster.engine.context.error_translation import translate_errors
from seeknal_dagster.engine.context.execution_context import ExecutionContext, NodeLog
from seeknal_dagster.engine.context.inputs import InputProvider
from seeknal_dagster.engine.context.options import RunOptions
from seeknal_dagster.engine.context.policies import PartitionPolicy
from seeknal_dagster.engine.context.reasons import ReasonCode, RunReason
from seeknal_dagster.engine.context.request import NodeRequest
from seeknal_dagster.engine.context.results import NodeResult
from seeknal_dagster.engine.context.run_resources import RunResources
from seeknal_dagster.engine.execution.commit import adopt_commit, commit_outputs
from seeknal_dagster.engine.execution.compute import compute_node
from seeknal_dagster.engine.execution.outcomes import (
    build_unchanged_result,
    describe_inputs,
    record_failure,
)
from seeknal_dagster.engine.execution.partition_rows import require_partition_column
from seeknal_dagster.engine.execution.speculative import SpeculativeExecutor
from seeknal_dagster.engine.planning import decisions
from seeknal_dagster.engine.planning.decisions import Decision
from seeknal_dagster.engine.planning.fingerprint import (
    NodeFingerprinter,
    compute_fingerprint,
)
from seeknal_dagster.engine.runners.registry import get_runner
from seeknal_dagster.engine.versions.adoption import find_adoptable_commit
from seeknal_dagster.engine.workers.pool import WorkerPool
from seeknal_dagster.graph.nodes import Node
from seeknal_dagster.graph.partitions import Partition
from seeknal_dagster.storage.migration import (
    migrate_node,
    resume_migrations,
    take_over_renamed_node,
)
from seeknal_dagster.storage.orphans import delete_orphaned_mirrors
from seeknal_dagster.storage.store import CommitConflictError, MissingPartError
from seeknal_dagster.storage.warehouse import Warehouse, get_commit_key

_MAX_COMMIT_RETRIES = 20
_IS_RESOLVING_KEY = "is resolving"


class Engine:
    """Runs the nodes of one run, from any number of threads. Exiting closes its warehouse."""

    def __init__(self, warehouse: Warehouse, clock: Clock = SYSTEM_CLOCK) -> None:
        self.warehouse = warehouse
        self.project = warehouse.project
        self.clock = clock
        self.resources = RunResources(WorkerPool(warehouse), NodeFingerprinter())
        self.speculative_executor = SpeculativeExecutor(warehouse, clock, self.open_execution)
        self.planned_node_ids = self.resources.planned_node_ids
        """The ids of the nodes that this run may compute."""
        self.renamed_node_ids: set[str] = set()
        """The nodes that have taken over the data of their `renamed_from` in this run."""
        self.unavailable_keys: dict[str, set[str]] = {}
        """By node id, the partitions that are waiting in this run."""
        self.skipped_keys: dict[str, set[str]] = {}
        self.failed_keys: dict[str, set[str]] = {}
        """By node id, the partitions that failed in this run, or read one that did."""
        self.named_keys: dict[str, set[str]] = {}
        """By node id, the one partition that this run names. `keep` deletes it only in the next."""
        self.finished_node_ids: set[str] = set()
        """The partitioned nodes whose steps have ended."""
        self._checked_nodes: set[str] = set()
        self._executions: set[ExecutionContext] = set()
        self._is_cancelled = False
        self._duckdb_opener = threading.Thread(target=self._open_duckdb, daemon=True)

    def __enter__(self) -> "Engine":
        resume_migrations(self.warehouse)
        with suppress(OSError):  # target/ may be read-only, which the first commit reports
            delete_orphaned_mirrors(self.warehouse)
        return self

    def __exit__(self, *_: object) -> None:
        self.speculative_executor.close()
        if self._duckdb_opener.is_alive():
            self._duckdb_opener.join()
        self.resources.workers.close()
        self.warehouse.close()

    def prepare_nodes(self, nodes: Iterable[Node]) -> None:
        """Mark `nodes` as planned, and start DuckDB and their workers in the background."""
        for node in nodes:
            if not self.planned_node_ids:
                self._duckdb_opener.start()
            self.planned_node_ids.add(node.id)
            with suppress(NodeError):  # the node's own execution reports the same error
                get_runner(node).prepare(node.task, self.resources)

    def cancel(self) -> None:
        """Abort all executions. Repeat it until they end: one between queries misses the
        interrupt.
        """
        self._is_cancelled = True
        for execution in tuple(self._executions):
            execution.abort(RunCancelledError())

    def run_node(
        self,
        node: Node,
        options: RunOptions,
        partition: Partition | None = None,
        overrides: Mapping[str, Any] | None = None,
        log: NodeLog | None = None,
        policy: PartitionPolicy | None = None,
    ) -> NodeResult:
        """Reuse, skip or compute one partition of `node`, retrying after a commit conflict.

        Args:
            node: The node. Its inputs must be stored.
            options: The run's options.
            partition: None for a node without partitions.
            overrides: Params for this node alone.
            log: Receives the node's output and warnings.
            policy: How the partition was selected. None is as if the user had named it.

        Raises:
            RunCancelledError: `cancel` was called.
            NodeError: The node failed. The message has its position, and needs no traceback.
        """
        commit_key = get_commit_key(node, partition)
        with (
            translate_errors(node),
            self.warehouse.lock_partition(commit_key, self._raise_if_cancelled),
        ):
            retry_count = 0
            while True:
                request = NodeRequest(
                    self.warehouse,
                    node,
                    options,
                    partition,
                    overrides or {},
                    clock=self.clock,
                    policy=policy or PartitionPolicy(),
                )
                try:
                    return replace(
                        self._reuse_or_compute(request, log or NodeLog()), request=request
                    )
                except (CommitConflictError, MissingPartError, SourceChangedError):
                    # The commits or files that were read are stale.
                    if (retry_count := retry_count + 1) > _MAX_COMMIT_RETRIES:
                        raise
                except Exception as error:
                    if decision := decisions.decide_without_file(request, error):
                        return build_unchanged_result(request, decision)
                    if request.runner_cache.get(_IS_RESOLVING_KEY) is not True:
                        record_failure(request)
                    raise

    def resolve_parts(self, request: NodeRequest, log: NodeLog) -> None:
        """Determine the parts of the request's fingerprint that planning leaves unresolved."""
        node = request.node
        get_runner(node).resolve_parts(
            node.task, request, lambda: self.open_execution(request, log)
        )

    def prepare_stored_data(self, node: Node) -> None:
        """Take over the data of `renamed_from` or of another store, and check that it still fits.

        Raises:
            NodeError: The node's definition would hide accumulated rows.
        """
        if node.id not in self._checked_nodes:
            if take_over_renamed_node(self.warehouse, node):
                self.renamed_node_ids.add(node.id)
            store = self.warehouse.get_node_store(node)
            if node.partitions:
                migrate_node(self.warehouse, node)
                store = store.open_snapshot(node.id)
            elif store.get_latest_commit(get_commit_key(node)) is None:
                migrate_node(self.warehouse, node)
            check_stored_partitions(self.warehouse, node, store)
            self._checked_nodes.add(node.id)

    @contextmanager
    def open_execution(
        self, request: NodeRequest, log: NodeLog, inputs: InputProvider | None = None
    ) -> Iterator[ExecutionContext]:
        """Yield a context that is aborted on a cancel or at the node's timeout."""
        execution = ExecutionContext(self.resources, request, log, inputs)
        finished = threading.Event()
        if request.node.timeout:
            threading.Thread(
                target=_abort_on_timeout, args=(execution, finished), daemon=True
            ).start()
        self._executions.add(execution)
        try:
            with execution.cleanup:
                self._raise_if_cancelled()
                yield execution
        except Exception:
            execution.raise_if_aborted()
            raise
        finally:
            finished.set()
            self._executions.discard(execution)

    def _reuse_or_compute(self, request: NodeRequest, log: NodeLog) -> NodeResult:
        node = request.node
        self.prepare_stored_data(node)
        if decision := self._check_inputs(request):
            return build_unchanged_result(request, decision)
        # Files that all partitions share are read here. Their errors say nothing of one commit.
        request.runner_cache[_IS_RESOLVING_KEY] = bool(request.partition and node.task.is_source)
        self.resolve_parts(request, log)
        del request.runner_cache[_IS_RESOLVING_KEY]
        fingerprint, previous = compute_fingerprint(request), request.previous_commit
        previous_code = previous and previous.fingerprint.get(fingerprint_parts.CODE)
        check_stored_rows(request, previous_code != fingerprint.parts[fingerprint_parts.CODE])
        if _is_committed_retry(request):
            return build_unchanged_result(request, decisions.UP_TO_DATE)
        if (decision := decisions.decide_from_fingerprint(request, fingerprint)).action != "run":
            return build_unchanged_result(request, decision)
        input_state = describe_inputs(request, fingerprint)
        with self.open_execution(request, log) as execution:
            if commit := find_adoptable_commit(request, fingerprint):
                return adopt_commit(execution, commit, fingerprint)
            origin = describe_origin(execution) if is_accumulating(node) else None
            if not any(output.port.has_table for output in node.outputs):
                require_partition_column(execution, ())  # an export cannot be undone afterwards
            result = self.speculative_executor.take_result(execution, fingerprint)
            result = result or compute_node(execution)
            return commit_outputs(execution, result, fingerprint, origin, input_state)

    def _check_inputs(self, request: NodeRequest) -> Decision | None:
        """Return a decision if an input is skipped or missing. Raise NodeError if it must exist."""
        for edge in request.node.edges:
            if request.resolve_input(edge).is_skipped:
                return Decision("skipped", RunReason(ReasonCode.INPUT_SKIPPED, edge.ref))
        if not (unavailable := decisions.find_unavailable_input(request, {})):
            return None
        if not decisions.find_unavailable_input(request, self.unavailable_keys):
            request.policy = replace(request.policy, waits_for_inputs=True)
        if decision := decisions.decide_without_input(request, *unavailable):
            return decision
        edge, (key, *other_keys) = unavailable
        more = f" (and {len(other_keys)} more partitions)" if other_keys else ""
        hint = ", with one of this project's IO managers" if edge.is_asset else ""
        raise NodeError(
            f"The input {edge.ref}{key and f' [{key}]'}{more} is not stored. "
            f"Materialize it first{hint}.",
            edge.position,
        )

    def _open_duckdb(self) -> None:
        """Open the shared instance. This mostly releases the GIL, so it overlaps Dagster's
        import.
        """
        with suppress(Exception):  # the first execution reports the same error
            self.warehouse.open_cursor().close()

    def _raise_if_cancelled(self) -> None:
        if self._is_cancelled:
            raise RunCancelledError()


def _is_committed_retry(request: NodeRequest) -> bool:
    """Return whether this run, or one that it resumes, has already committed the node.

    Computing again would add the batch twice, or advance `ctx.state` past rows never stored.
    """
    options = request.options
    run_ids = (options.attempt_id, *options.retried_run_ids)
    return request.previous_commit is not None and request.previous_commit.run_id in run_ids


def _abort_on_timeout(execution: ExecutionContext, finished: threading.Event) -> None:
    interval = execution.node.timeout
    while not finished.wait(interval):
        message = f"Timed out after {execution.node.timeout:g}s. Increase the node's `timeout`."
        execution.abort(NodeError(message))
        interval = 0.05
