"""Evaluate each type of rule with SQL, and find the rows that violate it."""

import math
import re
from dataclasses import dataclass, replace
from datetime import timedelta

from seeknal_dagster.common.errors import NodeError, suggest_name
from seeknal_dagster.engine.checks.distinct import count_distinct_with_bitmap
from seeknal_dagster.engine.context.execution_context import ExecutionContext
from seeknal_dagster.engine.context.sql_error_lines import locate_error
from seeknal_dagster.engine.context.statement_log import StatementRecorder
from seeknal_dagster.graph import rules
from seeknal_dagster.graph.nodes import Input
from seeknal_dagster.sql.text import blank_comments, format_literal, quote_identifier
from seeknal_dagster.storage.row_sets import match_columns
from seeknal_dagster.storage.tables import Column, Table

_PLAIN_NUMBER = re.compile(r"-?[0-9]+(\.[0-9]+)?")


@dataclass(frozen=True)
class RuleResult:
    """The result of one rule on one table."""

    passed: bool
    message: str
    violations: int | None = None
    rejected_rows: Table | None = None
    """The rows that violate the rule, if it failed."""
    is_warning: bool = False
    """Whether the rule itself makes this failure non-blocking."""
    expires_at: float = math.inf
    """The Unix time at which the same rows will give another result."""


def evaluate_rule(rule: rules.Rule, table: Table, execution: ExecutionContext) -> RuleResult:
    """Evaluate `rule` on `table`. Raises NodeError or a DuckDB error if it cannot be evaluated."""
    match rule:
        case rules.NotNull():
            return _evaluate_not_null(rule, table, execution)
        case rules.AcceptedValues():
            return _evaluate_accepted_values(rule, table, execution)
        case rules.InRange():
            return _evaluate_range(rule, table, execution)
        case rules.Fresh():
            return _evaluate_freshness(rule, table, execution)
        case rules.Unique():
            return _evaluate_uniqueness(rule, table, execution)
        case rules.Assertion():
            return _evaluate_assertion(rule, table, execution)
        case rules.MetricLimit():
            return _evaluate_metric_limit(rule, table, execution)
    assert isinstance(rule, rules.Unsupported)
    return RuleResult(False, rule.reason)


def require_column(table: Table, name: str) -> Column:
    """Return the column `name`, ignoring case. Raises NodeError if `table` lacks it."""
    if column := table.find_column(name):
        return column
    raise NodeError(f"There is no column '{name}'. {suggest_name(name, table.column_names)}")


def _evaluate_row_condition(
    table: Table,
    execution: ExecutionContext,
    condition: str,
    description: str,
    tolerance: float = 0,
) -> RuleResult:
    query = f"FROM ({table.sql}) WHERE {condition}"
    [(count,)] = execution.cursor.execute(f"SELECT count(*) {query}").fetchall()
    message = (
        f"{count:,} of {table.row_count:,} rows {'has' if count == 1 else 'have'} {description}."
    )
    if tolerance:
        message += f" Maximum allowed: {tolerance * 100:g}% (`max_null_percentage: {tolerance:g}`)."
    passed = not count or count / table.row_count <= tolerance
    return RuleResult(passed, message, count, None if passed else execution.write_table(query))


def _evaluate_not_null(
    rule: rules.NotNull, table: Table, execution: ExecutionContext
) -> RuleResult:
    names = [quote_identifier(require_column(table, name).name) for name in rule.columns]
    condition = " OR ".join(f"{name} IS NULL" for name in names)
    description = f"a NULL in {' or '.join(rule.columns)}"
    return _evaluate_row_condition(table, execution, condition, description, rule.tolerance)


def _evaluate_range(rule: rules.InRange, table: Table, execution: ExecutionContext) -> RuleResult:
    name = quote_identifier(require_column(table, rule.column).name)
    bounds = [("<", "below", rule.low), (">", "above", rule.high)]
    condition = " OR ".join(f"{name} {sign} ({bound}\n)" for sign, _, bound in bounds if bound)
    description = " or ".join(f"{word} {bound}" for _, word, bound in bounds if bound)
    return _evaluate_row_condition(table, execution, condition, f"{rule.column} {description}")


def _evaluate_accepted_values(
    rule: rules.AcceptedValues, table: Table, execution: ExecutionContext
) -> RuleResult:
    column = require_column(table, rule.column)
    name = quote_identifier(column.name)
    if not rule.values:
        return _evaluate_row_condition(
            table, execution, f"{name} IS NOT NULL", f"a value in {rule.column}"
        )
    texts = [str(value).lower() if isinstance(value, bool) else str(value) for value in rule.values]
    element_type = next(each for each in column.data_type.iter_types() if not each.is_list)
    if element_type.is_text or element_type.is_enum or element_type.is_null:
        name, values = f"{name}::VARCHAR", list(map(format_literal, texts))
    else:
        # As text, 1.5 would be rounded to fit a column of integers.
        is_number = column.data_type.is_exact_number
        values = [
            f"({text})" if is_number and _PLAIN_NUMBER.fullmatch(text) else format_literal(value)
            for text, value in zip(texts, rule.values, strict=True)
        ]
    description = f"{rule.column} other than {', '.join(texts[:10])}{', ...' * (len(texts) > 10)}"
    return _evaluate_row_condition(
        table, execution, f"{name} NOT IN ({', '.join(values)})", description
    )


