"""Traces the current definitions of a whole project, whether or not it has run."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace

from seeknal_dagster.analysis.lineage.outputs import Lineage, OutputTracer, QueryRenderer
from seeknal_dagster.analysis.lineage.relations import ColumnTrace, Relation, find_in_wildcards
from seeknal_dagster.analysis.lineage.schemas import Schema
from seeknal_dagster.graph.nodes import Node, Output
from seeknal_dagster.graph.project import Project
from seeknal_dagster.storage.tables import Column


class ProjectLineage:
    """The lineage of every output of `project`, in `outputs` by id. No store is opened.

    Args:
        project: The project to trace.
        create_renderer: Returns the renderer for a node's SQL.
        observed: The schemas of stored tables and source files, by output id. With None, only
            declared schemas are used.
    """

    def __init__(
        self,
        project: Project,
        create_renderer: Callable[[Node], QueryRenderer],
        observed: Mapping[str, Schema] | None = None,
    ) -> None:
        self.project = project
        self._cache_namespace = "declared" if observed is None else "observed"
        self._schemas = dict(observed or {})
        self.outputs: dict[str, Lineage] = {}
        for node in self.project.graph:
            self._trace_node(node, create_renderer(node))
        self._add_referenced_columns()

    def get_schema(self, ref: str) -> Schema:
        """Return the known columns of the output or asset `ref`."""
        return self._schemas.get(ref, Schema())

    def _trace_node(self, node: Node, renderer: QueryRenderer) -> None:
        outputs = self.project.graph.outputs
        for edge in node.self_inputs:
            columns = tuple(Column(*pair) for pair in node.contract.items())
            self._schemas[edge.ref] = Schema(columns, is_complete=True)
        entities = {
            edge.ref: entity
            for edge in node.inputs
            if not edge.is_asset and (entity := outputs[edge.ref].node.task.feature_entity)
        }
        tracer = OutputTracer(
            self.project, renderer, self.get_schema, entities, self._cache_namespace
        )
        for output in node.outputs:
            self._record_output(output, tracer.trace_output(output))

    def _record_output(self, output: Output, lineage: Lineage) -> None:
        """Store `lineage`, resolving its wildcards from the declared or else observed schema."""
        declared = tuple(Column(*pair) for pair in output.port.column_types.items())
        observed = Schema(declared, is_complete=True) if declared else self.get_schema(output.id)
        relation = lineage.relation
        if declared:
            lineage = lineage.align_columns(observed.names)
        elif relation.wildcards:
            names = [name for name in observed.names if relation.find_column(name)]
            matches_last_run = {name.lower() for name in names} >= relation.columns_by_name.keys()
            if observed.is_complete and matches_last_run:
                lineage = lineage.align_columns(names)
            else:
                lineage = _add_wildcard_columns(lineage, [*names, *output.port.column_descriptions])
        types = {name.lower(): data_type for name, data_type in observed.columns}
        columns = (
            Column(name, types.get(name.lower(), "")) for name, _ in lineage.relation.columns
        )
        self._schemas[output.id] = Schema(
            tuple(columns), is_complete=not lineage.relation.wildcards
        )
        self.outputs[output.id] = lineage

    def _add_referenced_columns(self) -> None:
        """Add the columns that downstream queries reference, which proves that they exist."""
        referenced: dict[str, list[str]] = {}
        for output in reversed(self.outputs):
            lineage = self.outputs[output] = _add_wildcard_columns(
                self.outputs[output], referenced.get(output, [])
            )
            for _, trace in lineage.relation.columns:
                for origin in trace.source_columns:
                    referenced.setdefault(origin.output, []).append(origin.column)


def _add_wildcard_columns(lineage: Lineage, names: Iterable[str]) -> Lineage:
    relation = lineage.relation

    def iter_added_columns() -> Iterator[tuple[str, ColumnTrace]]:
        for key, name in {name.lower(): name for name in names}.items():
            if key not in relation.columns_by_name and (
                trace := find_in_wildcards(relation.wildcards, name)
            ):
                yield name, trace

    return replace(
        lineage, relation=Relation((*relation.columns, *iter_added_columns()), relation.wildcards)
    )
