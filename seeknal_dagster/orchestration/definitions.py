"""A project as `dagster.Definitions`."""

import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import get_args

import dagster as dg

from seeknal_dagster.common.garbage_collection import pause_gc
from seeknal_dagster.formats.loader import load_project
from seeknal_dagster.graph.names import sanitize_name
from seeknal_dagster.graph.nodes import Node, Output, StoreName
from seeknal_dagster.orchestration.assets.io_managers import ProjectIOManagerDefinition
from seeknal_dagster.orchestration.assets.lineage import add_declared_lineage
from seeknal_dagster.orchestration.assets.specs import build_asset_specs
from seeknal_dagster.orchestration.assets.steps import build_node_assets
from seeknal_dagster.orchestration.execution.executor import seeknal_executor
from seeknal_dagster.orchestration.execution.project_run import (
    ProjectRun,
    build_project_run_resource,
)
from seeknal_dagster.orchestration.naming import Naming

# Steps report data versions, a beta feature, outside `suppress_beta_warnings`.
warnings.filterwarnings("ignore", "Parameter `data_version`", dg.BetaWarning)

CustomiseSpec = Callable[[dg.AssetSpec, Output], dg.AssetSpec]


@pause_gc()
def load_definitions(
    path: str | os.PathLike[str],
    *,
    key_prefix: str | Sequence[str] = (),
    executor: bool = True,
    env: str | None = None,
    profile: str | os.PathLike[str] | None = None,
    customise_spec: CustomiseSpec | None = None,
) -> dg.Definitions:
    """Load a project as Dagster definitions, without running any user code.

    Args:
        path: The project directory.
        key_prefix: A prefix for every asset key, and for the names of resources and jobs.
        executor: Whether to set `seeknal_executor`. Pass False to merge with another executor.
        env: An environment, which has its own stored tables and profile.
        profile: A profiles.yml to use instead of the project's.
        customise_spec: Called with each asset's spec and its output. Returns the spec to use.

    Raises:
        ProjectError: If one of the project's files is invalid.

    Example:
        defs = dg.Definitions.merge(load_definitions("shop", key_prefix="shop"), other_defs)
    """
    project = load_project(path, env, None if profile is None else Path(profile))
    prefix = key_prefix.split("/") if isinstance(key_prefix, str) else key_prefix
    naming = Naming(project, tuple(sanitize_name(part) for part in prefix if part))
    with suppress_beta_warnings():
        if customise_spec:
            # A first pass collects the keys, so that edges and checks follow renamed assets.
            initial_specs = _build_specs(project.graph.topological_order, naming, customise_spec)
            naming = replace(
                naming, custom_keys={name: spec.key for name, spec in initial_specs.items()}
            )
        definitions = build_definitions(
            naming, project.graph.topological_order, executor, customise_spec
        )
        if project.settings.automation or any(node.automation for node in project.graph):
            from seeknal_dagster.orchestration.automation.definitions import (
                build_automation_definitions,
            )

            return dg.Definitions.merge(definitions, build_automation_definitions(naming))
        return definitions


def build_definitions(
    naming: Naming,
    nodes: Sequence[Node],
    executor: bool = True,
    customise_spec: CustomiseSpec | None = None,
    project_run: ProjectRun | None = None,
) -> dg.Definitions:
    """Build executable assets for `nodes`, and external assets for their other inputs.

    `project_run` is set by the command line, which starts its engine before importing Dagster.
    """
    graph = naming.project.graph
    selected_ids = {node.id for node in nodes}
    upstream_ids = sorted(
        {parent for node in nodes for parent in graph.parents[node.id]} - selected_ids
    )
    specs = _build_specs(nodes, naming, customise_spec)
    if project_run is None:  # the UI never loads the definitions of a command-line run
        specs = add_declared_lineage(specs, naming)
    upstream_specs = _build_specs(
        [graph.nodes[node_id] for node_id in upstream_ids], naming, customise_spec
    )
    assets = [
        build_node_assets(node, [specs[output.id] for output in node.outputs], naming)
        for node in nodes
    ]
    resources: dict[str, dg.ResourceDefinition] = {
        naming.get_io_manager_key(store): ProjectIOManagerDefinition(naming.project, store)
        for store in get_args(StoreName)
    }
    resources[naming.engine_resource_key] = build_project_run_resource(naming, project_run)
    return dg.Definitions(
        assets=[*assets, *(spec.replace_attributes(deps=[]) for spec in upstream_specs.values())],
        resources=resources,
        executor=seeknal_executor if executor else None,
    )


@contextmanager
def suppress_beta_warnings() -> Iterator[None]:
    """Suppress warnings about this package's use of beta features, which users cannot act on."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", dg.BetaWarning)
        warnings.simplefilter("ignore", dg.PreviewWarning)
        yield


def _build_specs(
    nodes: Sequence[Node], naming: Naming, customise: CustomiseSpec | None
) -> dict[str, dg.AssetSpec]:
    specs = {}
    for node in nodes:
        for output, spec in zip(node.outputs, build_asset_specs(node, naming), strict=True):
            if customise:
                default_key = dg.AssetKey([*naming.prefix, *output.asset_key])
                spec = customise(spec.replace_attributes(key=default_key), output)
            specs[output.id] = spec
    return specs
