"""Append targets for tables in PostgreSQL, MySQL, SQLite and Iceberg."""

from abc import abstractmethod
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from typing import Any

from seeknal_dagster.common.errors import NodeError
from seeknal_dagster.connectors.base.database import WriteRequest
from seeknal_dagster.connectors.base.export_receipts import ExportReceipt, ReceiptTable
from seeknal_dagster.connectors.base.identifiers import split_qualified_name, split_table_name
from seeknal_dagster.engine.context.execution_context import ExecutionContext
from seeknal_dagster.engine.exports.appends.deduplication import AppendTarget
from seeknal_dagster.engine.sources import databases
from seeknal_dagster.engine.sources.databases import Settings
from seeknal_dagster.sql.data_types import parse_type
from seeknal_dagster.sql.text import format_literal, quote_identifier
from seeknal_dagster.storage import row_sets
from seeknal_dagster.storage.tables import Table

_SNAPSHOT_PROPERTY = "seeknal-dagster.export-receipt"


class TableAppendTarget(AppendTarget):
    """An append target whose rows can be read back and compared with a batch."""

    execution: ExecutionContext
    growth_hint = (
        "Set `keys` on the node to append only rows with new keys, or merge them with an upsert."
    )

    @abstractmethod
    def read_rows(self, column_names: Sequence[str] | None) -> Table:
        """Return the target's rows, with at least `column_names`, or with all columns for None."""

    def count_present_rows(self, batch: Table) -> int | None:
        """Count the rows of `batch` in the table, comparing the columns that both have."""
        try:
            existing = self.read_rows(None)
        except NodeError:
            self.execution.raise_if_aborted()
            return None
        if not (names := [name for name in batch.column_names if existing.find_column(name)]):
            return 0
        new, old = _build_comparable_columns(batch, existing, names)
        query = f"SELECT {new} FROM ({batch.sql}) INTERSECT ALL SELECT {old} FROM ({existing.sql})"
        return int(
            self.execution.cursor.execute(f"SELECT count(*) FROM ({query})").fetchall()[0][0]
        )

    def exclude_present_keys(self, batch: Table, keys: tuple[str, ...]) -> Table:
        """Return the rows of `batch` with new `keys`. Raise NodeError if its keys are not
        unique.
        """
        if not batch.row_count:
            return batch
        row_sets.require_key_columns(None, batch, keys)
        row_sets.require_unique_keys(self.execution.cursor, batch.sql, keys)
        if self.is_empty():
            return batch
        key_names = {key.lower() for key in keys}
        existing = self.read_rows(
            [name for name in batch.column_names if name.lower() in key_names]
        )
        if missing := [key for key in keys if existing.find_column(key) is None]:
            raise NodeError(f"{self.name} has no column '{missing[0]}' to match `keys` on.")
        new, old = _build_comparable_columns(batch, existing, keys)
        aliases = [_get_alias(index) for index in range(len(keys))]
        query = row_sets.exclude_keys(
            f"SELECT *, {new} FROM ({batch.sql})", f"SELECT {old} FROM ({existing.sql})", aliases
        )
        return self.execution.write_table(
            f"SELECT {', '.join(map(quote_identifier, batch.column_names))} FROM ({query})"
        )


