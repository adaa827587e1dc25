"""Decide whether an appending export writes its batch, so that no batch is delivered twice."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from seeknal_dagster.common.errors import NodeError
from seeknal_dagster.common.hashing import compute_digest
from seeknal_dagster.connectors.base.export_receipts import ExportReceipt
from seeknal_dagster.engine.accumulation.append_rules import AppendAction, choose_append_action
from seeknal_dagster.engine.accumulation.batches import BatchRelation, compare_batches
from seeknal_dagster.engine.context.execution_context import ExecutionContext
from seeknal_dagster.engine.context.results import RunnerResult
from seeknal_dagster.engine.exports.destinations.identity import get_writer_id, rotate_writer_id
from seeknal_dagster.engine.exports.destinations.pending_batches import PendingBatches
from seeknal_dagster.storage.tables import Table, describe_parquet_file

_STATE_KEY = "latest_append"
_LATEST_BATCH_TABLE = "latest_batch"


class AppendTarget(ABC):
    """An external table or directory that stores a receipt with each batch."""

    name: str
    growth_hint: str
    """How to deliver an input that grows, for the error message."""

    @abstractmethod
    def read_receipt(self, writer_id: str) -> ExportReceipt | None:
        """Return the latest receipt of `writer_id`, if the target has one."""

    @abstractmethod
    def is_empty(self) -> bool:
        """Return whether the target is missing or has no rows."""

    @abstractmethod
    def count_present_rows(self, batch: Table) -> int | None:
        """Return how many rows of `batch` the target contains, or None if it is unreadable."""

    @abstractmethod
    def exclude_present_keys(self, batch: Table, keys: tuple[str, ...]) -> Table:
        """Return the rows of `batch` whose `keys` are not in the target."""

    @abstractmethod
    def write_batch(self, rows: Table, receipt: ExportReceipt, is_reset: bool) -> None:
        """Commit `rows` and `receipt` together. `is_reset` invalidates all earlier receipts."""

    def is_reset(self) -> bool:
        """Return whether all earlier batches count as undelivered."""
        return self.is_empty()

    def is_receipt_guaranteed(self) -> bool:
        """Return False if `write_batch` may have to store its rows without a receipt."""
        return True

    def remove_batch(self, receipt: ExportReceipt) -> bool:
        """Delete the batch of `receipt`. Return False if its rows cannot be identified."""
        return False


@dataclass(frozen=True, kw_only=True)
class AppendBatch:
    """The rows to append, and what they were computed from."""

    rows: Table
    values_hash: str
    """The hash of the dates and params."""
    code_hash: str = ""
    """The hash of the SQL that computes `rows`. Empty if they are the input itself."""
    is_pure: bool = True
    keys: tuple[str, ...] = ()
    allows_duplicates: bool = False
    # These apply if the previous commit has no receipt, as with one of an earlier release.
    equals_previous: bool = False
    has_new_values: bool = False


def append_once(
    execution: ExecutionContext, result: RunnerResult, target: AppendTarget, batch: AppendBatch
) -> None:
    """Append `batch` unless `target` already has it, and record the receipt in `result`.

    Raises:
        NodeError: Appending would duplicate rows, and `batch` does not allow duplicates.
    """
    _AppendOperation(execution, result, target, batch).append_rows()


def get_stored_receipt(result: RunnerResult) -> ExportReceipt | None:
    """Return the receipt in the node's saved state, if it has one."""
    return ExportReceipt.parse(result.state.get(_STATE_KEY, {}).get("receipt", ""))


def has_append_state(state: Mapping[str, Any]) -> bool:
    """Return whether the export with this saved `state` appends."""
    return _STATE_KEY in state


def reset_append_state(result: RunnerResult) -> None:
    """Invalidate the node's receipts. Call this when it writes in a mode other than append."""
    if result.state.pop(_STATE_KEY, None):
        rotate_writer_id(result)


