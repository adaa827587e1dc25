"""Receipts that are committed with an export's appended rows, so that a rerun can detect them."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from seeknal_dagster.common.hashing import compute_digest

RECEIPT_TABLE = "seeknal_dagster_receipts"
RECEIPT_PATTERN = re.compile(
    r"([0-9a-f]{12})-(\d+)-([0-9a-f]{16})-([0-9a-f]{8})-([0-9a-f]{8})-(\d+)"
)

StatementExecutor = Callable[[str], Sequence[Any] | None]
"""Runs one statement and returns its rows, or None if the database rejects it."""


@dataclass(frozen=True)
class ExportReceipt:
    """The record of one batch that an export appended."""

    writer_id: str
    """Identifies a node's partition in one project and environment."""
    sequence: int
    rows_hash: str
    values_hash: str
    """The hash of the dates and params."""
    origin_hash: str
    """The hash of the input versions and the code."""
    row_count: int

    def serialize(self) -> str:
        """Return the stored form, which is safe in a SQL string and in a file name."""
        return (
            f"{self.writer_id}-{self.sequence}-{self.rows_hash}-{self.values_hash}-"
            f"{self.origin_hash}-{self.row_count}"
        )

    @classmethod
    def parse(cls, text: str) -> "ExportReceipt | None":
        """Return the first serialized receipt in `text`, or None if there is none."""
        if not (match := RECEIPT_PATTERN.search(text)):
            return None
        return cls(match[1], int(match[2]), match[3], match[4], match[5], int(match[6]))


class ReceiptTable:
    """Each writer's latest receipt for one table. The SQL suits every supported database."""

    def __init__(self, execute: StatementExecutor, schema_prefix: str, table_name: str) -> None:
        """`schema_prefix` is the quoted schema of `table_name` and a dot, or empty."""
        self._execute = execute
        self._name = f"{schema_prefix}{RECEIPT_TABLE}"
        self._table_id = compute_digest(table_name.lower())

    def read_latest(self, writer_id: str) -> ExportReceipt | None:
        """Return the latest receipt of `writer_id`, or None if there is none or the query fails."""
        rows = self._execute(
            f"SELECT receipt FROM {self._name} WHERE table_id = '{self._table_id}' "
            f"AND writer_id = '{writer_id}' ORDER BY batch_number DESC LIMIT 1"
        )
        return ExportReceipt.parse(str(rows[0][0])) if rows else None

    def create_if_missing(self, table_options: str = "") -> None:
        """Create the receipt table, appending `table_options` to its definition."""
        self._execute(
            f"CREATE TABLE IF NOT EXISTS {self._name} (table_id VARCHAR(24), "
            "writer_id VARCHAR(12), batch_number BIGINT, receipt VARCHAR(100), "
            f"PRIMARY KEY (table_id, writer_id, batch_number)) {table_options}"
        )

    def is_writable(self) -> bool:
        """Return whether the account can insert and delete receipts. No row is changed."""
        statements = (
            f"INSERT INTO {self._name} SELECT '', '', 0, '' FROM (SELECT 1) AS one WHERE 1 = 0",
            f"DELETE FROM {self._name} WHERE table_id = ''",
        )
        return all(self._execute(statement) is not None for statement in statements)

    def build_statements(self, receipt: ExportReceipt, is_table_reset: bool) -> list[str]:
        """Return the DML that stores `receipt`. The primary key rejects a concurrent duplicate."""
        is_own_receipt = f"writer_id = '{receipt.writer_id}'"
        outdated = f"{is_own_receipt} AND batch_number < {receipt.sequence}"
        if is_table_reset:  # the batches of other writers are gone too
            outdated = f"NOT ({is_own_receipt}) OR batch_number < {receipt.sequence}"
        return [
            f"DELETE FROM {self._name} WHERE table_id = '{self._table_id}' AND ({outdated})",
            f"INSERT INTO {self._name} VALUES ('{self._table_id}', '{receipt.writer_id}', "
            f"{receipt.sequence}, '{receipt.serialize()}')",
        ]
