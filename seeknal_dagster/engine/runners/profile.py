"""The runner of profiles: statistics of each column, a row per metric."""

from collections.abc import Iterator

from seeknal_dagster.common.errors import suggest_name
from seeknal_dagster.engine.checks.distinct import count_distinct_with_bitmap
from seeknal_dagster.engine.context.execution_context import ExecutionContext
from seeknal_dagster.engine.context.reasons import ReasonCode, RunReason
from seeknal_dagster.engine.context.results import RunnerResult
from seeknal_dagster.engine.context.runner import Runner
from seeknal_dagster.graph.rules import WHOLE_TABLE
from seeknal_dagster.graph.tasks import ProfileTask
from seeknal_dagster.sql.data_types import DataType
from seeknal_dagster.sql.text import format_literal, quote_identifier
from seeknal_dagster.storage.tables import Column, Table

_ORDINAL_METRICS = {"distinct_count": "count(DISTINCT v)", "min": "min(v)", "max": "max(v)"}
_WIDE_TABLE_COLUMN_COUNT = 128
_COLUMN_BATCH_SIZE = 32

_ProfileRow = tuple[str, str, str | None, str | None]


class ProfileRunner(Runner[ProfileTask]):
    """Computes the metrics of the columns of the node's input."""

    def compute(self, task: ProfileTask, execution: ExecutionContext) -> RunnerResult:
        """Return the metrics. A result with `freshness_hours` is not reusable."""
        table = execution.read_input(execution.node.inputs[0])
        for name in task.columns:
            if not table.find_column(name):
                execution.log.log_warning(
                    f"No column '{name}' to profile. {suggest_name(name, table.column_names)}"
                )
        selected_columns = set(
            map(table.find_column, task.columns) if task.columns else table.columns
        )
        rows: list[_ProfileRow] = [(WHOLE_TABLE, "row_count", str(table.row_count), None)]
        columns = [column for column in table.columns if column in selected_columns]
        for column, batch_table in _iterate_column_batches(columns, table, execution):
            rows += _profile_column(column, batch_table, task, execution)
        values = ", ".join(f"({', '.join(map(format_literal, row))})" for row in rows)
        query = (
            "SELECT column_name, metric, value, detail::VARCHAR AS detail "
            f"FROM (VALUES {values}) AS profile(column_name, metric, value, detail)"
        )
        result = execution.create_result(execution.write_table(query))
        if any(metric == "freshness_hours" for _, metric, *_ in rows):
            result.not_reusable = RunReason(ReasonCode.CLOCK_DEPENDENT_PROFILE)
        return result


def _iterate_column_batches(
    columns: list[Column], table: Table, execution: ExecutionContext
) -> Iterator[tuple[Column, Table]]:
    """Yield each column with a table that contains it.

    A query reads the metadata of every column in a file, so a wide table is split first.
    """
    for start in range(0, len(columns), _COLUMN_BATCH_SIZE):
        batch, batch_table = columns[start : start + _COLUMN_BATCH_SIZE], table
        if min(len(table.columns), 2 * len(columns)) > _WIDE_TABLE_COLUMN_COUNT:
            names = ", ".join(quote_identifier(column.name) for column in batch)
            batch_table = execution.write_table(f"SELECT {names} FROM ({table.sql})")
        yield from ((column, batch_table) for column in batch)
        if batch_table is not table:
            batch_table.files[0].unlink()


def _profile_column(
    column: Column, table: Table, task: ProfileTask, execution: ExecutionContext
) -> Iterator[_ProfileRow]:
    import duckdb

    source = f"SELECT {quote_identifier(column.name)} AS v FROM ({table.sql})"
    non_null_count = "count(v)"
    data_type = column.data_type
    if data_type.is_number:
        metrics = _build_numeric_metrics(data_type)
        if distinct_count := count_distinct_with_bitmap(execution.cursor, table, column):
            metrics["distinct_count"] = str(distinct_count)
    elif data_type.is_date_or_timestamp:
        age = f"({execution.clock.now().timestamp()} - epoch(max(v))) / 3600"
        metrics = {**_ORDINAL_METRICS, "freshness_hours": age}
    elif column.type == "BLOB":
        metrics = {}
    else:
        source = f"SELECT v, count(*) AS n FROM ({source}) WHERE v IS NOT NULL GROUP BY v"
        non_null_count = "coalesce(sum(n), 0)"
        metrics = {
            "distinct_count": "count(*)",
            "top_values": _build_top_values_sql(task.top_values),
        }
    null_count = f"({table.row_count} - {non_null_count})"
    metrics = {
        "null_count": null_count,
        "null_percent": f"100.0 * {null_count} / {table.row_count or 1}",
        **metrics,
    }
    try:
        metric_values = _evaluate_metrics(metrics, source, execution)
    except duckdb.OutOfRangeException:  # the exact sum has more than 128 bits
        metrics |= {"avg": "avg(v::DOUBLE)", "sum": "sum(v::DOUBLE)"}
        metric_values = _evaluate_metrics(metrics, source, execution)
    for metric, text in zip(metrics, metric_values, strict=True):
        value, detail = (None, text) if metric == "top_values" else (text, None)
        yield column.name, metric, value, detail


def _evaluate_metrics(
    metrics: dict[str, str], source: str, execution: ExecutionContext
) -> tuple[str | None, ...]:
    select_list = ", ".join(f"({expression})::VARCHAR" for expression in metrics.values())
    metric_values: tuple[str | None, ...] = execution.cursor.execute(
        f"SELECT {select_list} FROM ({source})"
    ).fetchall()[0]
    return metric_values


def _build_numeric_metrics(data_type: DataType) -> dict[str, str]:
    stddev, quantile_input = "stddev(v)", "v"
    if data_type.is_float:
        quantile_input = "v::DOUBLE"
        # DuckDB's stddev raises an error on an infinity or a NaN.
        finite_stddev = "stddev(CASE WHEN isfinite(v) THEN v END)"
        stddev = f"CASE WHEN isfinite(sum(v)) IS FALSE THEN 'nan'::DOUBLE ELSE {finite_stddev} END"
    quartiles = f"approx_quantile({quantile_input}, [0.25, 0.5, 0.75])"
    return {
        **_ORDINAL_METRICS,
        "avg": "avg(v)",
        "sum": "sum(v)::DOUBLE",
        "stddev": stddev,
        **{f"p{25 * number}": f"{quartiles}[{number}]" for number in (1, 2, 3)},
    }


def _build_top_values_sql(limit: int) -> str:
    """Select the `limit` most frequent values. Ties are ordered by value, for determinism."""
    entry = (
        "json_object('value', top.v::VARCHAR, 'count', top.n, "
        "'percent', round(100.0 * top.n / sum(n), 2))"
    )
    return f"list_transform(arg_min({{v: v, n: n}}, (-n, v), {limit}), lambda top: {entry})"
