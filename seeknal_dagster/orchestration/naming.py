"""The names of a project's assets, steps, resources and other definitions in Dagster.

Run histories, run configs and sensor state refer to these names, so they must not change.
"""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property

import dagster as dg

from seeknal_dagster.common.hashing import compute_digest
from seeknal_dagster.graph import names
from seeknal_dagster.graph.nodes import Input, Node, Output, StoreName
from seeknal_dagster.graph.project import Project

RESOURCE_PREFIX = "seeknal_"


@dataclass(frozen=True)
class Naming:
    """Derives the Dagster names for one project under one key prefix."""

    project: Project
    prefix: tuple[str, ...] = ()
    custom_keys: dict[str, dg.AssetKey] | None = None
    """By output id, the asset keys after `customise_spec`."""

    def get_asset_key(self, output: Output) -> dg.AssetKey:
        """Return the asset key of `output`."""
        return (self.custom_keys or {}).get(output.id) or dg.AssetKey(
            [*self.prefix, *output.asset_key]
        )

    def get_input_key(self, edge: Input) -> dg.AssetKey:
        """Return the key of the asset that `edge` reads, which may be a hand-written one."""
        if edge.is_asset:
            return dg.AssetKey(edge.ref.removeprefix(names.ASSET_PREFIX).split("/"))
        return self.get_asset_key(self.project.graph.outputs[edge.ref])

    def get_step_key(self, node: Node) -> str:
        """Return the name of the node's op, which is also its step key."""
        return self._step_keys[node.id]

    def get_definition_name(self, name: str) -> str:
        """Prefix the name of a job, schedule or sensor, which another project may also use."""
        return names.sanitize_name("_".join([*self.prefix, name]))

    @cached_property
    def engine_resource_key(self) -> str:
        """The key of the `ProjectRun` resource."""
        name = "_".join(self.prefix or [self.project.settings.name])
        return names.sanitize_name(RESOURCE_PREFIX + name)

    def get_io_manager_key(self, store: StoreName) -> str:
        """Return the resource key of the IO manager for `store`."""
        return f"{self.engine_resource_key}_{store}"

    def _build_step_key(self, node: Node) -> str:
        """Follow a customised asset key, which may be all that distinguishes two projects."""
        first_output = node.outputs[0]
        if list(self.get_asset_key(first_output).path) != [*self.prefix, *first_output.asset_key]:
            return names.sanitize_name("_".join(self.get_asset_key(first_output).path))
        return self.get_definition_name(
            names.format_table_name(names.build_asset_key(node.kind, node.name, None))
        )

    @cached_property
    def _step_keys(self) -> dict[str, str]:
        step_keys = {node.id: self._build_step_key(node) for node in self.project.graph}
        counts = Counter(step_keys.values())
        return {
            node_id: step_key
            if counts[step_key] == 1
            else f"{step_key}_{compute_digest(node_id)[:6]}"
            for node_id, step_key in step_keys.items()
        }
