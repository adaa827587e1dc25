"""Record the rows that uncommitted attempts sent to a target, so that a retry can delete them."""

import json
import shutil
import uuid
from pathlib import Path
from typing import NamedTuple

from seeknal_dagster.common.atomic_files import write_atomically
from seeknal_dagster.common.hashing import compute_digest
from seeknal_dagster.engine.context.request import NodeRequest
from seeknal_dagster.engine.exports.destinations.pending_batches import save_table
from seeknal_dagster.storage.tables import Column, Table


class JournalEntry(NamedTuple):
    """The rows that one attempt sent to a target."""

    attempt_id: str
    data_version: str
    """The data version of the node's table in that attempt."""
    table: Table


class TargetJournal:
    """The uncommitted attempts of one node and partition at one target table."""

    def __init__(self, request: NodeRequest, target_type: str, table_name: str) -> None:
        project = request.project
        name = compute_digest(project.env, tuple(request.commit_key), target_type, table_name)
        self._directory = project.state_directory / "target-journal" / name
        self._warehouse = request.warehouse
        self.entries = list(map(_read_entry, sorted(self._directory.glob("*.json"))))

    def add_entry(self, entry: JournalEntry) -> None:
        """Save `entry`, unless an equal attempt did. Call this just before the target commits."""
        key = entry.attempt_id, entry.data_version
        if any((other.attempt_id, other.data_version) == key for other in self.entries):
            return
        table = self._warehouse.merge_files(entry.table)
        path = self._directory / f"{uuid.uuid4().hex}.parquet"
        save_table(self._warehouse, table, path)
        columns = [[column.name, column.type] for column in table.columns]
        write_atomically(path.with_suffix(".json"), json.dumps([*key, columns, table.row_count]))

    def clear_entries(self) -> None:
        """Delete all entries. Call this after the node has committed."""
        for path in self._directory.glob("*.json"):  # first, so that no entry outlives its rows
            path.unlink()
        shutil.rmtree(self._directory, ignore_errors=True)


def _read_entry(path: Path) -> JournalEntry:
    attempt_id, data_version, column_records, row_count = json.loads(path.read_text())
    columns = tuple(Column(name, type_name) for name, type_name in column_records)
    table = Table((path.with_suffix(".parquet"),), columns, row_count)
    return JournalEntry(attempt_id, data_version, table)
