"""Converts flow.json to graph nodes, one per leaf of the flattened flow."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import PurePosixPath

from seeknal_dagster.common.errors import DiagnosticCode, DiagnosticCollector, find_closest_match
from seeknal_dagster.formats.duckpad.definitions import Documentation
from seeknal_dagster.formats.duckpad.documentation import FlowDocumentation, merge_documentation
from seeknal_dagster.formats.duckpad.flatten import FlatFlow, Leaf, flatten_flow
from seeknal_dagster.formats.duckpad.library import FlowLibrary
from seeknal_dagster.formats.duckpad.structure_validation import validate_structure
from seeknal_dagster.formats.duckpad.template_node import apply_template, get_overwritten_file
from seeknal_dagster.formats.duckpad.unsupported_features import report_unsupported_features
from seeknal_dagster.formats.load_context import LoadContext
from seeknal_dagster.graph.names import format_output_id, sanitize_name
from seeknal_dagster.graph.nodes import Input, Node
from seeknal_dagster.graph.tasks import TemplateTask


def read_flow(load_context: LoadContext) -> list[Node]:
    """Return the nodes of the project's flow, or none if its components cannot be expanded."""
    library, diagnostics = FlowLibrary(load_context.files), load_context.diagnostics
    documentation = Documentation()
    with diagnostics.collect_errors():
        documentation = library.load_documentation()
    diagnostic_count = len(diagnostics.diagnostics)
    can_expand = validate_structure(library, diagnostics)
    if len(diagnostics.diagnostics) > diagnostic_count:
        load_context.invalid_node_ids.add("flow.*")
    if not can_expand:
        return []
    flat = flatten_flow(library, diagnostics)
    definitions = [
        library.load_flow(),
        *dict.fromkeys(instance.definition for instance in flat.instances),
    ]
    report_unsupported_features(load_context.files, definitions, diagnostics)
    flow_documentation, groups = merge_documentation(documentation, flat), _assign_groups(flat)
    nodes = [
        _build_leaf_node(leaf, flat, flow_documentation, groups, load_context)
        for leaf in flat.leaves.values()
    ]
    _check_destinations(nodes, diagnostics)
    load_context.required_refs += [
        Input(flat.ports[key], None, position) for key, position in flat.refs.items()
    ]
    return nodes


def _build_leaf_node(
    leaf: Leaf,
    flat: FlatFlow,
    flow_documentation: FlowDocumentation,
    groups: dict[str, str],
    load_context: LoadContext,
) -> Node:
    template = leaf.template
    inputs = [
        Input(flat.ports[source.value], port, flat.refs.get(source.value, source.position))
        for port in template.inputs
        if (source := leaf.sources.get(port)) and source.value in flat.ports
    ]
    for name in leaf.params.keys() - template.parameters.keys():
        if match := find_closest_match(
            name, template.parameters.keys() - leaf.params.keys(), cutoff=0.75
        ):
            message = f"{template.file} has no parameter '{name}', so this value is ignored."
            load_context.diagnostics.add_warning(
                leaf.params[name].position,
                message,
                f"Did you mean '{match}'?",
                code=DiagnosticCode.UNKNOWN_KEY,
            )
    texts = [flow_documentation.nodes.get(leaf.path) or template.description]
    if leaf.instance:
        texts.append(
            flow_documentation.nodes.get(leaf.instance.path)
            or leaf.instance.definition.flow.description
        )
    node = Node(
        kind="flow",
        name=leaf.path,
        position=leaf.position,
        task=TemplateTask(template=template, values={}, ports={}),
        inputs=tuple(inputs),
        label=leaf.label,
        description="\n\n".join(filter(None, texts)) or None,
        group=groups[leaf.instance.path] if leaf.instance else None,
    )
    node = apply_template(node, template, leaf.params, load_context)
    ports = tuple(
        replace(
            port,
            description=flow_documentation.outputs.get(format_output_id(node.id, port.name)),
            column_descriptions=flow_documentation.columns.get(
                format_output_id(node.id, port.name), {}
            ),
        )
        for port in node.ports
    )
    return replace(node, ports=ports)


def _assign_groups(flat: FlatFlow) -> dict[str, str]:
    """Return each instance's asset group: its label, plus its path if labels collide."""
    labels = {instance.path: instance.label.replace(" / ", "/") for instance in flat.instances}
    counts = Counter(map(sanitize_name, labels.values()))
    return {
        path: label if counts[sanitize_name(label)] == 1 else f"{label} {path}"
        for path, label in labels.items()
    }


def _check_destinations(nodes: Sequence[Node], diagnostics: DiagnosticCollector) -> None:
    writers: dict[tuple[str, PurePosixPath], Node] = {}
    for node in nodes:
        if destination := get_overwritten_file(node):
            connection, path = destination
            if (other := writers.setdefault((connection, PurePosixPath(path)), node)) is not node:
                message = f"{node.id} and {other.id} would overwrite each other's {path}."
                diagnostics.add_error(
                    node.position,
                    message,
                    "Use a different destination for each export.",
                    code=DiagnosticCode.CONFLICTING_DESTINATION,
                )
