"""The runner of SQL transforms, and of every node kind that compiles to one."""

import re
from typing import TYPE_CHECKING

from seeknal_dagster.common.errors import NodeError
from seeknal_dagster.compiler.input_references import replace_input_references
from seeknal_dagster.compiler.placeholders import PLACEHOLDER
from seeknal_dagster.compiler.runtime_values import substitute_values
from seeknal_dagster.engine.context.execution_context import ExecutionContext
from seeknal_dagster.engine.context.fingerprints import FingerprintInputs
from seeknal_dagster.engine.context.request import NodeRequest
from seeknal_dagster.engine.context.results import RunnerResult, SqlText
from seeknal_dagster.engine.context.runner import Runner
from seeknal_dagster.engine.context.sql_error_lines import (
    estimate_error_offset,
    find_error_offset,
    find_position,
    map_offset,
    renumber_excerpt,
)
from seeknal_dagster.engine.context.statement_log import StatementRecorder
from seeknal_dagster.engine.context.statements import get_query_text, is_query
from seeknal_dagster.engine.runners.sql_inputs import define_inputs
from seeknal_dagster.graph.project import Project
from seeknal_dagster.graph.tasks import SqlTask
from seeknal_dagster.sql.purity import find_sql_impurity
from seeknal_dagster.sql.text import blank_comments, normalize_sql
from seeknal_dagster.storage.tables import Table

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection, Statement

_MAX_LOGGED_SQL_LENGTH = 100_000
_INSTALL_STATEMENT = re.compile(
    r"""\s*((force\s+)?install\b\s*['"]?(?P<name>\w*)|update\s+extensions\s*(\(|;|$))""",
    re.IGNORECASE,
)
_INSTALLED_EXTENSION_QUERY = (
    "FROM duckdb_extensions() WHERE installed AND ? IN aliases || [extension_name]"
)


class SqlRunner(Runner[SqlTask]):
    """Runs a node's DuckDB statements. The last query is its output."""

    def get_code(self, task: SqlTask, project: Project) -> object:
        """Return the normalized SQL, and the common snippets that it uses."""
        names = (match["name"] for match in PLACEHOLDER.finditer(blank_comments(task.sql)))
        snippets = [project.common[name] for name in names if name in project.common]
        return normalize_sql(task.sql), snippets

    def get_fingerprint_inputs(self, task: SqlTask, request: NodeRequest) -> FingerprintInputs:
        """Report any impurity of the rendered SQL."""

        def find_impurity() -> FingerprintInputs:
            return FingerprintInputs(impurity=find_sql_impurity(render_sql(task, request)))

        if not (request.shared_cache and request.partition and request.partition.start):
            return find_impurity()
        # Time partitions differ only in the values of placeholders, which the scope records.
        if task.has_placeholders and "{{" in task.sql:
            request.scope.render_marked_sql(task.sql)
        return request.cache.get_or_compute(("impurity", request.node.id), find_impurity)

    def is_side_effect_free(self, task: SqlTask, request: NodeRequest) -> bool:
        """Return whether the rendered SQL is pure."""
        return not self.get_fingerprint_inputs(task, request).impurity

    def compute(self, task: SqlTask, execution: ExecutionContext) -> RunnerResult:
        """Run the rendered SQL. An error in it is a NodeError at its line of the user's file."""
        sql = render_sql(task, execution.request)
        result = execution.create_result(_run_statements(sql, task, execution))
        result.metadata["statements"] = SqlText(sql.strip()[:_MAX_LOGGED_SQL_LENGTH])
        return result


def render_sql(task: SqlTask, request: NodeRequest) -> str:
    """Return the SQL to execute, cached on `request`.

    Inputs are resolved before values are substituted, so that no value can add a ref.
    """
    rendered: dict[str, str] = request.runner_cache.setdefault("rendered", {})
    if task.sql not in rendered:
        sql, values = (
            request.scope.render_marked_sql(task.sql) if task.has_placeholders else (task.sql, [])
        )
        sql = replace_input_references(sql, request.node.inputs, values)
        rendered[task.sql] = substitute_values(sql, values)
    return rendered[task.sql]


