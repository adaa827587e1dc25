"""Prints the progress that every service reports."""

from seeknal_dagster.cli.output import print_error, print_warning
from seeknal_dagster.graph.nodes import Node
from seeknal_dagster.services.listener import Listener


class TerminalListener(Listener):
    """Writes warnings and node output to standard error."""

    def on_warning(self, message: str) -> None:
        """Print `message` as a warning."""
        print_warning(message)

    def on_node_output(self, node: Node, lines: str) -> None:
        """Print each line after the node's id."""
        print_error(lines, line_prefix=f"[{node.id}] ")
