"""Validation of a node's windows, self-inputs and contract."""

from collections.abc import Iterator

from seeknal_dagster.common.errors import DiagnosticCode, DiagnosticCollector
from seeknal_dagster.graph.nodes import Input, Node


def check_time_settings(node: Node, diagnostics: DiagnosticCollector) -> None:
    """Report the node's windows, self-inputs and contract if they cannot be evaluated."""
    for edge in node.inputs:
        for message, hint, code in _find_input_errors(node, edge):
            diagnostics.add_error(edge.position or node.position, message, hint, code=code)
    first, *others = node.ports
    if node.contract and (not first.has_table or (others and first.name)):
        diagnostics.add_error(
            node.position,
            f"`contract` describes one table, and {node.id} has {'several' if others else 'none'}.",
            "Move `contract` to a node with one output.",
            code=DiagnosticCode.CONFLICTING_SETTINGS,
        )


def _find_input_errors(node: Node, edge: Input) -> Iterator[tuple[str, str, DiagnosticCode]]:
    conflict = DiagnosticCode.CONFLICTING_SETTINGS
    has_time_partitions = node.partitions is not None and node.partitions.type != "static"
    if edge.window and not has_time_partitions:
        yield (
            f"`window` counts time partitions, and {node.id} has none.",
            "Add `partitions: {type: daily, start: DATE, column: NAME}`, or remove `window`.",
            conflict,
        )
        return
    if edge.alias is None and any(
        (other.ref, other.alias) == (edge.ref, None) and other.window != edge.window
        for other in node.inputs
    ):
        yield f"{edge.ref} is listed with several windows.", "Give each an `alias`.", conflict
    if edge not in node.self_inputs:
        return
    is_earlier = edge.window is not None and edge.window[1] < 0
    if not (is_earlier or (node.partitions is None and node.mode in ("append", "merge"))):
        yield (
            f"These nodes form a cycle: {node.id} -> {node.id}.",
            "A node can read only its earlier time partitions, as with `window: [-1, -1]`, or its "
            "stored rows if it has no partitions and `mode: append` or `mode: merge`.",
            DiagnosticCode.CYCLE,
        )
    elif not node.contract or edge.ref != node.outputs[0].id:
        yield (
            f"{node.id} reads itself, so it needs a `contract` for its first, empty input.",
            "List its columns and their types, as in `contract: {day: date, balance: bigint}`.",
            DiagnosticCode.MISSING_KEY,
        )
