"""A MySQL or MariaDB session on PyMySQL."""

import threading
from collections.abc import Sequence
from contextlib import suppress
from decimal import Decimal
from typing import Any

from seeknal_dagster.common.errors import NodeError
from seeknal_dagster.connectors.base.bounds import BoundValue
from seeknal_dagster.connectors.base.database import Database
from seeknal_dagster.connectors.base.identifiers import split_table_name
from seeknal_dagster.connectors.base.optional_dependencies import import_optional_module
from seeknal_dagster.connectors.mysql.queries import MAX_ROW_LIMIT


class MySQLConnection(Database):
    """Executes statements. Values are returned as text or bytes, without decoding."""

    display_name = "MySQL"
    default_port = 3306
    session_statements: tuple[str, ...] = (
        "SET time_zone = '+00:00'",
        # Placeholders are written with backslash escapes, and no value may be truncated.
        "SET sql_mode = concat(replace(replace(@@sql_mode, 'NO_BACKSLASH_ESCAPES', ''), "
        "'EMPTY_STRING_IS_NULL', ''), ',STRICT_ALL_TABLES,NO_AUTO_VALUE_ON_ZERO')",
        f"SET sql_select_limit = {MAX_ROW_LIMIT}",
    )

    _connection: Any = None
    _cancel_thread: threading.Thread | None = None

    def open(self) -> None:
        """Connect, and execute `session_statements`."""
        self._client = import_optional_module("pymysql", "mysql")
        # An invalid host name raises UnicodeError.
        self.client_errors = (self._client.Error, UnicodeError)
        self._connection = self._create_connection()
        self._cursor = self._connection.cursor()
        for statement in self.session_statements:
            self.run_query(statement)

    def close(self) -> None:
        """Disconnect without reading the rest of an open result."""
        if self._cancel_thread:
            self._cancel_thread.join()
        if self._connection:
            # Otherwise the client would first read the rest of an abandoned result.
            if result := self._connection._result:
                result.unbuffered_active = False
            with suppress(*self.client_errors):
                self._connection.close()

    def cancel(self) -> None:
        """Kill this connection from a second one, in a background thread."""
        if not self._cancel_thread:
            self._cancel_thread = threading.Thread(target=self._kill_connection, daemon=True)
            self._cancel_thread.start()

    def format_error(self, error: Exception) -> str:
        """Return the server's message, without its error code."""
        return str(error.args[1] if len(error.args) == 2 else error) or "The connection was lost."

    def execute_statement(self, statement: str) -> list[Any]:
        """Execute and commit `statement`, returning its rows."""
        rows = self.run_query(statement)
        self._connection.commit()
        return rows

    def run_text_query(self, query: str) -> list[tuple[Any, ...]]:
        """Call `run_query`, decoding text that some server versions mark as binary."""
        return [
            tuple(value.decode() if isinstance(value, bytes) else value for value in row)
            for row in self.run_query(query)
        ]

    def run_cleanup(self, *statements: str) -> None:
        """Run `statements` even after a cancel, up to the first that fails."""
        with suppress(*self.client_errors):
            for statement in statements:
                self._cursor.execute(statement)

    def insert_rows(self, insert_clause: str, rows: Sequence[Sequence[Any]]) -> None:
        """Execute `insert_clause` with a VALUES list of the non-empty `rows`."""
        self.check_cancelled()
        placeholders = ", ".join(["%s"] * len(rows[0]))
        self._cursor.executemany(
            f"{insert_clause.replace('%', '%%')} VALUES ({placeholders})", rows
        )

    def stream_query(self, query: str) -> Any:
        """Execute `query`, and return an unbuffered cursor."""
        cursor = self._connection.cursor(self._client.cursors.SSCursor)
        self.check_cancelled()
        cursor.execute(query)
        if not cursor.description:
            raise NodeError("The query returns no columns. End it with a SELECT.")
        return cursor

    def _get_result_fields(self, cursor: Any) -> list[Any]:
        return list(cursor._result.fields)  # the description lacks signs and character sets

    def _create_connection(self) -> Any:
        tls_options = {"ssl_ca": self.get_setting("ssl_ca"), "ssl_verify_cert": True}
        return self._client.connect(
            host=self.get_setting("host", "localhost"),
            port=self.get_integer_setting("port", self.default_port),
            user=self.get_setting("user", self.get_setting("username", "root")),
            password=self.get_setting("password").encode(),
            database=self.get_setting("database") or None,
            connect_timeout=self.get_integer_setting("connect_timeout", 10),
            charset="utf8mb4",
            conv=self._client.converters.encoders,  # no decoders: DuckDB parses whole columns
            **(tls_options | {"ssl_verify_identity": True} if self.get_setting("ssl_ca") else {}),
        )

    def _kill_connection(self) -> None:
        with suppress(*self.client_errors), self._create_connection() as other:
            other.cursor().execute(f"KILL CONNECTION {self._connection.thread_id()}")

    def run_query(self, statement: str) -> list[tuple[Any, ...]]:
        """Execute `statement`, and return all of its rows."""
        self.check_cancelled()
        self._cursor.execute(statement)
        return list(self._cursor.fetchall())

    def get_fields(self, source: str) -> list[Any]:
        """Return PyMySQL's field descriptors for the table expression `source`."""
        self.run_query(f"SELECT * FROM {source} LIMIT 0")
        return self._get_result_fields(self._cursor)

    def split_name(self, name: str) -> tuple[str, str]:
        """Return the database and table of `name`, defaulting to the `database` setting."""
        schema, table = split_table_name(name, self.get_setting("database"))
        if not schema:
            raise NodeError(f"No database is specified. Write database.{table}, or set `database`.")
        return schema, table

    def format_value(self, value: BoundValue) -> str:
        """Return `value` as a SQL literal."""
        # The session is in UTC, and a number in quotes would be compared as a float.
        text = str(value).removesuffix("+00:00") if not isinstance(value, str) else value
        return text if isinstance(value, int | Decimal) else str(self._connection.escape(text))
