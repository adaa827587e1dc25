"""Create and delete environments. A fork refers to its parent's parts, and copies none."""

import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from seeknal_dagster.common.errors import UsageError, suggest_name
from seeknal_dagster.common.locks import hold_lock
from seeknal_dagster.engine.context.run_locks import has_active_run
from seeknal_dagster.graph.project import DEFAULT_ENV
from seeknal_dagster.storage.commits import CommitKey
from seeknal_dagster.storage.environments import Environment
from seeknal_dagster.storage.migration import resume_migrations
from seeknal_dagster.storage.slice_indexes import delete_indexes
from seeknal_dagster.storage.store import MOVE_MARKER_DIRECTORY, MissingPartError, Store
from seeknal_dagster.storage.warehouse import Warehouse

_S3_THREAD_COUNT = 10  # the size of botocore's connection pool
_ENVIRONMENT_DIRECTORIES = ("dagster", "running", "partition-locks", MOVE_MARKER_DIRECTORY)


def require_environment(warehouse: Warehouse, name: str) -> Environment:
    """Return the entry of the environment `name`. Raises UsageError if there is none."""
    registry = warehouse.stores.environments
    if entry := registry.find_environment(name):
        return entry
    names = [each.name for each in registry.list_environments()]
    hint = suggest_name(name, names, "`seeknal-dagster env list` shows the environments.")
    raise UsageError(f"There is no environment '{name}'. {hint}")


def fork_environment(warehouse: Warehouse, name: str) -> int:
    """Create `name` with the latest commits of the warehouse's environment, and return their count.

    Raises:
        UsageError: `name` exists, or the parent does not.
    """
    stores, graph = warehouse.stores, warehouse.project.graph
    parent = require_environment(warehouse, warehouse.project.env)
    resume_migrations(warehouse)  # it also rejects an incomplete parent
    with _lock_environment(warehouse, name):
        if entry := stores.environments.find_environment(name):
            if entry.is_complete:
                raise UsageError(
                    f"The environment '{name}' exists. Choose another name, or delete it first "
                    f"with `seeknal-dagster env delete {name}`."
                )
            _delete_data(warehouse, name)
        stores.environments.mark_incomplete(name)
        stores.environments.register_environment(name, [parent.name, *parent.ancestors])
        commit_count = 0
        for get_store in (stores.get_parquet_store, stores.get_duckdb_store):
            source, target = get_store(parent.name), get_store(name)
            # Readers first: beside a run, none is then newer than its inputs.
            node_ids = [node.id for node in reversed(graph.topological_order)]
            with source.batch_reads():
                node_ids += source.list_nodes(excluded=node_ids)
                keys = [key for node_id in node_ids for key in source.list_commit_keys(node_id)]
            _write_each(
                warehouse, target, partial(_inherit_commit, warehouse, source, target), keys
            )
            commit_count += len(keys)
        stores.get_duckdb_store(name).define_pending_views()
        stores.environments.clear_incomplete(name)
    return commit_count


def delete_environment(warehouse: Warehouse, name: str) -> None:
    """Delete the commits, run history and target directory of `name`. Its forks are unaffected.

    Raises:
        UsageError: `name` is the default environment, does not exist or has an active run.
    """
    if name == DEFAULT_ENV:
        raise UsageError("The default environment cannot be deleted. Use `clean` for its tables.")
    with _lock_environment(warehouse, name):
        require_environment(warehouse, name)
        if has_active_run(replace(warehouse.project, env=name)):
            raise UsageError(f"A run is active in '{name}'. Wait for it, or cancel it.")
        warehouse.stores.environments.mark_incomplete(name)
        _delete_data(warehouse, name)
        warehouse.stores.environments.clear_incomplete(name)


@contextmanager
def _lock_environment(warehouse: Warehouse, name: str) -> Iterator[None]:
    state_directory = warehouse.scratch.directory.parent.parent  # created with private permissions
    with hold_lock(state_directory / "locks" / f"environment-{name}"):
        yield


def _inherit_commit(warehouse: Warehouse, source: Store, target: Store, key: CommitKey) -> None:
    node = warehouse.project.graph.nodes.get(key.node)
    while (commit := source.get_latest_commit(key)) and commit.version.number:
        inherited = replace(commit, sequence=1, time_ns=time.time_ns(), is_inherited=True)
        if node and node.task.is_export:  # its state describes the parent's destination
            inherited = replace(inherited, state={}, internal_tables={})
        try:
            target.write_commit(key, inherited, {}, durable=inherited.is_irreplaceable)
            return
        except MissingPartError:
            if source.get_latest_commit(key) == commit:
                raise


def _delete_data(warehouse: Warehouse, name: str) -> None:
    stores, project = warehouse.stores, replace(warehouse.project, env=name)
    for store in (stores.get_parquet_store(name), stores.get_duckdb_store(name)):
        node_ids = store.list_nodes(excluded=(), include_deleted=True)
        keys = [key for node in node_ids for key in store.list_commit_keys(node, True)]
        _write_each(warehouse, store, partial(_delete_key, store), keys)
    stores.get_duckdb_store(name).drop_view_schema()
    delete_indexes(stores.root_volume, name)
    directories = [project.state_directory / parent / name for parent in _ENVIRONMENT_DIRECTORIES]
    for directory in (*directories, project.target_directory):
        if directory.is_dir():
            shutil.rmtree(directory)


def _delete_key(store: Store, commit_key: CommitKey) -> None:
    store.delete_commits([commit_key])


def _write_each(
    warehouse: Warehouse,
    store: Store,
    write: Callable[[CommitKey], None],
    commit_keys: Sequence[CommitKey],
) -> None:
    if not commit_keys:
        return
    if warehouse.project.settings.store_url and store is warehouse.stores.get_parquet_store(
        store.env
    ):
        with ThreadPoolExecutor(_S3_THREAD_COUNT) as pool:
            list(pool.map(write, commit_keys))
        return
    with store.batch_writes():
        for commit_key in commit_keys:
            write(commit_key)
