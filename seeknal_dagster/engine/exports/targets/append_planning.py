"""Decide what an `append` target adds and removes. docs/databases.md lists the rules."""

import uuid
from collections.abc import Sequence
from dataclasses import dataclass, replace

from seeknal_dagster.common.errors import NodeError
from seeknal_dagster.common.hashing import compute_digest
from seeknal_dagster.connectors.base.append_history import AppendHistory, AppendPlan, BatchReceipt
from seeknal_dagster.connectors.base.rows import Rows
from seeknal_dagster.engine.accumulation.append_rules import AppendAction, choose_append_action
from seeknal_dagster.engine.accumulation.batches import (
    BatchRelation,
    compare_batches,
    describe_origin,
    has_same_inputs,
    has_same_values,
)
from seeknal_dagster.engine.context.request import NodeRequest
from seeknal_dagster.engine.exports.targets.journal import JournalEntry
from seeknal_dagster.engine.exports.targets.output_changes import OutputChange
from seeknal_dagster.engine.exports.targets.replacement_scopes import find_partition_window
from seeknal_dagster.engine.sources import databases
from seeknal_dagster.sql.text import quote_identifier
from seeknal_dagster.storage.commits import BatchOrigin
from seeknal_dagster.storage.row_sets import exclude_keys, exclude_rows, require_unique_keys
from seeknal_dagster.storage.tables import Table

_MAX_UNPUBLISHED_RECEIPTS = 8
# Release 0.1.0 gave this to every attempt that had no previous commit.
_LEGACY_FIRST_ATTEMPT = "0"
_DUPLICATES_MESSAGE = (
    "The output repeats all rows of the latest batch, with the same dates and params, so "
    "`mode: append` would store them twice. Give the node `keys: [column]` to append only rows "
    "with new keys, or `mode: merge` with `keys` to update rows too; give the target "
    "`mode: overwrite`; or set `allow_duplicates: true` on the node."
)


def get_attempt_id(request: NodeRequest) -> str:
    """Return an id that is the same for every attempt until one commits."""
    previous = request.previous_commit
    return str(previous.time_ns) if previous else request.options.drawn_run_id


