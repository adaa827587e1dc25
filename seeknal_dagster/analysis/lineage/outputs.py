"""Traces the columns of one output, for every kind of task."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, Protocol

from seeknal_dagster.analysis.lineage import relations
from seeknal_dagster.analysis.lineage.cache import get_or_trace
from seeknal_dagster.analysis.lineage.relations import (
    UNTRACED,
    ColumnTrace,
    Relation,
    Wildcard,
    combine_origins,
)
from seeknal_dagster.analysis.lineage.schemas import Schema
from seeknal_dagster.common import secrets
from seeknal_dagster.graph.features import EVENT_TIME, Entity
from seeknal_dagster.graph.nodes import Output
from seeknal_dagster.graph.project import Project
from seeknal_dagster.graph.tasks import ProfileTask, TaskKind

LineageStatus = Literal["traced", "source", "opaque", "unknown", "no table"]
SchemaLookup = Callable[[str], Schema]
"""Takes the id of an input, or of an earlier output of the same node."""

_OPAQUE_RELATION = Relation(wildcards=(Wildcard(origins=frozenset({relations.OPAQUE})),))


@dataclass(frozen=True)
class Lineage:
    """The traced columns of one output."""

    status: LineageStatus
    relation: Relation
    reason: str = ""
    """Why the status is `unknown`."""

    def align_columns(self, names: list[str]) -> "Lineage":
        """Return this lineage for exactly the columns `names`, which the output actually has."""
        relation, traced = self.relation, self.relation.columns
        actual = {name.lower() for name in names}
        is_aligned = not relation.wildcards and len(traced) == len(names)
        columns = []
        for index, name in enumerate(names):
            # DuckDB may name an unaliased column differently after binding its types.
            is_renamed = is_aligned and traced[index][0].lower() not in actual
            trace = relation.find_column(name) or (traced[index][1] if is_renamed else UNTRACED)
            columns.append((name, trace))
        return replace(self, relation=Relation(tuple(columns)))


class RenderedQuery(NamedTuple):
    """SQL with every placeholder substituted."""

    sql: str
    refs: dict[str, str]
    """The output id for each table name that `sql` may use."""


class QueryRenderer(Protocol):
    """Renders the SQL of one node. The engine implements it."""

    def render_query(self, output: Output) -> RenderedQuery | None:
        """Return the SQL that computes `output`, or None if other code computes it."""


@dataclass(frozen=True)
class OutputTracer:
    """Traces the outputs of one node."""

    project: Project
    renderer: QueryRenderer
    get_schema: SchemaLookup
    entities: Mapping[str, Entity]
    """The entity of each feature group that the node reads, by ref."""
    cache_namespace: str
    """Separates the cache entries of callers that know different schemas."""

    def trace_output(self, output: Output) -> Lineage:
        """Trace `output`. Any error results in the status `unknown` instead of being raised."""
        try:
            return self._trace_task(output)
        except Exception as error:  # lineage is only metadata, so it must never fail a node
            reason = (
                "Its SQL nests too deeply." if isinstance(error, RecursionError) else str(error)
            )
            return Lineage("unknown", relations.UNTRACED_RELATION, secrets.mask_secrets(reason))

    def _trace_task(self, output: Output) -> Lineage:
        if not output.port.has_table:
            return Lineage("no table", Relation())
        task = output.node.task
        if task.as_source:
            return Lineage("source", relations.EXTERNAL_RELATION)
        if unsupported := task.as_unsupported:
            return Lineage("unknown", relations.UNTRACED_RELATION, unsupported.reason)
        if profile := task.as_profile:
            ref = output.node.inputs[0].ref
            return Lineage("traced", _trace_profile(profile, self.get_schema(ref).to_relation(ref)))
        if task.kind is TaskKind.ENTITY:
            return Lineage("traced", _trace_entity(self.entities, self.get_schema))
        if query := self.renderer.render_query(output):
            return Lineage("traced", self._trace_query(output, query))
        return Lineage("opaque", _OPAQUE_RELATION)

    def _trace_query(self, output: Output, query: RenderedQuery) -> Relation:
        sql, refs = query
        schemas = {ref: self.get_schema(ref) for ref in refs.values()}

        def parse_and_trace() -> Relation:
            from seeknal_dagster.analysis.lineage.sql.statements import trace_sql

            tables = {ref: schema.to_relation(ref) for ref, schema in schemas.items()}
            return trace_sql(sql, {name.lower(): tables[ref] for name, ref in refs.items()})

        columns = [
            (list(map(tuple, schema.columns)), schema.is_complete) for schema in schemas.values()
        ]
        entry_key = (self.cache_namespace, output.id)
        return get_or_trace(self.project, entry_key, (sql, refs, columns), parse_and_trace)


def _trace_profile(task: ProfileTask, table: Relation) -> Relation:
    selected = filter(None, map(table.find_column, task.columns))
    measured = combine_origins(selected if task.columns else [table.trace_row()])
    labels = (("column_name", ColumnTrace()), ("metric", ColumnTrace()))
    return Relation((*labels, ("value", measured), ("detail", measured)))


def _trace_entity(entities: Mapping[str, Entity], get_schema: SchemaLookup) -> Relation:
    """Trace keys and event times to every matching feature group, and each struct to its own."""
    shared: dict[str, list[ColumnTrace]] = {}
    structs = []
    for ref, entity in entities.items():
        table = get_schema(ref).to_relation(ref)
        names = {key.lower(): key for key in entity.join_keys} | {EVENT_TIME: entity.event_time}
        key_traces = {
            name: trace for name, column in names.items() if (trace := table.find_column(column))
        }
        if len(key_traces) == len(names) and (not shared or shared.keys() == names.keys()):
            for name, trace in key_traces.items():
                shared.setdefault(name, []).append(trace)
            features = table.exclude_columns([*names, entity.event_time]).trace_row()
            structs.append((ref.partition(".")[2], combine_origins([features])))
    return Relation(
        (*((name, relations.union_columns(*traces)) for name, traces in shared.items()), *structs)
    )
