"""Write to an Iceberg table in one commit, matching columns by name."""

import math
import random
import threading
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from functools import reduce
from typing import Any

import pyarrow as pa

from seeknal_dagster.common.errors import NodeError
from seeknal_dagster.connectors.base.append_history import AppendPlanner
from seeknal_dagster.connectors.base.bounds import TEMPORAL_CATEGORIES, Bound, build_conditions
from seeknal_dagster.connectors.base.database import WriteRequest
from seeknal_dagster.connectors.base.rows import Rows
from seeknal_dagster.connectors.base.spool import spool_stream
from seeknal_dagster.connectors.iceberg.appends import IcebergAppendHistory
from seeknal_dagster.connectors.iceberg.connection import IcebergConnection
from seeknal_dagster.connectors.iceberg.filters import (
    ALL_ROWS,
    build_membership_filter,
    build_range_filter,
    build_window_filter,
    can_filter,
)
from seeknal_dagster.connectors.iceberg.pyiceberg_modules import arrow_io, exceptions, expressions
from seeknal_dagster.connectors.iceberg.reading import stream_files
from seeknal_dagster.connectors.iceberg.schemas import (
    begin_table_creation,
    evolve_schema,
    resolve_provisional_types,
)
from seeknal_dagster.sql.text import format_literal, quote_identifier

_MAX_COMMIT_ATTEMPTS = 8


_table_locks: dict[str, threading.Lock] = {}


def write_table(database: IcebergConnection, request: WriteRequest) -> None:
    """Apply `request` in one commit, planning it again after each commit conflict."""
    if infinite := request.rows.find_infinite_columns():
        raise NodeError(f"The column {infinite[0]} holds infinity. Make it NULL, or a date.")
    # Serializing the writers in this process avoids commit conflicts between them.
    lock = _table_locks.setdefault(request.table, threading.Lock())
    while not lock.acquire(timeout=0.1):
        database.check_cancelled()
    try:
        for attempt in range(1, _MAX_COMMIT_ATTEMPTS + 1):
            try:
                with ExitStack() as stack:
                    return _TableWriter(database, request, stack).commit_write()
            except (exceptions.CommitFailedException, exceptions.TableAlreadyExistsError):
                if attempt == _MAX_COMMIT_ATTEMPTS:
                    raise
                time.sleep(random.uniform(0, 0.2 * attempt))
    finally:
        lock.release()


