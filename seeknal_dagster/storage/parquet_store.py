"""The Parquet store, on a local or S3 volume. `parquet_layout` describes its files.

A commit creates the record with the next sequence number, which either succeeds atomically or finds
the number taken.
"""

import time
import uuid
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from copy import copy
from pathlib import Path

from seeknal_dagster.common.errors import StorageError
from seeknal_dagster.graph.retention import Retention
from seeknal_dagster.storage.commit_records import DamagedRecordError, serialize_commit
from seeknal_dagster.storage.commits import Commit, CommitKey, Part
from seeknal_dagster.storage.parquet_garbage import (
    RETAINED_RECORD_COUNT,
    collect_garbage,
    find_retained_parts,
)
from seeknal_dagster.storage.parquet_layout import (
    DELETION_HINT_SUFFIX,
    PART_SUFFIX,
    PIN_SUFFIX,
    RECORD_SUFFIX,
    KeyDirectory,
    convert_directory_to_id,
    format_file_name,
    get_key_directory,
    get_node_directory,
    list_directory_keys,
    list_subdirectories,
    prefetch_key_directories,
)
from seeknal_dagster.storage.store import (
    CommitConflictError,
    MissingPartError,
    Store,
    format_missing_data_message,
)
from seeknal_dagster.storage.tables import Table
from seeknal_dagster.storage.volumes import Volume