class SqlAppendTarget(TableAppendTarget):
    """A table in PostgreSQL, MySQL or SQLite. Its receipts are in a table in the same schema."""

    def __init__(
        self, execution: ExecutionContext, settings: Settings, write: WriteRequest
    ) -> None:
        self.execution, self.name = execution, write.table
        self._settings, self._write = settings, write
        self._connection_scope = execution.cleanup.enter_context(ExitStack())
        self._connection: Any = None
        self._schema, table = self._resolve_name()
        prefix = f"{self._quote_identifier(self._schema)}." if self._schema else ""
        self._quoted_name = prefix + self._quote_identifier(table)
        self._receipts = ReceiptTable(self._try_statement, prefix, table)

    def read_receipt(self, writer_id: str) -> ExportReceipt | None:
        """Return the latest receipt of `writer_id` from the receipt table."""
        return self._receipts.read_latest(writer_id)

    def is_empty(self) -> bool:
        """Return whether the table is missing, or readable and without rows."""
        rows = self._try_statement(f"SELECT 1 FROM {self._quoted_name} LIMIT 1")
        if rows is None:
            return not self._table_exists()
        return not (rows or self._has_row_security())

    def is_reset(self) -> bool:
        """Return whether the table is missing, or is empty in a run with `--full`.

        A consumer may delete the rows that it has processed, so a plain run does not refill it.
        """
        if self._try_statement(f"SELECT 1 FROM {self._quoted_name} LIMIT 0") is None:
            return not self._table_exists()
        return self.execution.request.options.full and self.is_empty()

    def read_rows(self, column_names: Sequence[str] | None) -> Table:
        """Fetch `column_names`, or all columns if the database rejects those names."""
        query = None
        if column_names:
            # A name in another case fails here. Unqualified, SQLite would read it as a string.
            column_list = ", ".join(f"t.{self._quote_identifier(name)}" for name in column_names)
            query = f"SELECT {column_list} FROM {self._quoted_name} AS t"
            if self._try_statement(f"{query} LIMIT 0") is None:
                query = None
        self._close_connection()
        return databases.fetch_rows(self.execution, self._settings, table=self.name, query=query)

    def is_receipt_guaranteed(self) -> bool:
        """Return whether the login can write to the receipt table."""
        return self._receipts.is_writable()

    def write_batch(self, rows: Table, receipt: ExportReceipt, is_reset: bool) -> None:
        """Insert `rows`, with `receipt` in the same transaction if the login can store it."""
        write = replace(self._write, rows=databases.create_rows(self.execution, rows))
        if self._prepare_receipts():
            statements = self._receipts.build_statements(receipt, is_reset)
            write = replace(write, commit_statements=statements)
        self._close_connection()
        databases.write_rows(self.execution, self._settings, write)

    @property
    def _database(self) -> Any:
        if self._connection is None:
            connection = databases.open_database(
                self.execution.request.project, self._settings, self.execution
            )
            self._connection = self._connection_scope.enter_context(connection)
        return self._connection

    def _close_connection(self) -> None:
        """Close the connection. A login or a pool may allow only one at a time."""
        self._connection = None
        self._connection_scope.close()

    def _prepare_receipts(self) -> bool:
        """Create the receipt table if necessary, and return whether the login can write to it."""
        if self._receipts.is_writable():
            return True
        options = "ENGINE = InnoDB" if databases.uses_mysql_protocol(self._settings) else ""
        self._receipts.create_if_missing(options)
        if self._schema and not self._receipts.is_writable():
            self._try_statement(
                f"CREATE SCHEMA IF NOT EXISTS {self._quote_identifier(self._schema)}"
            )
            self._receipts.create_if_missing(options)
        return self._receipts.is_writable()

    def _resolve_name(self) -> tuple[str, str]:
        if self._settings["type"] == "sqlite":
            return "", ".".join(split_qualified_name(self.name)).removeprefix("main.")
        if databases.uses_mysql_protocol(self._settings):
            return split_table_name(self.name, self._database.get_setting("database"))
        schema, table, _ = self._database.resolve_table(self.name)
        return schema, table

    def _table_exists(self) -> bool:
        """Distinguish a missing table from one that the login can insert into but not read."""
        if self._settings["type"] == "sqlite":
            return self._try_statement("SELECT 1 FROM sqlite_master") is None
        if databases.uses_mysql_protocol(self._settings):
            return bool(self._try_statement(f"SHOW COLUMNS FROM {self._quoted_name}"))
        _, table, tables = self._database.resolve_table(self.name)
        return table in (tables or ())

    def _has_row_security(self) -> bool:
        """Return whether a policy may hide rows from the login that inserted them."""
        if self._settings["type"] not in ("postgresql", "postgres"):
            return False
        rows = self._try_statement(
            f"SELECT row_security_active({format_literal(self._quoted_name)})"
        )
        return bool(rows and rows[0][0])

    def _quote_identifier(self, name: str) -> str:
        return databases.quote_name(self._settings, name)

    def _try_statement(self, statement: str) -> list[Any] | None:
        with suppress(*self._database.client_errors):
            return list(self._database.execute_statement(statement))
        self._close_connection()  # PostgreSQL refuses further statements in a failed transaction
        self.execution.raise_if_aborted()
        return None


class IcebergAppendTarget(TableAppendTarget):
    """An Iceberg table. Its receipts are in the summaries of its snapshots."""

    def __init__(
        self, execution: ExecutionContext, settings: Settings, write: WriteRequest
    ) -> None:
        self.execution, self.name = execution, write.table
        self._settings, self._write = settings, write
        with databases.open_database(execution.request.project, settings, execution) as database:
            table = database.load_table(write.table)  # type: ignore[attr-defined]
        self._summaries: list[Any] = []
        """Newest first, back to the latest snapshot at which the table had no rows."""
        snapshots = {item.snapshot_id: item for item in table.snapshots()} if table else {}
        snapshot = table.current_snapshot() if table else None
        while snapshot and (snapshot.summary or {}).get("total-records") != "0":
            self._summaries.append(snapshot.summary or {})
            snapshot = snapshots.get(snapshot.parent_snapshot_id)

    def read_receipt(self, writer_id: str) -> ExportReceipt | None:
        """Return the latest receipt of `writer_id` since the table was last empty."""
        texts = (summary.get(_SNAPSHOT_PROPERTY) or "" for summary in self._summaries)
        return ExportReceipt.parse(next((text for text in texts if text.startswith(writer_id)), ""))

    def is_empty(self) -> bool:
        """Return whether the table is missing or its current snapshot has no rows."""
        return not self._summaries

    def read_rows(self, column_names: Sequence[str] | None) -> Table:
        """Fetch all columns of the table."""
        return databases.fetch_rows(self.execution, self._settings, table=self.name)

    def write_batch(self, rows: Table, receipt: ExportReceipt, is_reset: bool) -> None:
        """Append `rows` in a snapshot whose summary contains `receipt`."""
        write = replace(
            self._write,
            rows=databases.create_rows(self.execution, rows),
            snapshot_properties={_SNAPSHOT_PROPERTY: receipt.serialize()},
        )
        databases.write_rows(self.execution, self._settings, write)


def _build_comparable_columns(
    batch: Table, existing: Table, names: Sequence[str]
) -> tuple[str, str]:
    """Return a select list for each table, cast so that the database's own types compare equal."""
    new_columns, old_columns = [], []
    for index, name in enumerate(names):
        new_column, old_column = batch.find_column(name), existing.find_column(name)
        assert new_column
        assert old_column
        new, old = quote_identifier(new_column.name), quote_identifier(old_column.name)
        new_type, old_type = parse_type(new_column.type), parse_type(old_column.type)
        if new_type.is_text or new_type.is_null or (old_type.is_text and new_type.is_integer):
            new = f"TRY_CAST({new} AS {old_type})"
        elif not (new_type.is_number and old_type.is_number):
            old = f"TRY_CAST({old} AS {new_type})"
        new_columns.append(f"{new} AS {quote_identifier(_get_alias(index))}")
        old_columns.append(f"{old} AS {quote_identifier(_get_alias(index))}")
    return ", ".join(new_columns), ", ".join(old_columns)


def _get_alias(index: int) -> str:
    return f"\x1fkey{index}"
