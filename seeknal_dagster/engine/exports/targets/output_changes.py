"""The difference between a node's new commit and its previous one, and its other partitions."""

from collections.abc import Sequence
from contextlib import suppress

from seeknal_dagster.common.errors import StorageError
from seeknal_dagster.common.hashing import compute_digest
from seeknal_dagster.common.lazy_attributes import lazy_attribute
from seeknal_dagster.common.locks import hold_lock
from seeknal_dagster.connectors.base.rows import Rows
from seeknal_dagster.engine.context.execution_context import ExecutionContext
from seeknal_dagster.engine.sources import databases
from seeknal_dagster.graph.nodes import WriteMode
from seeknal_dagster.storage.commit_builder import CommitBuilder
from seeknal_dagster.storage.commits import CommitKey, Part
from seeknal_dagster.storage.row_sets import align_tables, exclude_rows
from seeknal_dagster.storage.tables import Table
from seeknal_dagster.storage.unions import select_columns, unify_columns
from seeknal_dagster.storage.warehouse import StoredCommit


class OutputChange:
    """One output table before and after the commit in `builder`."""

    def __init__(
        self, execution: ExecutionContext, builder: CommitBuilder, table_name: str, mode: WriteMode
    ) -> None:
        self.execution, self._builder, self._table_name = execution, builder, table_name
        self.stored_table = builder.tables[table_name]
        self.previous_stored_table = builder.get_previous_table(table_name)
        self.current_table = builder.read_parts(self.stored_table.parts)
        self.rows = databases.create_rows(execution, self.current_table)
        self.mode = mode
        self.is_accumulating = mode != "replace"

    @lazy_attribute
    def previous_table(self) -> Table | None:
        """The previous commit's rows. None if there are none, or if their files are corrupt."""
        commit = self._builder.previous_commit
        if commit and self._builder.store.is_intact(self._builder.commit_key, commit):
            with suppress(StorageError):
                return self._builder.read_previous_table(self._table_name)
        return None

    @lazy_attribute
    def added_rows(self) -> Table:
        """The rows of an accumulating table that the previous commit lacks."""
        if self.previous_stored_table is None:
            return self.current_table
        return self._subtract_parts(self.stored_table.parts, self.previous_stored_table.parts)

    @lazy_attribute
    def removed_rows(self) -> Table:
        """The previous commit's rows that a merge or a replaced batch removes."""
        parts = self.previous_stored_table.parts if self.previous_stored_table else ()
        return self._subtract_parts(parts, self.stored_table.parts)

    @lazy_attribute
    def other_partitions(self) -> list[StoredCommit]:
        """The commits of the node's other partitions, in order.

        Reading this takes a lock that other partitions wait for until this one has committed.
        """
        execution, warehouse = self.execution, self.execution.request.warehouse
        lock_path = warehouse.lock_directory / compute_digest("targets", execution.node.id)
        execution.cleanup.enter_context(hold_lock(lock_path, execution.raise_if_aborted))
        return [
            (commit_key, commit)
            for commit_key, commit in warehouse.list_commits(execution.node)
            if commit_key != execution.request.commit_key and self._table_name in commit.tables
        ]

    def set_internal_table(self, name: str, table: Table) -> None:
        """Add `table` to the commit, for the next run's `read_internal_table`."""
        self._builder.set_internal_table(name, table)

    def read_partitions(self, stored: Sequence[StoredCommit]) -> Table | None:
        """Return the output's rows in the commits `stored`, or None if there are no commits."""
        return self.execution.request.warehouse.read_commits(
            self._builder.store, self._table_name, stored
        )

    def is_later_partition(self, commit_key: CommitKey) -> bool:
        """Return whether the time partition of `commit_key` starts after this one."""
        scheme, partition = self.execution.node.partitions, self.execution.request.partition
        assert scheme and partition and partition.start
        start = scheme.parse_timestamp(commit_key.partition)
        return start.timestamp() > partition.start.timestamp()

    def align_rows(self, *tables: Table | None) -> list[Rows]:
        """Return each of `tables` with the same columns and types. None gives no rows."""
        execution = self.execution
        columns = unify_columns(
            execution.cursor, [self.current_table, *filter(None, tables)], False
        )
        no_rows = f"({self.current_table.sql} LIMIT 0)", self.current_table.columns
        sources = ((f"({table.sql})", table.columns) if table else no_rows for table in tables)
        return [self.rows.with_query(select_columns(*source, columns)) for source in sources]

    def union_tables(self, tables: Sequence[Table | None]) -> Table | None:
        """Return all rows of `tables`, with at least the output's columns, or None for no rows."""
        non_empty = [table for table in tables if table and table.row_count]
        if not non_empty:
            return None
        queries = (f"({rows.sql})" for rows in self.align_rows(*non_empty))
        return self.execution.write_table(" UNION ALL ".join(queries))

    def _subtract_parts(self, parts: Sequence[Part], other_parts: Sequence[Part]) -> Table:
        shared = {part.name for part in parts} & {part.name for part in other_parts}
        remaining = [part for part in parts if part.name not in shared]
        other = [part for part in other_parts if part.name not in shared]
        versions = [part.version for part in remaining]
        if not remaining or versions == [part.version for part in other]:
            return self.execution.write_table(f"{self.current_table.sql} LIMIT 0")
        table = self._builder.read_parts(remaining)
        if not other:
            return table
        aligned = align_tables(self.execution.cursor, self._builder.read_parts(other), table, False)
        names = [column.name for column in aligned.columns]
        return self.execution.write_table(exclude_rows(aligned.new, aligned.stored, names))
