"""Adds a node to a flow."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from seeknal_dagster.common.errors import Diagnostic, UsageError
from seeknal_dagster.editing.flows.nodes import Connection, add_node, connect_nodes
from seeknal_dagster.editing.flows.transaction import begin_transaction
from seeknal_dagster.formats.loader import find_project_root


@dataclass(frozen=True, kw_only=True)
class NewFlowNode:
    """A node to add. Without `template`, `component` or `ref`, it runs its own SQL file."""

    id: str
    template: str | None = None
    component: str | None = None
    ref: str | None = None
    label: str | None = None
    params: Mapping[str, str] = field(default_factory=dict)
    """Unparsed values. The declared type of each parameter decides how its value is parsed."""
    inputs: Sequence[tuple[str, str]] = ()
    """Pairs of an input port, which may be empty if the node has only one, and its source."""


@dataclass(frozen=True)
class AddResult:
    """The edges of the new node, and the errors that still prevent a run."""

    connections: list[Connection]
    errors: list[Diagnostic]


def add_flow_node(directory: Path, node: NewFlowNode, owner: str | None = None) -> AddResult:
    """Add `node` to the component `owner`, or else to `flow.json`, and connect its inputs."""
    implementations = {"template": node.template, "component": node.component, "ref": node.ref}
    if sum(map(bool, implementations.values())) > 1:
        raise UsageError("Give only one of --template, --component and --ref.")
    keys = {key: value for key, value in (implementations | {"label": node.label}).items() if value}
    with begin_transaction(find_project_root(directory)) as transaction:
        add_node(transaction, owner, {"id": node.id, **keys}, node.params)
        connections = [
            connect_nodes(transaction, owner, source, f"{node.id}:{port}".rstrip(":"))
            for port, source in node.inputs
        ]
        return AddResult(connections, transaction.commit())
