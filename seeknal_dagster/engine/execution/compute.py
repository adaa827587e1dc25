"""Call a node's runner. Runs, dry runs, speculative execution and checks all go through here."""

from seeknal_dagster.common.errors import NodeError
from seeknal_dagster.engine.context.execution_context import ExecutionContext
from seeknal_dagster.engine.context.results import RunnerResult
from seeknal_dagster.engine.context.untyped_columns import cast_columns, list_untyped_columns
from seeknal_dagster.engine.runners.registry import get_runner
from seeknal_dagster.storage.column_types import NULL_TYPE, TEXT
from seeknal_dagster.storage.session import is_duckdb_error
from seeknal_dagster.storage.tables import Table


def compute_node(execution: ExecutionContext) -> RunnerResult:
    """Compute the node's outputs, without checking or committing them.

    Input columns whose type is still unknown are bound as NULL where text fails. Text fails in a
    function or comparison with a binder error. In a union it fails silently, by turning the other
    side into text.
    """
    node, runner = execution.node, get_runner(execution.node)
    null_names: list[str] = []

    def cast_to_null(table: Table) -> Table:
        names = list_untyped_columns(execution, table)
        null_names.extend(names)
        return cast_columns(
            execution, table, names, dict.fromkeys(map(str.lower, names), NULL_TYPE)
        )

    if any("union" in sql.lower() for sql in node.task.sql_texts):
        for edge in filter(execution.inputs.has_table, node.inputs):
            execution.read_input(edge)
        execution.retype_inputs(cast_to_null)
    try:
        result = runner.compute(node.task, execution)
    except Exception as error:
        if not (_is_binder_error(error) and execution.retype_inputs(cast_to_null)):
            raise
        try:
            result = runner.compute(node.task, execution)
        except NodeError:
            raise error from None  # it describes the stored types
    for port, table in result.tables.items() if null_names else ():
        names = [name for name, type_name in table.columns if type_name == NULL_TYPE]
        types = dict.fromkeys(map(str.lower, null_names), TEXT)
        result.tables[port] = cast_columns(execution, table, names, types)
    return result


def _is_binder_error(error: BaseException | None) -> bool:
    if error is None:
        return False
    return is_duckdb_error(error, "BinderException") or _is_binder_error(error.__context__)
