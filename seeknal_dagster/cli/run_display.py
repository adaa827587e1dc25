"""Renders a run: a line per node and a summary, with a spinner on a terminal."""

import sys
import threading
import time
from collections import Counter
from collections.abc import Sequence

import click

from seeknal_dagster.cli.output import LiveOutput, format_count
from seeknal_dagster.cli.plan_display import format_label
from seeknal_dagster.graph.nodes import Node
from seeknal_dagster.services.plan import PlanEntry
from seeknal_dagster.services.run import RunResult
from seeknal_dagster.services.run_progress import NodeReport, NodeStatus, RunListener

# Status -> its word in a node's line, its colour, and its wording in the summary.
_STYLES = {
    NodeStatus.SUCCESS: ("SUCCESS", "green", "computed"),
    NodeStatus.ADOPTED: ("ADOPTED", "green", "adopted"),
    NodeStatus.CACHED: ("CACHED", "cyan", "up to date"),
    NodeStatus.FAILED: ("FAILED", "red", "failed"),
    NodeStatus.SKIPPED: ("SKIPPED", "yellow", "skipped"),
    NodeStatus.WAITING: ("WAITING", "magenta", "waiting"),
    NodeStatus.RETAINED: ("RETAINED", "magenta", "retained"),
    NodeStatus.FROZEN: ("FROZEN", "magenta", "frozen"),
}
_PROGRESS_INTERVAL_SECONDS = 10


class RunDisplay(RunListener):
    """Prints a run's progress. The spinner stops when the `with` block exits."""

    def __init__(self) -> None:
        self._output = LiveOutput()
        self._pending_count = 0
        self._running_labels: dict[str, str] = {}
        self._progress_times: dict[str, float] = {}
        self._has_spinner = False
        self._finished_ids: set[str] = set()
        self._lock = threading.RLock()

    def __enter__(self) -> "RunDisplay":
        return self

    def __exit__(self, *_: object) -> None:
        self._output.stop_spinner()

    def on_warning(self, message: str) -> None:
        """Print `message` as a warning."""
        self._output.print_error(f"warning: {message}")

    def on_run_planned(self, entries: Sequence[PlanEntry]) -> None:
        """Start the spinner, if nodes are pending and both streams are terminals."""
        self._pending_count = sum(entry.is_pending for entry in entries)
        if self._pending_count and sys.stderr.isatty() and sys.stdout.isatty():
            self._has_spinner = True
            self._output.start_spinner("Starting")

    def on_node_started(self, node: Node) -> None:
        """Add the node to the spinner's text."""
        with self._lock:
            self._running_labels[node.id], self._progress_times[node.id] = node.id, time.monotonic()
            self._update_spinner()

    def on_node_progress(self, node: Node, finished_count: int, partition_count: int) -> None:
        """Show the count in the spinner, or else print it at intervals."""
        text = f"{finished_count:,} of {partition_count:,} partitions"
        with self._lock:
            self._running_labels[node.id] = f"{node.id} ({text})"
            self._update_spinner()
            elapsed_seconds = time.monotonic() - self._progress_times[node.id]
            if not self._has_spinner and elapsed_seconds > _PROGRESS_INTERVAL_SECONDS:
                self._progress_times[node.id] = time.monotonic()
                self.on_node_output(node, text)

    def on_node_output(self, node: Node, lines: str) -> None:
        """Print each line after the node's id."""
        with self._lock:
            self._output.print_error(lines, line_prefix=f"[{node.id}] ")

    def on_node_retry(self, node: Node, error_message: str) -> None:
        """Print the first line of the error."""
        self.on_node_output(node, f"Trying again after: {error_message.splitlines()[0]}")

    def on_node_finished(self, report: NodeReport) -> None:
        """Print the node's status line, followed by its error."""
        with self._lock:
            self._running_labels.pop(report.node.id, None)
            self._finished_ids.add(report.node.id)
            self._output.print_data(_format_report(report))
            if report.error_message is not None:
                self._output.print_error(report.error_message)
            self._update_spinner()

    def print_summary(self, result: RunResult, verbose: bool) -> None:
        """Print the pending nodes that never started (with `verbose`, all others), and totals."""
        for entry in result.entries:
            if entry.node.id not in self._finished_ids and (verbose or entry.is_pending):
                self.on_node_finished(result.reports[entry.node.id])
        counts = Counter(report.status for report in result.reports.values())
        summary = ", ".join(
            f"{counts[status]} {text}" for status, (*_, text) in _STYLES.items() if counts[status]
        )
        if self._pending_count:
            self._output.print_data(f"{summary} in {result.duration_seconds:.1f}s.")
        else:
            self._output.print_data(f"Nothing to run: {summary or 'no nodes'}.")

    def _update_spinner(self) -> None:
        running = ", ".join(self._running_labels.values())
        self._output.update_spinner(f"{len(self._finished_ids)}/{self._pending_count}  {running}")


def _format_report(report: NodeReport) -> str:
    word, colour, _ = _STYLES[report.status]
    line = f"{report.node.id}: {click.style(word, fg=colour)}"
    if report.duration_seconds is not None:
        line += f" in {report.duration_seconds:.2f}s"
    details = [] if report.row_count is None else [format_count(report.row_count, "row")]
    if keys := report.partition_keys:
        details.append(keys[0] if len(keys) == 1 else f"{len(keys)} partitions")
    return line + (f" ({', '.join(details)})" if details else "") + format_label(report.node)