class _TableWriter:
    def __init__(
        self, database: IcebergConnection, request: WriteRequest, stack: ExitStack
    ) -> None:
        self.database, self.request, self.stack = database, request, stack
        self.table = database.load_table(request.table)
        if self.table:
            resolve_provisional_types(self.table, request)
            self.transaction = self.table.transaction()
            evolve_schema(self.table, self.transaction, request)
        else:
            self.transaction = begin_table_creation(database, request)
        self.snapshot_properties = dict(request.snapshot_properties)
        self.schema = arrow_io.schema_to_pyarrow(
            self.transaction.table_metadata.schema(), include_field_ids=False
        )
        relation = request.rows.session.from_arrow(self.schema.empty_table())
        self.types = dict(zip(self.schema.names, map(str, relation.types), strict=True))

    def commit_write(self) -> None:
        request = self.request
        rows: Rows | None = request.rows
        if request.append_planner:
            rows = self._apply_append_plan(request.append_planner)
        elif request.mode == "upsert":
            rows = self._delete_matched_rows()
        elif request.mode == "replace_partitions" and self.table:
            rows = self._delete_partitions()
        elif request.mode == "replace" and self.table:
            self._delete_rows(build_window_filter(self.table, request.window))
        for chunk in self._read_chunks(rows) if rows else ():
            self.transaction.append(chunk, snapshot_properties=self.snapshot_properties)
        self.database.check_cancelled()
        request.before_commit()
        # After a conflict the client would replay these appends on top of the other writer's
        # rows. Without them it raises, and `write_table` plans the write again.
        self.transaction._snapshot_producers.clear()
        self.transaction.commit_transaction()

    def _cast_rows(self, rows: Rows) -> Rows:
        """Cast to the table's types. Columns that the rows lack are still left out."""
        rows = rows.match_column_case(list(self.types))
        rows.require_exact_values({name: self.types[name] for name in rows.types})
        return rows.select_columns(
            *(
                f"{quote_identifier(n)}::{self.types[n]} AS {quote_identifier(n)}"
                for n in rows.types
            )
        )

    def _complete_rows(self, rows: Rows) -> Rows:
        rows = self._cast_rows(rows)
        return rows.select_columns(
            *(
                quote_identifier(name)
                if name in rows.types
                else f"NULL::{data_type} AS {quote_identifier(name)}"
                for name, data_type in self.types.items()
            )
        )

    def _read_chunks(self, rows: Rows) -> Iterator[pa.Table]:
        batches: list[pa.RecordBatch] = []
        size = 0
        for batch in self._complete_rows(rows).open_arrow_reader():
            self.database.check_cancelled()
            batches.append(batch.cast(self.schema))
            if (size := size + batch.nbytes) >= self.request.batch_bytes:
                yield pa.Table.from_batches(batches)
                batches, size = [], 0
        if batches:
            yield pa.Table.from_batches(batches)

    def _read_files(self, files: Sequence[Any], row_filter: Any) -> Rows:
        rows, stream = self.request.rows, stream_files(self.table, files, row_filter)
        spool = spool_stream(
            stream, rows.session, rows.create_scratch_path(), self.database.check_cancelled
        )
        return self._complete_rows(rows.with_query(self.stack.enter_context(spool).query))

    def _plan_files(self, row_filter: Any) -> list[Any]:
        return list(self.table.scan(row_filter=row_filter).plan_files())

    def _delete_rows(self, row_filter: Any) -> None:
        # The client warns of a delete that matches nothing.
        if self._plan_files(row_filter):
            self.transaction.delete(row_filter)

    def _select_with_obsolete(self, rows: Rows, names: Sequence[str]) -> Rows:
        """Return the distinct values of `names` in `rows` and in `request.obsolete`."""
        selected = [rows.select_columns(*map(quote_identifier, names)).sql]
        if obsolete := self.request.obsolete:
            selected.append(
                self._cast_rows(obsolete.select_columns(*map(quote_identifier, names))).sql
            )
        return rows.with_query(f"SELECT DISTINCT * FROM ({' UNION ALL '.join(selected)})")

    def _delete_partitions(self) -> Rows:
        """Delete the rows' partitions, and return the rows plus any others that were deleted too.

        A filter that listed each combination of values would take the client minutes.
        """
        new = self._cast_rows(self.request.rows)
        names = [new.require_column(name, "`partition_by`") for name in self.request.partition_by]
        replaced = self._select_with_obsolete(new, names)
        combinations = replaced.open_arrow_reader().read_all()
        if not (combinations.num_rows and self._plan_files(ALL_ROWS)):
            return new
        values = {n: set(combinations[n].to_pylist()) for n in names if can_filter(new, n)}
        filters = map(build_membership_filter, values, values.values())
        row_filter = reduce(
            expressions.And, filters, build_window_filter(self.table, self.request.window)
        )
        self._delete_rows(row_filter)
        if len(values) == len(names) and math.prod(map(len, values.values())) == len(combinations):
            return new
        old = self._read_files(self._plan_files(row_filter), row_filter)
        return new.with_query(
            f"({new.sql}) UNION ALL BY NAME (FROM ({old.sql}) AS target "
            f"ANTI JOIN ({replaced.sql}) AS source ON {_build_join_condition(names)})"
        )

    def _delete_matched_rows(self) -> Rows | None:
        """Delete the stored rows in the range of the keys, and return their replacement."""
        request = self.request
        new = self._cast_rows(request.added if self.table and request.added else request.rows)
        keys = [new.require_column(key, "key") for key in request.keys]
        if not (self.table and self._plan_files(ALL_ROWS)):
            return new if request.inserts_unmatched else None
        affected_keys = self._select_with_obsolete(new, keys)
        row_filter = build_range_filter(affected_keys, keys)
        old = self._read_files(self._plan_files(row_filter), row_filter)
        match, deleted_count = _build_join_condition(keys), 0
        if request.obsolete:
            obsolete = self._cast_rows(
                request.obsolete.select_columns(*map(quote_identifier, keys))
            )
            stored_count = old.row_count
            old = old.with_query(
                f"FROM ({old.sql}) AS target ANTI JOIN ({obsolete.sql}) AS source "
                f"ON {match} AND {self._build_window_condition(request.window, default='true')}"
            )
            deleted_count = stored_count - old.row_count
        differs = " OR ".join(
            f"source.{name} IS DISTINCT FROM target.{name}"
            for name in map(quote_identifier, new.types)
        )
        is_later = self._build_window_condition(request.later_window, default="false")
        is_updated = (
            f"{match} AND ({differs}) AND ({is_later}) IS NOT TRUE "
            f"AND (\n{request.update_if or 'true'}\n)"
        )
        source, target = f"({new.sql}) AS source", f"({old.sql}) AS target"
        kept = (
            f"{'source' if n in new.types else 'target'}.{quote_identifier(n)}" for n in self.types
        )
        updated = new.with_query(
            f"SELECT {', '.join(kept)} FROM {target} JOIN {source} ON {is_updated}"
        )
        parts = (
            [f"FROM {source} ANTI JOIN {target} ON {match}"] if request.inserts_unmatched else []
        )
        if deleted_count or updated.row_count:
            self._delete_rows(row_filter)
            parts += [updated.sql, f"FROM {target} ANTI JOIN {source} ON {is_updated}"]
        return (
            new.with_query(" UNION ALL BY NAME ".join(f"({part})" for part in parts))
            if parts
            else None
        )

    def _build_window_condition(self, window: Sequence[Bound], default: str) -> str:
        columns = {
            name: (f"target.{quote_identifier(name)}", TEMPORAL_CATEGORIES.get(data_type))
            for name, data_type in self.types.items()
        }
        return " AND ".join(build_conditions(window, columns, format_literal)) or default

    def _apply_append_plan(self, planner: AppendPlanner) -> Rows | None:
        history = IcebergAppendHistory(
            self.table, planner.writer_id, self._read_files, self._complete_rows
        )
        plan = planner.plan_append(history)
        if self.table and plan.removed and plan.removed.row_count:
            self._delete_equal_rows(plan.removed)
        if list(plan.receipts) != history.receipts:
            self.transaction.set_properties(history.format_table_properties(plan.receipts))
        self.snapshot_properties |= history.format_snapshot_properties(plan.receipts[-1])
        return plan.added

    def _delete_equal_rows(self, removed: Rows) -> None:
        """Delete one stored row for each of `removed`, rewriting only the files that hold one."""
        session, pending = removed.session, f"pending_{uuid.uuid4().hex}"
        removed = self._complete_rows(removed)
        session.execute(f"CREATE TEMP TABLE {pending} AS {removed.sql}")
        stored_names = [field.name for field in self.table.schema().fields]
        files = self._plan_files(build_range_filter(removed, stored_names))
        for file in files:  # newest first
            old = self._read_files([file], ALL_ROWS)
            kept = old.with_query(f"({old.sql}) EXCEPT ALL (FROM {pending})")
            if kept.row_count == old.row_count:
                continue
            with self.transaction.update_snapshot().overwrite() as overwrite:
                overwrite.delete_data_file(file.file)
            for chunk in self._read_chunks(kept):
                self.transaction.append(chunk)
            remaining = f"(FROM {pending}) EXCEPT ALL ({old.sql})"
            session.execute(f"CREATE OR REPLACE TEMP TABLE {pending} AS {remaining}")
            if not removed.with_query(f"FROM {pending}").row_count:
                break
        session.execute(f"DROP TABLE {pending}")


def _build_join_condition(names: Sequence[str]) -> str:
    return " AND ".join(
        f"source.{n} IS NOT DISTINCT FROM target.{n}" for n in map(quote_identifier, names)
    )
