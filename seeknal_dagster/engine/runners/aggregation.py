"""The runner of aggregations. Their SQL is generated, so an error is traced to its config key."""

from collections.abc import Sequence

from seeknal_dagster.common.errors import NodeError
from seeknal_dagster.engine.checks.rules import require_column
from seeknal_dagster.engine.context.execution_context import ExecutionContext
from seeknal_dagster.engine.context.fingerprints import FingerprintInputs
from seeknal_dagster.engine.context.request import NodeRequest
from seeknal_dagster.engine.context.results import RunnerResult, SqlText
from seeknal_dagster.engine.context.runner import Runner
from seeknal_dagster.graph.feature_tasks import PythonAggregation, SqlAggregation
from seeknal_dagster.graph.features import AggregatePart
from seeknal_dagster.sql.purity import find_sql_impurity
from seeknal_dagster.storage.tables import Table


class AggregationRunner(Runner[SqlAggregation]):
    """Runs the generated SQL of an aggregation over the node's input."""

    def get_fingerprint_inputs(
        self, task: SqlAggregation, request: NodeRequest
    ) -> FingerprintInputs:
        """Report any impure function in the aggregation's conditions."""
        return FingerprintInputs(impurity=find_sql_impurity(task.sql))

    def compute(self, task: SqlAggregation, execution: ExecutionContext) -> RunnerResult:
        """Aggregate the node's input."""
        input_table = execution.read_input(execution.node.inputs[0])
        result = execution.create_result(aggregate_table(task, execution, input_table))
        result.metadata["statements"] = SqlText(task.sql)
        return result


def aggregate_table(
    task: SqlAggregation | PythonAggregation, execution: ExecutionContext, input_table: Table
) -> Table:
    """Run `task.sql` with `input_table` as `input_0`.

    Raises:
        NodeError: The query fails. Its position is that of the first failing part, if any.
    """
    import duckdb

    # The view exists if the engine retries the node with retyped inputs.
    execution.cursor.execute(f"CREATE OR REPLACE TEMP VIEW input_0 AS {input_table.sql}")
    try:
        return execution.write_table(task.sql)
    except (duckdb.ProgrammingError, duckdb.DataError) as error:
        # Binding finds every error but an invalid value.
        should_execute = isinstance(error, duckdb.DataError)
        _raise_for_failing_part(task.parts, execution, input_table, should_execute)
        raise NodeError(_summarize_error(error)) from None


def _raise_for_failing_part(
    parts: Sequence[AggregatePart],
    execution: ExecutionContext,
    input_table: Table,
    should_execute: bool,
) -> None:
    """Raise NodeError for the first of `parts` that fails in isolation."""
    import duckdb

    for part in parts:
        query = part.query if should_execute else f"DESCRIBE {part.query}"
        try:
            require_column(input_table, part.column)
            execution.cursor.execute(query).fetchall()
        except (NodeError, duckdb.ProgrammingError, duckdb.DataError) as error:
            raise NodeError(_summarize_error(error), part.position) from None


def _summarize_error(error: Exception) -> str:
    """Remove DuckDB's excerpt of the generated SQL and its list of overloads."""
    return str(error).partition("\n\nLINE")[0].partition("\n\tCandidate functions")[0].strip()
