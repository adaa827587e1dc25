"""Build the next commit of a node by replacing, appending to or merging into its tables."""

import time
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypedDict, Unpack

from seeknal_dagster.storage import part_layout
from seeknal_dagster.storage.column_types import TEXT
from seeknal_dagster.storage.commits import (
    BatchOrigin,
    Commit,
    CommitKey,
    InputState,
    Part,
    StoredTable,
    Version,
)
from seeknal_dagster.storage.previews import create_preview
from seeknal_dagster.storage.row_sets import (
    exclude_keys,
    has_shared_key,
    require_key_columns,
    require_unique_keys,
)
from seeknal_dagster.storage.store import Store
from seeknal_dagster.storage.tables import Column, Table
from seeknal_dagster.storage.unions import (
    list_reformatted_columns,
    resolve_reformatted_columns,
    select_columns,
    unify_columns,
)
from seeknal_dagster.storage.warehouse import Warehouse

_BATCH_NUMBER_WIDTH = 10


class CommitFields(TypedDict, total=False):
    """The fields of `Commit` that the publisher supplies."""

    fingerprint: Mapping[str, str]
    not_reusable: str | None
    is_accumulated: bool
    skipped_outputs: tuple[str, ...]
    state: Mapping[str, Any]
    contexts: Mapping[str, Any]
    checks: tuple[Mapping[str, Any], ...]
    run_id: str
    batch_origin: BatchOrigin | None
    base_digest: str
    targets_digest: str
    input_state: InputState


