"""Move stores of format 1 to the current format.

Format 1 has a directory per environment, with its own Parquet store and DuckDB file, and only the
latest commit of each key. Every step here can be repeated, so the next process completes an upgrade
that was interrupted. Data is moved one part at a time, and the largest DuckDB file is renamed.
"""

import shutil
from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from seeknal_dagster.common.errors import StorageError
from seeknal_dagster.common.locks import hold_lock
from seeknal_dagster.graph.project import DEFAULT_ENV
from seeknal_dagster.graph.retention import Retention
from seeknal_dagster.sql.text import quote_identifier
from seeknal_dagster.storage.commit_records import (
    FORMAT_VERSION,
    DamagedRecordError,
    parse_commit,
    serialize_commit,
)
from seeknal_dagster.storage.commits import Commit, CommitKey, Part
from seeknal_dagster.storage.duckdb_catalog import DATABASE_FILE_NAME, Catalog
from seeknal_dagster.storage.duckdb_store import DuckDBStore
from seeknal_dagster.storage.environments import EnvironmentRegistry
from seeknal_dagster.storage.parquet_layout import (
    PART_SUFFIX,
    RECORD_SUFFIX,
    KeyDirectory,
    convert_directory_to_id,
    format_file_name,
    get_key_directory,
    list_directory_keys,
    list_subdirectories,
)
from seeknal_dagster.storage.store import FORMAT_1_DIRECTORY, MOVE_MARKER_DIRECTORY
from seeknal_dagster.storage.tables import Table
from seeknal_dagster.storage.volumes import LocalVolume, SubdirectoryVolume, Volume

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

_NOTICE = b"The stores are in store/. This file keeps older releases from starting empty ones.\n"


@dataclass(frozen=True)
class FormatUpgrade:
    """Upgrades the stores of all environments."""

    registry: EnvironmentRegistry
    parquet_directory: str
    """The location of the current Parquet store in a root volume."""
    open_session: Callable[[], "DuckDBPyConnection"]
    create_scratch_path: Callable[[], Path]

    def upgrade_local_stores(self, state_directory: Path, catalog: Catalog) -> None:
        """Upgrade the Parquet and DuckDB stores in `state_directory`, the latter into `catalog`."""
        root, directory = LocalVolume(state_directory), state_directory / FORMAT_1_DIRECTORY
        with hold_lock(state_directory / "upgrade.lock"):
            if not directory.is_dir():
                return
            self.upgrade_parquet_store(root)
            paths = directory.glob(f"*/{DATABASE_FILE_NAME}")
            for path in sorted(paths, key=lambda path: -path.stat().st_size):
                self._upgrade_database(path, catalog)
            for marker in directory.glob(f"*/{MOVE_MARKER_DIRECTORY}/*"):
                key = f"{MOVE_MARKER_DIRECTORY}/{marker.parent.parent.name}/{marker.name}"
                root.create_file(key, b"", durable=True)
            shutil.rmtree(directory)
            root.create_file(FORMAT_1_DIRECTORY, _NOTICE, durable=False)

    def upgrade_parquet_store(self, root: Volume) -> None:
        """Upgrade the Parquet store in `root`. On S3, several processes may do so at once."""
        target = SubdirectoryVolume(root, self.parquet_directory)
        for env in list_subdirectories(root, FORMAT_1_DIRECTORY):
            self.registry.register_environment(env)
            source = SubdirectoryVolume(root, f"{FORMAT_1_DIRECTORY}/{env}/parquet")
            for node in map(convert_directory_to_id, list_subdirectories(source, "")):
                for path in map(get_key_directory, list_directory_keys(source, node)):
                    self._move_directory(KeyDirectory(source, path), target, env)
            source.delete_files(name for name in source.list_directory("") if name.startswith("."))

    def _move_directory(self, source: KeyDirectory, volume: Volume, env: str) -> None:
        records = sorted(name for name in source.sizes if name.endswith(RECORD_SUFFIX))
        if records and (commit := _read_latest_commit(source, records)):
            target = KeyDirectory(volume, source.path)
            if sequence := target.head_sequences.get(env):
                # Another process deletes the record before it commits, so look for it afterwards.
                with suppress(FileNotFoundError):
                    head = target.read_commit(env, sequence)
                    if records[-1] in source.list_again().sizes:
                        _require_same_commit(commit, head, source.volume.get_uri(source.path))
            else:
                self._move_commit(commit, source, target, env)
        # The oldest record first, so that no earlier commit is ever the latest.
        for names in (records[:-1], records[-1:], source.sizes):
            source.volume.delete_files(map(source.get_key, names))

    def _move_commit(
        self, commit: Commit, source: KeyDirectory, target: KeyDirectory, env: str
    ) -> None:
        def move_part(part: Part) -> Part:
            suffix = f"-{part.version}-{part.name}{PART_SUFFIX}"
            file = format_file_name(env, commit.sequence, suffix)
            key, path = source.get_key(part.name + PART_SUFFIX), self.create_scratch_path()
            # A part that is in neither location is reported when its node is planned or read.
            with suppress(FileNotFoundError):
                if file not in target.sizes:
                    source.volume.get_file(key, path)
                    target.volume.put_file(target.get_key(file), path, commit.is_irreplaceable)
                    path.unlink()
                source.volume.delete_files([key])
            return part._replace(file=file)

        record = serialize_commit(commit.map_parts(move_part)).encode()
        key = target.get_key(format_file_name(env, commit.sequence))
        target.volume.create_file(key, record, commit.is_irreplaceable)

    def _upgrade_database(self, path: Path, catalog: Catalog) -> None:
        env, source = path.parent.name, Catalog(path, self.open_session)
        with closing(source.file):
            _convert_catalog(source, env)
            if catalog.path.exists():
                self._import_commits(source, catalog, env)
        if catalog.path.exists():
            path.unlink()
        elif path.with_name(f"{path.name}.wal").exists():
            raise StorageError(f"{path} cannot be checkpointed. Free some disk space, and retry.")
        else:
            catalog.path.parent.mkdir(exist_ok=True)
            path.rename(catalog.path)

    def _import_commits(self, source_catalog: Catalog, target_catalog: Catalog, env: str) -> None:
        source, target = _open_store(source_catalog, env), _open_store(target_catalog, env)
        for node in source.list_nodes(excluded=()):
            for commit_key in source.list_commit_keys(node):
                commit = source.get_head(commit_key)
                assert commit
                if head := target.get_head(commit_key):
                    _require_same_commit(commit, head, str(source_catalog.path))
                    continue
                parts = {}
                for part in commit.all_parts:
                    source.fetch_part(commit_key, part, path := self.create_scratch_path())
                    parts[part.name] = Table((path,), part.columns, part.row_count)
                target.write_commit(commit_key, replace(commit, sequence=1), parts, durable=True)
                for table in parts.values():
                    table.files[0].unlink()
        target.define_pending_views()


