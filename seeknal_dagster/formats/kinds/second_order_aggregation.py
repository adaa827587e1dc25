"""`kind: second_order_aggregation` and its decorator: one row per id."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

from pydantic import AfterValidator, Field

from seeknal_dagster.formats.config import aggregates
from seeknal_dagster.formats.config.aggregates import (
    BaseAggregationConfig,
    Feature,
    FeaturePartConfig,
    FunctionList,
)
from seeknal_dagster.formats.config.field_types import Text
from seeknal_dagster.formats.config.validation import read_config
from seeknal_dagster.formats.load_context import LoadContext
from seeknal_dagster.formats.syntax.documents import Document
from seeknal_dagster.graph.feature_tasks import PythonAggregation
from seeknal_dagster.graph.nodes import Node

if TYPE_CHECKING:
    from seeknal_dagster.formats.decorated.call import DecoratorCall

_UNTIL_APPLICATION_DATE = f"{aggregates.DAYS_COLUMN} >= 0"


def _validate_window(days: list[int]) -> list[int]:
    if len(days) != 2 or days[0] > days[1]:
        raise ValueError(
            "list two day counts before the application date, smallest first, as in [0, 6]"
        )
    return days


Window = Annotated[list[int], AfterValidator(_validate_window)]


class WindowRatioConfig(FeaturePartConfig):
    """The `ratio` block of a feature."""

    numerator: Window
    denominator: Window
    aggs: FunctionList = ["sum"]


class ConditionConfig(FeaturePartConfig):
    """The `since` block of a feature."""

    condition: str = ""
    aggs: FunctionList = ["count"]


class SecondOrderFeatureConfig(FeaturePartConfig):
    """One entry of `features`."""

    source_feature: Text | None = Field(
        None, description="The column. By default, the entry's key."
    )
    basic: FunctionList = []
    window: Window | None = None
    ratio: WindowRatioConfig | None = None
    since: ConditionConfig | None = None

    def build_columns(self, column: str) -> Iterator[tuple[str, str]]:
        """Yield the name and SQL expression of each output computed from `column`."""
        for function in self.basic:
            cumulative_sql = aggregates.build_aggregate(function, column, _UNTIL_APPLICATION_DATE)
            yield f"{column}_{function.upper()}", cumulative_sql
        if window := self.window:
            for function in self.basic:
                name = f"{column}_{function.upper()}_{window[0]}_{window[1]}"
                yield name, aggregates.build_window_aggregate(function, column, window)
        if ratio := self.ratio:
            windows = ratio.numerator, ratio.denominator
            for function in ratio.aggs:
                name = "_".join(f"{function.upper()}{start}_{end}" for start, end in windows)
                yield f"{column}_{name}", aggregates.build_window_ratio(function, column, *windows)
        if since := self.since:
            for function in since.aggs:
                conditional_sql = aggregates.build_aggregate(
                    function, column, since.condition or _UNTIL_APPLICATION_DATE
                )
                yield f"SINCE_{function.upper()}_{column}_GEO_D", conditional_sql


class DecoratedSecondOrderConfig(BaseAggregationConfig):
    """The arguments of `@second_order_aggregation`, which the YAML kind also has."""

    features: dict[str, SecondOrderFeatureConfig] = Field(min_length=1)

    def list_features(self, document: Document) -> Iterator[Feature]:
        """Yield one feature per source column of each entry."""
        for key, feature in self.features.items():
            for name in map(str.strip, (feature.source_feature or key).split(",")):
                yield Feature(
                    document.get_position("features", key), name, list(feature.build_columns(name))
                )


class SecondOrderConfig(DecoratedSecondOrderConfig):
    """The keys of a YAML second-order aggregation."""

    source: Text | None = Field(None, description="What to aggregate. By default, the first input.")

    def build_node(self, document: Document, load_context: LoadContext) -> Node:
        """Return the node, with the features compiled to SQL."""
        return self.build_sql_node(document, load_context, self.source)


def read_decorator(call: "DecoratorCall", load_context: LoadContext) -> Node:
    """Return the node that a `@second_order_aggregation` call declares."""
    positional = ("name", "id_col", "feature_date_col", "features", "application_date_col")
    document = call.build_document(
        DecoratedSecondOrderConfig, (*positional, "description", "owner", "tags", "materialization")
    )
    config = read_config(DecoratedSecondOrderConfig, document, load_context.diagnostics)
    python_task, inputs = call.build_task_and_inputs(config.get_edges(document))
    sql, parts = config.compile_sql(document)
    task = PythonAggregation(
        script=python_task.script, function=python_task.function, sql=sql, parts=parts
    )
    return config.assemble_node(document, load_context, task, inputs=inputs)