class ParquetStore(Store):
    """Stores commits and parts as files."""

    def __init__(
        self,
        volume: Volume,
        env: str,
        get_retention: Callable[[str], Retention],
        is_replaced: Callable[[CommitKey], bool],
    ) -> None:
        """`is_replaced` returns whether every run rewrites all rows of a commit key."""
        super().__init__(env, get_retention)
        self._volume, self._is_replaced = volume, is_replaced
        self._snapshots: dict[str, dict[CommitKey, KeyDirectory]] = {}

    def get_head(self, commit_key: CommitKey) -> Commit | None:
        """Return the commit with the highest number, or an empty one if that is damaged.

        Raises:
            StorageError: The record is damaged, and its data cannot be recomputed.
        """
        return self._read_head(commit_key)[1]

    def read_commit(self, commit_key: CommitKey, sequence: int) -> Commit | None:
        """Return the commit in the record `sequence`."""
        with suppress(FileNotFoundError, DamagedRecordError):
            return self._list_directory(commit_key).read_commit(self.env, sequence)
        return None

    def list_commit_keys(self, node: str, include_deleted: bool = False) -> list[CommitKey]:
        """Return the keys whose directories have a commit, or any file, of this environment."""
        return [
            commit_key
            for commit_key in list(
                self._snapshots.get(node) or list_directory_keys(self._volume, node)
            )
            if self._has_data(self._list_directory(commit_key), include_deleted)
        ]

    def list_nodes(self, excluded: Collection[str], include_deleted: bool = False) -> list[str]:
        """Return the id that the records in each other directory have."""
        names = {*list_subdirectories(self._volume, "")} - set(map(get_node_directory, excluded))
        nodes = []
        for node in map(convert_directory_to_id, sorted(names)):
            for commit_key in list_directory_keys(self._volume, node):
                if self._has_data(self._list_directory(commit_key), include_deleted):
                    head = None
                    with suppress(StorageError):
                        head = self.get_head(commit_key)
                    nodes.append((head and head.node_id) or node)
                    break
        return nodes

    def write_commit(
        self, commit_key: CommitKey, commit: Commit, new_parts: Mapping[str, Table], durable: bool
    ) -> Commit:
        """Store the parts, create the record exclusively, and then collect garbage."""
        directory, head = self._read_head(commit_key)
        commit = self._link_commit(commit_key, head, commit)
        commit = self._store_parts(directory, head, commit, new_parts, durable)
        self._create_record(commit_key, directory, commit, durable)
        return commit

    def fetch_part(self, commit_key: CommitKey, part: Part, destination: Path) -> None:
        """Link or download the part's file to `destination`."""
        try:
            self._volume.get_file(f"{get_key_directory(commit_key)}/{part.file}", destination)
        except FileNotFoundError:
            raise MissingPartError(format_missing_data_message(commit_key.node)) from None

    def delete_commits(self, commit_keys: Sequence[CommitKey]) -> None:
        """Commit a deletion that retains no version, for each of `commit_keys`."""
        for commit_key in commit_keys:
            while self._has_data(directory := self._list_directory(commit_key), True):
                deletion = Commit(
                    sequence=directory.head_sequences.get(self.env, 0) + 1,
                    time_ns=time.time_ns(),
                    tables={},
                    node_id=commit_key.node,
                    is_deleted=True,
                )
                with suppress(CommitConflictError):
                    self._create_record(commit_key, directory, deletion, durable=True)
                    break

    def get_location(self, commit_key: CommitKey, table: str, part: Part) -> str:
        """Return the path or URL of the part's file."""
        return self._volume.get_uri(f"{get_key_directory(commit_key)}/{part.file}")

    def open_snapshot(self, node: str) -> Store:
        """Return a store that lists each directory once, and on S3 all of them together."""
        store = copy(self)
        store._snapshots = {node: prefetch_key_directories(self._volume, node, self.env)}
        return store

    def is_intact(self, commit_key: CommitKey, commit: Commit) -> bool:
        """Return whether every part's file exists with its recorded size."""
        sizes = self._list_directory(commit_key).sizes
        return all(sizes.get(part.file) == part.size for part in commit.all_parts)

    def _list_directory(self, commit_key: CommitKey) -> KeyDirectory:
        if (snapshot := self._snapshots.get(commit_key.node)) is not None:
            return snapshot.get(commit_key) or KeyDirectory(self._volume, "", sizes={})
        return KeyDirectory(self._volume, get_key_directory(commit_key))

    def _read_head(self, commit_key: CommitKey) -> tuple[KeyDirectory, Commit | None]:
        while True:
            directory = self._list_directory(commit_key)
            if (sequence := directory.head_sequences.get(self.env)) is None:
                return directory, None
            try:
                return directory, directory.read_commit(self.env, sequence)
            except FileNotFoundError:
                # It was superseded since the listing.
                if snapshot := self._snapshots.get(commit_key.node):
                    snapshot[commit_key] = directory.list_again()
            except DamagedRecordError:
                if self._is_replaced(commit_key) and not self._has_irreplaceable_data(directory):
                    # Such a record is not flushed, so a power failure may leave it empty.
                    return directory, Commit(sequence=sequence, time_ns=0, tables={})
                uri = self._volume.get_uri(directory.get_key(format_file_name(self.env, sequence)))
                raise StorageError(
                    f"The commit record {uri} is damaged. Restore it from a backup, or recompute "
                    f"the node after `seeknal-dagster clean --nodes {commit_key.node}`."
                ) from None

    def _has_irreplaceable_data(self, directory: KeyDirectory) -> bool:
        for env, sequence, suffix in directory.files.values():
            with suppress(FileNotFoundError, DamagedRecordError):
                is_own_record = (env, suffix) == (self.env, RECORD_SUFFIX)
                if is_own_record and directory.read_commit(env, sequence).is_irreplaceable:
                    return True
        return False

    def _has_data(self, directory: KeyDirectory, include_deleted: bool) -> bool:
        if include_deleted:
            return any(env == self.env for env, _, _ in directory.files.values())
        if (sequence := directory.head_sequences.get(self.env)) is None:
            return False
        if format_file_name(self.env, sequence, DELETION_HINT_SUFFIX) not in directory.sizes:
            return True
        with suppress(FileNotFoundError, DamagedRecordError):
            return not directory.read_commit(self.env, sequence).is_deleted
        return False

    def _store_parts(
        self,
        directory: KeyDirectory,
        head: Commit | None,
        commit: Commit,
        new_parts: Mapping[str, Table],
        durable: bool,
    ) -> Commit:
        """Return `commit` with a file for each new part: an equal one, or else a new one."""
        sources = {
            part.version: new_parts[part.name].files[0]
            for part in commit.all_parts
            if part.name in new_parts
        }
        equal_files = {
            version: [name for name in directory.files if f"-{version}-" in name]
            for version in sources
        }
        required = {part.file for part in commit.all_parts if part.name not in new_parts}
        available = {part.file for part in head.all_parts} if head else set()
        candidates = (names for names in equal_files.values() if available.isdisjoint(names))
        if borrowed := required.union(*candidates) - available:
            available |= self._pin_parts(directory, commit, borrowed, required - available)

        files = {}
        for version, source in sources.items():
            size = source.stat().st_size
            for name in available.intersection(equal_files[version]):
                key = directory.get_key(name)
                is_same_size = directory.sizes.get(name) == size
                if is_same_size and self._volume.verify_file(key, source, durable):
                    break
            else:
                name = self._create_name(commit, f"-{version}", PART_SUFFIX)
                self._volume.put_file(directory.get_key(name), source, durable)
            files[version] = {"file": name, "size": size}
        return commit.map_parts(
            lambda part: part._replace(**files[part.version]) if part.name in new_parts else part  # type: ignore[arg-type]
        )

    def _pin_parts(
        self, directory: KeyDirectory, commit: Commit, names: set[str], required: set[str]
    ) -> set[str]:
        """Protect the files `names` until `commit` is written. Return those that are not garbage.

        Raises:
            MissingPartError: One of the files `required` is garbage.
        """
        key = directory.get_key(self._create_name(commit, "", PIN_SUFFIX))
        self._volume.create_file(key, "\n".join(names).encode(), durable=False)
        retained = find_retained_parts(directory.list_again(), names)
        if not required <= retained:
            self._volume.delete_files([key])
            raise MissingPartError(format_missing_data_message(commit.node_id))
        return retained

    def _create_name(self, commit: Commit, infix: str, suffix: str) -> str:
        return format_file_name(
            self.env, commit.sequence, f"{infix}-{uuid.uuid4().hex[:8]}{suffix}"
        )

    def _create_record(
        self, commit_key: CommitKey, directory: KeyDirectory, commit: Commit, durable: bool
    ) -> None:
        key = directory.get_key(format_file_name(self.env, commit.sequence))
        if commit.is_deleted:
            hint = format_file_name(self.env, commit.sequence, DELETION_HINT_SUFFIX)
            self._volume.create_file(directory.get_key(hint), b"", durable)
        if not self._volume.create_file(key, serialize_commit(commit).encode(), durable):
            raise CommitConflictError(commit_key)

        # The number may have been free only because its record was collected or deleted.
        directory = directory.list_again()
        newest = directory.head_sequences.get(self.env, 0)
        if newest >= commit.sequence + RETAINED_RECORD_COUNT:
            raise CommitConflictError(commit_key)
        has_predecessor = format_file_name(self.env, commit.sequence - 1) in directory.sizes
        if newest == commit.sequence > 1 and not (has_predecessor or commit.is_deleted):
            prefix = format_file_name(self.env, commit.sequence, "-")
            written = (part.file for part in commit.all_parts if part.file.startswith(prefix))
            self._volume.delete_files([key, *map(directory.get_key, written)])
            raise CommitConflictError(commit_key)
        with suppress(OSError, StorageError):  # the commit has succeeded
            collect_garbage(directory)
