"""`kind: feature_group` and `@feature_group`."""

from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any, ClassVar

from pydantic import BeforeValidator, Field

from seeknal_dagster.common.errors import DiagnosticCode, ProjectError
from seeknal_dagster.formats.config.columns import parse_column_descriptions
from seeknal_dagster.formats.config.data_tests import ColumnList
from seeknal_dagster.formats.config.field_types import CaseInsensitive, Text
from seeknal_dagster.formats.config.models import ConfigModel
from seeknal_dagster.formats.config.node import NodeConfig
from seeknal_dagster.formats.config.sql_validation import validate_sql
from seeknal_dagster.formats.config.validation import read_config
from seeknal_dagster.formats.load_context import LoadContext
from seeknal_dagster.formats.syntax.documents import Document, get_ignoring_case
from seeknal_dagster.graph.feature_tasks import PythonFeatureGroup, SqlFeatureGroup
from seeknal_dagster.graph.features import EVENT_TIME, Entity
from seeknal_dagster.graph.nodes import Input, Node, Port
from seeknal_dagster.graph.tasks import Task

if TYPE_CHECKING:
    from seeknal_dagster.formats.decorated.call import DecoratorCall


class EntityConfig(ConfigModel):
    """The `entity` block."""

    forbids_extra_keys: ClassVar[bool] = False
    name: Annotated[Text, Field(min_length=1)]
    join_keys: ColumnList | None = Field(None, description="By default, <name>_id")


EntityOrName = Annotated[
    EntityConfig,
    BeforeValidator(
        lambda value: {"name": value} if isinstance(value, str) else value,
        json_schema_input_type=EntityConfig | str,
    ),
]


class DecoratedFeatureGroupConfig(NodeConfig):
    """The arguments of `@feature_group`, which the YAML kind also has."""

    entity: EntityOrName | None = None
    features: Any = Field(None, description="Documentation: every column is kept")

    def to_entity(self) -> Entity | None:
        """Return the entity with its defaults applied, or None if there is none."""
        if self.entity is None:
            return None
        keys = self.entity.join_keys or [f"{self.entity.name}_id"]
        event_time = get_ignoring_case(self.materialization, "event_time_col") or EVENT_TIME
        return Entity(self.entity.name, tuple(keys), str(event_time))

    def assemble_group_node(
        self, document: Document, load_context: LoadContext, task: Task, inputs: tuple[Input, ...]
    ) -> Node:
        """Return the node, with `features` as its column descriptions."""
        port = Port(column_descriptions=parse_column_descriptions(self.features))
        return self.assemble_node(document, load_context, task, inputs=inputs, ports=(port,))


class FeatureGroupConfig(DecoratedFeatureGroupConfig):
    """The keys of a YAML feature group."""

    entity: EntityOrName
    transform: str | None = Field(None, description="DuckDB SQL. The first input is `source`.")
    engine: Annotated[str, CaseInsensitive] = "duckdb"

    def build_node(self, document: Document, load_context: LoadContext) -> Node:
        """Return a node that runs `transform`, or that copies its first input."""
        edges = self.get_edges(document)
        if not (edges or self.transform):
            hint = "Add `inputs: [{ref: transform.totals}]`."
            raise ProjectError.at_position(
                document.get_position(),
                "The feature group has no input.",
                hint,
                code=DiagnosticCode.MISSING_INPUT,
            )
        if self.engine != "duckdb":
            load_context.diagnostics.add_warning(
                document.get_position("engine"),
                f"`engine: {self.engine}` is ignored: DuckDB computes every feature group.",
                "Remove the key, and write any `transform` in DuckDB's dialect.",
                code=DiagnosticCode.IGNORED_SETTING,
            )
        task = SqlFeatureGroup(
            sql=self.transform or "FROM input_0",
            position=document.get_position("transform", ""),
            entity=self.to_entity(),
        )
        node = self.assemble_group_node(
            document, load_context, task, _alias_first_input(edges, task.sql)
        )
        validate_sql(node, task, load_context)
        if self._has_drafted_tests():
            return replace(node, checks=tuple(replace(c, blocking=False) for c in node.checks))
        return node

    def _has_drafted_tests(self) -> bool:
        """Return whether `tests` is the default that Seeknal's drafts contain.

        Seeknal never runs these tests, and a group with history cannot pass them.
        """
        match self.tests:
            case [{"not_null": keys}, {"unique": _}] if get_ignoring_case(
                self.materialization, "offline"
            ):
                return bool(self.tests == [{"not_null": keys}, {"unique": keys}])
        return False


def _alias_first_input(edges: tuple[Input, ...], sql: str) -> tuple[Input, ...]:
    """Alias the first input as `source`, or as `source_table` as in Seeknal's drafts."""
    name = "source_table" if "source_table" in sql else "source"
    if not edges or any(edge.alias == name for edge in edges):
        return edges
    aliased = replace(edges[0], alias=name)
    return (*edges, aliased) if edges[0].alias else (aliased, *edges[1:])


def read_decorator(call: "DecoratorCall", load_context: LoadContext) -> Node:
    """Return the node that a `@feature_group` call declares."""
    positional = ("name", "entity", "features", "inputs", "materialization", "tags")
    document = call.build_document(DecoratedFeatureGroupConfig, positional)
    config = read_config(DecoratedFeatureGroupConfig, document, load_context.diagnostics)
    python_task, inputs = call.build_task_and_inputs(config.get_edges(document))
    task = PythonFeatureGroup(
        script=python_task.script, function=python_task.function, entity=config.to_entity()
    )
    return config.assemble_group_node(document, load_context, task, inputs)
