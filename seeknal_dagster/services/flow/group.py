"""Moves nodes of a flow into a new component."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from seeknal_dagster.common.errors import Diagnostic
from seeknal_dagster.editing.flows.grouping import group_nodes
from seeknal_dagster.editing.flows.transaction import (
    JsonObject,
    begin_transaction,
    get_component_file,
)
from seeknal_dagster.formats.loader import find_project_root


@dataclass(frozen=True)
class GroupResult:
    """The new component, and the errors that still prevent a run."""

    file: str
    node_count: int
    inputs: dict[str, str]
    outputs: dict[str, str]
    """This and `inputs` map each port of the component to the inner `NODE:PORT`."""
    errors: list[Diagnostic]


def group_flow_nodes(
    directory: Path,
    names: Sequence[str],
    component_id: str,
    label: str | None = None,
    owner: str | None = None,
) -> GroupResult:
    """Replace the nodes `names` of the component `owner`, or of `flow.json`, with one instance.

    Raises:
        ProjectError: If a node outside the flow reads an output whose id would change.
    """
    with begin_transaction(find_project_root(directory)) as transaction:
        component = group_nodes(transaction, owner, names, component_id, label)
        errors = transaction.commit()
    return GroupResult(
        file=get_component_file(component_id),
        node_count=len(component["nodes"]),
        inputs=_format_ports(component["inputs"]),
        outputs=_format_ports(component["outputs"]),
        errors=errors,
    )


def _format_ports(ports: JsonObject) -> dict[str, str]:
    return {name: f"{inner['node']}:{inner['port']}" for name, inner in ports.items()}
