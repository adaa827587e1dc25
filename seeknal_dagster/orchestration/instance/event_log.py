"""Dagster's SQLite event log, with the same files and rows, at a tenth of the cost per event.

The stock class builds an engine, a connection and a statement for each event. This one keeps its
connections, and writes the common events with prepared SQL.
"""

import os
import sqlite3
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from datetime import UTC, datetime
from functools import cache
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import dagster as dg
import sqlalchemy

from seeknal_dagster.orchestration import dagster_internals
from seeknal_dagster.orchestration.instance.event_json import serialize_event

_INDEX_SHARD = "index"
_MAX_OPEN_SHARDS = 8
_PLANNED = dg.DagsterEventType.ASSET_MATERIALIZATION_PLANNED
_MATERIALIZED = dg.DagsterEventType.ASSET_MATERIALIZATION
_INDEXED_TYPE_VALUES = (_PLANNED.value, _MATERIALIZED.value)
# These are buffered, to share a transaction with the next event: usually the step's success.
_BUFFERED_TYPES = {
    *(_PLANNED, _MATERIALIZED),
    *(dg.DagsterEventType.STEP_OUTPUT, dg.DagsterEventType.HANDLED_OUTPUT),
}
_FLUSH_DELAY_SECONDS = 0.05
_MIRRORED_IN_INDEX = {*dagster_internals.ASSET_EVENTS, *dagster_internals.ASSET_CHECK_EVENTS}
_MIRRORED_IN_INDEX |= dagster_internals.EVENT_TYPE_TO_PIPELINE_RUN_STATUS.keys()

_INSERT_EVENT = """
    INSERT INTO event_logs
        (run_id, event, dagster_event_type, timestamp, step_key, asset_key, partition)
    VALUES (:run_id, :event, :dagster_event_type, :timestamp, :step_key, :asset_key, :partition)"""
_INSERT_TAG = """
    INSERT INTO asset_event_tags (event_id, asset_key, key, value, event_timestamp)
    VALUES (?, ?, ?, ?, ?)"""
_UPDATE_ASSET = """
    INSERT INTO asset_keys
        (asset_key, last_run_id, last_materialization_timestamp, last_materialization)
    VALUES (?, ?, ?, ?)
    ON CONFLICT (asset_key) DO UPDATE SET
        last_run_id = excluded.last_run_id,
        last_materialization_timestamp = excluded.last_materialization_timestamp,
        last_materialization = coalesce(excluded.last_materialization, last_materialization)"""


class _Shard(NamedTuple):
    connection: sqlite3.Connection
    engine: sqlalchemy.Engine


def connect_sqlite(path: str | Path) -> sqlite3.Connection:
    """Open a SQLite connection that threads may share."""
    connection = sqlite3.connect(path, timeout=60, check_same_thread=False)
    # In WAL mode this survives a kill. A power failure may lose recent events only.
    connection.execute("PRAGMA synchronous = NORMAL")
    return connection


def _build_row(event: dg.EventLogEntry) -> dict[str, Any]:
    dagster_event = event.dagster_event
    timestamp = datetime.fromtimestamp(event.timestamp, UTC).replace(tzinfo=None)
    return {
        "run_id": event.run_id,
        "event": serialize_event(event),
        "dagster_event_type": dagster_event and dagster_event.event_type_value,
        "timestamp": timestamp.isoformat(" ", "microseconds"),
        "step_key": dagster_event.step_key if dagster_event else event.step_key,
        "asset_key": dagster_event.asset_key.to_string()
        if dagster_event and dagster_event.asset_key
        else None,
        "partition": dagster_event.partition or None if dagster_event else None,
    }


