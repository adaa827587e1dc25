"""Lineage as a graph of tables and columns, linked in both directions for display."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field

from seeknal_dagster.analysis.lineage.project import ProjectLineage
from seeknal_dagster.analysis.lineage.relations import UNKNOWN
from seeknal_dagster.common.errors import UsageError, suggest_name
from seeknal_dagster.graph.nodes import Output

_GENERATED_ID = re.compile(r"node_[0-9a-f]{8}")
_NOTES = {
    "opaque": "Code computes it, so its columns are not traced.",
    "source": "It is read from outside the project.",
    "asset": "It is a hand-written Dagster asset.",
}


@dataclass(eq=False)
class ChartColumn:
    """A column, with the columns that it is computed from and those computed from it."""

    table: "ChartTable"
    name: str
    type: str = ""
    description: str = ""
    is_copy: bool = False
    annotations: list[str] = field(default_factory=list)
    parents: list["ChartColumn"] = field(default_factory=list)
    children: list["ChartColumn"] = field(default_factory=list)


@dataclass(eq=False)
class ChartTable:
    """An output or a hand-written asset, with its columns and adjacent tables."""

    id: str
    kind: str
    status: str
    note: str = ""
    label: str = ""
    """Set only if an editor generated the id, which is then meaningless."""
    description: str = ""
    position: str = ""
    has_unknown_columns: bool = False
    """Whether a run may produce more columns than `columns` has."""
    has_untraced_inputs: bool = False
    """Whether it may use input columns that are not linked to its own."""
    columns: dict[str, ChartColumn] = field(default_factory=dict)
    """Keyed by lowercase name."""
    parents: list["ChartTable"] = field(default_factory=list)
    children: list["ChartTable"] = field(default_factory=list)

    def get_column(self, name: str) -> ChartColumn:
        """Return the column `name`, ignoring case, or raise UsageError."""
        if match := self.columns.get(name.lower()):
            return match
        names = [column.name for column in self.columns.values()]
        if self.has_unknown_columns:
            hint = suggest_name(name, names, "Run the node, so that all its columns are known.")
            raise UsageError(f"No column '{name}' of {self.id} is known. {hint}")
        raise UsageError(f"{self.id} has no column '{name}'. {suggest_name(name, names)}")


def build_chart(lineage: ProjectLineage, node_ids: Collection[str]) -> dict[str, ChartTable]:
    """Return the tables of the nodes in `node_ids`, by id and in topological order."""
    tables: dict[str, ChartTable] = {}
    for node in (node for node in lineage.project.graph if node.id in node_ids):
        for edge in node.edges:
            if edge.is_asset and edge.ref not in tables:
                tables[edge.ref] = _create_asset_table(edge.ref, lineage)
        for output in node.outputs:
            table = tables[output.id] = _create_output_table(output, lineage, tables)
            refs = [edge.ref for edge in node.upstream_edges]
            refs += [node.get_output(port).id for port in output.port.reads_ports]
            table.parents = [tables[ref] for ref in dict.fromkeys(refs) if ref in tables]
            for parent in table.parents:
                parent.children.append(table)
    return tables


def _create_asset_table(ref: str, lineage: ProjectLineage) -> ChartTable:
    schema = lineage.get_schema(ref)
    table = ChartTable(
        ref, "asset", "asset", _NOTES["asset"], has_unknown_columns=not schema.is_complete
    )
    table.columns = {
        name.lower(): ChartColumn(table, name, data_type) for name, data_type in schema.columns
    }
    return table


def _create_output_table(
    output: Output, lineage: ProjectLineage, tables: dict[str, ChartTable]
) -> ChartTable:
    node, traced = output.node, lineage.outputs[output.id]
    relation = traced.relation
    table = ChartTable(
        id=output.id,
        kind=node.kind,
        status=traced.status,
        note=traced.reason or _NOTES.get(traced.status, ""),
        label=(node.label or "") if _GENERATED_ID.search(node.id) else "",
        description=output.port.description or node.description or node.label or "",
        position=str(node.position),
        has_unknown_columns=bool(relation.wildcards),
        has_untraced_inputs=traced.status != "traced" or UNKNOWN in relation.trace_row().origins,
    )
    types = dict(lineage.get_schema(output.id).columns)
    descriptions = {name.lower(): text for name, text in output.port.column_descriptions.items()}
    for name, trace in relation.columns:
        column = table.columns[name.lower()] = ChartColumn(
            table, name, types.get(name, ""), descriptions.get(name.lower(), ""), trace.is_copy
        )
        column.annotations = trace.annotations
        for origin in trace.source_columns:
            if source := tables.get(origin.output):
                new_column = ChartColumn(source, origin.column)
                parent = source.columns.setdefault(origin.column.lower(), new_column)
                if parent.children[-1:] != [column]:  # the name may occur in two letter cases
                    column.parents.append(parent)
                    parent.children.append(column)
            else:
                column.annotations.append(f"{origin.output}.{origin.column}, which is hidden")
    return table
