"""Add and alter the columns of a PostgreSQL table in place, so that it can hold the new rows."""

import re
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from seeknal_dagster.common.errors import NodeError
from seeknal_dagster.connectors.base.database import WriteRequest
from seeknal_dagster.connectors.base.provisional_columns import (
    PROVISIONAL_TYPE_COMMENT,
    find_untyped_columns,
)
from seeknal_dagster.connectors.base.rows import Rows
from seeknal_dagster.connectors.postgresql import types
from seeknal_dagster.connectors.postgresql.catalog import Column, Relation
from seeknal_dagster.connectors.postgresql.connection import (
    APPLICATION_NAME,
    PostgreSQLConnection,
    StatementError,
)
from seeknal_dagster.connectors.postgresql.staging import INTEGER_TYPES, StagingTable
from seeknal_dagster.sql.text import format_literal, quote_identifier

SNAPSHOT_TIMEOUT_SECONDS = 30
_DISTINCT_TYPES = ("boolean", "timestamp with time zone", "time with time zone")
_NUMERIC = re.compile(r"numeric\((\d+),(\d+)\)")
# Types that an earlier output may have chosen. Any other type is the owner's constraint.
_INFERRED_TYPE = re.compile(
    r"numeric\(\d+,\d+\)|jsonb|bytea|(smallint|integer|bigint|double precision|boolean|text|date"
    r"|uuid|interval|time(stamp)? with(out)? time zone)(\[\])?"
)


class SnapshotTimeoutError(NodeError):
    """An older snapshot stayed open for SNAPSHOT_TIMEOUT_SECONDS."""


def create_table(
    database: PostgreSQLConnection,
    table: str,
    rows: Rows,
    uploads: Mapping[str, types.ColumnUpload],
) -> None:
    """Create the quoted `table` with the types in `uploads`, marking provisional columns."""
    definitions = ", ".join(
        f"{quote_identifier(name)} {upload.data_type}" for name, upload in uploads.items()
    )
    database.run_statements(f"CREATE TABLE {table} ({definitions})")
    _mark_provisional_columns(database, table, rows, list(uploads))


