"""A template's connections. DuckDB files are attached, and other databases use connectors."""

import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from seeknal_dagster.common.errors import NodeError
from seeknal_dagster.common.hashing import compute_digest
from seeknal_dagster.common.locks import hold_lock
from seeknal_dagster.compiler.template_access import Insert, StatementAccess
from seeknal_dagster.compiler.template_sql import Edit, Statement
from seeknal_dagster.engine.context.execution_context import ExecutionContext
from seeknal_dagster.engine.context.results import RunnerResult
from seeknal_dagster.engine.exports.destinations.addresses import Address, get_file_address
from seeknal_dagster.engine.exports.destinations.redirection import (
    get_redirect_path,
    report_redirect,
)
from seeknal_dagster.engine.templates.compiled import CompiledTemplate
from seeknal_dagster.engine.templates.restricted_session import RestrictedSession
from seeknal_dagster.graph.project import Project
from seeknal_dagster.sql.text import format_literal, quote_identifier
from seeknal_dagster.sql.tokens import Token

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection


class DatabaseFile(NamedTuple):
    """The DuckDB file of a connection."""

    path: Path
    redirect_path: Path | None
    """The copy that an export writes instead, under `--env`."""

    @property
    def attached_path(self) -> Path:
        """The file that the template opens."""
        return self.redirect_path or self.path


def resolve_database_file(compiled: CompiledTemplate, parameter: str) -> DatabaseFile | None:
    """Return the file of the connection `parameter`, or None if its type is not duckdb."""
    if compiled.get_connection(parameter)["type"] != "duckdb":
        return None
    request, name = compiled.request, compiled.values[parameter]

    def get_address(project: Project) -> Address:
        return get_file_address(_resolve_database_path(name, project))

    path = _resolve_database_path(name, request.project)
    is_export = compiled.task.is_export
    return DatabaseFile(
        path, get_redirect_path(request, get_address, path.name) if is_export else None
    )


def require_database_settings(compiled: CompiledTemplate, parameter: str) -> dict[str, Any]:
    """Return the settings of the connection `parameter`. Raise NodeError if it has no connector."""

    from seeknal_dagster.connectors.registry import DATABASE_TYPES

    settings = compiled.get_connection(parameter)
    if settings["type"] not in DATABASE_TYPES:
        raise NodeError(
            f"The connection '{compiled.values[parameter]}' is of type '{settings['type']}', "
            f"which has no tables. Use one of duckdb, {', '.join(DATABASE_TYPES)}."
        )
    return settings


def get_declared_name(statement: Statement, parts: Sequence[Token]) -> str:
    """Return the dotted name of `parts`, with the quoting and case that they have in the SQL."""
    return ".".join(statement.sql[part.start : part.end] for part in parts)


class TemplateConnections:
    """The databases that one execution of a template reads or inserts into."""

    def __init__(
        self, compiled: CompiledTemplate, execution: ExecutionContext, result: RunnerResult
    ) -> None:
        """Lock each DuckDB file until `execution` ends, and copy one that is redirected."""
        self._compiled, self._execution = compiled, execution
        self._fetched_views: set[str] = set()
        self.files = {
            parameter: database
            for parameter in _list_connection_parameters(compiled)
            if (database := resolve_database_file(compiled, parameter))
        }
        """The DuckDB files, by connection parameter."""
        lock_directory = execution.request.project.state_directory / "locks"
        for database in sorted(set(self.files.values()), key=lambda file: file.attached_path):
            if not database.path.is_file():
                raise NodeError(
                    f"There is no database {database.path}. Check its `path` in profiles.yml."
                )
            # DuckDB's file lock does not exclude another instance in the same process.
            lock_path = lock_directory / compute_digest(str(database.path))
            execution.cleanup.enter_context(hold_lock(lock_path, execution.raise_if_aborted))
            if database.redirect_path:
                database.redirect_path.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(database.path, database.redirect_path)
                report_redirect(execution, result, database.redirect_path)

    def attach_databases(self, session: "DuckDBPyConnection") -> None:
        """Attach the DuckDB files to `session`. They are writable only in an export."""
        mode = "READ_WRITE" if self._compiled.task.is_export else "READ_ONLY"
        aliases = {self._compiled.resources[name]: file for name, file in self.files.items()}
        for alias, database in aliases.items():
            path = format_literal(str(database.attached_path))
            session.execute(f"ATTACH {path} AS {alias} (TYPE duckdb, {mode})")

    def fetch_remote_tables(
        self, statement: Statement, access: StatementAccess, session: RestrictedSession
    ) -> Iterator[Edit]:
        """Copy each connector table of `statement` to `session`, and yield edits that read it."""
        for table in access.tables:
            connection, *parts = table.name
            if connection.text in self.files:
                continue
            from seeknal_dagster.engine.sources.databases import fetch_rows

            name = get_declared_name(statement, parts)
            view = f"@{connection.text}.{name}"
            if view not in self._fetched_views:
                self._fetched_views.add(view)
                settings = require_database_settings(self._compiled, connection.text)
                session.add_table(view, fetch_rows(self._execution, settings, table=name))
            alias = "" if table.has_alias else f" AS {quote_identifier(parts[-1].text)}"
            yield table.start, parts[-1].end, quote_identifier(view) + alias


def _list_connection_parameters(compiled: CompiledTemplate) -> list[str]:
    accesses = [access for _, access in compiled.statements]
    tokens = [table.name[0] for access in accesses for table in access.tables]
    tokens += [access.write.target[0] for access in accesses if isinstance(access.write, Insert)]
    return [token.text for token in tokens]


def _resolve_database_path(name: str, project: Project) -> Path:
    settings = project.get_connection(name)
    if not (declared_path := settings.get("path") or settings.get("database")):
        raise NodeError(f"The connection '{name}' has no `path`. Add it in profiles.yml.")
    path = (project.root / Path(str(declared_path)).expanduser()).resolve()
    if path.is_relative_to(project.state_directory.resolve()):
        raise NodeError(
            f"The `path` of the connection '{name}' is inside the store. Use an input instead."
        )
    return path
