"""The receipts that an `append` target stores, so that no batch is appended twice."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from seeknal_dagster.connectors.base.bounds import Bound
from seeknal_dagster.connectors.base.rows import Rows


@dataclass(frozen=True, kw_only=True)
class BatchReceipt:
    """The record of one appended batch. Release 0.1.0 stored only the first three fields."""

    attempt_id: str
    """Constant across retries, until one of them is published."""
    batch_id: str
    """Distinguishes the snapshots of this batch from others of the same attempt."""
    data_version: str
    """The data version of the node's table."""
    row_count: int | None = None
    code_version: str = ""
    retry_key: str = ""
    """Equal for attempts at the same computation, even if they produce different rows."""
    pure_inputs: str = ""
    """Hash of the inputs of a pure node. Otherwise empty."""
    declared_values: Mapping[str, str] | None = None
    runtime_values: Mapping[str, str] | None = None


class AppendHistory(Protocol):
    """One writer's view of a table and of the batches that it appended."""

    @property
    def receipts(self) -> Sequence[BatchReceipt]:
        """The writer's receipts, oldest first."""

    def cast_rows(self, rows: Rows) -> Rows:
        """Return `rows` as the table would store them, with all of its columns."""

    def read_batch(self, receipt: BatchReceipt) -> Rows | None:
        """Return the rows of the batch `receipt`, or None if they are unavailable."""

    def read_table(self, window: Sequence[Bound]) -> Rows | None:
        """Return the table's rows within `window`, or None if the table does not exist."""


class AppendPlan(NamedTuple):
    """The changes that one append makes to a table."""

    receipts: Sequence[BatchReceipt]
    """Replaces the writer's receipts. The last one describes `added`."""
    added: Rows | None = None
    removed: Rows | None = None
    """Each of these deletes one equal row of the table."""


class AppendPlanner(NamedTuple):
    """Plans an append from the history of `writer_id`, again after each commit conflict."""

    writer_id: str
    plan_append: Callable[[AppendHistory], AppendPlan]
