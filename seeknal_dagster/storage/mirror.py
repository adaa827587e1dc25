"""Copies of stored tables under target/intermediate/, for other tools. No run reads them.

`<table>.parquet` is one file, or a directory with a file per part of an accumulated table or per
partition. A copy is current if its modification time is that of the version. It is not a hard link,
through which another tool could corrupt the store.
"""

import errno
import os
import shutil
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from seeknal_dagster.common.atomic_files import move_atomically
from seeknal_dagster.common.errors import NodeError
from seeknal_dagster.common.hashing import compute_digest
from seeknal_dagster.common.permissions import create_private_directory
from seeknal_dagster.graph.nodes import Node
from seeknal_dagster.storage.commits import Commit, CommitKey, Part
from seeknal_dagster.storage.parquet_layout import PART_SUFFIX, escape_partition_key
from seeknal_dagster.storage.portable_files import get_portable_file
from seeknal_dagster.storage.session import is_duckdb_error
from seeknal_dagster.storage.tables import Column
from seeknal_dagster.storage.unions import has_schema, unify_columns
from seeknal_dagster.storage.warehouse import StoredCommit, Warehouse, get_commit_key

_LOCK_SCHEME = "mirror"
_SCHEMA_STAMP_RANGE = 10**6


def get_mirror_directory(warehouse: Warehouse) -> Path:
    """Return the directory of the environment's copies."""
    return warehouse.project.target_directory / "intermediate"


def refresh_mirror(warehouse: Warehouse, node: Node, commit: Commit | None = None) -> None:
    """Make the node's copies match its stored tables. A fork has none of inherited tables.

    Args:
        warehouse: The environment's warehouse.
        node: Any node.
        commit: The latest commit of an unpartitioned node, if the caller has it.

    Raises:
        OSError: A copy cannot be written. The node's copies are then deleted, as they are stale.
    """
    names = [output.table_name for output in node.outputs]
    if not warehouse.is_local_parquet(node):
        delete_mirrors(warehouse, names)
        return
    try:
        if node.partitions:
            with warehouse.lock_partition(CommitKey(node.id, _LOCK_SCHEME)):
                _TableCopier(warehouse, node, warehouse.list_commits(node)).copy_tables(names)
        else:
            stored = [(get_commit_key(node), commit)] if commit else warehouse.list_commits(node)
            _TableCopier(warehouse, node, stored).copy_tables(names)
    except Exception as error:
        if not (isinstance(error, OSError | NodeError) or is_duckdb_error(error)):
            raise
        delete_mirrors(warehouse, names)
        raise error if isinstance(error, OSError) else OSError(str(error)) from None


def delete_mirrors(warehouse: Warehouse, table_names: Iterable[str]) -> None:
    """Delete the copies of these tables."""
    for name in table_names:
        path = get_mirror_directory(warehouse) / f"{name}{PART_SUFFIX}"
        if path.is_dir():
            _delete_directory(warehouse, path)
        else:
            path.unlink(missing_ok=True)


