"""Runs read-only SQL on the stored tables."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from seeknal_dagster.common.errors import SeeknalDagsterError, UsageError
from seeknal_dagster.engine.execution.query_session import ReadOnlyQuerySession
from seeknal_dagster.graph.project import Project
from seeknal_dagster.services.samples import TextRows, fetch_text_rows
from seeknal_dagster.sql.text import format_literal
from seeknal_dagster.storage.warehouse import Warehouse

ExportFormat = Literal["csv", "json"]

_COPY_OPTIONS: dict[ExportFormat, str] = {"csv": "FORMAT csv, HEADER", "json": "FORMAT json, ARRAY"}
_RESERVED_WORDS_QUERY = (
    "SELECT keyword_name FROM duckdb_keywords() WHERE keyword_category = 'reserved'"
)


class QueryError(SeeknalDagsterError):
    """DuckDB rejected a query, or failed while running it."""


class QuerySession:
    """A session in which each query sees the latest commits. It never blocks a run.

    Methods raise UsageError for a statement that writes, and QueryError for DuckDB's errors.
    """

    def __init__(self, warehouse: Warehouse) -> None:
        self._warehouse = warehouse
        self._views = ReadOnlyQuerySession(warehouse)

    def list_tables(self) -> list[str]:
        """Return the sorted view names of the stored outputs."""
        with self._translate_errors():
            return sorted(output.table_name for output in self._views.list_stored_outputs())

    def get_columns(self, name: str) -> Sequence[tuple[str, str]]:
        """Return each column's name and type for the view or output `name`."""
        with self._translate_errors():
            return [(column.name, column.type) for column in self._views.read_table(name).columns]

    def get_completions(self) -> set[str]:
        """Return the reserved words, and the names of the stored tables and their columns."""
        keywords = self._views.session.execute(_RESERVED_WORDS_QUERY).fetchall()
        words = {keyword.upper() for (keyword,) in keywords}
        for output in self._views.list_stored_outputs():
            _, commit = self._warehouse.list_commits(output.node)[-1]
            words.add(output.table_name)
            words.update(column.name for part in commit.all_parts for column in part.columns)
        return words

    def run_queries(self, sql: str, limit: int) -> Iterator[TextRows]:
        """Run each statement of `sql` in order, and yield at most `limit` of its rows."""
        with self._translate_errors():
            for query in self._parse_queries(sql):
                yield fetch_text_rows(self._views.session, query, limit)

    def export_queries(
        self, sql: str, file_format: ExportFormat, limit: int | None = None
    ) -> Iterator[Path]:
        """Run each statement of `sql` in order, and yield a temporary file with its rows.

        The caller may move or delete a file. Those that remain are deleted with the session.
        """
        limit_clause = "" if limit is None else f" LIMIT {limit}"
        with self._translate_errors():
            for query in self._parse_queries(sql):
                path = self._warehouse.scratch.create_path(f".{file_format}")
                self._views.session.execute(
                    f"COPY (FROM (\n{query}\n){limit_clause}) TO {format_literal(str(path))} "
                    f"({_COPY_OPTIONS[file_format]})"
                )
                yield path

    def _parse_queries(self, sql: str) -> Iterator[str]:
        if re.search("[\ud800-\udfff]", sql):
            raise UsageError("The query is not valid UTF-8. Check the encoding of the input.")
        return self._views.prepare_queries(sql)

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        import duckdb

        try:
            yield
        except duckdb.Error as error:
            raise QueryError(self._views.describe_error(error)) from None


@contextmanager
def open_query_session(project: Project) -> Iterator[QuerySession]:
    """Open a read-only session that has a view for each stored output of `project`."""
    with Warehouse(project) as warehouse:
        yield QuerySession(warehouse)
