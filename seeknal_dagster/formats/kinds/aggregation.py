"""`kind: aggregation`: one row per id and application date."""

from collections.abc import Iterator
from itertools import product
from typing import Annotated, Literal

from pydantic import Field, PositiveInt

from seeknal_dagster.formats.config import aggregates
from seeknal_dagster.formats.config.aggregates import (
    BaseAggregationConfig,
    CommaSeparated,
    Feature,
    FeaturePartConfig,
    FunctionList,
)
from seeknal_dagster.formats.config.field_types import Text, TextList
from seeknal_dagster.formats.load_context import LoadContext
from seeknal_dagster.formats.syntax.documents import Document
from seeknal_dagster.graph.nodes import Node


class RollingConfig(FeaturePartConfig):
    """One entry of a feature's `rolling`."""

    window: list[PositiveInt] = Field(description="Lengths in days. Each adds its own columns.")
    aggs: FunctionList


class RatioConfig(FeaturePartConfig):
    """One entry of a feature's `ratio`."""

    numerator: list[PositiveInt]
    denominator: list[PositiveInt]
    aggs: FunctionList = ["sum"]


class SinceConfig(FeaturePartConfig):
    """One entry of a feature's `since`."""

    condition: str = Field(min_length=1)
    aggs: Annotated[list[Literal["count", "sum"]], CommaSeparated] = ["count"]


class FeatureConfig(FeaturePartConfig):
    """One entry of `features`."""

    name: Text
    column: Text | None = Field(None, description="By default, the same as `name`")
    basic: FunctionList = []
    rolling: list[RollingConfig] = []
    ratio: list[RatioConfig] = []
    since: list[SinceConfig] = []

    def build_columns(self) -> Iterator[tuple[str, str]]:
        """Yield the name and SQL expression of each output column."""
        name, column = self.name, self.column or self.name
        for function in map(aggregates.normalize_function_name, self.basic):
            yield f"{name}_{function}", aggregates.build_aggregate(function, column)
        for rolling in self.rolling:
            functions = map(aggregates.normalize_function_name, rolling.aggs)
            for days, function in product(rolling.window, functions):
                window_sql = aggregates.build_window_aggregate(function, column, (0, days - 1))
                yield f"{name}_{function}_{days}d", window_sql
        for ratio in self.ratio:
            for numerator_days, denominator_days, function in product(
                ratio.numerator, ratio.denominator, ratio.aggs
            ):
                ratio_sql = aggregates.build_window_ratio(
                    function, column, (0, numerator_days - 1), (0, denominator_days - 1)
                )
                yield f"{name}_{function}_ratio_{numerator_days}d_{denominator_days}d", ratio_sql
        for since in self.since:
            count_sql = f"count(*) FILTER (WHERE {since.condition}\n)"
            sum_sql = f"coalesce({aggregates.build_aggregate('sum', column, since.condition)}, 0)"
            for function in since.aggs:
                yield f"{name}_{function}_if", count_sql if function == "count" else sum_sql


class AggregationConfig(BaseAggregationConfig):
    """The keys of an aggregation."""

    source: Text | None = Field(None, description="What to aggregate. By default, the first input.")
    application_date_col: Text
    group_by: TextList = []
    features: list[FeatureConfig] = Field(min_length=1)

    def get_group_columns(self) -> dict[tuple[str | int, ...], str]:
        """Return the id, the application date and the `group_by` columns."""
        keys = super().get_group_columns()
        keys["application_date_col",] = self.application_date_col
        return keys | {("group_by", index): name for index, name in enumerate(self.group_by)}

    def list_features(self, document: Document) -> Iterator[Feature]:
        """Yield one feature per entry of `features`."""
        for index, feature in enumerate(self.features):
            position = document.get_position("features", index)
            yield Feature(position, feature.column or feature.name, list(feature.build_columns()))

    def build_node(self, document: Document, load_context: LoadContext) -> Node:
        """Return the node, with the features compiled to SQL."""
        return self.build_sql_node(document, load_context, self.source)
