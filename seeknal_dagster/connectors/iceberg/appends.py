"""Store an `append` target's receipts in the Iceberg table, and find the rows of its batches.

Receipts are a table property, which outlives snapshot expiry. Each snapshot also names its batch.
"""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from seeknal_dagster.connectors.base.append_history import BatchReceipt
from seeknal_dagster.connectors.base.bounds import Bound
from seeknal_dagster.connectors.base.rows import Rows
from seeknal_dagster.connectors.iceberg.filters import ALL_ROWS, build_window_filter
from seeknal_dagster.connectors.iceberg.pyiceberg_modules import snapshots, tables

_PREFIX = "seeknal-dagster."
_BatchKey = tuple[str, ...]
_BATCH_PROPERTIES = ("attempt", "basis", "content")


@dataclass
class IcebergAppendHistory:
    """The `AppendHistory` of `writer_id` in a pyiceberg table."""

    table: Any
    """None if the table does not exist yet."""
    writer_id: str
    read_files: Callable[[Sequence[Any], Any], Rows]
    convert_rows: Callable[[Rows], Rows]

    @cached_property
    def receipts(self) -> list[BatchReceipt]:
        if self.table is None:
            return []
        stored = json.loads(self.table.properties.get(self._property_name, "[]"))
        receipts = [_deserialize_receipt(record) for record in stored]
        if receipts and not self._is_rolled_back(receipts[-1]):
            return receipts
        keys = dict.fromkeys(filter(None, map(self._get_batch_key, reversed(self._ancestors))))
        return [
            BatchReceipt(attempt_id=a, batch_id=b, data_version=content) for a, b, content in keys
        ]

    def cast_rows(self, rows: Rows) -> Rows:
        """Return `rows` as the table would store them, with all of its columns."""
        return self.convert_rows(rows)

    def read_batch(self, receipt: BatchReceipt) -> Rows | None:
        """Return the rows of the batch `receipt`, or None if its snapshots have expired.

        Compaction leaves a snapshot's files readable until then.
        """
        io = self.table.io
        files = [
            entry.data_file
            for snapshot in self._find_snapshots(receipt, self._ancestors)
            for manifest in snapshot.manifests(io)
            if manifest.added_snapshot_id == snapshot.snapshot_id
            for entry in manifest.fetch_manifest_entry(io)
            if entry.snapshot_id == snapshot.snapshot_id
        ]
        if not files or sum(file.record_count for file in files) < (receipt.row_count or 0):
            return None
        return self.read_files(list(map(tables.FileScanTask, files)), ALL_ROWS)

    def read_table(self, window: Sequence[Bound]) -> Rows | None:
        """Return the table's rows within `window`, or None if the table does not exist."""
        if self.table is None:
            return None
        row_filter = build_window_filter(self.table, window)
        return self.read_files(self.table.scan(row_filter=row_filter).plan_files(), row_filter)

    def format_table_properties(self, receipts: Sequence[BatchReceipt]) -> dict[str, str]:
        """Return the table property that stores `receipts`."""
        records = [_serialize_receipt(receipt) for receipt in receipts]
        return {self._property_name: json.dumps(records, separators=(",", ":"))}

    def format_snapshot_properties(self, receipt: BatchReceipt) -> dict[str, str]:
        """Return the summary entries that link a snapshot to `receipt`."""
        values = {"writer": self.writer_id} | dict(
            zip(_BATCH_PROPERTIES, _get_receipt_key(receipt), strict=True)
        )
        return {_PREFIX + name: value for name, value in values.items()}

    @property
    def _property_name(self) -> str:
        return f"{_PREFIX}receipts.{self.writer_id}"

    @cached_property
    def _ancestors(self) -> list[Any]:
        """The current snapshot and its ancestors, newest first."""
        return list(snapshots.ancestors_of(self.table.current_snapshot(), self.table.metadata))

    def _get_batch_key(self, snapshot: Any) -> _BatchKey | None:
        summary = snapshot.summary or {}
        if summary.get(f"{_PREFIX}writer") != self.writer_id:
            return None
        return tuple(str(summary.get(_PREFIX + name)) for name in _BATCH_PROPERTIES)

    def _find_snapshots(self, receipt: BatchReceipt, candidates: Sequence[Any]) -> list[Any]:
        # A repeat of the batch may have updated `data_version` in the receipt.
        expected = _get_receipt_key(receipt)[: 3 if receipt.row_count is None else 2]
        keys = ((snapshot, self._get_batch_key(snapshot)) for snapshot in candidates)
        return [snapshot for snapshot, key in keys if key and key[: len(expected)] == expected]

    def _is_rolled_back(self, receipt: BatchReceipt) -> bool:
        """A rollback restores an earlier snapshot, but not the properties of that time."""
        if not self._ancestors or self._find_snapshots(receipt, self._ancestors):
            return False
        batch_snapshots = self._find_snapshots(receipt, self.table.snapshots())
        return any(
            snapshot.timestamp_ms > self._ancestors[-1].timestamp_ms for snapshot in batch_snapshots
        )


def _serialize_receipt(receipt: BatchReceipt) -> dict[str, Any]:
    """Return the stored form of `receipt`. Existing tables depend on these keys."""
    return {
        "attempt": receipt.attempt_id,
        "batch_id": receipt.batch_id,
        "content": receipt.data_version,
        "row_count": receipt.row_count,
        "code": receipt.code_version,
        "retry_key": receipt.retry_key,
        "pure_inputs": receipt.pure_inputs,
        "declared_values": receipt.declared_values,
        "runtime_values": receipt.runtime_values,
    }


def _deserialize_receipt(record: Mapping[str, Any]) -> BatchReceipt:
    return BatchReceipt(
        attempt_id=record["attempt"],
        batch_id=record["batch_id"],
        data_version=record["content"],
        row_count=record.get("row_count"),
        code_version=record.get("code", ""),
        retry_key=record.get("retry_key", ""),
        pure_inputs=record.get("pure_inputs", ""),
        declared_values=record.get("declared_values"),
        runtime_values=record.get("runtime_values"),
    )


def _get_receipt_key(receipt: BatchReceipt) -> _BatchKey:
    return receipt.attempt_id, receipt.batch_id, receipt.data_version
