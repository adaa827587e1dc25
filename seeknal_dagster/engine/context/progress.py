"""Report the progress of a run's nodes to its caller."""

from collections.abc import Sequence

from seeknal_dagster.engine.context.results import NodeResult
from seeknal_dagster.graph.nodes import Node


class ProgressListener:
    """Receives masked events from the steps' threads. This base class ignores them."""

    def on_start(self, node: Node) -> None:
        """Handle the start of an attempt at `node`."""

    def on_output(self, node: Node, lines: str) -> None:
        """Handle complete `lines` that the node printed."""

    def on_progress(self, node: Node, finished_count: int, partition_count: int) -> None:
        """Handle the end of one of the node's pending partitions."""

    def on_success(self, node: Node, results: Sequence[NodeResult]) -> None:
        """Handle the node's success. `results` has one entry per partition."""

    def on_failure(self, node: Node, message: str, will_retry: bool) -> None:
        """Handle a failed attempt, with its error `message`."""

    def on_crash(self, node: Node, details: str) -> None:
        """Handle a step's failure event, whether or not `on_failure` has reported the cause."""
