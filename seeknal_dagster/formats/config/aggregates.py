"""The keys and the SQL generation that both aggregation kinds share."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from typing import Annotated, Any, ClassVar, NamedTuple

from pydantic import BeforeValidator, Field

from seeknal_dagster.common.errors import DiagnosticCode, Position, ProjectError
from seeknal_dagster.formats.config.field_types import Text
from seeknal_dagster.formats.config.inputs import normalize_ref
from seeknal_dagster.formats.config.models import ConfigModel
from seeknal_dagster.formats.config.node import NodeConfig
from seeknal_dagster.formats.load_context import LoadContext
from seeknal_dagster.formats.syntax.documents import Document
from seeknal_dagster.graph.feature_tasks import SqlAggregation
from seeknal_dagster.graph.features import AggregatePart
from seeknal_dagster.graph.nodes import Input, Node
from seeknal_dagster.sql.text import quote_identifier

DAYS_COLUMN = "_days_between"
"""The generated column with the days from a row's feature date to the application date."""

_FUNCTION_ALIASES = {"mean": "avg", "std": "stddev"}
_NULL_IGNORING_FUNCTIONS = ("sum", "avg", "min", "max", "count", "stddev", "median")


def _split_words(value: Any) -> Any:
    """Split a list, a single word, or comma-separated words into a list of lowercase words."""
    items = value if isinstance(value, list) else [value]
    if not all(isinstance(item, str) for item in items):
        return value
    return [word.strip().lower() for item in items for word in item.split(",")]


CommaSeparated = BeforeValidator(_split_words)
FunctionList = Annotated[list[Annotated[str, Field(pattern=r"^[a-z_]\w*$")]], CommaSeparated]


class FeaturePartConfig(ConfigModel):
    """A block under `features`."""

    forbids_extra_keys: ClassVar[bool] = False


class Feature(NamedTuple):
    """The output columns that one entry of `features` computes from one input column."""

    position: Position
    source: str
    """The input column."""
    columns: Sequence[tuple[str, str]]
    """The name and SQL expression of each output column."""


class BaseAggregationConfig(NodeConfig):
    """The keys that both aggregation kinds have."""

    id_col: Text
    feature_date_col: Text = Field(description="The column with each row's event date")
    application_date_col: Text | None = Field(None, description="The day that windows end on")

    def get_group_columns(self) -> dict[tuple[str | int, ...], str]:
        """Return the columns to group by, indexed by the key path that names each."""
        return {("id_col",): self.id_col}

    @abstractmethod
    def list_features(self, document: Document) -> Iterator[Feature]:
        """Yield the features in output order."""

    def compile_sql(self, document: Document) -> tuple[str, tuple[AggregatePart, ...]]:
        """Return the query over `input_0`, and the partial queries that locate an error in it."""
        features = list(self.list_features(document))
        columns = [column for feature in features for column in feature.columns]
        group_columns = self.get_group_columns()
        date_columns = {("feature_date_col",): self.feature_date_col}
        if self.application_date_col:
            date_columns["application_date_col",] = self.application_date_col
        parts = [
            AggregatePart(document.get_position(*path), name, "SELECT NULL")
            for path, name in group_columns.items()
        ]
        if any(DAYS_COLUMN in sql for _, sql in columns):
            parts += [
                AggregatePart(
                    document.get_position(*path),
                    name,
                    f"SELECT max({_cast_to_date(name)}) FROM input_0",
                )
                for path, name in date_columns.items()
            ]
        parts += [
            AggregatePart(position, name, self._build_select([], feature_columns))
            for position, name, feature_columns in features
            if feature_columns
        ]
        keys = list(map(quote_identifier, dict.fromkeys(group_columns.values())))
        key_list = ", ".join(keys)
        return (
            f"{self._build_select(keys, columns)}\nGROUP BY {key_list}\nORDER BY {key_list}",
            tuple(parts),
        )

    def _build_select(self, keys: Sequence[str], columns: Sequence[tuple[str, str]]) -> str:
        event_date = _cast_to_date(self.feature_date_col)
        application_date = f"(SELECT max({event_date}) FROM input_0)"
        if self.application_date_col:
            application_date = _cast_to_date(self.application_date_col)
        select_list = ",\n".join(
            [*keys, *(f"{sql} AS {quote_identifier(name)}" for name, sql in columns)]
        )
        relation = "input_0"
        if DAYS_COLUMN in select_list:
            days = f"date_diff('day', {event_date}, {application_date})"
            relation = f"(SELECT *,\n{days} AS {DAYS_COLUMN}\nFROM input_0)"
        return f"SELECT {select_list}\nFROM {relation}"

    def build_sql_node(
        self, document: Document, load_context: LoadContext, source: str | None
    ) -> Node:
        """Return the node that aggregates `source`, or its first input if `source` is None.

        Raises:
            ProjectError: If the node has neither.
        """
        edges = self.get_edges(document)
        if source:
            source_edge = Input(normalize_ref(source), None, document.get_position("source"))
            edges = (source_edge, *(edge for edge in edges if edge.ref != source_edge.ref))
        if not edges:
            hint = "Name the table to aggregate, as in `source: transform.payments`."
            raise ProjectError.at_position(
                document.get_position(),
                "`source` is missing.",
                hint,
                code=DiagnosticCode.MISSING_INPUT,
            )
        sql, parts = self.compile_sql(document)
        task = SqlAggregation(sql=sql, parts=parts, has_placeholders=False)
        return self.assemble_node(document, load_context, task, inputs=edges)


def _cast_to_date(column: str) -> str:
    return f"{quote_identifier(column)}::DATE"


def normalize_function_name(name: str) -> str:
    """Return DuckDB's name for the aggregate function `name`."""
    return _FUNCTION_ALIASES.get(name, name)


def build_aggregate(function: str, column: str, condition: str | None = None) -> str:
    """Return SQL that applies `function` to `column` over the rows that satisfy `condition`."""
    function, value = normalize_function_name(function), quote_identifier(column)
    if condition and function in _NULL_IGNORING_FUNCTIONS:
        # Each FILTER clause would copy the values of every column.
        return f"{function}(CASE WHEN ({condition}\n) THEN {value} END)"
    return f"{function}({value})" + (f" FILTER (WHERE {condition}\n)" if condition else "")


def build_window_aggregate(function: str, column: str, days: Sequence[int]) -> str:
    """Return SQL that aggregates `column` over a window.

    `days` is the inclusive range of the window, in days before the application date.
    """
    return build_aggregate(function, column, f"{DAYS_COLUMN} BETWEEN {days[0]} AND {days[1]}")


def build_window_ratio(
    function: str, column: str, numerator_days: Sequence[int], denominator_days: Sequence[int]
) -> str:
    """Return SQL that divides the aggregates of two windows, or yields NULL for zero."""
    numerator = build_window_aggregate(function, column, numerator_days)
    denominator = build_window_aggregate(function, column, denominator_days)
    return f"({numerator})::DOUBLE / nullif(({denominator})::DOUBLE, 0)"
