"""A PostgreSQL session on ADBC's low-level API. Its DB-API layer imports pandas and Polars."""

import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import pyarrow as pa

from seeknal_dagster.common.errors import NodeError
from seeknal_dagster.connectors.base.database import Database
from seeknal_dagster.connectors.base.identifiers import resolve_name, split_table_name
from seeknal_dagster.connectors.base.optional_dependencies import import_optional_module
from seeknal_dagster.connectors.postgresql import types
from seeknal_dagster.sql.text import format_literal, quote_identifier

APPLICATION_NAME = "seeknal-dagster"
_FORWARDED_SETTINGS = ("password", "sslmode", "sslrootcert", "sslcert", "sslkey", "options")
# LOCAL, because a pooler passes the session on to other clients. READ COMMITTED, because a writer
# that has waited for a lock must see the rows of the writer before it.
_BEGIN = (
    "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL standard_conforming_strings = on; "
    "SET LOCAL DateStyle = ISO; SET LOCAL extra_float_digits = 3"
)
_DRIVER_BOILERPLATE = re.compile(
    r"Failed to execute query '.*?': (?=ERROR|FATAL|server|no conn)|^[A-Z_]+: |\[libpq\] |ERROR:  "
    r"|Failed to (prepare query|execute COPY statement): |Execution error \[\w+\]: |PGRES_\w+ "
    r"|PQgetCopyData\(\) failed: |\s*Query was:.*|\.? SQLSTATE: \w+$",
    re.DOTALL,
)


class StatementError(Exception):
    """The server rejected a statement, and the transaction was rolled back to before it."""


