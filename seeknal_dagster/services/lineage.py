"""Traces the tables and columns of a project, or of one node."""

from dataclasses import dataclass

from seeknal_dagster.analysis.lineage.chart import ChartColumn, ChartTable, build_chart
from seeknal_dagster.engine.lineage.observed import trace_observed_lineage
from seeknal_dagster.formats.duckpad.library import FlowLibrary
from seeknal_dagster.formats.files import DiskFiles
from seeknal_dagster.graph.graph import Graph
from seeknal_dagster.graph.project import Project
from seeknal_dagster.graph.selection import Selection
from seeknal_dagster.services.selection import select_node_ids


@dataclass(frozen=True)
class LineageResult:
    """The linked tables to display."""

    tables: list[ChartTable]
    """In topological order."""
    focus: list[ChartTable | ChartColumn]
    """The outputs of the requested node, or the requested column. Empty for a whole project."""
    description: str
    """The project description in `documentation.json`."""


def trace_lineage(
    project: Project,
    node: str | None = None,
    column: str | None = None,
    *,
    tags: tuple[str, ...] = (),
    select: tuple[str, ...] = (),
    exclude_tags: tuple[str, ...] = (),
) -> LineageResult:
    """Trace `project` without executing user code or connecting to a database.

    Args:
        project: The project to trace.
        node: A node or output. Only it, its ancestors and its descendants are returned.
        column: A column of `node` to focus on.
        tags: Return only the nodes with these tags, and their ancestors.
        select: Return only the nodes that these selections, or `tags`, match.
        exclude_tags: Omit the nodes with these tags.

    Raises:
        UsageError: If `node`, `column` or a tag is unknown.
    """
    graph = project.graph
    selected_ids = frozenset(select_node_ids(project, select)) if select else None
    selection = Selection(tags=tags, node_ids=selected_ids, exclude_tags=exclude_tags)
    node_ids = selection.resolve_node_ids(graph)
    output_ids = _resolve_outputs(graph, node, requires_one=column is not None) if node else []
    if output_ids:
        focus_ids = {graph.outputs[output_ids[0]].node.id}
        node_ids = focus_ids | node_ids & (
            graph.get_ancestors(focus_ids) | graph.get_descendants(focus_ids)
        )
    tables = build_chart(trace_observed_lineage(project), node_ids)
    focus: list[ChartTable | ChartColumn] = [
        tables[output_id] if column is None else tables[output_id].get_column(column)
        for output_id in output_ids
    ]
    has_flow = (project.root / "flow.json").exists()
    description = (
        FlowLibrary(DiskFiles(project.root)).load_documentation().project if has_flow else ""
    )
    return LineageResult(list(tables.values()), focus, description)


def _resolve_outputs(graph: Graph, name: str, requires_one: bool) -> list[str]:
    node = graph.find_node(name)
    if name in (node.id, node.name) and not requires_one:
        return [output.id for output in node.outputs]
    return [graph.find_output(name).id]
