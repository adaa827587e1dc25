"""The SQLite connector."""

import sqlite3
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from seeknal_dagster.common.errors import NodeError, suggest_name
from seeknal_dagster.connectors.base.bounds import Bound
from seeknal_dagster.connectors.base.database import Database, RowStream, WriteRequest
from seeknal_dagster.connectors.base.identifiers import resolve_name, split_qualified_name
from seeknal_dagster.connectors.sqlite.reading import stream_columns, stream_query, stream_table
from seeknal_dagster.connectors.sqlite.writing import write_table


class SQLite(Database):
    """Reads and writes the tables of one SQLite file."""

    display_name = "SQLite"
    client_errors = (sqlite3.Error,)
    _connection: sqlite3.Connection | None = None

    @property
    def path(self) -> Path:
        if not (path := self.get_setting("path", self.get_setting("database"))):
            raise NodeError("No SQLite file is specified. Add `path: data/shop.db` to the params.")
        return self.root / Path(path).expanduser()

    def open(self) -> None:
        """Do nothing: the file is opened on use, because only a write may create it."""

    def close(self) -> None:
        """Close the file, if it is open."""
        if self._connection:
            self._connection.close()

    def cancel(self) -> None:
        """Interrupt the running statement."""
        if self._connection:
            with suppress(sqlite3.Error):
                self._connection.interrupt()

    def format_error(self, error: Exception) -> str:
        """Return SQLite's message, prefixed with the file name."""
        return f"{self.path.name}: {error}"

    def read_rows(self, table: str, query: str | None, bounds: Sequence[Bound]) -> RowStream:
        """Stream the rows from the file, opened read-only. Only a watermark bounds them."""
        connection = self._begin_transaction(is_write=False)
        if query:
            return stream_query(connection, query)
        watermark = next((bound for bound in bounds if bound.is_watermark), None)
        return stream_table(connection, self._require_table(connection, table), watermark)

    def read_columns(self, table: str, names: Sequence[str], bounds: Sequence[Bound]) -> RowStream:
        """Stream only the columns `names` of `table`."""
        connection = self._begin_transaction(is_write=False)
        return stream_columns(connection, self._require_table(connection, table), names)

    def write_rows(self, request: WriteRequest) -> None:
        """Apply a replace or append `request` and commit, creating the file if necessary."""
        self.require_mode(request, "replace", "append")
        connection = self._begin_transaction(is_write=True)
        write_table(connection, _remove_schema(request.table), request, self.check_cancelled)
        for statement in request.commit_statements:
            connection.execute(statement)
        self.check_cancelled()
        connection.commit()

    def execute_statement(self, statement: str) -> list[Any]:
        """Execute and commit `statement`, returning its rows."""
        connection = self._begin_transaction(is_write=True)
        rows = connection.execute(statement).fetchall()
        connection.commit()
        return rows

    def get_table_version(
        self, table: str, watermark: str | None, lookback: float | None = None
    ) -> str | None:
        """Return the size and mtime of the file and of its write-ahead log."""
        self._require_file()
        files = (self.path, Path(f"{self.path}-wal"))
        states = [file.stat() for file in files if file.exists()]
        return repr([(state.st_size, state.st_mtime_ns) for state in states if state.st_size])

    def _require_file(self) -> None:
        if not self.path.is_file():
            raise NodeError(f"There is no SQLite file {self.path}. Check `path`.")

    def _begin_transaction(self, is_write: bool) -> sqlite3.Connection:
        if is_write:
            self.path.parent.mkdir(parents=True, exist_ok=True)
        else:
            self._require_file()
        uri = f"{self.path.absolute().as_uri()}?mode={'rwc' if is_write else 'ro'}"
        self.close()
        self._connection = sqlite3.connect(uri, uri=True, isolation_level=None, timeout=10)
        # Some builds enable them by default, and a replace must not cascade into other tables.
        self._connection.execute("PRAGMA foreign_keys = OFF")
        self._connection.execute("BEGIN IMMEDIATE" if is_write else "BEGIN")
        return self._connection

    def _require_table(self, connection: sqlite3.Connection, table: str) -> str:
        table_rows = connection.execute(
            "SELECT name FROM sqlite_master WHERE type IN ('table', 'view')"
        )
        names = [name for (name,) in table_rows]
        if resolved_name := resolve_name(names, table) or resolve_name(
            names, _remove_schema(table)
        ):
            return resolved_name
        raise NodeError(f"{self.path.name} has no table '{table}'. {suggest_name(table, names)}")


def _remove_schema(name: str) -> str:
    return ".".join(split_qualified_name(name)).removeprefix("main.")