class PostgreSQLConnection(Database):
    """Executes statements inside an open transaction."""

    display_name = "PostgreSQL"
    _connection: Any = None

    def open(self) -> None:
        """Connect, and begin a transaction."""
        self._handles = ExitStack()
        driver = import_optional_module("adbc_driver_postgresql", "postgresql")
        self._adbc = import_optional_module("adbc_driver_manager", "postgresql")
        self.client_errors = (self._adbc.Error,)
        options = {
            "host": self.get_setting("host", "localhost"),
            "port": str(self.get_integer_setting("port", 5432)),
            "dbname": self.get_setting("database", self.get_setting("dbname", "postgres")),
            "user": self.get_setting("user", self.get_setting("username", "postgres")),
            "connect_timeout": str(self.get_integer_setting("connect_timeout", 10)),
            "application_name": APPLICATION_NAME,
            "client_encoding": "UTF8",
            # By default, a dead peer is detected only after two hours.
            "keepalives_idle": "30",
            "keepalives_interval": "10",
            **{name: value for name in _FORWARDED_SETTINGS if (value := self.get_setting(name))},
        }
        escaped = {name: re.sub(r"['\\]", r"\\\g<0>", value) for name, value in options.items()}
        adbc_database = self._register_handle(
            driver.connect(" ".join(f"{k}='{v}'" for k, v in escaped.items()))
        )
        self._connection = self._register_handle(self._adbc.AdbcConnection(adbc_database))
        self._begin_transaction()

    def _begin_transaction(self) -> None:
        """Begin with SQL, because the driver's transactions cannot roll back to a savepoint."""
        self.run_statements(_BEGIN)
        if schema := self.get_setting("schema"):
            prefix = format_literal(f"{quote_identifier(schema)}, ")
            search_path = f"{prefix} || current_setting('search_path')"
            self.fetch_rows(f"SELECT set_config('search_path', {search_path}, true)")

    def close(self) -> None:
        """Release the connection and every open result."""
        self._connection = None
        with suppress(*self.client_errors):
            self._handles.close()

    def cancel(self) -> None:
        """Ask the server to cancel the running statement."""
        if connection := self._connection:
            with suppress(*self.client_errors):
                connection.cancel()

    def format_error(self, error: Exception) -> str:
        """Return the server's message, without the driver's prefixes and the query text."""
        message = _DRIVER_BOILERPLATE.sub("", str(error)).strip()
        if match := re.search(f'{types.MULTIDIMENSIONAL_MARKER} (.*?)"?$', message, re.MULTILINE):
            return (
                f"The column {match[1]} has arrays of several dimensions. Read it with a `query` "
                "that wraps it in to_jsonb()."
            )
        return message

    def run_statements(self, statements: str) -> None:
        """Execute semicolon-separated `statements`, discarding any rows."""
        with self._create_statement(statements) as statement:
            statement.execute_update()

    def fetch_rows(self, query: str) -> list[Any]:
        """Execute `query`, and return its rows as tuples."""
        with self._create_statement(query) as statement, self._execute_query(statement) as reader:
            batches = list(self._iter_batches(reader))
        return [row for batch in batches for row in _iter_tuples(batch)]

    def stream_query(self, query: str) -> tuple[pa.Schema, Iterator[pa.RecordBatch]]:
        """Execute `query`, and return its schema and batches, which are valid until `close`."""
        statement = self._register_handle(self._create_statement(query))
        reader = self._register_handle(self._execute_query(statement))
        return reader.schema, self._iter_batches(reader)

    def try_query(self, query: str) -> list[Any]:
        """Call `fetch_rows` inside a savepoint. Raise StatementError if it fails."""
        with self._use_savepoint():
            return self.fetch_rows(query)

    def try_statement(self, statement: str) -> None:
        """Call `run_statements` inside a savepoint. Raise StatementError if it fails."""
        with self._use_savepoint():
            self.run_statements(statement)

    @contextmanager
    def _use_savepoint(self) -> Iterator[None]:
        self.run_statements("SAVEPOINT attempt")
        try:
            yield
        except (NodeError, self._adbc.Error) as error:
            self.run_statements("ROLLBACK TO attempt; RELEASE attempt")
            raise StatementError(
                self.format_error(error).removeprefix(f"{self.display_name}: ")
            ) from None
        self.run_statements("RELEASE attempt")

    def ingest_rows(self, rows: pa.RecordBatchReader, table: str, schema: str) -> int:
        """Append `rows` to an existing table, and return their number."""
        mode = "adbc.ingest.mode.append"
        options = {"target_table": table, "target_db_schema": schema, "mode": mode}
        with self._create_statement() as statement:
            statement.set_options(**{f"adbc.ingest.{k}": value for k, value in options.items()})
            statement.bind_stream(rows)
            return int(statement.execute_update())

    def commit_transaction(self) -> None:
        """Commit without beginning another transaction."""
        self.run_statements("COMMIT")

    def execute_statement(self, statement: str) -> list[Any]:
        """Execute and commit `statement`, returning the rows of a SELECT."""
        rows = []
        if statement.lstrip().upper().startswith("SELECT"):
            rows = self.fetch_rows(statement)
        else:
            self.run_statements(statement)
        self.commit_transaction()
        self._begin_transaction()
        return rows

    def resolve_table(self, name: str) -> tuple[str, str, list[str] | None]:
        """Resolve the qualified `name` case-insensitively.

        Returns:
            The schema, the table, and the schema's tables, or None if the schema does not exist.
        """
        schema, table = split_table_name(name, self.get_setting("schema", "public"))
        schemas = [row[0] for row in self.fetch_rows("SELECT nspname::text FROM pg_namespace")]
        if not (resolved_schema := resolve_name(schemas, schema)):
            return schema, table, None
        table_rows = self.fetch_rows(
            "SELECT relname::text FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace "
            f"WHERE nspname = {format_literal(resolved_schema)} "
            "AND relkind IN ('r', 'p', 'v', 'm', 'f')"
        )
        tables = [row[0] for row in table_rows]
        return resolved_schema, resolve_name(tables, table) or table, tables

    def get_fields(self, source: str) -> list[Any]:
        """Return the Arrow fields of `source`, a quoted table or a parenthesized query."""
        with self._create_statement(f"SELECT * FROM {source} AS source") as statement:
            fields = list(pa.schema(statement.execute_schema()))
        if not fields:
            raise NodeError("The result has no columns. Select at least one.")
        return fields

    def _register_handle(self, handle: Any) -> Any:
        return self._handles.enter_context(handle)

    def _create_statement(self, sql: str = "") -> Any:
        self.check_cancelled()
        statement = self._adbc.AdbcStatement(self._connection)
        if sql:
            statement.set_sql_query(sql)
        return statement

    def _execute_query(self, statement: Any) -> pa.RecordBatchReader:
        return pa.RecordBatchReader.from_stream(statement.execute_query()[0])

    def _iter_batches(self, reader: Any) -> Iterator[Any]:
        try:
            yield from reader
        except (OSError, ValueError) as error:  # Arrow raises these for the driver's errors
            raise NodeError(f"{self.display_name}: {self.format_error(error)}") from None


def _iter_tuples(batch: pa.RecordBatch) -> Iterator[tuple[Any, ...]]:
    return zip(*(column.to_pylist() for column in batch.columns), strict=True)