@dataclass
class CommitBuilder:
    """Collects the tables of the next commit. The store is unchanged until `publish_commit`."""

    warehouse: Warehouse
    store: Store
    commit_key: CommitKey
    previous_commit: Commit | None
    key_columns: Sequence[str] = ()
    """The columns by which rows are matched. With these, parts get bounds and a size limit."""
    watermark_column: str | None = None
    """It has the same effect, and keeps parts with different column names apart."""
    tables: dict[str, StoredTable] = field(default_factory=dict)
    _internal_tables: dict[str, StoredTable] = field(default_factory=dict)
    _new_parts: dict[str, Table] = field(default_factory=dict)

    def replace_table(self, name: str, table: Table) -> None:
        """Replace all stored rows of the table `name`."""
        self._set_table(name, [], [self._create_part(table, batch_number=1)])

    def append_rows(self, name: str, table: Table, replaces_latest: bool = False) -> None:
        """Add `table` after the stored rows, or instead of the latest part."""
        stored, kept_parts = self.get_previous_table(name), self.list_previous_parts(name)
        if stored and replaces_latest:
            kept_parts = [part for part in kept_parts if part != stored.latest_part]
        columns = table.columns
        if stored and not replaces_latest and stored.has_columns(columns):
            columns = stored.columns
        elif any(part.columns != columns for part in kept_parts):
            # A type conflict must fail this write, and not every later reader.
            tables = [*self._fetch_checked_parts(kept_parts), resolve_reformatted_columns(table)]
            columns = self._unify_columns(tables)
        self._add_batch(name, kept_parts, table, columns)

    def merge_rows(
        self, name: str, table: Table, keys: Sequence[str], deleted_keys: Table | None = None
    ) -> None:
        """Like `replace_keys`, but raise NodeError if two rows of `table` have the same key."""
        require_key_columns(self.get_previous_table(name), table, keys)
        if table.row_count:
            with self.warehouse.open_cursor() as cursor:
                require_unique_keys(cursor, table.sql, keys)
        self.replace_keys(name, table, keys, deleted_keys)

    def replace_keys(
        self, name: str, table: Table, keys: Sequence[str], deleted_keys: Table | None = None
    ) -> None:
        """Delete the stored rows that have a key of `table` or `deleted_keys`, and add `table`.

        Only the parts that have such a row are rewritten, unless a column or a type changes.
        `deleted_keys` must have the stored types.
        """
        stored, parts = self.get_previous_table(name), self.list_previous_parts(name)
        has_deletions = bool(deleted_keys and deleted_keys.row_count)
        if parts and not (table.row_count or has_deletions):
            self.keep_table(name)
            return
        if stored and deleted_keys and has_deletions:
            parts = self._delete_from_parts(parts, deleted_keys, keys)
            if not table.row_count:  # its types may be placeholders
                columns = stored.columns
                empty = self.warehouse.write_table(select_columns("range(0)", (), columns))
                self._add_batch(name, parts, empty, columns)
                return
        if not parts:
            self._add_batch(name, [], table, table.columns)
            return
        table = resolve_reformatted_columns(table)
        candidates = self.find_parts_with_keys(parts, table, keys)
        columns = self._unify_for_merge(parts, candidates, table)
        table = self.warehouse.cast_tables([table], columns)
        kept_parts = []
        for part in parts:
            if part.columns == columns and part not in candidates:
                kept_parts.append(part)
            else:
                kept_parts += self._delete_keys(part, table, keys)
        self._add_batch(name, kept_parts, table, columns)

    def keep_table(self, name: str) -> None:
        """Carry the table `name` over from the previous commit, if that has it."""
        if stored := self.get_previous_table(name):
            self.tables[name] = stored

    def set_internal_table(self, name: str, table: Table) -> None:
        """Store `table` for the node's own next run. It is not an output."""
        self._internal_tables[name] = StoredTable(parts=(self._create_part(table, 1),))

    def get_previous_table(self, name: str) -> StoredTable | None:
        """Return the previous commit's record of the table `name`, without reading its rows."""
        return self.previous_commit.tables.get(name) if self.previous_commit else None

    def list_previous_parts(self, name: str) -> list[Part]:
        """Return the non-empty parts of the previous commit's table `name`."""
        stored = self.get_previous_table(name)
        return [part for part in stored.parts if part.row_count] if stored else []

    def find_parts_with_keys(
        self, parts: Sequence[Part], table: Table, keys: Sequence[str]
    ) -> list[Part]:
        """Return the `parts` that may have one of the keys in `table`."""
        with self.warehouse.open_cursor() as cursor:
            return part_layout.find_parts_with_keys(cursor, parts, table, keys)

    def read_previous_table(self, name: str) -> Table | None:
        """Return the whole table as of the previous commit."""
        stored = self.get_previous_table(name)
        return self.read_parts(stored.parts) if stored else None

    def read_parts(self, parts: Sequence[Part]) -> Table:
        """Return the rows of `parts`, which belong to this commit key, as one table."""
        return self.warehouse.concatenate_tables(self.fetch_parts(parts))

    def fetch_parts(self, parts: Sequence[Part]) -> list[Table]:
        """Return a table for each of `parts`, which belong to this commit key."""
        return self.warehouse.fetch_parts(self.store, [(self.commit_key, part) for part in parts])

    def read_table(self, name: str) -> Table | None:
        """Return the whole table as it would be committed, or None if it was not added."""
        return self.read_parts(self.tables[name].parts) if name in self.tables else None

    def publish_commit(
        self,
        durable: bool = False,
        dagster_run_id: str = "",
        command_id: str = "",
        **commit_fields: Unpack[CommitFields],
    ) -> Commit:
        """Write the commit atomically. Internal tables that were not set again are carried over.

        Args:
            durable: Whether to flush it to disk, for data that cannot be recomputed.
            dagster_run_id: See `Version.run_id`.
            command_id: See `Version.command_id`.
            commit_fields: The other fields of the commit.

        Raises:
            CommitConflictError: A concurrent run committed after `previous_commit`.
        """
        previous, time_ns = self.previous_commit, time.time_ns()
        previous_tables = previous.internal_tables if previous else {}
        commit = Commit(
            sequence=previous.sequence + 1 if previous else 1,
            time_ns=time_ns,
            tables=self.tables,
            internal_tables={**previous_tables, **self._internal_tables},
            version=Version(time_ns=time_ns, run_id=dagster_run_id, command_id=command_id),
            **commit_fields,
        )
        self.warehouse.stores.environments.register_environment(self.store.env)
        return self.store.write_commit(
            self.commit_key, commit, self._new_parts, durable or bool(commit.internal_tables)
        )

    @property
    def _indexed_columns(self) -> list[str]:
        return [*self.key_columns, *filter(None, [self.watermark_column])]

    def _unify_columns(self, tables: Sequence[Table]) -> tuple[Column, ...]:
        with self.warehouse.open_cursor() as cursor:
            return unify_columns(cursor, tables)

    def _unify_for_merge(
        self, parts: Sequence[Part], candidates: Sequence[Part], table: Table
    ) -> tuple[Column, ...]:
        """If parts of one schema keep it beside `table`, so do all, and the rest is not read."""
        columns = parts[0].columns
        if all(part.columns == columns for part in parts):
            if set(table.columns) <= set(columns):
                return columns
            if self._unify_columns([*self.fetch_parts(candidates or parts[-1:]), table]) == columns:
                return columns
        return self._unify_columns(
            [*map(resolve_reformatted_columns, self.fetch_parts(parts)), table]
        )

    def _delete_from_parts(
        self, parts: Sequence[Part], deleted_keys: Table, keys: Sequence[str]
    ) -> list[Part]:
        candidates = self.find_parts_with_keys(parts, deleted_keys, keys)
        remaining: list[Part] = []
        for part in parts:
            if part not in candidates:
                remaining.append(part)
                continue
            (stored,) = self.fetch_parts([part])
            rows = self.warehouse.write_table(exclude_keys(stored.sql, deleted_keys.sql, keys))
            if rows.row_count == part.row_count:
                remaining.append(part)
            elif rows.row_count:
                rows = replace(rows, reformatted_columns=stored.reformatted_columns)
                remaining += self._create_parts(rows, batch_number=0)
        return remaining

    def _delete_keys(self, part: Part, table: Table, keys: Sequence[str]) -> list[Part]:
        """Return `part` with the columns of `table`, and without the rows that have its keys."""
        stored = self.warehouse.cast_tables(self.fetch_parts([part]), table.columns)
        with self.warehouse.open_cursor() as cursor:
            has_match = has_shared_key(cursor, stored.sql, table.sql, keys)
        if has_match:
            remaining = self.warehouse.write_table(exclude_keys(stored.sql, table.sql, keys))
            stored = replace(remaining, reformatted_columns=stored.reformatted_columns)
        elif part.columns == table.columns:
            return [part]
        return self._create_parts(stored, batch_number=0) if stored.row_count else []

    def _fetch_checked_parts(self, parts: Sequence[Part]) -> list[Table]:
        """Treat the non-text columns of a part without `reformatted_columns` as reformatted."""
        tables = self.fetch_parts(parts)
        if all(table.reformatted_columns is not None for table in tables):
            return tables
        columns = self._unify_columns(tables)
        text_names = {name.lower() for name, type_name in columns if type_name == TEXT}
        return [
            replace(
                table,
                reformatted_columns=tuple(sorted({*list_reformatted_columns(table)} - text_names)),
            )
            for table in tables
        ]

    def _add_batch(
        self, name: str, earlier_parts: list[Part], table: Table, columns: tuple[Column, ...]
    ) -> None:
        """The batch is never compacted with earlier parts, so that the next can be compared."""
        parts: list[Part] = []
        for group in part_layout.plan_compaction(earlier_parts, bool(self.watermark_column)):
            if len(group) == 1:
                parts.append(self._add_bounds(group[0]))
                continue
            names = {column.name.lower() for part in group for column in part.columns}
            present = tuple(column for column in columns if column.name.lower() in names)
            parts += self._create_parts(
                self.warehouse.cast_tables(self.fetch_parts(group), present), 0
            )
        stored = self.get_previous_table(name)
        number = int(stored.latest_part.name[:_BATCH_NUMBER_WIDTH]) + 1 if stored else 1
        self._set_table(name, parts, self._create_parts(table, number), columns)

    def _set_table(
        self,
        name: str,
        earlier_parts: list[Part],
        batch: list[Part],
        columns: tuple[Column, ...] = (),
    ) -> None:
        stored = self.get_previous_table(name)
        if stored and stored.parts[-1].version == batch[-1].version:
            preview = stored.preview
        else:
            preview = create_preview(self.warehouse, self._new_parts[batch[0].name])
        self.tables[name] = StoredTable(
            parts=(*earlier_parts, *batch),
            preview=preview,
            unified_columns=() if columns == batch[-1].columns else columns,
        )

    def _create_parts(self, table: Table, batch_number: int) -> list[Part]:
        pieces = (
            part_layout.split_table(self.warehouse, table) if self._indexed_columns else [table]
        )
        return [self._add_bounds(self._create_part(piece, batch_number)) for piece in pieces]

    def _create_part(self, table: Table, batch_number: int) -> Part:
        table = resolve_reformatted_columns(self.warehouse.merge_files(table))
        part = Part(
            name=f"{batch_number:0{_BATCH_NUMBER_WIDTH}}-{uuid.uuid4().hex[:12]}",
            version=table.content_version,
            row_count=table.row_count,
            columns=table.columns,
            size=table.files[0].stat().st_size,
            reformatted_columns=table.reformatted_columns,
        )
        self._new_parts[part.name] = self.warehouse.cache_part(part, table)
        return part

    def _add_bounds(self, part: Part) -> Part:
        if not (columns := part_layout.list_unbounded_columns(part, self._indexed_columns)):
            return part
        (table,) = self.fetch_parts([part])
        with self.warehouse.open_cursor() as cursor:
            bounds = tuple(part_layout.compute_bounds(cursor, table, columns))
        return part._replace(bounds=part.bounds + bounds)
