"""Validates the nodes and edges of every flow definition, used or not.

Values and SQL are not checked.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter

from seeknal_dagster.common.errors import (
    DiagnosticCode,
    DiagnosticCollector,
    Position,
    ProjectError,
    suggest_name,
)
from seeknal_dagster.formats.duckpad.definitions import FlowDefinition
from seeknal_dagster.formats.duckpad.library import FlowLibrary, NodeInterface

MAX_COMPONENT_DEPTH = 32
MAX_NODE_COUNT = 10_000

_Port = tuple[str, str]


@dataclass
class _DefinitionSummary:
    """The properties of a definition that the definitions containing it depend on."""

    can_expand: bool = True
    depth: int = 0
    node_count: int = 0
    """Includes the nodes of every nested instance."""
    inputs_by_output: dict[str, set[str]] = field(default_factory=dict)
    """For each boundary output, the boundary inputs that it is computed from."""


def validate_structure(library: FlowLibrary, diagnostics: DiagnosticCollector) -> bool:
    """Report every structural error, and return whether the flow can still be expanded."""
    validator = _StructureValidator(library, diagnostics)
    for template in library.template_ids:
        with diagnostics.collect_errors():
            library.load_template(template)
    can_expand = False
    with diagnostics.collect_errors():
        can_expand = validator.validate_definition(library.load_flow(), ()).can_expand
    for component in library.component_ids:
        with diagnostics.collect_errors():
            validator.summarize_component(component, None, ())
    return can_expand


class _StructureValidator:
    def __init__(self, library: FlowLibrary, diagnostics: DiagnosticCollector) -> None:
        self._library = library
        self._diagnostics = diagnostics
        self._summaries: dict[str, _DefinitionSummary | None] = {}

    def summarize_component(
        self, component: str, position: Position | None, ancestors: Sequence[str]
    ) -> _DefinitionSummary | None:
        """Return the summary of `component`, or None if its error has already been reported."""
        definition = self._library.load_component(component, position)
        if component in ancestors:
            cycle = " -> ".join([*ancestors[ancestors.index(component) :], component])
            message = f"A component cannot contain itself: {cycle}."
            raise ProjectError.at_position(
                position or definition.get_position(),
                message,
                "Remove this instance.",
                code=DiagnosticCode.CYCLE,
            )
        if component not in self._summaries:
            if len(ancestors) >= MAX_COMPONENT_DEPTH:
                raise _create_depth_error(position or definition.get_position())
            self._summaries[component] = None
            self._summaries[component] = self.validate_definition(
                definition, [*ancestors, component]
            )
        return self._summaries[component]

    def validate_definition(
        self, definition: FlowDefinition, ancestors: Sequence[str]
    ) -> _DefinitionSummary:
        interfaces: dict[str, NodeInterface | None] = {}
        instance_summaries: dict[str, _DefinitionSummary] = {}
        summary = _DefinitionSummary(node_count=len(definition.flow.nodes))
        for index, node in enumerate(definition.flow.nodes):
            position = definition.get_position("nodes", index)
            if node.id in interfaces:
                self._diagnostics.add_error(
                    position,
                    f"Duplicate node id '{node.id}'.",
                    "Rename one of the two.",
                    code=DiagnosticCode.DUPLICATE_ID,
                )
                continue
            interfaces[node.id] = None
            with self._diagnostics.collect_errors():
                interfaces[node.id] = self._library.get_interface(node, definition, position)
                if node.component and (
                    component_summary := self.summarize_component(
                        node.component, position, ancestors
                    )
                ):
                    if component_summary.depth + bool(definition.component) >= MAX_COMPONENT_DEPTH:
                        raise _create_depth_error(position)
                    instance_summaries[node.id] = component_summary
                    summary.node_count += component_summary.node_count
                    summary.depth = max(summary.depth, component_summary.depth + 1)
            if node.component:
                summary.can_expand &= (
                    node.id in instance_summaries and instance_summaries[node.id].can_expand
                )
        if summary.node_count > MAX_NODE_COUNT:
            raise ProjectError.at_position(
                definition.get_position("nodes"),
                f"With its components expanded, this has more than {MAX_NODE_COUNT:,} nodes.",
                "Use fewer instances, or split the project.",
                code=DiagnosticCode.LIMIT_EXCEEDED,
            )
        self._validate_endpoints(definition, interfaces)
        summary.inputs_by_output = self._trace_dependencies(definition, instance_summaries)
        return summary

    def _validate_endpoints(
        self, definition: FlowDefinition, interfaces: dict[str, NodeInterface | None]
    ) -> None:
        flow, diagnostics = definition.flow, self._diagnostics
        connected_inputs: set[_Port] = set()

        def require_endpoint(node: str, side: str, name: str, position: Position) -> None:
            if node not in interfaces:
                hint = (
                    suggest_name(node, interfaces)
                    if len(diagnostics.diagnostics) < 50
                    else "Add it."
                )
                diagnostics.add_error(
                    position,
                    f"There is no node '{node}'.",
                    hint,
                    code=DiagnosticCode.UNKNOWN_REFERENCE,
                )
            elif (interface := interfaces[node]) and name not in (
                known_names := getattr(interface, f"{side}s")
            ):
                diagnostics.add_error(
                    position,
                    f"The node '{node}' has no {side} '{name}'.",
                    suggest_name(name, known_names),
                    code=DiagnosticCode.UNKNOWN_REFERENCE,
                )
            elif side == "input":
                if (node, name) in connected_inputs:
                    message = f"The input '{name}' of '{node}' has more than one source."
                    diagnostics.add_error(
                        position,
                        message,
                        "Keep one edge or boundary input for it.",
                        code=DiagnosticCode.CONFLICTING_SETTINGS,
                    )
                connected_inputs.add((node, name))

        edge_ids: set[str] = set()
        for index, edge in enumerate(flow.edges):
            position = definition.get_position("edges", index)
            if edge.id in edge_ids:
                diagnostics.add_error(
                    position,
                    f"Duplicate edge id '{edge.id}'.",
                    "Rename one of the two.",
                    code=DiagnosticCode.DUPLICATE_ID,
                )
            edge_ids.add(edge.id)
            require_endpoint(edge.source, "output", edge.source_port, position)
            require_endpoint(edge.target, "input", edge.target_port, position)
        for side, ports in (("input", flow.inputs), ("output", flow.outputs)):
            for name, port in ports.items():
                require_endpoint(
                    port.node, side, port.port, definition.get_position(f"{side}s", name)
                )
        for name, exposed in flow.parameters.items():
            for index, target in enumerate(exposed.targets):
                position = definition.get_position("parameters", name, "targets", index)
                require_endpoint(target.node, "parameter", target.param, position)

    def _trace_dependencies(
        self, definition: FlowDefinition, instance_summaries: dict[str, _DefinitionSummary]
    ) -> dict[str, set[str]]:
        """Return the boundary inputs that each boundary output depends on.

        A cycle raises ProjectError. The vertices are ports, because an instance may read its own
        output if no leaf in it does.
        """
        flow = definition.flow

        def get_source_vertex(node: str, port: str) -> _Port:
            return node, port if node in instance_summaries else ""

        def list_reader_vertices(node: str, port: str) -> list[_Port]:
            if node not in instance_summaries:
                return [(node, "")]
            return [
                (node, output)
                for output, inputs in instance_summaries[node].inputs_by_output.items()
                if port in inputs
            ]

        parents: dict[_Port, list[_Port]] = {}
        for edge in flow.edges:
            for reader in list_reader_vertices(edge.target, edge.target_port):
                parents.setdefault(reader, []).append(
                    get_source_vertex(edge.source, edge.source_port)
                )
        inputs_by_vertex: dict[_Port, set[str]] = {}
        for name, port in flow.inputs.items():
            for reader in list_reader_vertices(port.node, port.port):
                inputs_by_vertex.setdefault(reader, set()).add(name)
        try:
            for vertex in TopologicalSorter(parents).static_order():
                upstream_inputs = (inputs_by_vertex[parent] for parent in parents.get(vertex, ()))
                inputs_by_vertex.setdefault(vertex, set()).update(*upstream_inputs)
        except CycleError as error:
            cycle = [node for node, _ in error.args[1]]
            index = [[edge.source, edge.target] for edge in flow.edges].index(cycle[:2])
            message = f"These nodes form a cycle: {' -> '.join(cycle)}."
            raise ProjectError.at_position(
                definition.get_position("edges", index),
                message,
                "Remove one of these edges.",
                code=DiagnosticCode.CYCLE,
            ) from None
        return {
            name: inputs_by_vertex.get(get_source_vertex(port.node, port.port), set())
            for name, port in flow.outputs.items()
        }


def _create_depth_error(position: Position) -> ProjectError:
    message = f"Components nest past {MAX_COMPONENT_DEPTH} levels."
    return ProjectError.at_position(
        position,
        message,
        "Move some of the inner nodes up into their parents.",
        code=DiagnosticCode.LIMIT_EXCEEDED,
    )
