"""The runner of script nodes: the sandbox's output, and the `error` and `notify` ports."""

import re
from collections.abc import Mapping
from typing import Any

from seeknal_dagster.common import secrets
from seeknal_dagster.common.errors import NodeError
from seeknal_dagster.engine.context import fingerprint_parts
from seeknal_dagster.engine.context.execution_context import ExecutionContext
from seeknal_dagster.engine.context.fingerprints import FingerprintInputs
from seeknal_dagster.engine.context.reasons import ReasonCode, RunReason
from seeknal_dagster.engine.context.request import NodeRequest
from seeknal_dagster.engine.context.results import RunnerResult
from seeknal_dagster.engine.context.run_params import select_params
from seeknal_dagster.engine.context.runner import Runner
from seeknal_dagster.engine.sandbox.errors import ScriptError
from seeknal_dagster.engine.sandbox.schema import create_declared_table, enforce_schema
from seeknal_dagster.graph.names import format_output_id
from seeknal_dagster.graph.scripts import ERROR_COLUMNS, ERROR_PORT, NOTIFY_COLUMNS, NOTIFY_PORT
from seeknal_dagster.graph.tasks import ScriptTask
from seeknal_dagster.sql.text import format_literal, quote_identifier
from seeknal_dagster.storage.tables import Table

_MAX_MESSAGE_LENGTH = 4000


class ScriptRunner(Runner[ScriptTask]):
    """Runs a SQL, JavaScript or Python script in its sandbox."""

    def get_fingerprint_inputs(self, task: ScriptTask, request: NodeRequest) -> FingerprintInputs:
        """Return the params that the script receives, and its impurity."""
        params = sorted(_resolve_script_params(task, request).items())
        return FingerprintInputs({fingerprint_parts.SCRIPT_PARAMS: params}, task.impurity)

    def compute(self, task: ScriptTask, execution: ExecutionContext) -> RunnerResult:
        """Return the script's output and status ports.

        Raises:
            NodeError: The script failed, and no node in the run reads a port that reports it.
        """
        try:
            table = _execute_script(task, execution)
        except ScriptError as error:
            execution.raise_if_aborted()
            return _handle_failure(task, execution, error)
        result = execution.create_result(table)
        _report_status(task, execution, result, {"status": "success", "rows": table.row_count})
        return result


def _resolve_script_params(task: ScriptTask, request: NodeRequest) -> dict[str, Any]:
    mentioned_names = (
        name
        for name in request.runtime_params
        if re.search(rf"(?<!\w){re.escape(name)}(?!\w)", task.text)
    )
    return select_params(request, mentioned_names)


def _execute_script(task: ScriptTask, execution: ExecutionContext) -> Table:
    source = execution.read_input(execution.node.inputs[0]) if execution.node.inputs else None
    params = _resolve_script_params(task, execution.request)
    if task.language == "sql":
        from seeknal_dagster.engine.sandbox.sql import run_sql_script

        table = run_sql_script(task, execution, source, params)
    else:
        from seeknal_dagster.engine.sandbox.deno import run_in_deno

        emitted_table = run_in_deno(task, execution, source, params)
        table = emitted_table or _create_empty_output(task, execution, source)
    return enforce_schema(execution, table, task.schema) if task.schema else table


def _create_empty_output(
    task: ScriptTask, execution: ExecutionContext, source: Table | None
) -> Table:
    node = execution.node
    stored_table = execution.request.warehouse.read_output(node.get_output())
    reference_table = stored_table or source
    if task.schema:
        return create_declared_table(execution, task.schema, reference_table)
    if node.mode == "merge" and not stored_table:
        # A merge would keep the input's columns in the table permanently.
        keys = ", ".join(f"NULL AS {quote_identifier(key)}" for key in node.keys)
        return execution.write_table(f"SELECT {keys} LIMIT 0")
    if reference_table is None:
        raise ScriptError("The script emitted no rows, so it has no columns. Declare a `schema`.")
    return execution.write_table(f"{reference_table.sql} LIMIT 0")


def _handle_failure(
    task: ScriptTask, execution: ExecutionContext, error: ScriptError
) -> RunnerResult:
    # Masked here, since the message is truncated and stored.
    message = secrets.mask_secrets(str(error)).replace("\0", " ")[:_MAX_MESSAGE_LENGTH]
    row = {"status": "failure", "reason": error.reason, "message": message, "line": error.line}
    result = execution.create_result()
    _report_status(task, execution, result, row)
    position = task.get_position(error.line) if error.line else None
    handler_ids = _find_failure_handlers(task, execution)
    planned_ids = [node_id for node_id in handler_ids if node_id in execution.planned_node_ids]
    if not planned_ids:
        if handler_ids:
            message += f"\n{', '.join(handler_ids)} would handle this, in a run that selects it."
        raise NodeError(message, position)
    result.skipped_ports.add(None)
    result.not_reusable = RunReason(ReasonCode.SCRIPT_FAILED)
    execution.log.log_warning(
        f"{position or task.position}: {message} (handled by {', '.join(planned_ids)})"
    )
    return result


def _find_failure_handlers(task: ScriptTask, execution: ExecutionContext) -> list[str]:
    """Return the ids of the nodes that read a port on which a failure is reported."""
    graph = execution.request.project.graph
    ports = [ERROR_PORT, *([NOTIFY_PORT] if "failure" in task.notify_when else [])]
    refs = {format_output_id(execution.node.id, port) for port in ports}
    readers = (graph.nodes[child] for child in graph.children[execution.node.id])
    return [reader.id for reader in readers if any(edge.ref in refs for edge in reader.edges)]


def _report_status(
    task: ScriptTask, execution: ExecutionContext, result: RunnerResult, row: Mapping[str, Any]
) -> None:
    """Add the status ports to `result`, and post the notification if one is due."""
    should_notify = row["status"] in task.notify_when
    for port, columns, has_row in (
        (ERROR_PORT, ERROR_COLUMNS, row["status"] == "failure"),
        (NOTIFY_PORT, NOTIFY_COLUMNS, should_notify),
    ):
        select_list = ", ".join(
            f"{format_literal(row.get(name))}::{data_type} AS {quote_identifier(name)}"
            for name, data_type in columns.items()
        )
        result.tables[port] = execution.write_table(f"SELECT {select_list} LIMIT {int(has_row)}")
        if not has_row:
            result.skipped_ports.add(port)
    if should_notify and task.notify_url and execution.request.options.materialize:
        _post_notification(task.notify_url, execution, row)


def _post_notification(url: str, execution: ExecutionContext, row: Mapping[str, Any]) -> None:
    from seeknal_dagster.connectors.http.webhooks import post_json

    project = execution.request.project
    body = {
        "project": project.settings.name,
        "node": execution.node.id,
        "environment": project.env,
        **execution.request.partition_values,
        **dict.fromkeys(NOTIFY_COLUMNS),
        **row,
    }
    try:
        post_json(project.expand_variables(url, "webhook"), body)
    except NodeError as error:
        execution.log.log_warning(f"The notification was not sent. {error}")
