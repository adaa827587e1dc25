"""The sources of a node's input tables."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

from seeknal_dagster.engine.context.request import NodeRequest
from seeknal_dagster.engine.context.resolved_inputs import Slicing
from seeknal_dagster.graph.nodes import Input
from seeknal_dagster.storage.tables import Column, Table
from seeknal_dagster.storage.unions import select_columns


class InputProvider(Protocol):
    """Supplies the tables of one node's inputs."""

    def has_table(self, edge: Input) -> bool:
        """Return whether `edge` has a table, without reading it."""

    def read_table(self, edge: Input) -> Table | None:
        """Return the table of `edge`, not yet sliced to the node's partition."""


@dataclass(frozen=True)
class StoredInputProvider:
    """Reads the commits that the request resolves its inputs to."""

    request: NodeRequest

    def has_table(self, edge: Input) -> bool:
        """Return whether a resolved commit has the table of `edge`."""
        upstream = self.request.resolve_input(edge)
        is_stored = any(upstream.table in commit.tables for _, commit in upstream.commits)
        return is_stored or edge in self.request.node.self_inputs

    def read_table(self, edge: Input) -> Table | None:
        """Return the stored rows. Raises PartGoneError if another run has replaced them."""
        upstream = self.request.resolve_input(edge)
        node, warehouse = self.request.node, self.request.warehouse
        if upstream.slicing is Slicing.SHARED:
            # Combining parts of different types writes new files, which would be sliced again.
            key = tuple(part.name for _, c in upstream.commits for part in c.all_parts), edge.ref
            tables = warehouse.get_or_create(_create_table_cache)
            if key not in tables:
                tables[key] = warehouse.read_commits(
                    upstream.store, upstream.table, upstream.commits
                )
            return tables[key]
        if upstream.slicing is not Slicing.EMPTY:
            return warehouse.read_commits(upstream.store, upstream.table, upstream.commits)
        columns = [Column(*pair) for pair in node.contract.items()]
        if upstream.commits:
            columns = list(upstream.commits[0][1].tables[upstream.table].columns)
        return warehouse.write_table(select_columns("range(0)", (), columns))


def _create_table_cache(_: object) -> dict[object, Table | None]:
    return {}


@dataclass(frozen=True)
class TableInputProvider:
    """Supplies the caller's tables, by ref, and reads no store."""

    tables: Mapping[str, Table]

    def has_table(self, edge: Input) -> bool:
        """Return whether `tables` has the ref of `edge`."""
        return edge.ref in self.tables

    def read_table(self, edge: Input) -> Table | None:
        """Return the table for the ref of `edge`."""
        return self.tables.get(edge.ref)
