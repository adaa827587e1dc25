"""The runner of SQL templates, in a flow or on their own."""

from seeknal_dagster.common.errors import NodeError
from seeknal_dagster.compiler.template_access import Copy, FileRead, Insert, StatementAccess
from seeknal_dagster.compiler.template_sql import Statement, get_port_table_name, inline_bindings
from seeknal_dagster.connectors.files.listing import READER_VERSION
from seeknal_dagster.engine.context import fingerprint_parts
from seeknal_dagster.engine.context.execution_context import ExecutionContext
from seeknal_dagster.engine.context.fingerprints import FingerprintInputs
from seeknal_dagster.engine.context.reasons import RunReason
from seeknal_dagster.engine.context.request import NodeRequest
from seeknal_dagster.engine.context.results import CheckResult, RunnerResult
from seeknal_dagster.engine.context.runner import Runner
from seeknal_dagster.engine.context.sql_error_lines import locate_error
from seeknal_dagster.engine.exports.statements.connections import TemplateConnections
from seeknal_dagster.engine.sources.template_reads import TemplateFileReader, get_file_versions
from seeknal_dagster.engine.templates.compiled import CompiledTemplate
from seeknal_dagster.engine.templates.restricted_session import RestrictedSession
from seeknal_dagster.graph.project import Project
from seeknal_dagster.graph.tasks import TemplateTask
from seeknal_dagster.graph.templates import Block
from seeknal_dagster.sql.purity import find_sql_impurity
from seeknal_dagster.sql.text import quote_identifier
from seeknal_dagster.storage.commits import Commit
from seeknal_dagster.storage.previews import PREVIEW_COLUMNS, create_preview
from seeknal_dagster.storage.tables import Table

_SELECT_ALL_PREFIXES = (["from"], ["select", "*", "from"])
_COMPILED_CACHE_KEY = "compiled"


class TemplateRunner(Runner[TemplateTask]):
    """Executes a template's outputs, then its tests, then its export."""

    def get_code(self, task: TemplateTask, project: Project) -> object:
        """Return the normalized template and its declared values."""
        code = task.template.normalized_code, sorted(task.values.items())
        return (*code, READER_VERSION) if task.is_source else code

    def get_fingerprint_inputs(self, task: TemplateTask, request: NodeRequest) -> FingerprintInputs:
        """Return the parameter values, the versions of the files read, and the destination."""
        compiled = request.runner_cache[_COMPILED_CACHE_KEY] = CompiledTemplate(task, request)
        parts: dict[str, object] = {
            fingerprint_parts.PARAMETER_VALUES: sorted(compiled.values.items()),
            fingerprint_parts.SOURCE_FILE: get_file_versions(compiled),
        }
        if compiled.statements[-1][1].write:
            from seeknal_dagster.engine.exports.statements import template_destinations

            parts |= template_destinations.get_destination_parts(compiled)
        impurities = (_find_impurity(*pair, task) for pair in compiled.statements)
        return FingerprintInputs(parts, next(filter(None, impurities), None))

    def check_external_output(
        self, task: TemplateTask, request: NodeRequest, previous: Commit
    ) -> RunReason | None:
        """Return a reason to run if the file that an export wrote is missing or changed."""
        if not task.is_export:
            return None
        from seeknal_dagster.engine.exports.statements import template_destinations

        return template_destinations.check_destination(CompiledTemplate(task, request), previous)

    def compute(self, task: TemplateTask, execution: ExecutionContext) -> RunnerResult:
        """Execute the statements in a restricted session."""
        request = execution.request
        compiled = request.runner_cache.get(_COMPILED_CACHE_KEY) or CompiledTemplate(task, request)
        return _TemplateRun(compiled, execution).execute_statements()


def _find_impurity(statement: Statement, access: StatementAccess, task: TemplateTask) -> str | None:
    if access.tables:
        return "a database"
    # The fingerprint covers the declared files and the destination, so their syntax is removed.
    edits = [(read.call.start, read.call.name[-1].end, "declared") for read in access.files]
    if isinstance(access.write, Copy):
        edits.append((0, access.write.rows.start, ""))
    return find_sql_impurity(statement.render_sql(dict.fromkeys(task.values, "NULL"), edits))