class PooledEventLog(dagster_internals.SqliteEventLogStorage):
    """An event log that keeps its connections open, and batches the writes of a step."""

    def __init__(self, base_dir: str) -> None:
        self._shards: dict[str, _Shard] = {}
        self._write_lock = threading.RLock()
        self._pending_events: list[tuple[dg.EventLogEntry, dict[str, Any]]] = []
        self._has_timer = False
        self._cached_records: dict[dg.AssetKey, tuple[str, dg.EventLogRecord]] = {}
        # The schema changes only in a migration, which runs in a separate process.
        for method_name in ("has_table", "has_asset_key_col"):
            setattr(self, method_name, cache(getattr(self, method_name)))
        super().__init__(base_dir)

    def store_event(self, event: dg.EventLogEntry) -> None:
        """Store `event`. One of `_BUFFERED_TYPES` is written with the next event, or on a timer."""
        event_type = event.dagster_event_type
        if event_type in _MIRRORED_IN_INDEX and event_type not in (_PLANNED, _MATERIALIZED):
            super().store_event(event)
            self._touch_shard(event.run_id)
        else:
            row = _build_row(event)
            with self._write_lock:
                self._pending_events.append((event, row))
                # No step event follows a partition's, and a kill must not lose it.
                if event_type not in _BUFFERED_TYPES or (
                    event_type == _MATERIALIZED and row["partition"]
                ):
                    self._flush_events()
                elif not self._has_timer:
                    self._has_timer = True
                    threading.Timer(_FLUSH_DELAY_SECONDS, self._flush_on_timer).start()

    def get_asset_records(
        self, asset_keys: Sequence[dg.AssetKey] | None = None
    ) -> Sequence[dagster_internals.AssetRecord]:
        """Return asset records, without parsing again those that this process has written."""
        self._flush_events()
        if asset_keys is None or any(key not in self._cached_records for key in asset_keys):
            return super().get_asset_records(asset_keys)
        records = []
        for key in sorted(set(asset_keys), key=dg.AssetKey.to_string):
            text, record = self._cached_records[key]
            with self._write_lock:
                cursor = self._open_shard(_INDEX_SHARD).connection.cursor()
                cursor.row_factory = sqlite3.Row
                query = "SELECT * FROM asset_keys WHERE asset_key = ?"
                (row,) = cursor.execute(query, [key.to_string()]).fetchall() or [None]
            if row is None or row["last_materialization"] != text or row["asset_details"]:
                return super().get_asset_records(asset_keys)  # another process changed the record
            records.append(self._construct_asset_record_from_row(row, record, True))
        return records

    def wipe(self) -> None:
        """Close the connections, and delete every event."""
        self._close_shards(max_open=0)
        super().wipe()

    def dispose(self) -> None:
        """Flush the buffered events, and close the connections."""
        super().dispose()
        self._flush_events()
        self._close_shards(max_open=0)

    @contextmanager
    def _connect(self, shard: str) -> Iterator[sqlalchemy.Connection]:
        with self._write_lock:
            self._flush_events()
            with self._open_shard(shard).engine.begin() as connection:
                yield connection

    def _flush_on_timer(self) -> None:
        with self._write_lock:
            self._has_timer = False
            with suppress(sqlite3.Error, OSError):  # the next flush retries, and raises
                self._flush_events()

    def _flush_events(self) -> None:
        with self._write_lock:
            while self._pending_events:
                run_id, events = next(groupby(self._pending_events, lambda item: item[0].run_id))
                batch = list(events)
                with self._open_shard(run_id).connection as shard:
                    shard.executemany(_INSERT_EVENT, [row for _, row in batch])
                del self._pending_events[: len(batch)]
                if mirrored := [
                    pending
                    for pending in batch
                    if pending[1]["dagster_event_type"] in _INDEXED_TYPE_VALUES
                ]:
                    with self._open_shard(_INDEX_SHARD).connection as index:
                        for event, row in mirrored:
                            self._index_asset_event(index, event, row)
                self._touch_shard(run_id)

    def _touch_shard(self, run_id: str) -> None:
        """Update the file's mtime, which the UI watches, since writes only change its WAL."""
        os.utime(self.path_for_shard(run_id))

    def _index_asset_event(
        self, index: sqlite3.Connection, event: dg.EventLogEntry, row: Mapping[str, Any]
    ) -> None:
        key, timestamp = row["asset_key"], row["timestamp"]
        event_id = index.execute(_INSERT_EVENT, row).lastrowid or 0
        tags = self._tags_for_asset_event(event).items()
        index.executemany(_INSERT_TAG, [(event_id, key, *tag, timestamp) for tag in tags])
        text = None
        if event.asset_materialization:
            # The record is the event and its id, and the event is serialized already.
            text = (
                '{"__class__": "EventLogRecord", '
                f'"event_log_entry": {row["event"]}, "storage_id": {event_id}}}'
            )
            record = dg.EventLogRecord(storage_id=event_id, event_log_entry=event)
            self._cached_records[event.asset_materialization.asset_key] = text, record
        index.execute(_UPDATE_ASSET, (key, event.run_id, timestamp, text))

    def _open_shard(self, name: str) -> _Shard:
        """Return the shard's connection, from a least-recently-used cache."""
        shard = self._shards.pop(name, None)
        if shard is None:
            self._close_shards(max_open=_MAX_OPEN_SHARDS)
            connection = connect_sqlite(self.path_for_shard(name))
            if name != _INDEX_SHARD:
                self._create_tables(connection)
            pool = sqlalchemy.StaticPool
            engine = sqlalchemy.create_engine(
                "sqlite://", creator=lambda: connection, poolclass=pool
            )
            shard = _Shard(connection, engine)
        self._shards[name] = shard
        return shard

    def _create_tables(self, shard: sqlite3.Connection) -> None:
        """Copy the index's schema to a run's shard, which avoids loading every migration."""
        has_schema_query = "SELECT 1 FROM sqlite_master WHERE name = 'event_logs'"
        if shard.execute(has_schema_query).fetchall():
            return
        with closing(connect_sqlite(self.path_for_shard(_INDEX_SHARD))) as index:
            definitions = index.execute(
                "SELECT sql FROM sqlite_master WHERE sql NOT NULL AND name NOT LIKE 'sqlite_%'"
            ).fetchall()
            versions = index.execute("SELECT version_num FROM alembic_version").fetchall()
        shard.execute("PRAGMA journal_mode = WAL")
        with shard:
            shard.execute("BEGIN IMMEDIATE")
            if not shard.execute(has_schema_query).fetchall():
                for (definition,) in definitions:
                    shard.execute(definition)
                shard.executemany("INSERT INTO alembic_version VALUES (?)", versions)

    def _close_shards(self, max_open: int) -> None:
        with self._write_lock:
            while len(self._shards) > max_open:
                shard = self._shards.pop(next(iter(self._shards)))
                shard.engine.dispose()
                shard.connection.close()
