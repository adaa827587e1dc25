"""Validation that needs the whole graph, independent of the format of its nodes."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from seeknal_dagster.common.errors import DiagnosticCode, DiagnosticCollector, suggest_name
from seeknal_dagster.graph.graph import Graph
from seeknal_dagster.graph.nodes import Input, Node
from seeknal_dagster.graph.time_validation import check_time_settings

_MAX_SUGGESTIONS = 50  # each one compares a name with every other


def build_graph(
    nodes: Sequence[Node],
    diagnostics: DiagnosticCollector,
    invalid_ids: Collection[str] = (),
    extra_refs: Sequence[Input] = (),
) -> Graph:
    """Build the graph of `nodes`, reporting duplicates, unknown refs and cycles.

    Args:
        nodes: The nodes that loaded. Of those with the same id, the first is kept.
        diagnostics: Receives the errors.
        invalid_ids: The ids of nodes that failed to load. Refs to them are not reported.
        extra_refs: Refs to validate that are not edges of any node.
    """
    graph = Graph(_drop_duplicates(nodes, diagnostics))
    _check_names(graph, diagnostics)
    _check_aliases(graph, diagnostics)
    _check_renames(graph, diagnostics)
    for node in graph.nodes.values():
        check_time_settings(node, diagnostics)
    edges = [
        edge if edge.position else replace(edge, position=node.position)
        for node in graph.nodes.values()
        for edge in node.edges
    ]
    _check_refs([*edges, *extra_refs], graph, diagnostics, invalid_ids)
    _check_cycles(graph, diagnostics)
    return graph


def _drop_duplicates(nodes: Sequence[Node], diagnostics: DiagnosticCollector) -> list[Node]:
    first: dict[str, Node] = {}
    for node in nodes:
        if (earlier := first.setdefault(node.id, node)) is not node:
            diagnostics.add_error(
                node.position,
                f"Duplicate id: {node.id} is already defined at {earlier.position}.",
                "Rename or remove one of the two.",
                code=DiagnosticCode.DUPLICATE_ID,
            )
    return list(first.values())


def _check_names(graph: Graph, diagnostics: DiagnosticCollector) -> None:
    owners: dict[str, str] = {}
    for output in graph.outputs.values():
        if (other := owners.setdefault(output.table_name.lower(), output.id)) != output.id:
            diagnostics.add_error(
                output.node.position,
                f"{output.id} and {other} ({graph.outputs[other].node.position}) "
                f"would share the table name {output.table_name}.",
                "Rename one of the two.",
                code=DiagnosticCode.TABLE_NAME_COLLISION,
            )


def _check_aliases(graph: Graph, diagnostics: DiagnosticCollector) -> None:
    for node in graph.nodes.values():
        aliases = [edge.alias.lower() for edge in node.inputs if edge.alias]
        for alias in {alias for alias in aliases if aliases.count(alias) > 1}:
            diagnostics.add_error(
                node.position,
                f"Two inputs have the alias '{alias}'.",
                "Give each input a unique alias.",
                code=DiagnosticCode.DUPLICATE_NAME,
            )


def _check_renames(graph: Graph, diagnostics: DiagnosticCollector) -> None:
    owners = {node_id: node_id for node_id in graph.nodes}
    for node in graph.nodes.values():
        if (old_id := node.renamed_from) is None:
            continue
        if old_id in owners:
            is_defined = owners[old_id] == old_id
            cause = "is still a node" if is_defined else f"is renamed to {owners[old_id]} too"
            diagnostics.add_error(
                node.position,
                f"`renamed_from: {old_id}` {cause}, and only one node can have its data.",
                "Remove one of the two, or remove `renamed_from`.",
                code=DiagnosticCode.CONFLICTING_SETTINGS,
            )
        owners.setdefault(old_id, node.id)


def _check_refs(
    edges: Sequence[Input],
    graph: Graph,
    diagnostics: DiagnosticCollector,
    invalid_ids: Collection[str],
) -> None:
    for edge in edges:
        if not (edge.is_asset or edge.ref in graph.outputs):
            candidates = (edge.ref, edge.ref.rpartition(":")[0], f"{edge.ref.partition('.')[0]}.*")
            if not any(candidate in invalid_ids for candidate in candidates):
                _report_unknown_ref(edge, graph, diagnostics)


def _report_unknown_ref(edge: Input, graph: Graph, diagnostics: DiagnosticCollector) -> None:
    position = edge.position
    assert position is not None
    if upstream := graph.nodes.get(edge.ref) or graph.nodes.get(edge.ref.rpartition(":")[0]):
        ids = ", ".join(output.id for output in upstream.outputs)
        diagnostics.add_error(
            position,
            f"'{edge.ref}' is not an output.",
            f"Name one of {ids}.",
            code=DiagnosticCode.UNKNOWN_REFERENCE,
        )
        return
    hint = "Define that node, or correct the ref. A ref looks like source.orders."
    same_name = [other.id for other in graph.nodes.values() if other.name == edge.ref]
    if same_name:
        hint = f"Did you mean '{same_name[0]}'?"
    elif len(diagnostics.diagnostics) < _MAX_SUGGESTIONS:
        hint = suggest_name(edge.ref, graph.outputs, hint)
    diagnostics.add_error(
        position, f"Unknown ref '{edge.ref}'.", hint, code=DiagnosticCode.UNKNOWN_REFERENCE
    )


def _check_cycles(graph: Graph, diagnostics: DiagnosticCollector) -> None:
    unordered = graph.nodes.keys() - {node.id for node in graph}
    visited: set[str] = set()
    for start in sorted(unordered):
        path: list[str] = []
        current = start
        while current not in visited:
            visited.add(current)
            path.append(current)
            current = next(parent for parent in graph.parents[current] if parent in unordered)
        if current in path:
            cycle = [current, *reversed(path[path.index(current) :])]
            diagnostics.add_error(
                graph.nodes[current].position,
                f"These nodes form a cycle: {' -> '.join(cycle)}.",
                "Remove one of these inputs.",
                code=DiagnosticCode.CYCLE,
            )
