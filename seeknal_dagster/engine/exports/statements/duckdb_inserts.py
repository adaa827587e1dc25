"""INSERT into a table of an attached DuckDB file, with its receipt in the same transaction."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from seeknal_dagster.common.errors import NodeError
from seeknal_dagster.common.hashing import compute_digest
from seeknal_dagster.compiler.template_access import Insert
from seeknal_dagster.compiler.template_sql import Statement, get_used_bindings
from seeknal_dagster.connectors.base.export_receipts import ExportReceipt, ReceiptTable
from seeknal_dagster.engine.context.execution_context import ExecutionContext
from seeknal_dagster.engine.exports.appends.database_tables import TableAppendTarget
from seeknal_dagster.engine.templates.restricted_session import RestrictedSession
from seeknal_dagster.sql.text import format_literal, quote_identifier
from seeknal_dagster.sql.tokens import Token, get_key_at
from seeknal_dagster.storage.tables import Table

_BATCH_VIEW = "@exported batch"


def execute_sql(statement: Statement, sql: str, session: RestrictedSession) -> None:
    """Execute `sql`, a rendering of `statement`, with the bindings that it uses."""
    session.define_tables(sql)
    session.cursor.execute(sql, get_used_bindings(sql, statement.bindings))


def select_inserted_rows(
    statement: Statement, insert: Insert, resources: Mapping[str, str], session: RestrictedSession
) -> Table:
    """Return the rows of the INSERT's query, without inserting them."""
    query = _strip_trailing_clauses(insert.query)
    edits = [
        (insert.verb[0].start, query[0].start, "FROM ("),
        (query[-1].end, len(statement.sql), "\n)"),
    ]
    return session.run_query(statement.render_sql(resources, edits), statement.bindings)


def rename_columns(
    execution: ExecutionContext, rows: Table, names: Sequence[str], table_name: str
) -> Table:
    """Return `rows` with the column names `names`. Raise NodeError if the counts differ."""
    if len(names) != len(rows.column_names):
        raise NodeError(
            f"The INSERT selects {len(rows.column_names)} columns, and {table_name} expects "
            f"{len(names)}. List the table's columns in parentheses, or add BY NAME."
        )
    if list(names) == rows.column_names:
        return rows
    return execution.write_table(
        f"FROM ({rows.sql}) AS renamed({', '.join(map(quote_identifier, names))})"
    )


class DuckDBAppendTarget(TableAppendTarget):
    """A table in an attached DuckDB file, which the template's own INSERT statement writes."""

    growth_hint = (
        "Set `keys` on the node to append only rows with new keys, or merge them with ON CONFLICT."
    )

    def __init__(
        self,
        statement: Statement,
        insert: Insert,
        resources: Mapping[str, str],
        session: RestrictedSession,
        execution: ExecutionContext,
    ) -> None:
        connection_token, *parts = insert.target
        self.execution, self.name = execution, ".".join(part.text for part in parts)
        self._statement, self._insert = statement, insert
        self._resources, self._session = resources, session
        quoted_parts = [quote_identifier(part.text) for part in parts]
        *schema, table = [resources[connection_token.text], *quoted_parts]
        self._quoted_name = ".".join([*schema, table])
        self._receipts = ReceiptTable(self._try_statement, f"{'.'.join(schema)}.", parts[-1].text)
        self._query = _strip_trailing_clauses(insert.query)
        self._batch: Table | None = None
        self.resolves_conflicts = len(insert.verb) > 2 or any(
            token.key == "conflict" for token in insert.query[len(self._query) :]
        )

    def query_batch(self) -> Table:
        """Return the rows to insert, under the names of their columns in the table."""
        insert, statement = self._insert, self._statement
        if not self._query or _uses_default(self._query):
            # Only the INSERT can evaluate DEFAULT, so a hash of its SQL and inputs is the batch.
            hashes = [
                self.execution.request.warehouse.hash_rows(self.execution.read_input(edge))
                for edge in self.execution.node.inputs
            ]
            identity = format_literal(compute_digest(statement.sql, hashes))
            return self.execution.write_table(f'SELECT {identity} AS "\x1fstatement"')
        rows = select_inserted_rows(statement, insert, self._resources, self._session)
        names = rows.column_names if insert.by_name else insert.columns or self._list_columns()
        # If the counts differ, DuckDB has generated columns to skip, or reports the error itself.
        is_aligned = len(names) == len(rows.column_names)
        self._batch = rename_columns(self.execution, rows, names, self.name) if is_aligned else rows
        return self._batch

    def read_receipt(self, writer_id: str) -> ExportReceipt | None:
        """Return the latest receipt of `writer_id` from the receipt table."""
        return self._receipts.read_latest(writer_id)

    def is_empty(self) -> bool:
        """Return whether the table is missing or has no rows."""
        return not self._try_statement(f"SELECT 1 FROM {self._quoted_name} LIMIT 1")

    def is_reset(self) -> bool:
        """Return whether the table is empty in a run with `--full`."""
        return self.execution.request.options.full and self.is_empty()

    def read_rows(self, column_names: Sequence[str] | None) -> Table:
        """Return those of `column_names` that exist, or all columns if none does."""
        existing_names = {name.lower() for name in self._list_columns()}
        column_list = ", ".join(
            quote_identifier(name) for name in column_names or () if name.lower() in existing_names
        )
        return self._session.run_query(f"SELECT {column_list or '*'} FROM {self._quoted_name}")

    def write_batch(self, rows: Table, receipt: ExportReceipt, is_reset: bool) -> None:
        """Run the INSERT on `rows`, and store `receipt` in the same transaction."""
        edits = []
        # The literals of VALUES take the types of the table's columns only in the INSERT itself.
        if self._batch and (rows is not self._batch or self._query[0].key != "values"):
            self._session.add_table(_BATCH_VIEW, rows)
            query = f" SELECT * FROM {quote_identifier(_BATCH_VIEW)} "
            edits.append((self._query[0].start, self._query[-1].end, query))
        sql = self._statement.render_sql(self._resources, edits)
        self._session.define_tables(sql)
        self._session.cursor.begin()  # after an error, closing the session rolls it back
        execute_sql(self._statement, sql, self._session)
        self._receipts.create_if_missing()
        for receipt_statement in self._receipts.build_statements(receipt, is_reset):
            self._session.cursor.sql(receipt_statement)
        self._session.cursor.commit()

    def _list_columns(self) -> list[str]:
        return list(self._session.cursor.sql(f"FROM {self._quoted_name}").columns)

    def _try_statement(self, statement: str) -> list[Any] | None:
        import duckdb

        with suppress(duckdb.CatalogException, duckdb.BinderException):
            result = self._session.cursor.sql(statement)
            return [] if result is None else result.fetchall()
        return None


def _strip_trailing_clauses(tokens: Sequence[Token]) -> Sequence[Token]:
    for index, token in enumerate(tokens):
        is_conflict = (token.key, get_key_at(tokens, index + 1)) == ("on", "conflict")
        if is_conflict or token.key == "returning":
            return tokens[:index]
    return tokens


def _uses_default(query: Sequence[Token]) -> bool:
    values = (
        [item for token in query for item in token.children] if query[0].key == "values" else []
    )
    return any(token.key == "default" for token in [query[0], *values])
