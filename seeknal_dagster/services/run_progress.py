"""Converts the engine's step callbacks to one report per node."""

import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto

from seeknal_dagster.engine.context.progress import ProgressListener
from seeknal_dagster.engine.context.results import NodeResult
from seeknal_dagster.engine.execution.commit import ADOPTED_FROM_KEY
from seeknal_dagster.engine.execution.speculative import SPECULATIVE_SECONDS_KEY
from seeknal_dagster.engine.planning.planner import PlanEntry
from seeknal_dagster.graph.nodes import Node
from seeknal_dagster.services.listener import Listener


class NodeStatus(Enum):
    """The final state of a node in a run."""

    SUCCESS = auto()
    ADOPTED = auto()
    CACHED = auto()
    FAILED = auto()
    SKIPPED = auto()
    WAITING = auto()
    RETAINED = auto()
    FROZEN = auto()


UNCHANGED_STATUSES = {
    "retained": NodeStatus.RETAINED,
    "waiting": NodeStatus.WAITING,
    "frozen": NodeStatus.FROZEN,
    "cached": NodeStatus.CACHED,
    "reused": NodeStatus.CACHED,
}
"""By action or result. A node that computed nothing has the first that any partition has."""


@dataclass(frozen=True)
class NodeReport:
    """The result of one node, over all of its partitions."""

    node: Node
    status: NodeStatus
    duration_seconds: float | None = None
    """None unless the node was computed or failed."""
    row_count: int | None = None
    """None unless the node was computed and has a table."""
    partition_keys: Sequence[str] = ()
    error_message: str | None = None


class RunListener(Listener):
    """Receives a run's progress, from the threads that run its steps."""

    def on_run_planned(self, entries: Sequence[PlanEntry]) -> None:
        """Handle the plan, before any node starts."""

    def on_node_started(self, node: Node) -> None:
        """Handle the start of an attempt to compute `node`."""

    def on_node_progress(self, node: Node, finished_count: int, partition_count: int) -> None:
        """Handle the end of one of the node's pending partitions."""

    def on_node_retry(self, node: Node, error_message: str) -> None:
        """Handle a failed attempt that another will follow."""

    def on_node_finished(self, report: NodeReport) -> None:
        """Handle the end of a node's step. A node whose step never starts is not reported here."""


class ReportCollector(ProgressListener):
    """Builds each node's report, and forwards it to a `RunListener`."""

    def __init__(self, listener: RunListener) -> None:
        self.reports: dict[str, NodeReport] = {}
        self._listener = listener
        self._start_times: dict[str, float] = {}
        self._lock = threading.Lock()

    def get_node_ids(self, *statuses: NodeStatus) -> set[str]:
        """Return the ids of the nodes that finished with one of `statuses`."""
        return {node_id for node_id, report in self.reports.items() if report.status in statuses}

    def on_start(self, node: Node) -> None:
        """Start the node's timer, unless an earlier attempt did."""
        self._start_times.setdefault(node.id, time.monotonic())
        self._listener.on_node_started(node)

    def on_output(self, node: Node, lines: str) -> None:
        """Forward the node's output."""
        self._listener.on_node_output(node, lines)

    def on_progress(self, node: Node, finished_count: int, partition_count: int) -> None:
        """Forward the node's progress."""
        self._listener.on_node_progress(node, finished_count, partition_count)

    def on_success(self, node: Node, outcomes: Sequence[NodeResult]) -> None:
        """Report a step that succeeded, after a warning for each failed non-blocking check."""
        computed = [result for result in outcomes if result.status == "computed"]
        for result in computed if node.partitions else outcomes:
            for check in (check for check in result.checks if not check.passed):
                self.on_output(node, f"warning: check {check.name} failed: {check.message}")
        if not computed:
            statuses = {result.status for result in outcomes}
            matches = (value for name, value in UNCHANGED_STATUSES.items() if name in statuses)
            self._add_report(NodeReport(node, next(matches, NodeStatus.SKIPPED)))
            return
        is_adopted = all(ADOPTED_FROM_KEY in result.metadata for result in computed)
        commits = [result.commit for result in computed if result.commit]
        tables = [table for commit in commits for table in commit.tables.values()]
        speculative_seconds = outcomes[0].metadata.get(SPECULATIVE_SECONDS_KEY, 0)
        report = NodeReport(
            node,
            NodeStatus.ADOPTED if is_adopted else NodeStatus.SUCCESS,
            duration_seconds=speculative_seconds + self._get_elapsed_seconds(node),
            row_count=sum(table.row_count for table in tables) if tables else None,
            partition_keys=[result.partition.key for result in computed if result.partition],
        )
        self._add_report(report)

    def on_failure(self, node: Node, message: str, will_retry: bool) -> None:
        """Report a failed attempt, which is final unless `will_retry` is set."""
        if will_retry:
            self._listener.on_node_retry(node, message)
            return
        duration = self._get_elapsed_seconds(node)
        self._add_report(NodeReport(node, NodeStatus.FAILED, duration, error_message=message))

    def on_crash(self, node: Node, details: str) -> None:
        """Report a step failure, unless the step has reported its own error."""
        report = self.reports.get(node.id)
        if report is None or report.status is not NodeStatus.FAILED:
            self.on_failure(node, details, will_retry=False)

    def _get_elapsed_seconds(self, node: Node) -> float:
        now = time.monotonic()
        return now - self._start_times.get(node.id, now)

    def _add_report(self, report: NodeReport) -> None:
        with self._lock:
            self.reports[report.node.id] = report
            self._listener.on_node_finished(report)
