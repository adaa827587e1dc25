"""The two stores as Dagster IO managers."""

import typing
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import dagster as dg
from dagster_duckdb import DuckDBIOManager

from seeknal_dagster.engine.execution.asset_frames import load_frame, store_frame
from seeknal_dagster.formats.files import DiskFiles
from seeknal_dagster.formats.loader import find_project_root, load_project
from seeknal_dagster.formats.settings import read_default_env
from seeknal_dagster.graph.nodes import StoreName
from seeknal_dagster.graph.project import Project
from seeknal_dagster.orchestration import dagster_internals
from seeknal_dagster.orchestration.assets.metadata import build_table_metadata
from seeknal_dagster.orchestration.assets.specs import OUTPUT_ID_KEY
from seeknal_dagster.orchestration.failures import convert_errors_to_failures, create_failure
from seeknal_dagster.storage.assets import (
    format_asset_id,
    get_asset_commit_key,
    get_asset_table_name,
)
from seeknal_dagster.storage.tables import Table
from seeknal_dagster.storage.warehouse import StoredCommit, Warehouse


@dataclass(frozen=True)
class CommittedOutput:
    """A step's output value. The engine has already committed it with the node's other outputs."""

    location: str | None


class ParquetIOManager(dg.ConfigurableIOManagerFactory["_StoreIOManager"]):
    """Stores tables in a project's parquet store, and loads them as the input's annotation asks.

    Example:
        resources={"io_manager": ParquetIOManager(project_dir="pipelines/shop")}
    """

    project_dir: str
    env: str | None = None

    def create_io_manager(self, context: dg.InitResourceContext) -> "_StoreIOManager":
        """Create the IO manager for one run."""
        return _StoreIOManager(Path(self.project_dir).resolve(), self.env, "parquet")


class DuckDBStoreIOManager(DuckDBIOManager):
    """Like `ParquetIOManager`, for a project's DuckDB store.

    The base class deletes and inserts in separate commits, so the store does the writing instead.
    """

    project_dir: str
    env: str | None = None
    database: str = "tables.duckdb"

    @staticmethod
    def type_handlers() -> Sequence[Any]:
        """Return no handlers, since the store converts frames itself."""
        return []

    def create_io_manager(self, context: dg.InitResourceContext) -> Any:
        """Create the IO manager for one run."""
        return _StoreIOManager(Path(self.project_dir).resolve(), self.env, "duckdb")


class ProjectIOManagerDefinition(dg.IOManagerDefinition):
    """The IO manager of a project's own assets, bound to the environment of its definitions."""

    def __init__(self, project: Project, store: StoreName) -> None:
        self.project = project
        super().__init__(
            lambda _: _StoreIOManager(project.root, project.env, store, project),
            # Stored run configs can have `env` and `project_dir`. The engine resource checks them.
            config_schema=dg.Field(dict, is_required=False),
            description=f"The {store} store of the environment '{project.env}'.",
        )


class _StoreIOManager(dg.IOManager):
    def __init__(
        self, root: Path, env: str | None, store: StoreName, project: Project | None = None
    ) -> None:
        self._root, self._env, self._store, self._project = root, env, store, project

    def _open_warehouse(self, context: dg.InputContext | dg.OutputContext) -> Warehouse:
        """Prefer the project that the job's definitions loaded, which may use another profile."""
        if self._project is None:
            step_context = _get_step_context(context)
            resources = step_context.job_def.resource_defs.values() if step_context else ()
            loaded_projects = {
                (resource.project.root, resource.project.env): resource.project
                for resource in resources
                if isinstance(resource, ProjectIOManagerDefinition)
            }
            env = self._env or read_default_env(DiskFiles(find_project_root(self._root)))
            self._project = loaded_projects.get((self._root, env)) or load_project(self._root, env)
        return Warehouse(self._project)

    def handle_output(self, context: dg.OutputContext, obj: Any) -> None:
        if isinstance(obj, CommittedOutput):
            if obj.location:
                context.add_output_metadata({"dagster/uri": obj.location})
            return
        if obj is None:
            return  # an asset that stores nothing
        keys = context.asset_partition_keys if context.has_asset_partitions else [None]
        if len(keys) > 1:
            raise create_failure(
                "This IO manager stores one partition of a hand-written asset per run."
            )
        ref = _get_asset_ref(context)
        with convert_errors_to_failures(), self._open_warehouse(context) as warehouse:
            commit_key = get_asset_commit_key(ref, keys[0])
            table = store_frame(
                warehouse,
                self._store,
                commit_key,
                get_asset_table_name(ref),
                obj,
                _get_step_context(context),
            )
        context.add_output_metadata(build_table_metadata(table, {}, keys[0] is not None))

    def load_input(self, context: dg.InputContext) -> Any:
        keys = context.asset_partition_keys if context.has_asset_partitions else None
        with convert_errors_to_failures(), self._open_warehouse(context) as warehouse:
            table = self._read_table(warehouse, context, keys)
            backend = (context.definition_metadata or {}).get("dtype_backend")
            return load_frame(
                warehouse, table, _get_expected_type(context), _get_step_context(context), backend
            )

    def _read_table(
        self, warehouse: Warehouse, context: dg.InputContext, keys: Sequence[str] | None
    ) -> Table:
        upstream = context.upstream_output
        output_id = ((upstream and upstream.definition_metadata) or {}).get(OUTPUT_ID_KEY)
        output = warehouse.project.graph.outputs.get(getattr(output_id, "value", output_id) or "")
        if output:
            scheme = output.node.partitions
            partitions = (
                [scheme.get_partition(key) for key in keys] if scheme and keys is not None else None
            )
            name, table = output.id, warehouse.read_output(output, partitions)
        else:
            name = (
                format_asset_id(context.asset_key.path)
                if context.has_asset_key
                else _get_asset_ref(upstream)
            )
            store = warehouse.get_store(self._store)
            commit_keys = [get_asset_commit_key(name, key) for key in keys or [None]]  # type: ignore[list-item]

            def find_latest_commits() -> list[StoredCommit]:
                return [
                    (commit_key, commit)
                    for commit_key in commit_keys
                    if (commit := store.get_latest_commit(commit_key))
                ]

            table = warehouse.read_latest(store, get_asset_table_name(name), find_latest_commits)
        if table is None:
            raise create_failure(f"{name} is not stored. Materialize it first.")
        return table


def _get_asset_ref(context: dg.OutputContext | None) -> str:
    assert context is not None
    return format_asset_id(
        context.asset_key.path if context.has_asset_key else context.get_identifier()
    )


def _get_step_context(
    context: dg.InputContext | dg.OutputContext,
) -> dagster_internals.StepExecutionContext | None:
    """Return the context that a step's IO managers share. A test's context has none."""
    try:
        return context.step_context
    except dg.DagsterInvariantViolationError:
        return None


def _get_expected_type(context: dg.InputContext) -> Any:
    expected_type = context.dagster_type.typing_type
    return None if expected_type is typing.Any else expected_type
