"""The append target of COPY ... APPEND. Each file name has a receipt in place of its UUID."""

import glob
import re
from collections.abc import Sequence
from pathlib import Path

from seeknal_dagster.common.atomic_files import move_atomically
from seeknal_dagster.common.errors import NodeError
from seeknal_dagster.connectors.base.export_receipts import RECEIPT_PATTERN, ExportReceipt
from seeknal_dagster.engine.context.execution_context import ExecutionContext
from seeknal_dagster.engine.exports.appends.deduplication import AppendTarget
from seeknal_dagster.sql.text import format_literal
from seeknal_dagster.storage.tables import Table

UUID_PATTERN = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_NUMBERED_RECEIPT = re.compile(rf"(?P<receipt>{RECEIPT_PATTERN.pattern})-(?P<index>\d+)x")
_READERS = {
    "parquet": "read_parquet({}, filename = '\x1ffile', hive_partitioning = false, "
    "union_by_name = true)",
    "json": "read_json_objects({}, filename = '\x1ffile', hive_partitioning = false)",
    "csv": "read_csv({}, filename = '\x1ffile', hive_partitioning = false, all_varchar = true, "
    "union_by_name = true)",
}


class DirectoryAppendTarget(AppendTarget):
    """A local directory that receives new files with each batch."""

    growth_hint = "Use the option OVERWRITE to replace the directory with the whole input."

    def __init__(
        self,
        execution: ExecutionContext,
        stored_receipt: ExportReceipt | None,
        staged_path: Path,
        path: Path,
        file_format: str,
    ) -> None:
        """`staged_path` contains the batch as DuckDB wrote it, and `path` is the destination."""
        self.name = str(path)
        self._execution, self._staged_path, self._path = execution, staged_path, path
        self._format = file_format
        self._committed_sequence = stored_receipt.sequence if stored_receipt else 0
        self._existing_files = list_files_recursively(path)
        self._batches: dict[ExportReceipt, dict[int, Path]] = {}
        for file in self._existing_files:
            match = _NUMBERED_RECEIPT.search(file.name)
            if match and (receipt := ExportReceipt.parse(match["receipt"])):
                self._batches.setdefault(receipt, {})[int(match["index"])] = file

    def read_receipt(self, writer_id: str) -> ExportReceipt | None:
        """Return the latest receipt of `writer_id`, after deleting a partly written batch.

        File 0 of a batch is moved last, so a batch without it was interrupted.
        """
        receipts = [receipt for receipt in self._batches if receipt.writer_id == writer_id]
        latest = max(receipts, key=lambda receipt: receipt.sequence, default=None)
        is_uncommitted = latest and latest.sequence == self._committed_sequence + 1
        if latest and is_uncommitted and 0 not in self._batches[latest]:
            self.remove_batch(latest)
            return self.read_receipt(writer_id)
        return latest

    def is_empty(self) -> bool:
        """Return whether the directory is missing or contains no files."""
        return not self._existing_files

    def count_present_rows(self, batch: Table) -> int | None:
        """Count the rows of the staged files that existing files contain, comparing them as
        text.
        """
        import duckdb

        staged_files = list_files_recursively(self._staged_path)
        directories = {
            (file.parent.relative_to(self._staged_path), file.suffix) for file in staged_files
        }
        existing = [
            file
            for file in self._existing_files
            if (file.parent.relative_to(self._path), file.suffix) in directories
        ]
        if not existing or self._format not in _READERS:
            return None if existing else 0
        new = self._select_rows(staged_files, self._staged_path)
        old = self._select_rows(existing, self._path)
        try:
            result = self._execution.cursor.execute(
                f"SELECT count(*) FROM ({new} INTERSECT ALL {old})"
            )
        except (duckdb.InvalidInputException, duckdb.BinderException, duckdb.IOException):
            return None
        return int(result.fetchall()[0][0])

    def exclude_present_keys(self, batch: Table, keys: tuple[str, ...]) -> Table:
        """Raise NodeError, since a COPY does not support `keys`."""
        raise NodeError(f"`keys` applies to an INSERT, not to a COPY. {self.growth_hint}")

    def write_batch(self, rows: Table, receipt: ExportReceipt, is_reset: bool) -> None:
        """Move the staged files into the directory, with `receipt` in their names."""
        for index, file in reversed(list(enumerate(list_files_recursively(self._staged_path)))):
            name = UUID_PATTERN.sub(f"{receipt.serialize()}-{index}x", file.name)
            move_atomically(file, self._path / file.parent.relative_to(self._staged_path) / name)

    def remove_batch(self, receipt: ExportReceipt) -> bool:
        """Delete the files of `receipt`, and return whether there were any."""
        files = self._batches.pop(receipt, {})
        for index in sorted(files):
            files[index].unlink()
        self._existing_files = list_files_recursively(self._path)
        return bool(files)

    def _select_rows(self, files: Sequence[Path], root: Path) -> str:
        """Return a query for each row's text and its directory, which has the PARTITION_BY
        values.
        """
        source = _READERS[self._format].format(
            format_literal([glob.escape(str(file)) for file in files])
        )
        directory = f"""regexp_replace("\x1ffile"[{len(str(root)) + 1}:], '[^/]*$', '')"""
        cells = 'COLUMNS(* EXCLUDE "\x1ffile")'
        if self._format == "csv":  # the files may differ in whether formulas are escaped
            source = f"(SELECT ltrim(COLUMNS(*), '''') FROM {source})"
        return f"SELECT {directory}, row(*{cells})::VARCHAR FROM {source}"


def list_files_recursively(path: Path) -> list[Path]:
    """Return the sorted files under the directory `path`, or `path` itself if it is a file."""
    return [path] if path.is_file() else sorted(file for file in path.rglob("*") if file.is_file())
