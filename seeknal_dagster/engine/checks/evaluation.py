"""Evaluate a node's checks on the tables that it is about to commit."""

import math
import re
from collections.abc import Mapping
from itertools import product
from pathlib import Path
from typing import Any
from urllib.parse import quote

from seeknal_dagster.common import secrets
from seeknal_dagster.common.atomic_files import copy_atomically
from seeknal_dagster.common.errors import NodeError
from seeknal_dagster.common.permissions import create_private_directory
from seeknal_dagster.engine.checks.rules import RuleResult, evaluate_rule
from seeknal_dagster.engine.context import fingerprint_parts
from seeknal_dagster.engine.context.clock import Clock
from seeknal_dagster.engine.context.error_translation import describe_full_disk
from seeknal_dagster.engine.context.execution_context import ExecutionContext
from seeknal_dagster.engine.context.fingerprints import FingerprintInputs
from seeknal_dagster.engine.context.request import NodeRequest
from seeknal_dagster.engine.context.results import CheckResult, ChecksFailedError, RunnerResult
from seeknal_dagster.graph import rules
from seeknal_dagster.graph.names import sanitize_name
from seeknal_dagster.graph.nodes import Check, Output
from seeknal_dagster.graph.project import Project
from seeknal_dagster.sql.purity import find_sql_impurity
from seeknal_dagster.storage.commit_builder import CommitBuilder
from seeknal_dagster.storage.previews import PREVIEW_COLUMNS, create_preview
from seeknal_dagster.storage.tables import Table

_EXPIRY_STATE_KEY = "seeknal/checks hold until"
"""The key in a node's saved state for the time at which its next row fails a freshness rule."""


def get_check_fingerprint_inputs(request: NodeRequest) -> FingerprintInputs:
    """Return the checks' definitions, and an impurity if their results may have changed."""
    checks = request.node.checks
    parts = [(check.name, check.port, check.blocking, check.rule) for check in checks]
    impurity = next(filter(None, (_find_rule_impurity(check.rule) for check in checks)), None)
    if have_checks_expired(request.saved_state, request.clock):
        impurity = "the clock"
    return FingerprintInputs(
        {fingerprint_parts.CHECKS: parts}, impurity and f"{impurity} in a check"
    )


def have_checks_expired(state: Mapping[str, Any], clock: Clock) -> bool:
    """Return whether a row of the commit with this `state` has since failed a freshness rule."""
    return bool(state.get(_EXPIRY_STATE_KEY, math.inf) < clock.now().timestamp())


def enforce_checks(
    execution: ExecutionContext, result: RunnerResult, builder: CommitBuilder | None = None
) -> None:
    """Evaluate the node's rules, and add their results to `result.check_results`.

    Args:
        execution: The node's execution.
        result: The runner's result. Its state receives the expiry time of freshness rules.
        builder: The tables to check. Without it, as before an export, only an input is checked.

    Raises:
        ChecksFailedError: A blocking check failed. All checks are evaluated first.
    """
    result.state.pop(_EXPIRY_STATE_KEY, None)
    for check in execution.node.checks:
        if check.rule and (table := _read_checked_table(execution, result, builder, check)):
            table = _add_unassigned_rows(execution, check, table)
            result.check_results.append(
                evaluate_check(execution, check, check.rule, table, result.state)
            )
    failed = [each for each in result.check_results if each.blocking and not each.passed]
    if not failed:
        return
    positions = {(check.port, check.name): check.position for check in execution.node.checks}
    lines = [
        f"  {each.name} ({positions[each.port, each.name]}): {each.message}" for each in failed
    ]
    count = "A check" if len(failed) == 1 else f"{len(failed)} checks"
    has_table = any(port.has_table for port in execution.node.ports)
    heading = f"{count} failed{', so nothing was published' if has_table else ''}."
    raise ChecksFailedError("\n".join([heading, *lines]), None, result.check_results)


def get_rejected_path(
    project: Project, output: Output, check_name: str, partition: str | None = None
) -> Path:
    """Return the path of the Parquet file for the rows that fail a check."""
    name = f"{output.table_name}__{sanitize_name(check_name)}"
    if partition is not None:
        name += f"/{quote(partition, safe='')}"
    return project.target_directory / "rejected" / f"{name}.parquet"


