"""Resolve where a file source or a database source reads in one run."""

from dataclasses import dataclass
from typing import Any

from seeknal_dagster.common.errors import NodeError
from seeknal_dagster.engine.context.request import NodeRequest
from seeknal_dagster.engine.sources import databases
from seeknal_dagster.engine.templates.locations import S3Location
from seeknal_dagster.graph.tasks import DatabaseSourceTask
from seeknal_dagster.sql.table_references import Dialect, find_tables
from seeknal_dagster.sql.text import quote_identifier

_SQLITE_SUFFIXES = (".db", ".sqlite", ".sqlite3")
_DIALECTS: dict[str, Dialect] = {
    "postgresql": "postgresql",
    "postgres": "postgresql",
    "mysql": "mysql",
    "starrocks": "mysql",
    "sqlite": "sqlite",
}


@dataclass(frozen=True)
class SourceLocation:
    """The connection and the table or query of a database source, with placeholders rendered."""

    settings: dict[str, Any]
    table: str
    query: str | None
    watermark: str | None
    """The watermark column. A source with a query has none."""

    def list_table_names(self) -> list[str]:
        """Return the tables that the source reads. Raise NodeError if its query is malformed."""
        if not self.query:
            return [self.table]
        tables = find_tables(self.query, _DIALECTS.get(self.settings["type"], "duckdb"))
        return [".".join(map(quote_identifier, parts)) for parts in tables]


def resolve_source_location(task: DatabaseSourceTask, request: NodeRequest) -> SourceLocation:
    """Return what the database source reads. Raise NodeError if `query` is set at run time."""
    inline_settings = databases.get_inline_settings(request)
    settings = databases.resolve_settings(request.project, task.type, inline_settings)
    table, query = request.scope.render_text(task.table), request.node.params.get("query")
    if task.type == "sqlite" and table.lower().endswith(_SQLITE_SUFFIXES):
        settings["path"], table = table, str(request.params.get("table") or request.node.name)
    if query is None:
        return SourceLocation(settings, table, None, task.watermark)
    if "query" in request.runtime_params:
        raise NodeError("`query` is SQL, so it cannot be set at run time. Use {{ params }} in it.")
    query = request.scope.render_sql(str(query), mysql=databases.uses_mysql_protocol(settings))
    return SourceLocation(settings, table, query, None)


def get_source_s3_location(request: NodeRequest, url: str) -> S3Location:
    """Return `url` with the node's `connection`. Without one, the AWS_* variables apply."""
    project, name = request.project, request.params.get("connection")
    return S3Location(url, project.get_connection(str(name)) if name else {}, project.environ)
