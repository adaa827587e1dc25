"""Dagster's SQLite storage, with pooled connections and masked run configs.

Existing dagster.yaml files name this module and `SqliteHistory`, so neither may be renamed.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import Any

import dagster as dg
import sqlalchemy

from seeknal_dagster.common.atomic_files import copy_atomically
from seeknal_dagster.common.locks import hold_lock
from seeknal_dagster.graph.project import STATE_DIRECTORY
from seeknal_dagster.orchestration import dagster_internals
from seeknal_dagster.orchestration.instance.config_secrets import (
    delete_secrets,
    mask_backfill_config,
    mask_run_config,
)
from seeknal_dagster.orchestration.instance.event_log import PooledEventLog, connect_sqlite

_DATABASE_FILES = ("history/runs.db", "history/runs/index.db", "schedules/schedules.db")
_EVENT = dg.DagsterEventType
_FINAL_EVENTS = (_EVENT.RUN_SUCCESS, _EVENT.RUN_FAILURE, _EVENT.RUN_CANCELED)


class PooledRunStorage(dagster_internals.SqliteRunStorage):
    """Run storage that reuses its connections, and keeps secrets out of stored run configs."""

    def __init__(self, path: Path) -> None:
        super().__init__(f"sqlite:///{path}")
        self._engine = sqlalchemy.create_engine(
            "sqlite://",
            creator=lambda: connect_sqlite(path),
            poolclass=sqlalchemy.QueuePool,
            max_overflow=-1,
        )

    @contextmanager
    def connect(self) -> Iterator[sqlalchemy.Connection]:
        """Yield a pooled connection in a transaction."""
        with self._engine.begin() as connection:
            yield connection

    def add_run(self, dagster_run: dg.DagsterRun) -> dg.DagsterRun:
        """Store `dagster_run` with the secrets in its config masked."""
        run_config = mask_run_config(self._instance, dagster_run)
        return super().add_run(dagster_run._replace(run_config=run_config))

    def handle_run_event(
        self, run_id: str, event: dg.DagsterEvent, update_timestamp: datetime | None = None
    ) -> None:
        """Update the run's status, and delete its secrets once it has finished."""
        super().handle_run_event(run_id, event, update_timestamp)
        if event.event_type in _FINAL_EVENTS:
            delete_secrets(self._instance, run_id)

    def delete_run(self, run_id: str) -> None:
        """Delete the run and its secrets."""
        super().delete_run(run_id)
        delete_secrets(self._instance, run_id)

    def add_backfill(self, partition_backfill: dagster_internals.PartitionBackfill) -> None:
        """Store `partition_backfill` with the secrets in its config masked."""
        super().add_backfill(self._mask_backfill(partition_backfill))

    def update_backfill(self, partition_backfill: dagster_internals.PartitionBackfill) -> None:
        """Update the backfill, and delete its secrets once it has finished."""
        super().update_backfill(self._mask_backfill(partition_backfill))
        if partition_backfill.status in dagster_internals.BULK_ACTION_TERMINAL_STATUSES:
            delete_secrets(self._instance, partition_backfill.backfill_id)

    def dispose(self) -> None:
        """Close the pooled connections."""
        self._engine.dispose()

    def _mask_backfill(
        self, backfill: dagster_internals.PartitionBackfill
    ) -> dagster_internals.PartitionBackfill:
        config = mask_backfill_config(self._instance, backfill.backfill_id, backfill.run_config)
        return backfill._replace(run_config=config)


def _create_databases(base_path: Path) -> None:
    """Creating them takes a third of a short run, so the environments copy one blank set."""
    blank_path = base_path.parent / f".blank-{dg.__version__}"
    is_new = not any((base_path / name).exists() for name in _DATABASE_FILES)
    if not (is_new and base_path.parent.parent.name == STATE_DIRECTORY):
        dagster_internals.DagsterSqliteStorage(str(base_path)).dispose()
        return
    with hold_lock(blank_path / "creating.lock"):
        if not (blank_path / "created").exists():
            dagster_internals.DagsterSqliteStorage(str(blank_path)).dispose()
            (blank_path / "created").touch()
    for name in _DATABASE_FILES:
        (base_path / name).parent.mkdir(parents=True, exist_ok=True)
        copy_atomically(blank_path / name, base_path / name)


class SqliteHistory(dagster_internals.DagsterSqliteStorage):
    """Dagster's own storage creates the files. Later starts skip its slow migration check."""

    def __init__(self, base_dir: str, inst_data: Any = None) -> None:
        base_path = Path(base_dir)
        marker_path = base_path / "history" / "created"
        if not (
            marker_path.exists() and all((base_path / name).exists() for name in _DATABASE_FILES)
        ):
            with hold_lock(base_path / "history" / "creating.lock"):
                _create_databases(base_path)
                marker_path.touch()
        self.base_dir = base_dir
        self._inst_data = inst_data
        self._run_storage = PooledRunStorage(base_path / "history" / "runs.db")
        self._event_log_storage = PooledEventLog(str(base_path / "history" / "runs"))
        schedules_url = f"sqlite:///{base_path / 'schedules' / 'schedules.db'}"
        self._schedule_storage = dagster_internals.SqliteScheduleStorage(schedules_url)
        dagster_internals.DagsterStorage.__init__(self)  # type: ignore[no-untyped-call, arg-type]

    @classmethod
    def from_config_value(cls, inst_data: Any, config_value: Any) -> "SqliteHistory":
        """Create the storage from its block in dagster.yaml."""
        return cls(config_value["base_dir"], inst_data)