@dataclass
class TargetAppender:
    """Plans one append to an Iceberg target, from its receipts and the node's journal."""

    change: OutputChange
    table_name: str
    journal: Sequence[JournalEntry]

    def plan_append(self, history: AppendHistory) -> AppendPlan:
        """Return the rows to add and remove, and the new receipts. It is called again on a
        conflict.
        """
        request = self.change.execution.request
        attempts = {get_attempt_id(request)}
        if request.previous_commit is None:
            attempts |= {_LEGACY_FIRST_ATTEMPT, *(entry.attempt_id for entry in self.journal)}
        unpublished = [receipt for receipt in history.receipts if receipt.attempt_id in attempts]
        receipt = BatchReceipt(
            attempt_id=get_attempt_id(request),
            batch_id=uuid.uuid4().hex[:12],
            data_version=self.change.stored_table.data_version,
        )
        # A time partition that is computed again restates its rows, and is not a new batch.
        is_restated = request.partition and request.partition.start and not request.node.keys
        if self.change.is_accumulating or is_restated:
            return self._synchronize_table(history, receipt, unpublished)
        return self._plan_batch(history, self._describe_batch(receipt), unpublished)

    def _synchronize_table(
        self, history: AppendHistory, receipt: BatchReceipt, unpublished: Sequence[BatchReceipt]
    ) -> AppendPlan:
        """Make the writer's rows in the target equal the rows of the node or partition."""
        change, request = self.change, self.change.execution.request
        delivered = history.receipts[-1].data_version if history.receipts else None
        if delivered == receipt.data_version and not request.options.full:
            return AppendPlan(history.receipts)
        receipts = [*unpublished[-_MAX_UNPUBLISHED_RECEIPTS:], receipt]
        previous_table = change.previous_stored_table
        if previous_table and delivered == previous_table.data_version and not request.options.full:
            return AppendPlan(
                receipts, self._get_rows(change.added_rows), self._get_rows(change.removed_rows)
            )
        window = find_partition_window(change)
        is_shared = bool(request.partition and not window)
        is_new_writer = is_shared and not (history.receipts or previous_table)
        if not (stored := None if is_new_writer else history.read_table(window)):
            return AppendPlan(receipts, change.rows)

        sent_tables = [entry.table for entry in self.journal]
        journaled = {entry.data_version for entry in self.journal}
        unjournaled = (other for other in unpublished if other.data_version not in journaled)
        batches = map(history.read_batch, unjournaled)
        sent_tables += [self._write_scratch_table(rows) for rows in batches if rows]
        others = change.read_partitions(change.other_partitions) if is_shared else None
        removable = change.union_tables([change.removed_rows, *sent_tables])
        no_rows = stored.with_query(f"{stored.sql} LIMIT 0")
        output_rows, candidates, other_rows = (
            history.cast_rows(self._get_rows(table)) if table else no_rows
            for table in (change.current_table, removable, others)
        )
        names = list(change.rows.match_column_case(list(stored.types)).types)
        remaining = exclude_rows(stored.sql, other_rows.sql, names)
        surplus = exclude_rows(remaining, output_rows.sql, names)
        added = output_rows.with_query(exclude_rows(output_rows.sql, remaining, names))
        removed = output_rows.with_query(f"({surplus}) INTERSECT ALL ({candidates.sql})")
        if delivered == receipt.data_version and not (added.row_count or removed.row_count):
            return AppendPlan(history.receipts)
        return AppendPlan(receipts, added, removed)

    def _plan_batch(
        self, history: AppendHistory, receipt: BatchReceipt, unpublished: Sequence[BatchReceipt]
    ) -> AppendPlan:
        """Compare the rows of a replaced table with the latest batch in the target."""
        change, request = self.change, self.change.execution.request
        node, last = request.node, history.receipts[-1] if history.receipts else None
        is_delivered = (
            last and last.data_version == receipt.data_version and _has_same_values(last, receipt)
        )
        if is_delivered and not request.options.full:
            return self._skip_batch(history.receipts, receipt)
        if node.keys:
            return self._append_new_keys(history, receipt)
        # Receipts are missing for a table that was recreated, and after the project is renamed.
        previous = change.previous_stored_table
        is_unchanged = not last and previous and previous.data_version == receipt.data_version
        is_shared = request.partition and not find_partition_window(change)
        if is_delivered or (is_unchanged and not is_shared):
            return self._append_missing_rows(history, receipt)

        kept_receipts, removed = self._revert_attempts(history, receipt, unpublished)
        published = [other for other in history.receipts if other not in unpublished]
        if published:
            latest = published[-1]
            action = self._choose_action(history, latest, receipt)
            if action is AppendAction.SKIP:
                plan = self._skip_batch([*kept_receipts, latest], receipt)
                return plan._replace(removed=self._union_rows(removed))
            if action is AppendAction.REJECT:
                raise NodeError(_DUPLICATES_MESSAGE)
            if action is AppendAction.REPLACE_LATEST:
                removed.append(self._require_batch(history, latest))
            else:
                kept_receipts.append(latest)
        return AppendPlan([*kept_receipts, receipt], change.rows, self._union_rows(removed))

    def _revert_attempts(
        self, history: AppendHistory, receipt: BatchReceipt, unpublished: Sequence[BatchReceipt]
    ) -> tuple[list[BatchReceipt], list[Table | None]]:
        """Return the uncommitted receipts to keep, and the rows to delete of the others."""
        kept_receipts, removed = [], []
        for attempt in unpublished:
            if attempt.retry_key == receipt.retry_key:
                removed.append(self._require_batch(history, attempt))
            elif not _has_same_values(attempt, receipt):
                kept_receipts.append(attempt)
            elif batch := self._require_batch(history, attempt):
                # Its other rows came from inputs that are gone, so only the target has them.
                old, new = map(history.cast_rows, (self._get_rows(batch), self.change.rows))
                query = f"({old.sql}) INTERSECT ALL ({new.sql})"
                removed.append(self.change.execution.write_table(query))
        return kept_receipts[-_MAX_UNPUBLISHED_RECEIPTS:], removed

    def _choose_action(
        self, history: AppendHistory, latest: BatchReceipt, receipt: BatchReceipt
    ) -> AppendAction:
        node, relation = self.change.execution.node, BatchRelation.OTHER
        is_recomputed = _has_same_inputs(latest, receipt, bool(node.inputs))
        if is_recomputed or _has_same_values(latest, receipt):
            relation = self._compare_with_batch(history, latest)
        return choose_append_action(
            relation, is_recomputed=is_recomputed, allows_duplicates=node.allow_duplicates
        )

    def _append_missing_rows(self, history: AppendHistory, receipt: BatchReceipt) -> AppendPlan:
        """Add the rows of an unchanged batch that the target lacks."""
        rows = self.change.rows
        stored = history.read_table(find_partition_window(self.change))
        if stored and stored.row_count:
            output_rows = history.cast_rows(rows)
            names = [
                name
                for name in rows.match_column_case(list(stored.types)).types
                if name in stored.types
            ]
            rows = output_rows.with_query(exclude_rows(output_rows.sql, stored.sql, names))
        if history.receipts and not rows.row_count:
            return self._skip_batch(history.receipts, receipt)
        return AppendPlan([*history.receipts[:-1], receipt], rows)

    def _append_new_keys(self, history: AppendHistory, receipt: BatchReceipt) -> AppendPlan:
        change, execution = self.change, self.change.execution
        keys = [change.rows.require_column(key, "key") for key in execution.node.keys]
        added = change.rows
        if stored := history.read_table(find_partition_window(change)):
            added = added.with_query(exclude_keys(history.cast_rows(added).sql, stored.sql, keys))
        require_unique_keys(execution.cursor, added.sql, keys)
        # `pure_inputs` is cleared, since the target receives only a part of this batch.
        return AppendPlan([replace(receipt, pure_inputs="", retry_key="")], added)

    def _skip_batch(self, receipts: Sequence[BatchReceipt], new: BatchReceipt) -> AppendPlan:
        *earlier, latest = receipts
        if self.change.current_table.row_count:
            self.change.execution.log.log_warning(
                f"Nothing was added to {self.table_name}: it has the same rows, dates and params "
                "in its latest batch."
            )
        if self.change.execution.node.keys or latest.row_count is None:
            new = replace(new, pure_inputs="")
        updated = replace(new, attempt_id=latest.attempt_id, batch_id=latest.batch_id)
        return AppendPlan([*earlier, replace(updated, retry_key=latest.retry_key)])

    def _describe_batch(self, receipt: BatchReceipt) -> BatchReceipt:
        execution, request = self.change.execution, self.change.execution.request
        append_node = replace(request.node, mode="append")
        append_execution = execution.with_request(
            replace(request, node=append_node, runner_cache={})
        )
        with append_execution.cleanup:
            origin = describe_origin(append_execution)
        versions = [request.resolve_input(edge).data_versions for edge in request.node.inputs]
        # Without inputs, only the attempts of one run are known to compute the same batch.
        retry_basis = origin.inputs or versions or request.options.drawn_run_id
        return replace(
            receipt,
            row_count=self.change.current_table.row_count,
            code_version=execution.get_code_version(),
            retry_key=compute_digest(retry_basis, sorted(origin.runtime_values.items())),
            pure_inputs=origin.inputs,
            declared_values=origin.declared_values,
            runtime_values=origin.runtime_values,
        )

    def _compare_with_batch(self, history: AppendHistory, receipt: BatchReceipt) -> BatchRelation:
        change = self.change
        if receipt.data_version == change.stored_table.data_version:
            return BatchRelation.SAME
        if receipt.row_count == 0:
            return BatchRelation.OTHER if change.current_table.row_count else BatchRelation.SAME
        if (batch := self._find_batch(history, receipt)) is None:
            return BatchRelation.OTHER
        if batch.columns == change.current_table.columns:
            return compare_batches(change.execution.request.warehouse, batch, change.current_table)
        latest, new = (
            self._write_scratch_table(
                history.cast_rows(rows).select_columns(*map(quote_identifier, rows.types))
            )
            for rows in (self._get_rows(batch), change.rows)
        )
        return compare_batches(change.execution.request.warehouse, latest, new)

    def _find_batch(self, history: AppendHistory, receipt: BatchReceipt) -> Table | None:
        """Return the rows of `receipt`, preferring the store and the journal, which outlast
        snapshots.
        """
        change, previous = self.change, self.change.previous_stored_table
        if previous and previous.data_version == receipt.data_version and change.previous_table:
            return change.previous_table
        for entry in self.journal:
            if entry.data_version == receipt.data_version:
                return entry.table
        if not (rows := history.read_batch(receipt)):
            return None
        empty_columns = rows.find_empty_columns()
        foreign_columns = {
            name for name in empty_columns if not change.current_table.find_column(name)
        }
        names = [name for name in rows.types if name not in foreign_columns] or list(rows.types)
        return self._write_scratch_table(rows.select_columns(*map(quote_identifier, names)))

    def _require_batch(self, history: AppendHistory, receipt: BatchReceipt) -> Table | None:
        batch = self._find_batch(history, receipt)
        if batch is None and receipt.row_count:
            raise NodeError(
                "This batch replaces an earlier one, whose rows are unknown since its snapshot has "
                "expired. Run once with the target's `mode: overwrite`, or use another table."
            )
        return batch

    def _get_rows(self, table: Table) -> Rows:
        return databases.create_rows(self.change.execution, table)

    def _write_scratch_table(self, rows: Rows) -> Table:
        return self.change.execution.write_table(rows.sql)

    def _union_rows(self, tables: Sequence[Table | None]) -> Rows | None:
        union = self.change.union_tables(tables)
        return self._get_rows(union) if union else None


def _has_same_values(old: BatchReceipt, new: BatchReceipt) -> bool:
    """Compare dates and params. Unknown ones count as equal, so an upgrade duplicates no batch."""
    is_unknown = old.runtime_values is None
    return is_unknown or has_same_values(
        _get_origin(old), _get_origin(new), old.code_version != new.code_version
    )


def _has_same_inputs(old: BatchReceipt, new: BatchReceipt, has_input_nodes: bool) -> bool:
    """Compare inputs. A source file is hashed after it is read, so a source needs a code change."""
    is_edited = old.code_version != new.code_version
    is_comparable = has_input_nodes or is_edited
    return is_comparable and has_same_inputs(_get_origin(old), _get_origin(new), is_edited)


def _get_origin(receipt: BatchReceipt) -> BatchOrigin:
    return BatchOrigin(
        inputs=receipt.pure_inputs,
        declared_values=receipt.declared_values or {},
        runtime_values=receipt.runtime_values or {},
    )
