"""Merges the documentation of a flow and its components for each leaf and output."""

from dataclasses import dataclass, field

from seeknal_dagster.formats.duckpad.definitions import Documentation
from seeknal_dagster.formats.duckpad.flatten import FlatFlow


@dataclass
class FlowDocumentation:
    """The descriptions of the nodes, outputs and columns of a flattened flow."""

    nodes: dict[str, str] = field(default_factory=dict)
    """Indexed by instance path."""
    outputs: dict[str, str] = field(default_factory=dict)
    columns: dict[str, dict[str, str]] = field(default_factory=dict)
    """This and `outputs` are indexed by output id."""


def merge_documentation(project: Documentation, flat: FlatFlow) -> FlowDocumentation:
    """Merge the documentation.

    `project` overrides a component, and an outer component overrides an inner one.
    """
    merged = FlowDocumentation()
    layers = [("", project)] + [
        (f"{instance.path}::", documentation)
        for instance in flat.instances
        if (documentation := instance.definition.flow.documentation)
    ]
    for prefix, layer in layers:
        for path, text in layer.nodes.items():
            merged.nodes.setdefault(prefix + path, text)
        # A leaf's own port takes precedence over a boundary port that exposes it.
        for key in sorted(
            {*layer.datasets, *layer.columns}, key=lambda key: (-key.count(":"), key)
        ):
            if output := flat.ports.get(prefix + key):
                if key in layer.datasets:
                    merged.outputs.setdefault(output, layer.datasets[key])
                merged.columns[output] = layer.columns.get(key, {}) | merged.columns.get(output, {})
    return merged
