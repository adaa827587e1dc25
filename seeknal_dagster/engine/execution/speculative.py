"""Compute a run's first nodes during the import of Dagster, which leaves cores idle.

Only nodes without side effects are started, and nothing is committed here. A node's own execution
takes the result if its fingerprint and previous commit match, and otherwise computes the node.
"""

import threading
import time
import uuid
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field

from seeknal_dagster.common.errors import NodeError
from seeknal_dagster.engine.context.clock import Clock
from seeknal_dagster.engine.context.execution_context import ExecutionContext, NodeLog
from seeknal_dagster.engine.context.fingerprints import Fingerprint
from seeknal_dagster.engine.context.options import RunOptions
from seeknal_dagster.engine.context.request import NodeRequest
from seeknal_dagster.engine.context.resolved_inputs import ResolvedInput
from seeknal_dagster.engine.context.results import RunnerResult
from seeknal_dagster.engine.execution.compute import compute_node
from seeknal_dagster.engine.planning.fingerprint import compute_fingerprint, is_reusable
from seeknal_dagster.engine.runners.registry import get_runner
from seeknal_dagster.graph.nodes import Node
from seeknal_dagster.storage.commits import Commit, Part, StoredTable
from seeknal_dagster.storage.tables import Table
from seeknal_dagster.storage.warehouse import Warehouse

SPECULATIVE_SECONDS_KEY = "seconds_before_the_step"
_ABORT_MESSAGE = "The speculative execution was discarded."
_POLL_INTERVAL_SECONDS = 0.05
_ABORT_TIMEOUT_SECONDS = 3.0  # waiting for a server cannot always be interrupted


@dataclass
class _Attempt(NodeLog):
    """One speculative execution. It buffers the warnings until its result is taken."""

    fingerprint: Fingerprint
    previous_commit: Commit | None
    start_time: float = field(default_factory=time.monotonic)
    duration_seconds: float = float("inf")
    finished: threading.Event = field(default_factory=threading.Event)
    execution: ExecutionContext | None = None
    result: RunnerResult | None = None
    error: Exception | None = None
    warnings: list[str] = field(default_factory=list)

    def log_warning(self, message: str) -> None:
        self.warnings.append(message)

    def abort_and_wait(self) -> None:
        deadline = time.monotonic() + _ABORT_TIMEOUT_SECONDS
        while not self.finished.is_set() and time.monotonic() < deadline:
            if self.execution:
                self.execution.abort(NodeError(_ABORT_MESSAGE))
            self.finished.wait(_POLL_INTERVAL_SECONDS)


