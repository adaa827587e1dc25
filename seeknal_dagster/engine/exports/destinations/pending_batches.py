"""Keep the rows of a delivery on disk until its node commits, so that a retry can use them."""

import shutil
from collections.abc import Callable
from pathlib import Path

from seeknal_dagster.common.atomic_files import copy_atomically
from seeknal_dagster.engine.context.execution_context import ExecutionContext
from seeknal_dagster.storage.tables import Table
from seeknal_dagster.storage.warehouse import Warehouse


class PendingBatches:
    """One writer's uncommitted batches. They are deleted when the execution succeeds."""

    def __init__(self, execution: ExecutionContext, writer_id: str) -> None:
        self._warehouse = execution.request.warehouse
        self._directory = execution.request.project.state_directory / "pending_exports" / writer_id
        call_on_success(execution, lambda: shutil.rmtree(self._directory, ignore_errors=True))

    def list_files(self) -> list[Path]:
        """Return the files of the batches that this attempt and earlier ones saved."""
        return sorted(self._directory.glob("*.parquet"))

    def save_batch(self, name: str, table: Table) -> Path:
        """Save `table` as the batch `name`, unless an earlier attempt did, and return its file."""
        path = self._directory / f"{name}.parquet"
        if not path.exists():
            save_table(self._warehouse, table, path)
        return path


def save_table(warehouse: Warehouse, table: Table, path: Path) -> None:
    """Store `table` as the single Parquet file `path`, by a hard link if possible."""
    source = warehouse.merge_files(table).files[0]
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        path.hardlink_to(source)
    except OSError:  # the file system has no hard links
        copy_atomically(source, path)


def call_on_success(execution: ExecutionContext, callback: Callable[[], None]) -> None:
    """Call `callback` when `execution` ends without an error, which is after its commit."""

    def handle_exit(error_type: type[BaseException] | None, *_: object) -> None:
        if error_type is None:
            callback()

    execution.cleanup.push(handle_exit)
