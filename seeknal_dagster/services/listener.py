"""The callback interface through which a service reports progress."""

from seeknal_dagster.graph.nodes import Node


class Listener:
    """Receives a service's progress. The default methods ignore it.

    Methods may be called from several threads. Text may contain secrets, so a front end masks it
    where it leaves the process.
    """

    def on_warning(self, message: str) -> None:
        """Handle a warning that concerns the whole operation."""

    def on_node_output(self, node: Node, lines: str) -> None:
        """Handle complete `lines` that `node` printed, or its warnings."""
