"""Add a node's new batches to its stored tables under `mode: append`."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from seeknal_dagster.common.errors import NodeError
from seeknal_dagster.engine.accumulation.append_rules import AppendAction, choose_append_action
from seeknal_dagster.engine.accumulation.batches import (
    BatchRelation,
    compare_batches,
    has_same_inputs,
    has_same_values,
)
from seeknal_dagster.engine.accumulation.guard import WATERMARK
from seeknal_dagster.engine.context import fingerprint_parts
from seeknal_dagster.engine.context.execution_context import ExecutionContext
from seeknal_dagster.engine.context.fingerprints import Fingerprint
from seeknal_dagster.engine.context.results import RunnerResult
from seeknal_dagster.graph.nodes import Node
from seeknal_dagster.storage.commit_builder import CommitBuilder
from seeknal_dagster.storage.commits import BatchOrigin, Commit, StoredTable
from seeknal_dagster.storage.row_sets import (
    align_tables,
    count_shared_rows,
    exclude_keys,
    require_key_columns,
    require_unique_keys,
)
from seeknal_dagster.storage.tables import Table
from seeknal_dagster.storage.unions import (
    merge_reformatted_columns,
    resolve_reformatted_columns,
    select_columns,
    unify_columns,
    union_all,
)

_INPUT_PARTS = {
    fingerprint_parts.INPUT_DATA,
    fingerprint_parts.SOURCE_FILE,
    fingerprint_parts.SNAPSHOT,
    fingerprint_parts.SAVED_STATE,
    fingerprint_parts.PARAMETERS,
}


@dataclass
class Appender:
    """Adds one execution's batches to `builder`, and updates the `origin` to commit with them."""

    execution: ExecutionContext
    result: RunnerResult
    builder: CommitBuilder
    fingerprint: Fingerprint
    origin: BatchOrigin

    def append_batches(self, batches: Mapping[str, Table]) -> None:
        """Append, skip or replace each batch. They are a repeat only if all of them are.

        Args:
            batches: One table per output, by table name.

        Raises:
            NodeError: A batch would duplicate stored rows or keys.
        """
        relations = {
            name: self._compare_with_latest(name, batch) for name, batch in batches.items()
        }
        is_repeat = set(relations.values()) == {BatchRelation.SAME}
        for name, batch in batches.items():
            previous, stored = self.builder.previous_commit, self.builder.get_previous_table(name)
            if self.execution.node.keys:
                self._append_new_keys(name, batch)
            elif not (previous and stored):
                self.builder.append_rows(name, batch)
            elif _is_keyed_write(self.execution.node, previous):
                self._append_after_keyed_write(name, batch, previous, stored)
            else:
                self._append_batch(name, batch, previous, stored, relations[name], is_repeat)

    def _append_batch(
        self,
        name: str,
        batch: Table,
        previous: Commit,
        stored: StoredTable,
        relation: BatchRelation,
        is_repeat: bool,
    ) -> None:
        latest, is_recomputed = stored.latest_part, self._has_same_inputs(name, previous)
        skip_reason = "it has the same rows, dates and params as the latest batch"
        # An edit that changes only the column types still replaces the latest batch.
        may_skip = (
            batch.columns == latest.columns if is_recomputed else is_repeat and stored.row_count
        )
        if relation is BatchRelation.SAME and not may_skip:
            relation = BatchRelation.OTHER
        is_unchanged = is_recomputed and self.fingerprint.parts == previous.fingerprint
        if is_unchanged and relation is not BatchRelation.SAME:
            # Its rows can differ only through row order, as under LIMIT.
            relation = BatchRelation.SAME
            skip_reason = "it has the same inputs and code as the latest batch"
        match choose_append_action(
            relation,
            is_recomputed=is_recomputed,
            allows_duplicates=self.execution.node.allow_duplicates,
        ):
            case AppendAction.APPEND:
                self.builder.append_rows(name, batch)
            case AppendAction.SKIP:
                self._skip_batch(name, skip_reason)
            case AppendAction.REPLACE_LATEST:
                self.builder.append_rows(name, batch, replaces_latest=True)
                self.execution.log.log_warning(
                    f"The latest batch ({latest.row_count:,} rows) was replaced, because the node "
                    "was edited and its inputs are unchanged."
                )
            case AppendAction.REJECT:
                raise _build_duplicates_error(f"all {latest.row_count:,} rows of the latest batch")

    def _compare_with_latest(self, name: str, batch: Table) -> BatchRelation:
        """Batches of other dates or params are unrelated, whatever their rows."""
        previous, stored = self.builder.previous_commit, self.builder.get_previous_table(name)
        if (
            self.execution.node.keys
            or not (previous and stored)
            or _is_keyed_write(self.execution.node, previous)
        ):
            return BatchRelation.OTHER
        if not (self._has_same_inputs(name, previous) or self._has_same_values(previous)):
            return BatchRelation.OTHER
        if batch.row_count < stored.latest_part.row_count:  # so that a large one is not fetched
            return BatchRelation.OTHER
        latest = self.builder.read_parts([stored.latest_part])
        return compare_batches(self.execution.request.warehouse, latest, batch)

    def _append_new_keys(self, name: str, batch: Table) -> None:
        execution, stored = self.execution, self.builder.get_previous_table(name)
        require_key_columns(stored, batch, execution.node.keys)
        if stored and stored.row_count and batch.row_count:
            batch = self._exclude_stored_keys(name, stored, resolve_reformatted_columns(batch))
        if batch.row_count:
            require_unique_keys(execution.cursor, batch.sql, execution.node.keys)
        if batch.row_count or not stored:
            self.builder.append_rows(name, batch)
        else:
            self.builder.keep_table(name)
        self.result.metadata["new rows"] = batch.row_count

    def _exclude_stored_keys(self, name: str, stored: StoredTable, batch: Table) -> Table:
        """Read only the parts that may have the batch's keys, unless a type has to be resolved."""
        execution, builder, keys = self.execution, self.builder, self.execution.node.keys
        parts = builder.list_previous_parts(name)
        if stored.has_columns(batch.columns):
            columns, parts = stored.columns, builder.find_parts_with_keys(parts, batch, keys)
        else:
            columns = unify_columns(execution.cursor, [builder.read_parts(stored.parts), batch])
        added, *others = (
            select_columns(f"({table.sql})", table.columns, columns)
            for table in (batch, *builder.fetch_parts(parts))
        )
        rows = execution.write_table(
            exclude_keys(added, union_all(others), keys) if others else added
        )
        return replace(rows, reformatted_columns=merge_reformatted_columns([batch], columns))

    def _append_after_keyed_write(
        self, name: str, batch: Table, previous: Commit, stored: StoredTable
    ) -> None:
        """The latest batch was not stored by itself, so compare with the whole table."""
        table = self.builder.read_parts(stored.parts)
        shared_count, names = 0, [name for name in table.column_names if batch.find_column(name)]
        if names and self._has_same_values(previous):
            aligned = align_tables(self.execution.cursor, table, batch, is_checked=False)
            shared_count = count_shared_rows(self.execution.cursor, aligned, names)
        if shared_count == batch.row_count and table.row_count:
            self._skip_batch(name, "all of its rows are stored")
            self.origin = replace(self.origin, is_separate_part=False)
        elif shared_count and not self.execution.node.allow_duplicates:
            raise _build_duplicates_error(f"{shared_count:,} rows that are already stored")
        else:
            self.builder.append_rows(name, batch)

    def _skip_batch(self, name: str, reason: str) -> None:
        self.builder.keep_table(name)
        self.execution.log.log_warning(f"Nothing was added: the batch is a repeat, since {reason}.")

    def _has_same_inputs(self, table_name: str, previous: Commit) -> bool:
        if not self.origin.inputs:
            return False
        if latest := previous.batch_origin:
            return has_same_inputs(latest, self.origin, self._is_edited(previous))
        # A commit with no origin was made by `mode: replace` or by release 0.1.0.
        if any(
            output.table_name == table_name and output.id in previous.skipped_outputs
            for output in self.execution.node.outputs
        ):
            return False
        shared = self.fingerprint.parts.keys() & previous.fingerprint.keys()
        names = shared & _INPUT_PARTS
        return all(self.fingerprint.parts[name] == previous.fingerprint[name] for name in names)

    def _has_same_values(self, previous: Commit) -> bool:
        """Return whether the dates and params are those of the latest batch."""
        if latest := previous.batch_origin:
            return has_same_values(latest, self.origin, self._is_edited(previous))
        return (
            not self._has_changed_part(previous, fingerprint_parts.PARAMETERS)
            or not self.origin.runtime_values
        )

    def _is_edited(self, previous: Commit) -> bool:
        return self._has_changed_part(previous, fingerprint_parts.CODE)

    def _has_changed_part(self, previous: Commit, name: str) -> bool:
        return self.fingerprint.parts[name] != previous.fingerprint.get(name)


def _is_keyed_write(node: Node, commit: Commit) -> bool:
    if commit.batch_origin:
        return not commit.batch_origin.is_separate_part
    return node.kind == "source" and WATERMARK in commit.state


def _build_duplicates_error(repeated_rows: str) -> NodeError:
    return NodeError(
        f"The new batch repeats {repeated_rows}, with the same dates and params, so `mode: append` "
        "would store them twice. Add `keys: [column]` to append only rows with new keys, use "
        "`mode: merge` with `keys` to update rows too, or set `allow_duplicates: true`."
    )