def list_rejected_files(
    project: Project, output: Output, key: str | None
) -> list[tuple[str, Path]]:
    """Return the check name and path of each file of rejected rows, for partition `key` or all."""
    scheme = output.node.partitions
    keys: list[str | None] = [None]
    if scheme:
        keys = [
            each.key for each in ([scheme.get_partition(key)] if key else scheme.list_partitions())
        ]
    names = [check.name for check in output.node.checks if check.port == output.port.name]
    return [
        (name, path)
        for name, partition in product(names, keys)
        if (path := get_rejected_path(project, output, name, partition)).exists()
    ]


def save_rejected_rows(
    execution: ExecutionContext, output: Output, check_name: str, rows: Table | None
) -> str:
    """Save the `rows` that failed a check, or delete the earlier file if they are None.

    Returns:
        A sentence with the file's path, or an empty string if no file was written.
    """
    if execution.request.is_read_only or execution.request.warehouse.is_temporary:
        return ""
    project, partition = execution.request.project, execution.request.partition
    path = get_rejected_path(project, output, check_name, partition.key if partition else None)
    if rows is None:
        path.unlink(missing_ok=True)
        return ""
    create_private_directory(project.target_directory / "rejected")
    path.parent.mkdir(exist_ok=True)
    copy_atomically(execution.request.warehouse.merge_files(rows).files[0], path)
    return f"The rows are in {path.relative_to(project.root)}."


def _find_rule_impurity(rule: rules.Rule | None) -> str | None:
    match rule:
        case rules.Assertion():
            return find_sql_impurity(rule.sql)
        case rules.InRange():
            return find_sql_impurity(f"{rule.low}, {rule.high}")
    return None


def _read_checked_table(
    execution: ExecutionContext, result: RunnerResult, builder: CommitBuilder | None, check: Check
) -> Table | None:
    """Return the table of the check's port, or the first input of a node without a table."""
    output = execution.node.get_output(check.port)
    if output.port.has_table:
        return (
            builder.read_table(output.table_name)
            if builder and check.port in result.tables
            else None
        )
    if not execution.node.inputs:
        raise NodeError(f"The check {check.name} has no table to read.", check.position)
    return execution.read_input(execution.node.inputs[0])


def _add_unassigned_rows(execution: ExecutionContext, check: Check, table: Table) -> Table:
    """A row with a NULL partition column is in no partition, but fails a check of that column."""
    rows, scheme = execution.unassigned_rows.get(check.port), execution.node.partitions
    if not (rows and rows.row_count and scheme and scheme.column):
        return table
    is_tested = False
    if isinstance(check.rule, rules.NotNull):
        is_tested = scheme.column.lower() in map(str.lower, check.rule.columns)
    elif isinstance(check.rule, rules.Assertion):
        pattern = rf"(?<!\w){re.escape(scheme.column)}(?!\w)"
        is_tested = re.search(pattern, check.rule.sql, re.IGNORECASE) is not None
    return execution.request.warehouse.concatenate_tables([table, rows]) if is_tested else table


def evaluate_check(
    execution: ExecutionContext, check: Check, rule: rules.Rule, table: Table, state: dict[str, Any]
) -> CheckResult:
    """Evaluate one rule on `table`. A rule that cannot be evaluated fails.

    The time at which a freshness result expires is recorded in `state`.
    """
    import duckdb

    try:
        rule_result = evaluate_rule(rule, table, execution)
    except (NodeError, duckdb.ProgrammingError, duckdb.DataError, duckdb.IOException) as error:
        execution.raise_if_aborted()
        if describe_full_disk(error):
            raise
        cause = str(error).partition("\n\nLINE")[0]
        rule_result = RuleResult(False, f"It cannot be evaluated: {cause}")
    if rule_result.expires_at < state.get(_EXPIRY_STATE_KEY, math.inf):
        state[_EXPIRY_STATE_KEY] = rule_result.expires_at
    rows = rule_result.rejected_rows
    output = execution.node.get_output(check.port)
    is_violated = rule_result.violations and not rule_result.passed
    custom_message = (rule.message or "").strip() if is_violated else ""
    sentences = [
        f"{custom_message}." if custom_message[-1:].isalnum() else custom_message,
        rule_result.message,
        save_rejected_rows(execution, output, check.name, rows),
    ]
    return CheckResult(
        name=check.name,
        port=check.port,
        passed=rule_result.passed,
        blocking=check.blocking and not rule_result.is_warning,
        message=secrets.mask_secrets(" ".join(filter(None, sentences))),
        violations=rule_result.violations,
        sample_columns=rows.column_names[:PREVIEW_COLUMNS] if rows else (),
        sample=create_preview(execution.request.warehouse, rows) if rows else (),
    )
