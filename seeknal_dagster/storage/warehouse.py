"""Access to one project's stored tables, in either store."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, get_args

from seeknal_dagster.common.hashing import compute_digest
from seeknal_dagster.common.locks import hold_lock
from seeknal_dagster.graph.nodes import Node, Output, StoreName
from seeknal_dagster.graph.partitions import Partition
from seeknal_dagster.graph.project import Project
from seeknal_dagster.storage.commits import Commit, CommitKey, Part
from seeknal_dagster.storage.environments import Environment
from seeknal_dagster.storage.project_stores import ProjectStores
from seeknal_dagster.storage.row_sets import hash_row_set
from seeknal_dagster.storage.scratch import ScratchDirectory
from seeknal_dagster.storage.session import ResourceLimits, open_session
from seeknal_dagster.storage.slice_indexes import SliceIndexStore
from seeknal_dagster.storage.store import MissingPartError, Store
from seeknal_dagster.storage.tables import Column, Table, concatenate_tables, write_table
from seeknal_dagster.storage.unions import (
    merge_reformatted_columns,
    plan_union,
    select_columns,
    union_all,
)
from seeknal_dagster.storage.volumes import LocalVolume

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

T = TypeVar("T")
StoredCommit = tuple[CommitKey, Commit]


def get_commit_key(node: Node, partition: Partition | None = None) -> CommitKey:
    """Return the commit key of `partition`, or of the whole node if it is None."""
    if node.partitions and partition:
        return CommitKey(node.id, node.partitions.scheme_id, partition.key)
    return CommitKey(node.id)


class Warehouse:
    """A project's stores, scratch directory and DuckDB sessions.

    It is thread-safe. The tables that it returns are valid until it is closed.
    """

    def __init__(self, project: Project, directory: Path | None = None) -> None:
        """With `directory`, keep all state there and leave the project's stores untouched."""
        self.project = project
        self.limits = ResourceLimits.from_settings(project.settings)
        self.is_temporary = directory is not None
        self.state_directory = directory or project.state_directory
        self.lock_directory = self.state_directory / "partition-locks" / project.env
        self._is_remote = bool(project.settings.store_url) and directory is None
        self.stores = ProjectStores(
            project,
            self.state_directory,
            self._is_remote,
            self.open_private_session,
            lambda: self.scratch.create_path(),
        )
        self._scratch: ScratchDirectory | None = None
        self._session: DuckDBPyConnection | None = None
        self._part_cache: dict[str, Table] = {}
        self._tables_by_version: dict[str, Table] = {}
        self._instances: dict[Callable[[Project], Any], Any] = {}
        self._init_lock = threading.RLock()

    def __enter__(self) -> "Warehouse":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the stores and the shared session, and delete the scratch directory."""
        try:
            self.stores.close()
        finally:
            if self._session:
                self._session.close()
            if self._scratch:
                self._scratch.close()

    @property
    def scratch(self) -> ScratchDirectory:
        with self._init_lock:
            if self._scratch is None:
                self._scratch = ScratchDirectory(self.state_directory / "scratch")
                if not (self.state_directory / ".gitignore").exists():
                    LocalVolume(self.state_directory).create_file(
                        ".gitignore", b"*\n", durable=False
                    )
            return self._scratch

    @cached_property
    def environment(self) -> Environment | None:
        """The entry of the project's environment, or None if it has never committed."""
        return self.stores.environments.find_environment(self.project.env)

    @cached_property
    def slice_indexes(self) -> SliceIndexStore:
        ancestors = self.environment.ancestors if self.environment else ()
        return SliceIndexStore(self.stores.root_volume, self.project.env, ancestors)

    def get_or_create(self, factory: Callable[[Project], T]) -> T:
        """Return `factory(project)`, cached until the warehouse is discarded unless it raises."""
        with self._init_lock:
            if factory not in self._instances:
                self._instances[factory] = factory(self.project)
            instance: T = self._instances[factory]
            return instance

    def open_cursor(self) -> "DuckDBPyConnection":
        """Open a connection to the shared instance, which has half of the memory limit."""
        with self._init_lock:
            self._session = self._session or self._open_session(self.limits.divide_memory(2))
            return self._session.cursor()

    def open_private_session(self) -> "DuckDBPyConnection":
        """Open a separate instance. Concurrent ones share the other half of the memory limit."""
        return self._open_session(self.limits.divide_memory(2 * self.limits.threads))

    def get_store_name(self, node: Node) -> StoreName:
        """Return the node's `store`, or the project's default."""
        return node.store or self.project.settings.store

    def get_store(self, name: StoreName, env: str | None = None) -> Store:
        """Return the store `name` of `env`, by default the project's environment."""
        return self.stores.get_store(name, env or self.project.env)

    def list_stores(self, env: str | None = None) -> list[Store]:
        """Return both stores of `env`, by default the project's environment."""
        return [self.get_store(name, env) for name in get_args(StoreName)]

    def get_node_store(self, node: Node, env: str | None = None) -> Store:
        """Return the store that `node` is configured to use."""
        return self.get_store(self.get_store_name(node), env)

    def is_local_parquet(self, node: Node) -> bool:
        """Return whether `node` uses the Parquet store on the local file system."""
        return self.get_store_name(node) == "parquet" and not self._is_remote

    @contextmanager
    def batch_reads(self) -> Iterator[None]:
        """Let the reads in the block share one connection to each store in use."""
        with ExitStack() as stack:
            for name in {self.get_store_name(node) for node in self.project.graph}:
                stack.enter_context(self.get_store(name).batch_reads())
            yield

    def lock_partition(
        self, commit_key: CommitKey, on_wait: Callable[[], None] = lambda: None
    ) -> AbstractContextManager[None]:
        """Acquire the inter-process lock for `commit_key`, calling `on_wait` between attempts.

        It only prevents redundant computation on one machine. The stores detect conflicts.
        """
        return hold_lock(self.lock_directory / compute_digest(*commit_key), on_wait)

    def list_commits(
        self, node: Node, partitions: Sequence[Partition] | None = None, env: str | None = None
    ) -> list[StoredCommit]:
        """Return the node's commits for `partitions`, or for all, in partition order."""
        store = self.get_node_store(node, env)
        if node.partitions is None:
            commit = store.get_latest_commit(get_commit_key(node))
            return [(get_commit_key(node), commit)] if commit else []
        with store.batch_reads():
            if partitions is None:
                store = store.open_snapshot(node.id)
                scheme_id, defined = node.partitions.scheme_id, node.partitions.list_partitions()
                stored = {
                    key.partition
                    for key in store.list_commit_keys(node.id)
                    if key.scheme == scheme_id
                }
                partitions = [partition for partition in defined if partition.key in stored]
            keys = [get_commit_key(node, partition) for partition in partitions]
            return [(key, commit) for key in keys if (commit := store.get_latest_commit(key))]

    def find_newest_commits(
        self, node_id: str, env: str | None = None
    ) -> tuple[Store, list[StoredCommit]]:
        """Return the commits of `node_id` in the store and partition scheme of its newest one."""
        candidates = [
            (store, commit_key, commit)
            for store in self.list_stores(env)
            for commit_key in sorted(store.list_commit_keys(node_id))
            if (commit := store.get_latest_commit(commit_key))
        ]
        if not candidates:
            return self.get_store("parquet", env), []
        store, newest_key, _ = max(candidates, key=lambda entry: entry[2].version.time_ns)
        return store, [
            (key, commit)
            for owner, key, commit in candidates
            if owner is store and key.scheme == newest_key.scheme
        ]

    def read_output(
        self, output: Output, partitions: Sequence[Partition] | None = None
    ) -> Table | None:
        """Return the output's latest rows as one table, or None if it is not stored."""
        return self.read_latest(
            self.get_node_store(output.node),
            output.table_name,
            lambda: self.list_commits(output.node, partitions),
        )

    def read_latest(
        self, store: Store, table: str, list_commits: Callable[[], list[StoredCommit]]
    ) -> Table | None:
        """Read `table` from `list_commits()`, retrying while concurrent runs supersede them."""
        stored = list_commits()
        while True:
            try:
                return self.read_commits(store, table, stored)
            except MissingPartError:
                if stored == (stored := list_commits()):
                    raise

    def read_commits(
        self, store: Store, table: str, stored: Sequence[StoredCommit]
    ) -> Table | None:
        """Return the rows of `table` in exactly these commits, or None if none has it.

        Raises:
            MissingPartError: A commit has been collected.
        """
        parts = [
            (commit_key, part)
            for commit_key, commit in stored
            if table in commit.tables
            for part in commit.tables[table].parts
        ]
        return self.read_parts(store, parts) if parts else None

    def read_parts(self, store: Store, parts: Sequence[tuple[CommitKey, Part]]) -> Table:
        """Return the rows of `parts`, which is not empty, as one table."""
        return self.concatenate_tables(self.fetch_parts(store, parts))

    def fetch_parts(self, store: Store, parts: Sequence[tuple[CommitKey, Part]]) -> list[Table]:
        """Return one table per part, fetching each into the scratch directory at most once."""
        with ExitStack() as stack:
            if sum(part.name not in self._part_cache for _, part in parts) > 1:
                stack.enter_context(store.batch_reads())
            return [self._fetch_part(store, commit_key, part) for commit_key, part in parts]

    def concatenate_tables(self, tables: Sequence[Table]) -> Table:
        """Return all rows in order. Raises NodeError if no common type holds a column's values."""
        if len({table.columns for table in tables}) == 1:
            return concatenate_tables(tables)
        with self.open_cursor() as cursor:
            union = plan_union(cursor, tables)
        populated = [table for table in tables if table.row_count]
        if {table.columns for table in populated} == {union.columns}:
            return concatenate_tables(populated)
        return replace(self.write_table(union.query), reformatted_columns=union.reformatted_columns)

    def cast_tables(self, tables: Sequence[Table], columns: tuple[Column, ...]) -> Table:
        """Return all rows in order with `columns`, whose types must hold their values."""
        if all(table.columns == columns for table in tables):
            return concatenate_tables(tables)
        queries = [select_columns(f"({table.sql})", table.columns, columns) for table in tables]
        reformatted_columns = merge_reformatted_columns([t for t in tables if t.row_count], columns)
        return replace(
            self.write_table(union_all(queries)), reformatted_columns=reformatted_columns
        )

    def write_table(self, query: str) -> Table:
        """Write the rows of `query` to a scratch file."""
        with self.open_cursor() as cursor:
            return write_table(cursor, query, self.scratch.create_path())

    def merge_files(self, table: Table) -> Table:
        """Return `table` as a single file with only its own columns, rewriting it if necessary."""
        if len(table.files) == 1 and not table.has_row_numbers:
            return table
        return replace(self.write_table(table.sql), reformatted_columns=table.reformatted_columns)

    def hash_rows(self, table: Table) -> str:
        """Return a hash that ignores row order, which can vary between runs of a GROUP BY."""
        with self.open_cursor() as cursor:
            return hash_row_set(cursor, table)

    def cache_part(self, part: Part, table: Table) -> Table:
        """Register `table` as the rows of `part`, so that its readers need no fetch.

        Returns:
            `table`, with the file of an equal part if there is one. The local Parquet store links
            to files, so equal tables of different nodes then take disk space once.
        """
        equal_table = self._tables_by_version.setdefault(part.version, table)
        if equal_table is not table and equal_table.content_version == table.content_version:
            table = replace(table, files=equal_table.files)
        self._part_cache[part.name] = table
        return table

    def _fetch_part(self, store: Store, commit_key: CommitKey, part: Part) -> Table:
        if part.name not in self._part_cache:
            path = self.scratch.create_path()
            store.fetch_part(commit_key, part, path)
            table = Table((path,), part.columns, part.row_count, part.reformatted_columns)
            self._part_cache[part.name] = table
            self._tables_by_version.setdefault(part.version, table)
        return self._part_cache[part.name]

    def _open_session(self, limits: ResourceLimits) -> "DuckDBPyConnection":
        return open_session(limits, self.scratch.create_path(".spill"), self.project.root)