def _open_store(catalog: Catalog, env: str) -> DuckDBStore:
    return DuckDBStore(catalog, env, lambda _: Retention())


def _convert_catalog(catalog: Catalog, env: str) -> None:
    """Rewrite the file's commits as a log, in one transaction. The parts keep their tables."""
    store = _open_store(catalog, env)
    rows = catalog.fetch_rows("SELECT node, scheme, key, record FROM seeknal.commits")
    with catalog.open_transaction() as database:
        for *fields, record in rows:
            commit_key = CommitKey(*fields)
            try:
                commit = replace(parse_commit(record, _upgrade_record), node_id=commit_key.node)
            except DamagedRecordError:  # any part may be one of its own
                catalog.insert_record(env, commit_key, 1, list(catalog.get_arrow_schemas()), record)
                continue
            catalog.insert_commit(env, commit_key, commit)
            if env != DEFAULT_ENV:
                for table in commit.tables:
                    database.execute(f"DROP VIEW IF EXISTS main.{quote_identifier(table)}")
                store.refresh_views(commit_key, set(commit.tables))
        store.define_pending_views()
        database.execute("DROP TABLE IF EXISTS seeknal.commits")


def _read_latest_commit(directory: KeyDirectory, records: list[str]) -> Commit | None:
    """Return None if the commit was moved already, or is damaged and can be recomputed."""
    for name in reversed(records):
        try:
            record = directory.volume.read_bytes(directory.get_key(name))
            commit = parse_commit(record, _upgrade_record)
        except FileNotFoundError:
            return None
        except DamagedRecordError:
            continue
        if name == records[-1]:
            return commit
        if not commit.is_irreplaceable:
            return None
    raise StorageError(
        f"The commit record {directory.volume.get_uri(directory.get_key(records[-1]))} is damaged. "
        "Restore it from a backup, or delete its directory to recompute the node."
    )


def _require_same_commit(commit: Commit, head: Commit, location: str) -> None:
    if commit.is_irreplaceable and commit.time_ns != head.time_ns:
        raise StorageError(
            f"{location} has data of format 1, and the upgraded store has other data for the same "
            "node. Stop all processes of older releases. Then move the data of format 1 elsewhere."
        )


def _upgrade_record(record: Mapping[str, Any]) -> Mapping[str, Any]:
    if record["format"] != 1:
        return record
    tables = {
        group: {name: _upgrade_table(table) for name, table in record.get(group, {}).items()}
        for group in ("tables", "internal_tables")
    }
    version = [1, record["time_ns"], record.get("run_id", ""), "", None]
    # An empty base would mean that nothing was stored before this commit.
    return {**record, **tables, "format": FORMAT_VERSION, "version": version, "base": "unknown"}


def _upgrade_table(table: Mapping[str, Any]) -> dict[str, Any]:
    parts: list[object] = []
    schemas = []
    for index, (name, version, row_count, columns, size, _, *rest) in enumerate(table["parts"]):
        schemas.append(columns)
        parts.append([name, version, name, size, row_count, index, rest[0] if rest else None, []])
    return {**table, "parts": parts, "schemas": schemas}
