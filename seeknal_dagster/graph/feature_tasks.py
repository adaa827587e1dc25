"""The tasks of feature groups, entities and aggregations."""

from dataclasses import dataclass
from typing import ClassVar

from seeknal_dagster.common.hashing import Record
from seeknal_dagster.graph.features import AggregatePart, Entity
from seeknal_dagster.graph.tasks import PythonTask, SqlTask, Task, TaskKind


@dataclass(frozen=True, kw_only=True)
class SqlFeatureGroup(SqlTask):
    """A feature group that is defined in SQL."""

    is_feature_group: ClassVar[bool] = True
    entity: Entity | None

    def to_record(self) -> Record:
        return Record(
            "SqlFeatureGroup",
            sql=self.sql,
            has_placeholders=self.has_placeholders,
            entity=self.entity,
        )

    @property
    def feature_entity(self) -> Entity | None:
        return self.entity


@dataclass(frozen=True, kw_only=True)
class PythonFeatureGroup(PythonTask):
    """A feature group that is defined by a decorated function."""

    is_feature_group: ClassVar[bool] = True
    entity: Entity | None

    def to_record(self) -> Record:
        return Record(
            "PythonFeatureGroup", script=self.script, function=self.function, entity=self.entity
        )

    @property
    def feature_entity(self) -> Entity | None:
        return self.entity


FeatureGroup = SqlFeatureGroup | PythonFeatureGroup


@dataclass(frozen=True, kw_only=True)
class EntityTask(Task):
    """Joins the node's inputs, which are the feature groups of one entity."""

    kind: ClassVar[TaskKind] = TaskKind.ENTITY

    def to_record(self) -> Record:
        return Record("EntityTask")

    @property
    def asset_kinds(self) -> tuple[str, ...]:
        return ("sql",)


@dataclass(frozen=True, kw_only=True)
class SqlAggregation(SqlTask):
    """An aggregation of the node's input. `sql` is generated from its settings."""

    kind: ClassVar[TaskKind] = TaskKind.AGGREGATION
    parts: tuple[AggregatePart, ...]

    def to_record(self) -> Record:
        return Record("SqlAggregation", sql=self.sql, has_placeholders=self.has_placeholders)


@dataclass(frozen=True, kw_only=True)
class PythonAggregation(PythonTask):
    """An aggregation of the result of a decorated function."""

    kind: ClassVar[TaskKind] = TaskKind.PYTHON_AGGREGATION
    sql: str
    """Reads the function's result as `input_0`."""
    parts: tuple[AggregatePart, ...]

    def to_record(self) -> Record:
        return Record("PythonAggregation", script=self.script, function=self.function, sql=self.sql)
