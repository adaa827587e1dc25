"""Open a project's stores for any environment, after upgrading them from an earlier format."""

import threading
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

from seeknal_dagster.graph.nodes import StoreName
from seeknal_dagster.graph.project import DEFAULT_ENV, Project
from seeknal_dagster.graph.retention import Retention
from seeknal_dagster.storage.commits import CommitKey
from seeknal_dagster.storage.duckdb_catalog import DATABASE_FILE_NAME, Catalog
from seeknal_dagster.storage.duckdb_store import DuckDBStore
from seeknal_dagster.storage.environments import EnvironmentRegistry
from seeknal_dagster.storage.parquet_store import ParquetStore
from seeknal_dagster.storage.store import FORMAT_1_DIRECTORY, STORE_DIRECTORY, Store
from seeknal_dagster.storage.volumes import LocalVolume, SubdirectoryVolume, Volume

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

_PARQUET_DIRECTORY = f"{STORE_DIRECTORY}/parquet"


class ProjectStores:
    """The stores of one project. It is thread-safe, and opens nothing until it is used."""

    def __init__(
        self,
        project: Project,
        state_directory: Path,
        is_remote: bool,
        open_session: Callable[[], "DuckDBPyConnection"],
        create_scratch_path: Callable[[], Path],
    ) -> None:
        self._project, self._state_directory, self._is_remote = project, state_directory, is_remote
        self._open_session, self._create_scratch_path = open_session, create_scratch_path
        self._catalog = Catalog(
            state_directory / STORE_DIRECTORY / DATABASE_FILE_NAME, open_session
        )
        self._duckdb_stores: dict[str, DuckDBStore] = {}
        self._parquet_stores: dict[str, ParquetStore] = {}
        self._complete_envs = {DEFAULT_ENV}
        self._opened: tuple[Volume, EnvironmentRegistry] | None = None
        self._lock = threading.RLock()

    @property
    def environments(self) -> EnvironmentRegistry:
        return self._open_root()[1]

    @property
    def root_volume(self) -> Volume:
        """The directory of both stores, or of the Parquet store if that is on S3."""
        return SubdirectoryVolume(self._open_root()[0], STORE_DIRECTORY)

    def get_store(self, name: StoreName, env: str) -> Store:
        """Return the store `name` of `env`. Raises UsageError if the environment is incomplete."""
        if env not in self._complete_envs:
            self.environments.require_complete(env)
            self._complete_envs.add(env)
        return self.get_duckdb_store(env) if name == "duckdb" else self.get_parquet_store(env)

    def get_duckdb_store(self, env: str) -> DuckDBStore:
        """Return the DuckDB store of `env`, even if the environment is incomplete."""
        if env not in self._duckdb_stores:
            self._open_root()
            self._duckdb_stores.setdefault(
                env, DuckDBStore(self._catalog, env, self._get_retention)
            )
        return self._duckdb_stores[env]

    def get_parquet_store(self, env: str) -> ParquetStore:
        """Return the Parquet store of `env`, even if the environment is incomplete."""
        if env not in self._parquet_stores:
            self._parquet_stores[env] = self._create_parquet_store(self._open_root()[0], env)
        return self._parquet_stores[env]

    def open_local_parquet_store(self, env: str) -> Store:
        """Return the Parquet store under the project directory, even if `store_url` is set."""
        self._open_root()
        return self._create_parquet_store(LocalVolume(self._state_directory), env)

    def close(self) -> None:
        """Define the DuckDB store's pending views, collect its garbage and detach it."""
        with ExitStack() as stack:
            stack.callback(self._catalog.file.close)
            for store in self._duckdb_stores.values():
                store.define_pending_views()
            self._catalog.collect_garbage()

    def _create_parquet_store(self, root: Volume, env: str) -> ParquetStore:
        volume = SubdirectoryVolume(root, _PARQUET_DIRECTORY)
        return ParquetStore(volume, env, self._get_retention, self._is_replaced)

    def _open_root(self) -> tuple[Volume, EnvironmentRegistry]:
        with self._lock:
            if self._opened is None:
                root: Volume = LocalVolume(self._state_directory)
                if self._is_remote:
                    from seeknal_dagster.storage.s3_volume import S3Volume

                    root = S3Volume.from_project(self._project)
                registry = EnvironmentRegistry(SubdirectoryVolume(root, STORE_DIRECTORY))
                self._upgrade_format(root, registry)
                self._opened = root, registry
            return self._opened

    def _upgrade_format(self, root: Volume, registry: EnvironmentRegistry) -> None:
        has_local_data = (self._state_directory / FORMAT_1_DIRECTORY).is_dir()
        has_remote_data = self._is_remote and root.list_directory(FORMAT_1_DIRECTORY)
        if not (has_local_data or has_remote_data):
            return
        from seeknal_dagster.storage.format_upgrade import FormatUpgrade

        upgrade = FormatUpgrade(
            registry, _PARQUET_DIRECTORY, self._open_session, self._create_scratch_path
        )
        if has_local_data:
            upgrade.upgrade_local_stores(self._state_directory, self._catalog)
        if has_remote_data:
            upgrade.upgrade_parquet_store(root)

    def _get_retention(self, node_id: str) -> Retention:
        node = self._project.graph.nodes.get(node_id)
        return (node and node.retention) or self._project.settings.retention

    def _is_replaced(self, commit_key: CommitKey) -> bool:
        node = self._project.graph.nodes.get(commit_key.node)
        return node is not None and node.mode == "replace" and not commit_key.scheme