class _Comparison(NamedTuple):
    """How the new batch relates to the latest batch in the target."""

    relation: BatchRelation
    overlap_count: int = 0
    superseded_receipt: ExportReceipt | None = None
    """The latest batch's receipt, if edited SQL computed the new batch from the same inputs."""


_UNRELATED = _Comparison(BatchRelation.OTHER)
_REPEATED = _Comparison(BatchRelation.SAME)


class _AppendOperation:
    """Gathers the facts for `choose_append_action` from the best record of the latest batch."""

    def __init__(
        self,
        execution: ExecutionContext,
        result: RunnerResult,
        target: AppendTarget,
        batch: AppendBatch,
    ) -> None:
        self._execution, self._result, self._target, self._batch = execution, result, target, batch
        request = execution.request
        writer_id = get_writer_id(request, result)
        self._stored_receipt = get_stored_receipt(result)
        self._pending = PendingBatches(execution, writer_id)
        self._pending_files = {
            receipt: path
            for path in self._pending.list_files()
            if (receipt := ExportReceipt.parse(path.name))
        }
        self._remote_receipt = target.read_receipt(writer_id) or self._find_write_without_receipt()
        self._inputs_hash = compute_digest(
            [request.resolve_input(edge).data_versions for edge in execution.node.inputs]
        )
        receipts = filter(None, (self._stored_receipt, self._remote_receipt))
        self._receipt = ExportReceipt(
            writer_id,
            sequence=max((receipt.sequence for receipt in receipts), default=0) + 1,
            rows_hash=request.warehouse.hash_rows(batch.rows)[:16],
            values_hash=batch.values_hash[:8],
            origin_hash=compute_digest(self._inputs_hash, batch.code_hash)[:8],
            row_count=batch.rows.row_count,
        )

    def append_rows(self) -> None:
        result, target, batch = self._result, self._target, self._batch
        rows: Table | None = batch.rows
        is_reset = target.is_reset()
        if batch.keys:
            rows = target.exclude_present_keys(batch.rows, batch.keys)
            rows = rows if rows.row_count or is_reset else None
        elif not (is_reset or self._resolve_overlap(self._compare_with_latest())):
            rows = None
        if rows is None:
            message = f"{target.name} already contains this batch, so nothing is added.\n"
            self._execution.log.write_output(message)
            receipt = self._remote_receipt or self._stored_receipt or self._receipt
        else:
            receipt = self._receipt
            path = self._pending.save_batch(receipt.serialize(), batch.rows)
            try:
                target.write_batch(rows, receipt, is_reset)
            except NodeError:
                path.unlink()
                raise
        result.metadata["rows delivered"] = rows.row_count if rows else 0
        result.internal_tables[_LATEST_BATCH_TABLE] = batch.rows
        result.state[_STATE_KEY] = {
            "receipt": receipt.serialize(),
            "inputs": self._inputs_hash,
            "code": batch.code_hash,
        }

    def _resolve_overlap(self, comparison: _Comparison) -> bool:
        """Carry out the append rules, and return whether the batch is to be written."""
        batch, target = self._batch, self._target
        action = choose_append_action(
            comparison.relation,
            is_recomputed=comparison.superseded_receipt is not None,
            allows_duplicates=batch.allows_duplicates,
        )
        if action is AppendAction.REJECT:
            raise NodeError(
                f"{comparison.overlap_count:,} of these {batch.rows.row_count:,} rows were already "
                f"appended to {target.name}, and would be duplicated. {target.growth_hint} "
                "To append all of them, set `allow_duplicates: true`."
            )
        if action is AppendAction.REPLACE_LATEST:
            assert comparison.superseded_receipt
            if not (target.remove_batch(comparison.superseded_receipt) or batch.allows_duplicates):
                raise NodeError(
                    f"The SQL changed and its inputs did not, so {target.name} would contain the "
                    "same input twice. Delete the latest batch from it and run "
                    f"`seeknal-dagster clean --nodes {self._execution.node.id}`, or set "
                    "`allow_duplicates: true` to keep both."
                )
        return action is not AppendAction.SKIP

    def _compare_with_latest(self) -> _Comparison:
        remote, stored = self._remote_receipt, self._stored_receipt
        if remote and remote != stored:
            return self._compare_with_receipt(remote)
        if stored:
            return self._compare_with_stored_batch(stored)
        if self._execution.request.previous_commit is None or self._batch.has_new_values:
            return _UNRELATED
        return _REPEATED if self._batch.equals_previous else self._compare_with_target()

    def _compare_with_stored_batch(self, stored: ExportReceipt) -> _Comparison:
        batch, state = self._batch, self._result.state[_STATE_KEY]
        if stored.values_hash != self._receipt.values_hash:
            return _UNRELATED
        latest = self._execution.read_internal_table(_LATEST_BATCH_TABLE)
        if latest is None:
            return self._compare_with_receipt(stored)
        relation = compare_batches(self._execution.request.warehouse, latest, batch.rows)
        is_edited = (
            batch.is_pure
            and latest.row_count > 0
            and state["inputs"] == self._inputs_hash
            and state["code"] != batch.code_hash
        )
        if relation is BatchRelation.OTHER and not is_edited:
            return _UNRELATED
        # A target without a receipt may not be the table that received the latest batch.
        if self._remote_receipt is None and not self._contains_at_least(latest.row_count):
            return _UNRELATED
        return _Comparison(relation, latest.row_count, stored if is_edited else None)

    def _compare_with_receipt(self, latest: ExportReceipt) -> _Comparison:
        """Use when the store lacks the batch: its run failed after the write, or was cleaned."""
        new, stored = self._receipt, self._stored_receipt
        if latest.values_hash != new.values_hash:
            return _UNRELATED
        is_uncommitted = stored is None or latest.sequence > stored.sequence
        is_retry = is_uncommitted and latest.origin_hash == new.origin_hash
        if is_retry or latest.rows_hash == new.rows_hash:
            return _REPEATED
        if not 0 < latest.row_count < new.row_count:
            return _UNRELATED
        if path := self._pending_files.get(latest):
            rows = describe_parquet_file(self._execution.cursor, path)
            relation = compare_batches(self._execution.request.warehouse, rows, self._batch.rows)
            is_superset = relation is BatchRelation.SUPERSET
        else:
            is_superset = self._contains_at_least(latest.row_count)
        return _Comparison(BatchRelation.SUPERSET, latest.row_count) if is_superset else _UNRELATED

    def _compare_with_target(self) -> _Comparison:
        """Use when there is no receipt at all. Any overlap then counts as a superset."""
        present_count = self._require_count(self._present_count)
        if present_count == self._batch.rows.row_count:
            return _REPEATED
        return _Comparison(BatchRelation.SUPERSET, present_count) if present_count else _UNRELATED

    def _find_write_without_receipt(self) -> ExportReceipt | None:
        """Return the receipt of the latest uncommitted batch whose rows are in the target."""
        committed = self._stored_receipt.sequence if self._stored_receipt else 0
        uncommitted = [receipt for receipt in self._pending_files if receipt.sequence > committed]
        if not uncommitted or self._target.is_receipt_guaranteed() or self._target.is_empty():
            return None
        for receipt in sorted(uncommitted, key=lambda candidate: -candidate.sequence):
            rows = describe_parquet_file(self._execution.cursor, self._pending_files[receipt])
            if self._require_count(self._target.count_present_rows(rows)) == rows.row_count:
                return receipt
        return None

    def _require_count(self, present_count: int | None) -> int:
        if present_count is None and not self._batch.allows_duplicates:
            raise NodeError(
                f"An earlier run may have appended these rows to {self._target.name}, which "
                "cannot be read to verify that. Grant read access, or set "
                "`allow_duplicates: true` to append them."
            )
        return present_count or 0

    def _contains_at_least(self, row_count: int) -> bool:
        return self._present_count is None or self._present_count >= row_count

    @cached_property
    def _present_count(self) -> int | None:
        return self._target.count_present_rows(self._batch.rows)