class SpeculativeExecutor:
    """Computes eligible nodes on a background thread, until the first step starts."""

    def __init__(
        self,
        warehouse: Warehouse,
        clock: Clock,
        open_execution: Callable[[NodeRequest, NodeLog], AbstractContextManager[ExecutionContext]],
    ) -> None:
        self._warehouse = warehouse
        self._clock = clock
        self._open_execution = open_execution
        self._attempts: dict[str, _Attempt] = {}
        self._is_stopped = False
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None

    def start_nodes(self, nodes: Sequence[Node], options: RunOptions) -> None:
        """Start the thread. `nodes` are all that the run may compute, in topological order."""
        self._thread = threading.Thread(
            target=self._compute_nodes, args=(nodes, options), daemon=True
        )
        self._thread.start()

    def take_result(
        self, execution: ExecutionContext, fingerprint: Fingerprint
    ) -> RunnerResult | None:
        """Wait for the node's speculative result, or return None if it has no valid one.

        No further node is started after the first call.

        Raises:
            NodeError: The speculative execution raised it.
        """
        with self._lock:
            self._is_stopped = True
            attempt = self._attempts.pop(execution.node.id, None)
        if attempt is None:
            return None
        elapsed_seconds = min(attempt.duration_seconds, time.monotonic() - attempt.start_time)
        # A concurrent run may have committed newer rows from a database than this attempt read.
        is_current = (
            attempt.fingerprint == fingerprint
            and attempt.previous_commit == execution.request.previous_commit
        )
        try:
            while is_current and not attempt.finished.wait(_POLL_INTERVAL_SECONDS):
                execution.raise_if_aborted()
        finally:
            attempt.abort_and_wait()
        # Any other error may be caused by the early start, as when both threads import one package.
        if not (is_current and isinstance(attempt.error, NodeError | None)):
            return None
        for message in attempt.warnings:
            execution.log.log_warning(message)
        if attempt.error:
            raise attempt.error
        assert attempt.result
        attempt.result.metadata[SPECULATIVE_SECONDS_KEY] = round(elapsed_seconds, 3)
        return attempt.result

    def close(self) -> None:
        """Abort the attempts that were not taken, and wait for the thread."""
        with self._lock:
            self._is_stopped = True
        for attempt in tuple(self._attempts.values()):
            attempt.abort_and_wait()
        if self._thread:
            self._thread.join(_ABORT_TIMEOUT_SECONDS)

    def _compute_nodes(self, nodes: Sequence[Node], options: RunOptions) -> None:
        warehouse, parents = self._warehouse, self._warehouse.project.graph.parents
        pending_ids = {node.id for node in nodes}
        computed_outputs: dict[str, ResolvedInput] = {}
        for node in nodes:
            if self._is_stopped:
                return
            if _is_eligible(node) and pending_ids.isdisjoint(parents[node.id]):
                resolved_inputs = {
                    edge.ref: computed_outputs[edge.ref]
                    for edge in node.edges
                    if edge.ref in computed_outputs
                }
                request = NodeRequest(
                    warehouse, node, options, resolved_inputs=resolved_inputs, clock=self._clock
                )
                with suppress(Exception):  # the node's execution reports the same error
                    if self._resolve_output(request, computed_outputs):
                        pending_ids.remove(node.id)

    def _resolve_output(
        self, request: NodeRequest, computed_outputs: dict[str, ResolvedInput]
    ) -> bool:
        """Compute the node unless it is reusable. Return whether its readers can start."""
        node, runner = request.node, get_runner(request.node)
        inputs = [request.resolve_input(edge) for edge in node.edges]
        if any(each.missing or each.is_skipped for each in inputs):
            return False
        if not runner.is_side_effect_free(node.task, request):
            return False
        attempt = _Attempt(compute_fingerprint(request), request.previous_commit)
        if not request.volatile_placeholders.isdisjoint(request.scope.used_values):
            return False
        if is_reusable(request, attempt.fingerprint):
            return True
        with self._lock:
            if self._is_stopped:
                return False
            self._attempts[node.id] = attempt
        try:
            with self._open_execution(request, attempt) as execution:
                attempt.execution = execution
                result = attempt.result = compute_node(execution)
                table = result.tables[None] = request.warehouse.merge_files(result.tables[None])
                computed_outputs[node.id] = _build_resolved_input(request, table)
        except Exception as error:
            attempt.error = error
        finally:
            attempt.duration_seconds = time.monotonic() - attempt.start_time
            attempt.finished.set()
        return attempt.error is None


def _is_eligible(node: Node) -> bool:
    """Only a step enforces pools and timeouts, and other modes depend on the stored rows."""
    return node.mode == "replace" and not (node.partitions or node.pool or node.timeout)


def _build_resolved_input(request: NodeRequest, table: Table) -> ResolvedInput:
    name = request.node.get_output().table_name
    part = Part(uuid.uuid4().hex, table.content_version, table.row_count, table.columns)
    request.warehouse.cache_part(part, table)
    commit = Commit(sequence=0, time_ns=0, tables={name: StoredTable(parts=(part,))})
    return ResolvedInput(request.node_store, name, [(request.commit_key, commit)], missing=[])
