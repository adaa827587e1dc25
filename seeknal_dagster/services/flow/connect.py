"""Connects two nodes of a flow."""

from dataclasses import dataclass
from pathlib import Path

from seeknal_dagster.common.errors import Diagnostic
from seeknal_dagster.editing.flows.nodes import Connection, connect_nodes
from seeknal_dagster.editing.flows.transaction import begin_transaction
from seeknal_dagster.formats.loader import find_project_root


@dataclass(frozen=True)
class ConnectResult:
    """The edge, and the errors that still prevent a run."""

    connection: Connection
    errors: list[Diagnostic]


def connect_flow_nodes(
    directory: Path, source: str, target: str, owner: str | None = None
) -> ConnectResult:
    """Connect `source` to `target` in the component `owner`, or else in `flow.json`.

    Each is `NODE:PORT`, or `NODE` if it has one port. `source` may also be the id of an output
    outside the flow. An existing edge into `target` is replaced.
    """
    with begin_transaction(find_project_root(directory)) as transaction:
        connection = connect_nodes(transaction, owner, source, target)
        return ConnectResult(connection, transaction.commit())
