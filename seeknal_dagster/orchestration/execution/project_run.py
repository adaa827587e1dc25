"""The Dagster resource that holds one project's engine for the length of a run."""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, get_args

import dagster as dg

from seeknal_dagster.common import secrets
from seeknal_dagster.engine.context.options import RunOptions
from seeknal_dagster.engine.context.progress import ProgressListener
from seeknal_dagster.engine.context.run_params import describe_unused_params
from seeknal_dagster.engine.execution.engine import Engine
from seeknal_dagster.engine.planning.planner import resolve_scopes
from seeknal_dagster.engine.planning.scopes import Scope
from seeknal_dagster.engine.planning.selection import PartitionSelection
from seeknal_dagster.graph.nodes import Node, StoreName
from seeknal_dagster.orchestration import dagster_internals
from seeknal_dagster.orchestration.execution.launchpad import decode_decimals
from seeknal_dagster.orchestration.execution.reexecution import (
    find_stale_defaults,
    get_retried_run_ids,
)
from seeknal_dagster.orchestration.execution.run_tags import (
    DATE_OPTIONS,
    LONG_TAGS_FIELD,
    get_resource_configs,
    parse_date_option,
    parse_run_options,
    parse_selection,
    read_tags,
)
from seeknal_dagster.orchestration.execution.store_identity import require_shared_store
from seeknal_dagster.orchestration.failures import convert_errors_to_failures, create_failure
from seeknal_dagster.orchestration.instance.config_secrets import (
    describe_missing_secret,
    restore_secrets,
)
from seeknal_dagster.orchestration.naming import Naming
from seeknal_dagster.storage.warehouse import Warehouse

_CONFIG_SCHEMA = {
    "params": dg.Field(dict, is_required=False, description="Values for all nodes"),
    "date": dg.Field(str, is_required=False, description="The date to use as today: 2026-01-31"),
    "start_date": dg.Field(str, is_required=False),
    "end_date": dg.Field(str, is_required=False),
    LONG_TAGS_FIELD: dg.Field(
        {str: str}, is_required=False, description="Values that are too long for run tags"
    ),
}


@dataclass
class ProjectRun:
    """What the steps of one project share during one run."""

    naming: Naming
    engine: Engine
    options: RunOptions
    progress: ProgressListener = field(default_factory=ProgressListener)
    stale_defaults: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    """By step, the inherited config values that were defaults in the re-executed run."""
    selection: PartitionSelection | None = None
    """None if the run was launched from Dagster, which then names its partitions."""
    scopes: Mapping[str, Scope] | None = None
    """By node id, the partitions to consider. If it is None, they are resolved on demand."""
    lineage_cache: dict[Hashable, Mapping[str, Any]] = field(default_factory=dict)

    def get_scope(self, node: Node) -> Scope:
        """Return the partitions that the planner selects for `node` in this run."""
        if self.scopes is None or node.id not in self.scopes:
            warehouse, selection = self.engine.warehouse, self.selection or PartitionSelection()
            node_ids = {node.id, *self.engine.planned_node_ids}
            self.scopes = resolve_scopes(warehouse, node_ids, self.options, selection)
        return self.scopes[node.id]

    def get_nodes(self, step_keys: Iterable[str]) -> Sequence[Node]:
        """Return the project's nodes that have one of `step_keys`, parents first."""
        keys = set(step_keys)
        return [
            node for node in self.engine.project.graph if self.naming.get_step_key(node) in keys
        ]


def build_project_run_resource(
    naming: Naming, project_run: ProjectRun | None = None
) -> dg.ResourceDefinition:
    """Return the resource that provides `project_run`, or else creates one for each run."""

    def provide_project_run(context: dg.InitResourceContext) -> Iterator[ProjectRun]:
        dagster_internals.allow_steps_without_partitions()
        if project_run:
            yield project_run
            return
        options, stale_defaults, selection = RunOptions(), {}, None
        if (run := context.run) and (instance := context.instance):
            _check_store_config(naming, run)
            require_shared_store(naming, instance, run)
            stale_defaults = find_stale_defaults(instance, run)
            selection = parse_selection(read_tags(run))
            options = replace(
                _read_options(naming, instance, run, context.resource_config),
                drawn_run_id=run.run_id,
                retried_run_ids=get_retried_run_ids(instance, run),
            )
        if context.log:
            for warning in describe_unused_params(options.params, naming.project):
                context.log.warning(secrets.mask_secrets(f"params: {warning}"))
        with Engine(Warehouse(naming.project)) as engine:
            yield ProjectRun(
                naming, engine, options, stale_defaults=stale_defaults, selection=selection
            )

    return dg.ResourceDefinition(
        provide_project_run,
        _CONFIG_SCHEMA,
        description=f"Computes the nodes of {naming.project.settings.name}.",
    )


def _read_options(
    naming: Naming, instance: dg.DagsterInstance, run: dg.DagsterRun, config: Mapping[str, Any]
) -> RunOptions:
    """The options in the run's tags, overridden by those in the resource's `config`."""
    options = parse_run_options(read_tags(run))
    config_path = ("resources", naming.engine_resource_key, "config", "params")
    with convert_errors_to_failures():
        params = restore_secrets(instance, run.run_id, config_path, config.get("params") or {})
        params = {name: decode_decimals(value) for name, value in params.items()}
    secrets.register_secret(params, "params")
    for name, value in options.params.items():
        if name not in params and secrets.MASK in repr(value):
            raise create_failure(describe_missing_secret(name))
    dates = {
        name: parse_date_option(f"`{name}`", config[name])
        for name in DATE_OPTIONS
        if config.get(name)
    }
    return replace(
        options,
        params={**options.params, **params},
        date=dates.get("date", options.date),
        start_date=dates.get("start_date", options.start_date),
        end_date=dates.get("end_date", options.end_date),
    )


def _check_store_config(naming: Naming, run: dg.DagsterRun) -> None:
    """Fail a run whose config names an environment or a project that it would not write to."""
    project, configs = naming.project, get_resource_configs(run)
    for key in map(naming.get_io_manager_key, get_args(StoreName)):
        config = configs.get(key, {})
        if (env := config.get("env", project.env)) != project.env:
            raise create_failure(
                f"resources.{key}.config.env is {env!r}, but these definitions write to "
                f"'{project.env}'. Remove the key. To use another environment, pass --env to "
                "`dev`, or `env` to load_definitions.",
                allow_retries=False,
            )
        # A re-execution may inherit the path that the project had before it was moved.
        directory = Path(str(config.get("project_dir", project.root)))
        if not run.parent_run_id and directory.is_dir() and not directory.samefile(project.root):
            raise create_failure(
                f"resources.{key}.config.project_dir is {directory}, but these definitions write "
                f"to {project.root}. Remove the key.",
                allow_retries=False,
            )