class _TableCopier:
    def __init__(self, warehouse: Warehouse, node: Node, stored: Sequence[StoredCommit]) -> None:
        self._warehouse, self._node = warehouse, node
        self._stored = [] if all(commit.is_inherited for _, commit in stored) else stored

    def copy_tables(self, names: Sequence[str]) -> None:
        for name in names:
            path = get_mirror_directory(self._warehouse) / f"{name}{PART_SUFFIX}"
            stored = [(key, commit) for key, commit in self._stored if name in commit.tables]
            is_directory = self._node.partitions or any(each.is_accumulated for _, each in stored)
            if not stored or path.is_dir() != bool(is_directory):
                delete_mirrors(self._warehouse, [name])
            if not stored:
                continue
            commit_key, commit = stored[0]
            if self._node.partitions:
                self._copy_partitions(path, name, stored)
            elif is_directory:
                self._copy_parts(path, commit_key, commit, name)
            elif _get_mtime_ns(path) != commit.version.time_ns:
                table = commit.tables[name]
                staged = self._stage_file(commit_key, table.parts, table.columns)
                _publish_path(staged, path, commit.version.time_ns)

    def _copy_parts(self, path: Path, commit_key: CommitKey, commit: Commit, name: str) -> None:
        """Stage a directory with links to the copies of unchanged parts, and swap it in."""
        table, time_ns = commit.tables[name], commit.version.time_ns
        previous_time_ns, mtimes = _get_mtime_ns(path) or 0, _list_mtimes(path)
        unmodified = [file for file, mtime in mtimes.items() if mtime <= previous_time_ns]
        if previous_time_ns == time_ns and len(unmodified) == len(mtimes):
            return
        copies = {file.partition("-")[2]: path / file for file in unmodified}
        (staged := self._warehouse.scratch.create_path("")).mkdir()
        parts = [part for part in table.parts if part.row_count] or table.parts[-1:]
        for index, part in enumerate(parts):
            suffix = compute_digest(part.version, table.columns) + PART_SUFFIX
            file = staged / f"{index:06}-{suffix}"
            with suppress(KeyError, OSError):
                file.hardlink_to(copies[suffix])
                continue
            self._stage_file(commit_key, [part], table.columns).rename(file)
            os.utime(file, ns=(time_ns, time_ns))
        if path.exists():
            _delete_directory(self._warehouse, path)
        _publish_path(staged, path, time_ns)

    def _copy_partitions(self, path: Path, name: str, stored: Sequence[StoredCommit]) -> None:
        """All files get the same columns. The last digits of their times are a hash of those."""
        by_file = {escape_partition_key(key.partition) + PART_SUFFIX: (key, c) for key, c in stored}
        mtimes = _list_mtimes(path)
        times = {
            file: commit.version.time_ns - commit.version.time_ns % _SCHEMA_STAMP_RANGE
            for file, (_, commit) in by_file.items()
        }
        if mtimes.keys() == times.keys():
            stamps = {mtimes[file] - times[file] for file in times}
            if len(stamps) == 1 and 0 <= stamps.pop() < _SCHEMA_STAMP_RANGE:
                return
        columns = self._unify_columns(name, stored)
        stamp = int(compute_digest(columns), 16) % _SCHEMA_STAMP_RANGE
        for file in mtimes.keys() - times.keys():
            (path / file).unlink(missing_ok=True)
        for file, (commit_key, commit) in by_file.items():
            if mtimes.get(file) != times[file] + stamp:
                staged = self._stage_file(commit_key, commit.tables[name].parts, columns)
                create_private_directory(path.parent)
                _publish_path(staged, path / file, times[file] + stamp)

    def _unify_columns(self, name: str, stored: Sequence[StoredCommit]) -> tuple[Column, ...]:
        parts = [(key, part) for key, commit in stored for part in commit.tables[name].parts]
        parts = [each for each in parts if has_schema(each[1].columns, each[1].row_count)] or parts
        if len({part.columns for _, part in parts}) == 1:
            return parts[0][1].columns
        tables = self._warehouse.fetch_parts(self._warehouse.get_node_store(self._node), parts)
        with self._warehouse.open_cursor() as cursor:
            return unify_columns(cursor, tables)

    def _stage_file(
        self, commit_key: CommitKey, parts: Sequence[Part], columns: tuple[Column, ...]
    ) -> Path:
        """Stage in the scratch directory, so that a kill leaves no partial file in target/."""
        warehouse, staged = self._warehouse, self._warehouse.scratch.create_path()
        store = warehouse.get_node_store(self._node)
        tables = warehouse.fetch_parts(store, [(commit_key, part) for part in parts])
        try:
            shutil.copyfile(
                get_portable_file(warehouse, warehouse.cast_tables(tables, columns)), staged
            )
        except OSError:
            staged.unlink(missing_ok=True)
            raise
        return staged


def _get_mtime_ns(path: Path) -> int | None:
    with suppress(FileNotFoundError):
        return path.stat().st_mtime_ns
    return None


def _list_mtimes(directory: Path) -> Mapping[str, int]:
    with suppress(FileNotFoundError), os.scandir(directory) as entries:
        return {entry.name: entry.stat().st_mtime_ns for entry in entries}
    return {}


def _publish_path(staged: Path, path: Path, time_ns: int) -> None:
    os.utime(staged, ns=(time_ns, time_ns))
    if not path.parent.is_dir():
        create_private_directory(path.parent)
    try:
        staged.replace(path)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        move_atomically(staged, path)


def _delete_directory(warehouse: Warehouse, path: Path) -> None:
    """Move it away first, so that no reader finds only some of its files."""
    with suppress(FileNotFoundError):
        shutil.rmtree(shutil.move(path, warehouse.scratch.create_path("")))
