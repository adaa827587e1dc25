"""Converts a plan to a run request."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace

import dagster as dg

from seeknal_dagster.common.secrets import mask_secrets
from seeknal_dagster.engine.context.options import RunOptions
from seeknal_dagster.engine.planning.planner import PlanEntry
from seeknal_dagster.engine.planning.selection import PartitionSelection
from seeknal_dagster.orchestration.assets.specs import build_partitions_definition
from seeknal_dagster.orchestration.execution.run_tags import (
    move_long_tags,
    serialize_run_options,
    serialize_selection,
)
from seeknal_dagster.orchestration.naming import Naming

_STATUS = dg.DagsterRunStatus
UNFINISHED_STATUSES = [_STATUS.QUEUED, _STATUS.NOT_STARTED, _STATUS.STARTING, _STATUS.STARTED]
TRIGGER_TAG = "seeknal/trigger"
CAUSE_TAG = "seeknal/cause"
"""Identifies the sensor tick that requested a run."""
INTERRUPTED_TAG = "seeknal/interrupted"
_MAX_NOTICES = 10


def get_asset_keys(naming: Naming, node_ids: Iterable[str]) -> list[dg.AssetKey]:
    """Return the asset key of every output of `node_ids`."""
    nodes = naming.project.graph.nodes
    return [
        naming.get_asset_key(output)
        for node_id in sorted(node_ids)
        for output in nodes[node_id].outputs
    ]


def count_partition_schemes(naming: Naming, node_ids: Collection[str]) -> int:
    """Return the number of distinct Dagster partitions definitions among `node_ids`."""
    schemes = {naming.project.graph.nodes[node_id].partitions for node_id in node_ids}
    return len({build_partitions_definition(scheme) for scheme in schemes if scheme})


def build_run_request(
    naming: Naming, entries: Sequence[PlanEntry], options: RunOptions, tags: Mapping[str, str]
) -> dg.RunRequest | None:
    """Request the pending `entries`, if there are any. Each step plans its own partitions."""
    if not (pending_ids := {entry.node.id for entry in entries if entry.is_pending}):
        return None
    if pending_ids <= set(options.force):
        options = replace(options, reuse=False, force=())
    tags = {**tags, **serialize_run_options(options), **serialize_selection(PartitionSelection())}
    tags, run_config = move_long_tags(naming, tags)
    selection = get_asset_keys(naming, pending_ids)
    return dg.RunRequest(asset_selection=selection, tags=tags, run_config=run_config)


def describe_idle_plan(entries: Sequence[PlanEntry]) -> str:
    """Return the skip reason for a plan with nothing pending."""
    notices = [f"{entry.node.id}: {each.message}" for entry in entries for each in entry.notices]
    if notices:
        return mask_secrets("\n".join(["Nothing can be computed.", *notices[:_MAX_NOTICES]]))
    if all(entry.action == "skipped" for entry in entries):
        return "No partition of the selected nodes has ended yet."
    return "The stored tables are up to date."


def get_builtin_sensor_name(naming: Naming, purpose: str) -> str:
    """Return the name of a built-in sensor, which is unique to the project."""
    return naming.get_definition_name(
        purpose if naming.prefix else f"{naming.project.settings.name}_{purpose}"
    )