class _TemplateRun:
    def __init__(self, compiled: CompiledTemplate, execution: ExecutionContext) -> None:
        self._compiled, self._execution = compiled, execution
        self._result = execution.create_result()
        self._files = TemplateFileReader(compiled, execution)
        self._connections = TemplateConnections(compiled, execution, self._result)
        inputs = {
            get_port_table_name(edge.alias or ""): execution.read_input(edge)
            for edge in execution.node.inputs
        }
        self._session = RestrictedSession(
            execution,
            inputs,
            files=self._files.paths,
            prepare=self._connections.attach_databases if self._connections.files else None,
            is_validated=True,
        )

    def execute_statements(self) -> RunnerResult:
        import duckdb

        for statement, access in self._compiled.statements:
            try:
                if access.write:
                    self._execute_export(access.write)
                else:
                    self._execute_query(statement, access)
            except (duckdb.ProgrammingError, duckdb.DataError, duckdb.IntegrityError) as error:
                root, block = self._execution.request.project.root, statement.block
                raise locate_error(error, root, block.position, block.sql) from None
            except duckdb.PermissionException as error:
                message = f"A template reads only what it declares. {error}"
                raise NodeError(message, statement.get_position(0)) from None
        self._result.metadata["statements"] = self._session.recorder.recorded_sql
        return self._result

    def _execute_export(self, write: Copy | Insert) -> None:
        from seeknal_dagster.engine.exports.statements.copies import execute_copy
        from seeknal_dagster.engine.exports.statements.inserts import execute_insert

        if self._result.check_results:  # an export cannot be undone
            from seeknal_dagster.engine.checks.evaluation import enforce_checks

            enforce_checks(self._execution, self._result)
        execute_write = execute_copy if isinstance(write, Copy) else execute_insert
        execute_write(self._execution, self._result, self._compiled, self._session)

    def _execute_query(self, statement: Statement, access: StatementAccess) -> None:
        block, table = statement.block, self._query_rows(statement, access)
        if block.role == "test":
            self._result.check_results.append(self._build_test_result(block, table))
        else:
            self._result.tables[self._compiled.task.ports[block.name]] = table
            self._session.add_table(get_port_table_name(block.name), table)

    def _query_rows(self, statement: Statement, access: StatementAccess) -> Table:
        session, resources, bindings = self._session, self._compiled.resources, statement.bindings
        edits = list(self._connections.fetch_remote_tables(statement, access, session))
        samples_all_rows = False
        for read in access.files:
            span = read.call.start, read.call.end
            source = self._files.read_call(statement, read, session)
            if isinstance(source, str):
                samples_all_rows |= "sample_size" in source
                edits.append((*span, source))
                continue
            call = inline_bindings(statement.render_range(resources, *span), bindings)
            if _is_select_all(statement, read):
                session.recorder.add_comment(f"{statement.block.name} is SELECT * FROM {call}")
                return source
            name = f"@{statement.block.name} read {read.call.start}"
            session.recorder.add_comment(f"{quote_identifier(name)} is {call}")
            session.add_table(name, source)
            edits.append((*span, quote_identifier(name)))
        query = statement.render_sql(resources, edits)
        if samples_all_rows:
            # Describing the query before running it would sample the whole files twice.
            query = session.materialize_query(session.build_subquery(query, bindings), bindings)
        return session.run_query(query, bindings)

    def _build_test_result(self, block: Block, failing_rows: Table) -> CheckResult:
        from seeknal_dagster.engine.checks.evaluation import save_rejected_rows

        execution, node, row_count = self._execution, self._execution.node, failing_rows.row_count
        rows = failing_rows if row_count else None
        port = next(check.port for check in node.checks if check.position == block.position)
        rejected_note = save_rejected_rows(execution, node.get_output(port), block.name, rows)
        summary = "1 row fails" if row_count == 1 else f"{row_count:,} rows fail"
        return CheckResult(
            name=block.name,
            port=port,
            passed=rows is None,
            blocking=block.blocking,
            message=f"{summary} this test. {rejected_note}" if rows else "",
            violations=row_count,
            sample_columns=rows.column_names[:PREVIEW_COLUMNS] if rows else (),
            sample=create_preview(execution.request.warehouse, rows) if rows else (),
        )


def _is_select_all(statement: Statement, read: FileRead) -> bool:
    """Return whether `statement` is only `SELECT * FROM` the reader call `read`."""
    *prefix, _, last = statement.tokens
    return last is read.call.arguments and [token.key for token in prefix] in _SELECT_ALL_PREFIXES