def _run_statements(sql: str, task: SqlTask, execution: ExecutionContext) -> Table:
    import duckdb

    # The offsets in `sql` of the statement that is running.
    start, end = 0, len(sql)
    try:
        parsed_statements = StatementRecorder(execution.cursor).session.extract_statements(sql)
        statements = [s for s in parsed_statements if not _is_redundant_install(s, execution)]
        query_indices = [index for index, statement in enumerate(statements) if is_query(statement)]
        if not query_indices:
            raise NodeError("No statement is a query, so there is no output. End with a SELECT.")
        is_shared = len(statements) == 1 and statements[0].type == duckdb.StatementType.SELECT
        connection = execution.cursor if is_shared else execution.open_private_session()
        session = StatementRecorder(connection).session
        if with_clause := define_inputs(execution, session, sql, is_shared):
            query = f"{with_clause} FROM (\n{get_query_text(statements[0])}\n)"
            # The partitions of a node differ in their rows, which do not affect its columns.
            known_columns, key = (
                execution.resources.query_columns,
                (execution.node.id, sql, *execution.list_input_schemas()),
            )
            table = execution.write_table(query, session, columns=known_columns.get(key))
            if execution.request.partition and not find_sql_impurity(sql):
                known_columns[key] = table.columns
            return table
        end = 0
        for index, statement in enumerate(statements):
            start = max(sql.find(statement.query, end), end)
            end = start + len(statement.query)
            if index == query_indices[-1]:
                table = _write_query(execution, session, statement)
            else:
                session.execute(statement.query)
    except duckdb.Error as error:
        is_user_error = isinstance(
            error, duckdb.ProgrammingError | duckdb.DataError | duckdb.IntegrityError
        )
        if is_user_error or find_error_offset(error, sql[start:end]) is not None:
            raise _locate_error(error, sql, (start, end), task, execution) from None
        raise
    return table


def _is_redundant_install(statement: "Statement", execution: ExecutionContext) -> bool:
    """Return whether `statement` would download an extension that is installed or built in.

    Raises:
        NodeError: It would download any other extension.
    """
    match = not is_query(statement) and _INSTALL_STATEMENT.match(blank_comments(statement.query))
    if not match:
        return False
    name = (match["name"] or "").lower()
    if not execution.cursor.execute(_INSTALLED_EXTENSION_QUERY, [name]).fetchall():
        raise NodeError(
            f"A run downloads no DuckDB extension. Run `{get_query_text(statement).strip()}` once "
            "in DuckDB itself, as the same user and with the same version."
        )
    return True


def _write_query(
    execution: ExecutionContext, session: "DuckDBPyConnection", statement: "Statement"
) -> Table:
    query = get_query_text(statement)
    if statement.type.name == "SELECT":
        return execution.write_table(query, session)
    session.execute(f"CREATE TEMP TABLE __pivoted AS FROM (\n{query}\n)")
    return execution.write_table("FROM __pivoted", session)


def _locate_error(
    error: Exception,
    sql: str,
    statement_range: tuple[int, int],
    task: SqlTask,
    execution: ExecutionContext,
) -> NodeError:
    """Convert DuckDB's `error` in the rendered `sql` to an error at a line of the user's file."""
    message, position = str(error), task.position
    if position:
        start, end = statement_range
        offset = start + estimate_error_offset(error, sql[start:end])
        offset = map_offset(blank_comments(sql), offset, blank_comments(task.sql))
        position = find_position(execution.request.project.root, position, task.sql, offset)
        message = renumber_excerpt(message, position.line)
    if re.search(r"Table with name .* does not exist", message):
        refs = ", ".join(f"ref('{edge.ref}')" for edge in execution.node.inputs) or "none"
        message = (
            f"{message.splitlines()[0]} A transform sees only its own tables and its inputs "
            f"({refs}). List the node that has this table under `inputs:`."
        )
    return NodeError(message, position)
