"""Lists the retained versions of a node."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from seeknal_dagster.engine.versions.restoration import list_node_keys
from seeknal_dagster.graph.project import Project
from seeknal_dagster.storage.commits import Commit, CommitKey
from seeknal_dagster.storage.warehouse import Warehouse


@dataclass(frozen=True, kw_only=True)
class HistoryEntry:
    """One version of a node, or of one of its partitions."""

    number: int
    partition: str | None
    time: datetime
    run_id: str | None
    """None for a restore, and for a version whose run is not known."""
    row_count: int | None
    """Over all outputs. None if the version has no table."""
    restored_number: int | None
    is_current: bool

    def to_json(self) -> dict[str, Any]:
        """Serialize for `history --json`. The keys are a public format."""
        return {
            "version": self.number,
            "run_id": self.run_id,
            "time": self.time.isoformat(),
            "row_count": self.row_count,
            "partition": self.partition,
            "restored_from": self.restored_number,
            "current": self.is_current,
        }


def list_history(project: Project, name: str, partition: str | None = None) -> list[HistoryEntry]:
    """Return the versions of the node `name`, or of its `partition`, newest first.

    Raises:
        UsageError: If the node or the partition is unknown.
    """
    node = project.graph.find_node(name)
    with Warehouse(project) as warehouse:
        store = warehouse.get_node_store(node)
        with store.batch_reads():
            entries = [
                describe_version(commit_key, commit, is_current=index == 0)
                for commit_key in list_node_keys(warehouse, node, partition)
                for index, commit in enumerate(store.list_versions(commit_key))
            ]
    # The clocks of several machines may disagree, so one log keeps its own order.
    return sorted(entries, key=lambda e: e.time, reverse=True) if node.partitions else entries


def describe_version(commit_key: CommitKey, commit: Commit, is_current: bool) -> HistoryEntry:
    """Return the entry for the version of `commit`."""
    version, tables = commit.version, commit.tables.values()
    return HistoryEntry(
        number=version.number,
        partition=commit_key.partition or None,
        time=datetime.fromtimestamp(version.time_ns / 1e9, UTC),
        run_id=version.run_id or None,
        row_count=sum(table.row_count for table in tables) if tables else None,
        restored_number=version.restored_number,
        is_current=is_current,
    )