@dataclass
class ColumnAdapter:
    """Alters an existing table so that it holds the staged rows exactly."""

    database: PostgreSQLConnection
    request: WriteRequest
    table: str
    relation: Relation
    columns: Mapping[str, Column]
    rows: Rows
    uploads: Mapping[str, types.ColumnUpload]
    staging: StagingTable

    def adapt_columns(self) -> dict[str, str]:
        """Alter the table, and return the cast of each staged column."""
        self._require_mandatory_columns()
        empty_columns = self.rows.find_empty_columns()
        casts, new_names, retyped, widened, confirmed = {}, [], {}, {}, []
        for name, upload in self.uploads.items():
            casts[name] = f"{quote_identifier(name)}::{upload.data_type}"
            if (column := self.columns.get(name)) is None:
                new_names.append(name)
                continue
            has_values = name not in empty_columns
            if has_values and column.is_provisional:
                confirmed.append(name)
            if has_values and column.data_type != upload.data_type and self._is_placeholder(name):
                retyped[name] = upload.data_type
                continue
            casts[name], error = self.staging.convert_column(name, column)
            if error is None:
                continue
            if self._follows_output and _INFERRED_TYPE.fullmatch(column.data_type):
                casts[name], retyped[name] = (
                    f"{quote_identifier(name)}::{upload.data_type}",
                    upload.data_type,
                )
                continue
            for wider in self._list_wider_columns(column, upload.data_type):
                conversion = self.staging.convert_column(name, wider)
                if conversion.error is None:
                    casts[name], widened[name] = conversion.sql, wider.data_type
                    break
            else:
                raise error
        self._alter_types(retyped, widened)
        self._add_columns(new_names)
        for name in confirmed if self.request.create_table else ():
            self.database.run_statements(
                f"COMMENT ON COLUMN {self.table}.{quote_identifier(name)} IS NULL"
            )
        return casts

    @property
    def _follows_output(self) -> bool:
        """Whether no row is kept and nothing depends on the types, so that any type will do."""
        request = self.request
        return (
            request.replaces_all_rows and request.create_table and not self.relation.has_dependents
        )

    def _is_placeholder(self, name: str) -> bool:
        """Return whether to replace the column's type even if it can hold the values."""
        column = self.columns[name]
        if self._follows_output and _INFERRED_TYPE.fullmatch(column.data_type):
            # Between these, a value survives a round trip and still means something else.
            types_in_use = {column.data_type, self.uploads[name].data_type}
            loses_meaning = "text" not in types_in_use and not types_in_use.isdisjoint(
                _DISTINCT_TYPES
            )
            if column.data_type == "text" or loses_meaning:
                return True
        if not (self.request.create_table and column.is_provisional):
            return False
        query = f"SELECT 1 FROM {self.table} WHERE {quote_identifier(name)} IS NOT NULL LIMIT 1"
        return not self.database.fetch_rows(query)

    def _list_wider_columns(self, column: Column, source_type: str) -> Iterator[Column]:
        if not (self.request.create_table and self.relation.is_table):
            return
        suffix = "[]" * column.is_array
        data_type, source_type = column.data_type.removesuffix("[]"), source_type.removesuffix("[]")
        source_size, size = _NUMERIC.fullmatch(source_type), _NUMERIC.fullmatch(data_type)
        is_float = source_type in ("real", "double precision")
        candidates = []
        if source_size or is_float or source_type in INTEGER_TYPES:
            digits = int(source_size[1]) - int(source_size[2]) if source_size else 19
            if size and int(size[1]) - int(size[2]) < digits:
                candidates.append(f"numeric({digits + int(size[2])},{size[2]})")
            if data_type in INTEGER_TYPES:
                candidates += ["bigint", f"numeric({max(digits, 20)},0)"]
            if data_type in INTEGER_TYPES and self.request.replaces_all_rows:
                candidates.append(source_type if is_float else "numeric")
        elif data_type == "date" and self.request.replaces_all_rows:
            candidates += [source_type] if source_type.startswith("timestamp") else []
        for candidate in candidates:
            base_type = candidate.partition("(")[0]
            yield column._replace(data_type=candidate + suffix, base_type=base_type)

    def _require_mandatory_columns(self) -> None:
        if self.request.mode == "upsert" or not self.request.cascade or not self.rows.row_count:
            return  # the server reports it, unless a trigger supplies the value
        for name, column in self.columns.items():
            if name not in self.uploads and column.is_not_null and not column.has_default:
                raise NodeError(f"The output lacks the NOT NULL column {name}. Select it.")

    def _alter_types(self, retyped: Mapping[str, str], widened: Mapping[str, str]) -> None:
        """The `retyped` columns keep none of their values, and the `widened` ones keep all."""
        if not (retyped or widened):
            return
        _wait_for_older_snapshots(self.database, self.table)
        if retyped and self._follows_output:
            self.database.run_statements(f"DELETE FROM {self.table}")
        for name, data_type in {**retyped, **widened}.items():
            statement = f"ALTER TABLE {self.table} ALTER {quote_identifier(name)} TYPE {data_type}"
            try:
                self.database.try_statement(statement + " USING NULL" * (name in retyped))
            except StatementError as error:
                hint = ", or set `cascade: true` to drop and create the table"
                raise NodeError(
                    f"The column {name} must change from {self.columns[name].data_type} to "
                    f"{data_type}, and the server rejected that: {error}\nAlter the column yourself"
                    f"{hint * self.request.replaces_all_rows}."
                ) from None

    def _add_columns(self, names: Sequence[str]) -> None:
        if not names:
            return
        additions = (
            f"ADD {quote_identifier(name)} {self.uploads[name].data_type}" for name in names
        )
        self.database.run_statements(f"ALTER TABLE {self.table} {', '.join(additions)}")
        _mark_provisional_columns(self.database, self.table, self.rows, names)


def _mark_provisional_columns(
    database: PostgreSQLConnection, table: str, rows: Rows, names: Sequence[str]
) -> None:
    for name in find_untyped_columns(rows).intersection(names):
        comment = format_literal(PROVISIONAL_TYPE_COMMENT)
        database.run_statements(f"COMMENT ON COLUMN {table}.{quote_identifier(name)} IS {comment}")


def _wait_for_older_snapshots(database: PostgreSQLConnection, table: str) -> None:
    """A change of type rewrites the table, which then looks empty to any older snapshot."""
    query = f"""
        SELECT pid, coalesce(virtualxid, '') FROM pg_stat_activity JOIN pg_locks USING (pid)
        WHERE datname = current_database() AND backend_xmin IS NOT NULL AND usesysid IS NOT NULL
            AND locktype = 'virtualxid' AND granted AND pid <> pg_backend_pid()
            AND application_name <> {format_literal(APPLICATION_NAME)}
            AND pg_backend_pid() <> ALL (pg_blocking_pids(pid))
    """
    deadline = time.monotonic() + SNAPSHOT_TIMEOUT_SECONDS
    transactions = set(database.fetch_rows(query))
    while transactions:
        if time.monotonic() > deadline:
            raise SnapshotTimeoutError(
                f"A column of {table} must change its type, which would make the table look empty "
                f"to the open transaction of server process {min(transactions)[0]}. It did not end "
                f"within {SNAPSHOT_TIMEOUT_SECONDS} s. Run again once it has ended."
            )
        time.sleep(0.1)
        database.run_statements("SELECT pg_stat_clear_snapshot()")
        transactions &= set(database.fetch_rows(query))
