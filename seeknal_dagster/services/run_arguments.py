"""The arguments that `plan` and `run` share, and their translation to the planner's inputs."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from seeknal_dagster.common.errors import UsageError
from seeknal_dagster.engine.context.options import RunOptions, normalize_date
from seeknal_dagster.engine.context.run_params import describe_unused_params
from seeknal_dagster.engine.planning.selection import LATEST, PartitionSelection
from seeknal_dagster.graph.project import Project
from seeknal_dagster.graph.selection import Selection
from seeknal_dagster.services.listener import Listener
from seeknal_dagster.services.selection import find_changed_node_ids, select_node_ids

__all__ = ["ResolvedArguments", "RunArguments", "normalize_date", "resolve_arguments"]


@dataclass(frozen=True, kw_only=True)
class RunArguments:
    """What to compute. Each field is the `run` option of the same name.

    Dates are in the form that `normalize_date` returns.
    """

    full: bool = False
    nodes: tuple[str, ...] = ()
    tags: tuple[str, ...] = ()
    select: tuple[str, ...] = ()
    changed: str | None = None
    types: tuple[str, ...] = ()
    exclude_tags: tuple[str, ...] = ()
    params: Mapping[str, Any] = field(default_factory=dict)
    date: str | None = None
    start_date: str | None = None
    end_date: str | None = None
    run_id: str | None = None
    partition: str | None = None
    start: str | None = None
    end: str | None = None
    latest: bool = False
    backfill: bool = False
    restate: bool = False
    materialize: bool = True
    retry: int = 0
    promoted_env: str | None = None
    """The NAME of `env promote`."""


@dataclass(frozen=True)
class ResolvedArguments:
    """The planner's inputs."""

    node_ids: set[str]
    options: RunOptions
    partition_selection: PartitionSelection


def resolve_arguments(
    project: Project, arguments: RunArguments, listener: Listener
) -> ResolvedArguments:
    """Resolve `arguments` against `project`, warning about params and tags that match nothing.

    Raises:
        UsageError: If arguments conflict, or name an unknown node, tag or type.
    """
    _reject_conflicts(arguments)
    selection = Selection(
        nodes=arguments.nodes,
        tags=arguments.tags,
        node_ids=frozenset(select_node_ids(project, arguments.select))
        if arguments.select
        else None,
        kinds=arguments.types,
        exclude_tags=arguments.exclude_tags,
    )
    node_ids = selection.resolve_node_ids(project.graph)
    if arguments.changed is not None:
        node_ids &= find_changed_node_ids(project, arguments.changed)
    for warning in describe_unused_params(arguments.params, project):
        listener.on_warning(warning)
    for tag in arguments.exclude_tags:
        if not any(tag in node.tags for node in project.graph):
            listener.on_warning(f"no node has the tag '{tag}', so it excludes nothing.")

    has_partitions = any(project.graph.nodes[node_id].partitions for node_id in node_ids)
    is_selected = arguments.nodes or arguments.tags or arguments.select or arguments.changed
    is_explicit = bool(is_selected) and not (arguments.backfill or arguments.promoted_env)
    options = RunOptions(
        params=arguments.params,
        date=arguments.date,
        run_id=arguments.run_id,
        start_date=arguments.start_date or (None if has_partitions else arguments.start),
        end_date=arguments.end_date or (None if has_partitions else arguments.end),
        reuse=not (arguments.full or arguments.restate or is_explicit),
        full=arguments.full,
        restate=arguments.restate,
        materialize=arguments.materialize,
        retries=arguments.retry,
        promoted_env=arguments.promoted_env,
    )
    return ResolvedArguments(node_ids, options, _select_partitions(arguments, has_partitions))


def _reject_conflicts(arguments: RunArguments) -> None:
    if arguments.full and arguments.nodes:
        raise UsageError("--full selects every node, so it conflicts with --nodes. Pass only one.")
    if arguments.partition is not None and (arguments.start or arguments.end or arguments.backfill):
        raise UsageError(
            "--partition selects one partition, so it conflicts with a range "
            "(--start, --end or --backfill)."
        )
    if arguments.latest and (
        arguments.partition is not None or arguments.start or arguments.end or arguments.backfill
    ):
        raise UsageError(
            "--latest selects the newest partition, so it conflicts with --partition, --start, "
            "--end and --backfill. Pass only one."
        )
    start_date, end_date = arguments.start_date, arguments.end_date
    if start_date and end_date and start_date[:10] > end_date[:10]:
        raise UsageError(f"--start-date {start_date} is after --end-date {end_date}. Swap them.")


def _select_partitions(arguments: RunArguments, has_partitions: bool) -> PartitionSelection:
    if not has_partitions and arguments.partition is None:
        return PartitionSelection()  # the range then only sets start_date and end_date
    selection = PartitionSelection(
        arguments.partition, arguments.start, arguments.end, includes_all=arguments.backfill
    )
    if arguments.date and selection.is_automatic:
        return PartitionSelection(start=arguments.date, end=arguments.date)
    return LATEST if arguments.latest else selection
