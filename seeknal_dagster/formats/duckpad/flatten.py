"""Expands a flow's components into leaves, each with its parameter values and input sources."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from seeknal_dagster.common.errors import Diagnostic, DiagnosticCode, DiagnosticCollector, Position
from seeknal_dagster.formats.duckpad.definitions import FlowDefinition, FlowNode
from seeknal_dagster.formats.duckpad.library import REF_PORT, FlowLibrary
from seeknal_dagster.graph.names import format_output_id
from seeknal_dagster.graph.templates import Template

_INCOMPLETE_CODES = (DiagnosticCode.UNCONNECTED_INPUT, DiagnosticCode.MISSING_PARAMETER_VALUE)


def is_incomplete(diagnostic: Diagnostic) -> bool:
    """Return whether `diagnostic` reports only a missing edge or value.

    An edit that leaves such a diagnostic can still be saved.
    """
    return diagnostic.code in _INCOMPLETE_CODES


class LocatedValue(NamedTuple):
    """A value, and the position of its definition."""

    value: Any
    position: Position


@dataclass(frozen=True)
class ComponentInstance:
    """One use of a component."""

    path: str
    label: str
    """Prefixed with the labels of the enclosing instances."""
    definition: FlowDefinition


@dataclass(frozen=True)
class Leaf:
    """A node that runs a template. `instance` is the innermost instance that contains it."""

    path: str
    label: str
    node: FlowNode
    template: Template
    params: Mapping[str, LocatedValue]
    sources: Mapping[str, LocatedValue]
    """For each connected input, the key of its source in `FlatFlow.ports`."""
    instance: ComponentInstance | None
    position: Position


@dataclass
class FlatFlow:
    """A flow with every component expanded."""

    leaves: dict[str, Leaf] = field(default_factory=dict)
    instances: list[ComponentInstance] = field(default_factory=list)
    """In pre-order: an instance precedes those that it contains."""
    ports: dict[str, str] = field(default_factory=dict)
    """The output id of each `<path>:<port>`, also for boundary outputs and ref nodes."""
    refs: dict[str, Position] = field(default_factory=dict)
    """The position of each ref node, by its key in `ports`."""


def flatten_flow(library: FlowLibrary, diagnostics: DiagnosticCollector | None = None) -> FlatFlow:
    """Expand the flow of `library`, which `validate_structure` must have accepted.

    Invalid nodes are reported and omitted.
    """
    expander = _FlowExpander(library, diagnostics or DiagnosticCollector())
    expander.expand_definition(library.load_flow(), None, {}, {})
    return expander.flat


_ValuesByNode = dict[str, dict[str, LocatedValue]]


class _FlowExpander:
    def __init__(self, library: FlowLibrary, diagnostics: DiagnosticCollector) -> None:
        self._library = library
        self._diagnostics = diagnostics
        self.flat = FlatFlow()

    def expand_definition(
        self,
        definition: FlowDefinition,
        owner: ComponentInstance | None,
        values: _ValuesByNode,
        sources_by_node: _ValuesByNode,
    ) -> None:
        prefix = f"{owner.path}::" if owner else ""
        for index, edge in enumerate(definition.flow.edges):
            key = f"{prefix}{edge.source}:{edge.source_port}"
            source = LocatedValue(key, definition.get_position("edges", index))
            sources_by_node.setdefault(edge.target, {})[edge.target_port] = source
        first_by_id = {node.id: node for node in reversed(definition.flow.nodes)}
        for index, node in enumerate(definition.flow.nodes):
            if first_by_id[node.id] is not node:
                continue
            position, path = definition.get_position("nodes", index), prefix + node.id
            params = {
                name: LocatedValue(value, definition.get_position("nodes", index, "params", name))
                for name, value in node.params.items()
            } | values.get(node.id, {})
            sources = sources_by_node.get(node.id, {})
            with self._diagnostics.collect_errors():
                interface = self._library.get_interface(node, definition, position)
                for port in set(interface.inputs) - sources.keys():
                    self._diagnostics.add_error(
                        position,
                        f"The input '{port}' of '{node.id}' is not connected.",
                        "Add an edge to it, as with `seeknal-dagster flow connect`.",
                        code=DiagnosticCode.UNCONNECTED_INPUT,
                    )
                if node.ref:
                    self.flat.ports[f"{path}:{REF_PORT}"] = node.ref
                    self.flat.refs[f"{path}:{REF_PORT}"] = position
                elif node.component:
                    component = self._library.load_component(node.component)
                    label = _qualify_label(owner, node.label or component.flow.name or node.id)
                    self._expand_instance(
                        ComponentInstance(path, label, component), params, sources, position
                    )
                else:
                    template = self._library.load_node_template(node, definition, position)
                    label = _qualify_label(owner, node.label or template.label or node.id)
                    self._add_leaf(
                        Leaf(path, label, node, template, params, sources, owner, position)
                    )

    def _add_leaf(self, leaf: Leaf) -> None:
        if self.flat.leaves.setdefault(leaf.path, leaf) is not leaf:
            message = f"Two nodes have the instance path '{leaf.path}'."
            self._diagnostics.add_error(
                leaf.position,
                message,
                "Remove `::` from the node's id.",
                code=DiagnosticCode.DUPLICATE_ID,
            )
        for port in leaf.template.outputs:
            self.flat.ports[f"{leaf.path}:{port}"] = format_output_id(f"flow.{leaf.path}", port)

    def _expand_instance(
        self,
        instance: ComponentInstance,
        params: Mapping[str, LocatedValue],
        sources: Mapping[str, LocatedValue],
        position: Position,
    ) -> None:
        definition, path = instance.definition, instance.path
        self.flat.instances.append(instance)
        values: _ValuesByNode = {}
        for name, exposed in definition.flow.parameters.items():
            default_position = (
                position if exposed.default is None else definition.get_position("parameters", name)
            )
            setting = params.get(name, LocatedValue(exposed.default, default_position))
            for target in exposed.targets:
                values.setdefault(target.node, {})[target.param] = setting
        sources_by_node: _ValuesByNode = {}
        for name, port in definition.flow.inputs.items():
            sources_by_node.setdefault(port.node, {})[port.port] = sources.get(
                name, LocatedValue(None, position)
            )
        self.expand_definition(definition, instance, values, sources_by_node)
        for name, port in definition.flow.outputs.items():
            if output := self.flat.ports.get(f"{path}::{port.node}:{port.port}"):
                self.flat.ports[f"{path}:{name}"] = output


def _qualify_label(owner: ComponentInstance | None, label: str) -> str:
    return f"{owner.label} / {label}" if owner else label