def _evaluate_freshness(rule: rules.Fresh, table: Table, execution: ExecutionContext) -> RuleResult:
    column = require_column(table, rule.column)
    name = quote_identifier(column.name)
    cutoff = execution.clock.now() - timedelta(seconds=rule.seconds)
    timestamp, limit = f"{name}::TIMESTAMPTZ", format_literal(cutoff)
    if column.type in ("DATE", "TIMESTAMP"):  # without a cast, Parquet statistics apply
        timestamp, limit = name, format_literal(cutoff.replace(tzinfo=None))
    description = f"{rule.column} before {cutoff:%Y-%m-%d %H:%M:%S} UTC"
    result = _evaluate_row_condition(table, execution, f"{timestamp} < {limit}", description)
    fresh_filter = f"WHERE {timestamp} >= {limit}" if result.violations else ""
    query = f"SELECT epoch(min({timestamp})) FROM ({table.sql}) {fresh_filter}"
    [(oldest_fresh_time,)] = execution.cursor.execute(query).fetchall()
    if oldest_fresh_time is None:
        return result
    return replace(result, expires_at=oldest_fresh_time + rule.seconds)


def _evaluate_uniqueness(
    rule: rules.Unique, table: Table, execution: ExecutionContext
) -> RuleResult:
    columns = list(dict.fromkeys(require_column(table, name) for name in rule.columns))
    names = [quote_identifier(column.name) for column in columns]
    column_list = ", ".join(rule.columns)
    passed_result = RuleResult(
        True, f"No value of {column_list} repeats in {table.row_count:,} rows.", 0
    )
    if any(
        count_distinct_with_bitmap(execution.cursor, table, column) == table.row_count
        for column in columns
    ):
        return passed_result
    repeated = execution.write_table(
        f"SELECT {', '.join(names)} FROM ({table.sql}) GROUP BY ALL HAVING count(*) > 1"
    )
    if not repeated.row_count:
        return passed_result
    join_condition = match_columns([column.name for column in columns], "checked", "repeated")
    rows = execution.write_table(
        f"FROM ({table.sql}) AS checked SEMI JOIN ({repeated.sql}) AS repeated "
        f"ON {join_condition} ORDER BY {', '.join(names)}"
    )
    values = (
        f"value of {column_list} repeats"
        if repeated.row_count == 1
        else f"values of {column_list} repeat"
    )
    message = f"{repeated.row_count:,} {values}, in {rows.row_count:,} of {table.row_count:,} rows."
    return RuleResult(False, message, repeated.row_count, rows)


def _evaluate_assertion(
    rule: rules.Assertion, table: Table, execution: ExecutionContext
) -> RuleResult:
    import duckdb

    try:
        return _run_assertion(rule, table, execution)
    except (duckdb.ProgrammingError, duckdb.DataError) as error:
        if rule.sql_position is None:
            raise
        located = locate_error(error, execution.request.project.root, rule.sql_position, rule.sql)
        raise NodeError(f"{located.position}: {located}") from None


def _run_assertion(rule: rules.Assertion, table: Table, execution: ExecutionContext) -> RuleResult:
    statements = [each.query for each in execution.cursor.extract_statements(rule.sql)]
    if not statements:
        raise NodeError("`sql` contains no query.")
    *setup, query = statements
    outputs = execution.request.project.graph.outputs
    tables = {"input_data": table}
    for output in (outputs[ref] for ref in rule.refs if ref in outputs):
        if output.table_name.lower() in rule.sql.lower():
            is_own_output = output.node.id == execution.node.id
            tables[output.table_name] = (
                table if is_own_output else execution.read_input(Input(output.id))
            )
    session = StatementRecorder(
        execution.open_private_session() if setup else execution.cursor
    ).session
    for name, rows in tables.items():
        session.execute(f"CREATE OR REPLACE TEMP VIEW {quote_identifier(name)} AS {rows.sql}")
    for statement in setup:
        session.execute(statement)
    query = blank_comments(query).rstrip("; \n\r\t")
    # A count reads only the filtered columns, and most assertions pass.
    [(count,)] = session.execute(f"SELECT count(*) FROM (\n{query}\n)").fetchall()
    message = f"The query returned {count:,} row{'s' * (count != 1)}."
    return RuleResult(
        not count, message, count, execution.write_table(query, session) if count else None
    )


def _evaluate_metric_limit(
    rule: rules.MetricLimit, table: Table, execution: ExecutionContext
) -> RuleResult:
    if not all(map(table.find_column, ("column_name", "metric", "value"))):
        raise NodeError("Its input is not a profile. Point the rule at a `kind: profile` node.")
    column_rows = (
        f"FROM ({table.sql}) WHERE lower(column_name) = lower({format_literal(rule.column)})"
    )
    query = f"{column_rows} AND metric = {format_literal(rule.metric)}"
    # A NULL or NaN value triggers every limit.
    tests = ", ".join(
        f"coalesce(number {limit} OR isnan(number), true)" if limit else "false"
        for limit in (rule.fail, rule.warn)
    )
    metric_row = execution.cursor.execute(
        f"SELECT value, TRY_CAST(value AS DOUBLE) AS number, {tests} {query}"
    ).fetchone()
    name = f"{rule.metric} of {'the table' if rule.column == rules.WHOLE_TABLE else rule.column}"
    if metric_row is None:
        metrics = [
            row[0] for row in execution.cursor.execute(f"SELECT metric {column_rows}").fetchall()
        ]
        hint = suggest_name(rule.metric, metrics) if metrics else "It has no such column."
        raise NodeError(f"The profile has no {name}. {hint}")
    value, number, fails, warns = metric_row
    if number is None and value is not None:
        raise NodeError(f"The {name} is {value}, which is not a number.")
    message = f"The {name} is {'NULL' if value is None else value}"
    limit = rule.fail if fails else rule.warn if warns else None
    if limit is None:
        return RuleResult(True, f"{message}.", 0)
    message += f", and it {'fails' if fails else 'warns'} when {limit}."
    return RuleResult(False, message, 1, execution.write_table(query), is_warning=not fails)
