"""Delete, update and insert the rows of a PostgreSQL table.

DELETE is used instead of TRUNCATE, which would hide the old rows from older snapshots.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from seeknal_dagster.common.errors import NodeError
from seeknal_dagster.connectors.base.bounds import Bound, build_conditions
from seeknal_dagster.connectors.postgresql import catalog, types
from seeknal_dagster.connectors.postgresql.connection import PostgreSQLConnection, StatementError
from seeknal_dagster.sql.text import format_literal, quote_identifier


@dataclass
class TableRows:
    """DML on one table. In conditions, `old` is the table and `new` is the query `source`."""

    database: PostgreSQLConnection
    table: str
    relation: catalog.Relation

    @cached_property
    def columns(self) -> Mapping[str, catalog.Column]:
        return catalog.read_columns(self.database, self.table)

    @cached_property
    def foreign_keys(self) -> list[catalog.ForeignKey]:
        return catalog.read_foreign_keys(self.database, self.table)

    def build_window_condition(self, window: Sequence[Bound]) -> str:
        """Return a condition that passes exactly the rows within `window`.

        Raises:
            NodeError: The column has values, and its type cannot be compared with the bounds.
        """
        if not window:
            return "true"
        fields = self.database.get_fields(self.table)
        columns = {
            f.name: (f"old.{quote_identifier(f.name)}", types.get_category(f)) for f in fields
        }
        if len(conditions := build_conditions(window, columns, types.format_value)) == len(window):
            return " AND ".join(conditions)
        bound = window[0]
        column = {name.lower(): sql for name, (sql, _) in columns.items()}.get(bound.column.lower())
        if column and isinstance(bound.value, str):  # an enum, a boolean, a date or a UUID
            condition = f"{column} = {format_literal(bound.value)}"
            with suppress(StatementError):  # no row has a key that the type cannot parse
                self.database.try_query(f"SELECT 1 FROM {self.table} old WHERE {condition} LIMIT 0")
                return condition
            return "false"
        if column and self.has_rows(f"{column} IS NOT NULL"):
            raise bound.create_type_error()
        return "false"

    def build_key_condition(self, keys: Sequence[str], nullable_keys: Sequence[str] = ()) -> str:
        """Return the join condition on `keys`. For `nullable_keys`, NULL matches NULL."""
        # Arrays take NULL as equal to NULL, and unlike IS NOT DISTINCT FROM they can be hashed.
        return " AND ".join(
            f"ARRAY[old.{quote_identifier(key)}] = ARRAY[new.{quote_identifier(key)}]"
            if key in nullable_keys
            else f"old.{quote_identifier(key)} = new.{quote_identifier(key)}"
            for key in keys
        )

    def find_referenced_key(self, names: Sequence[str]) -> list[str]:
        """Return the key that other tables reference, if there is one and `names` includes it."""
        keys = {tuple(sorted(key.referenced_columns)) for key in self.foreign_keys}
        is_referenced = not all(key.is_self_reference for key in self.foreign_keys)
        key = list(keys.pop()) if len(keys) == 1 and is_referenced else []
        return key if set(key) <= set(names) else []

    def has_rows(self, condition: str = "true") -> bool:
        """Return whether any row satisfies `condition`."""
        query = f"SELECT 1 FROM {self.table} AS old WHERE {condition} LIMIT 1"
        return bool(self.database.fetch_rows(query))

    def require_visible_rows(self, command: str) -> None:
        """Raise NodeError if row-level security may hide rows from `command`.

        `command` is "d" for DELETE or "w" for UPDATE.
        """
        is_filtered = self.relation.has_row_security
        if is_filtered and not catalog.can_access_all_rows(self.database, self.table, command):
            raise NodeError(
                f"Row-level security may hide rows of {self.table} from this role, and those "
                "would stay beside the new rows. Connect as the table's owner (without FORCE ROW "
                "LEVEL SECURITY) or with BYPASSRLS, or give the role a policy USING (true)."
            )

    def delete_rows(self, condition: str) -> None:
        """Delete the rows that satisfy `condition`.

        Raises:
            NodeError: The deletion would cascade to other rows, or cannot be shown to be complete.
        """
        if self.relation.kind == "v":
            raise NodeError(
                f"{self.table} is a view, so it is unknown which rows a DELETE would affect. "
                "Set `table` to its base table."
            )
        self.require_visible_rows("d")
        for key in self.foreign_keys:
            if key.is_cascading:
                self._require_no_cascade(key, condition)
        self.database.run_statements(f"DELETE FROM {self.table} AS old WHERE {condition}")
        if self.has_rows(condition):
            raise NodeError(
                f"A trigger or a rule keeps rows in {self.table} that this write deletes, and "
                "they would stay beside the new rows. Use an upsert, or disable it for this role."
            )

    def insert_rows(self, source: str, names: Sequence[str], condition: str = "true") -> None:
        """Insert the rows of `source` that satisfy `condition` into the columns `names`."""
        self.database.run_statements(
            f"INSERT INTO {self.table} ({', '.join(map(quote_identifier, names))}) "
            f"OVERRIDING SYSTEM VALUE SELECT * FROM {source} AS new WHERE {condition}"
        )

    def merge_rows(
        self,
        source: str,
        names: Sequence[str],
        values: Mapping[str, str],
        match: str,
        update_if: str,
    ) -> None:
        """Set `values` in the rows that `match` and pass `update_if`, and insert the others."""
        if values:
            assignments = ", ".join(
                f"{quote_identifier(name)} = {sql}" for name, sql in values.items()
            )
            old_values = ", ".join(f"old.{quote_identifier(name)}" for name in values)
            # As text, since json and some other types have no equality operator.
            is_changed = f"ROW({old_values})::text <> ROW({', '.join(values.values())})::text"
            self.database.run_statements(
                f"UPDATE {self.table} AS old SET {assignments} FROM {source} AS new "
                f"WHERE {match} AND {update_if} AND {is_changed}"
            )
        is_missing = f"NOT EXISTS (SELECT FROM {self.table} AS old WHERE {match})"
        self.insert_rows(source, names, is_missing)
        query = f"SELECT 1 FROM {source} AS new WHERE {is_missing} LIMIT 1"
        if self.relation.kind == "v" and self.database.fetch_rows(query):
            raise NodeError(
                f"The view {self.table} hides some of the rows written to it, so each run would "
                "insert them again. Set `table` to its base table."
            )

    def _require_no_cascade(self, key: catalog.ForeignKey, condition: str) -> None:
        # A row that references its own table is unaffected if it is deleted too.
        is_kept = f"({condition}) IS NOT TRUE" if key.is_self_reference else "true"
        pairs = zip(key.columns, key.referenced_columns, strict=True)
        join = " AND ".join(
            f"child.{quote_identifier(a)} = old.{quote_identifier(b)}" for a, b in pairs
        )
        children = f"SELECT {', '.join(map(quote_identifier, key.columns))} FROM {key.table} AS old"
        is_referenced = f"EXISTS (SELECT FROM ({children} WHERE {is_kept}) AS child WHERE {join})"
        is_unknown = key.has_row_security and not key.is_self_reference
        if self.has_rows(condition if is_unknown else f"{condition} AND {is_referenced}"):
            raise NodeError(
                f"Deleting rows of {self.table} would delete or change rows of {key.table}, "
                f"through the ON DELETE action of the foreign key {key.name}. Keep the referenced "
                f"{', '.join(key.referenced_columns)} values in the output, delete the referencing "
                "rows first, or use an upsert."
            )
