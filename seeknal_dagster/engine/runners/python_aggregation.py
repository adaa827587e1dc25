"""The runner of `@second_order_aggregation` functions."""

from dataclasses import replace

from seeknal_dagster.engine.context.execution_context import ExecutionContext
from seeknal_dagster.engine.context.fingerprints import FingerprintInputs
from seeknal_dagster.engine.context.request import NodeRequest
from seeknal_dagster.engine.context.results import RunnerResult, SqlText
from seeknal_dagster.engine.runners.aggregation import aggregate_table
from seeknal_dagster.engine.runners.python import PythonRunner
from seeknal_dagster.graph.feature_tasks import PythonAggregation
from seeknal_dagster.sql.purity import find_sql_impurity


class PythonAggregationRunner(PythonRunner[PythonAggregation]):
    """Calls a decorated function, then aggregates its result in SQL."""

    def get_fingerprint_inputs(
        self, task: PythonAggregation, request: NodeRequest
    ) -> FingerprintInputs:
        """Return the function's fingerprint inputs, with any impurity of the SQL."""
        inputs = super().get_fingerprint_inputs(task, request)
        return replace(inputs, impurity=inputs.impurity or find_sql_impurity(task.sql))

    def compute(self, task: PythonAggregation, execution: ExecutionContext) -> RunnerResult:
        """Return the function's result with its table aggregated."""
        result = super().compute(task, execution)
        result.tables[None] = aggregate_table(task, execution, result.tables[None])
        result.metadata["statements"] = SqlText(task.sql)
        return result
