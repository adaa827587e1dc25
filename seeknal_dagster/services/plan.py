"""Determines what a run would compute, and why."""

from collections.abc import Sequence

from seeknal_dagster.engine.planning.notices import format_keys
from seeknal_dagster.engine.planning.planner import (
    PlanEntry,
    find_stale_ancestors,
    plan_run,
)
from seeknal_dagster.engine.planning.selection import LATEST
from seeknal_dagster.engine.versions.adoption import list_promoted_partitions
from seeknal_dagster.graph.project import Project
from seeknal_dagster.services.listener import Listener
from seeknal_dagster.services.run_arguments import (
    ResolvedArguments,
    RunArguments,
    resolve_arguments,
)
from seeknal_dagster.storage.orphans import list_orphans
from seeknal_dagster.storage.warehouse import Warehouse

__all__ = ["PlanEntry", "find_orphans", "format_keys", "plan_entries", "plan_project"]


def find_orphans(project: Project) -> list[str]:
    """Return the ids of the nodes that have stored data and are no longer defined."""
    with Warehouse(project) as warehouse:
        return list_orphans(warehouse)


def plan_project(
    project: Project,
    arguments: RunArguments | None = None,
    listener: Listener | None = None,
    *,
    check_ancestors: bool = False,
) -> Sequence[PlanEntry]:
    """Return an entry per selected node, parents first. Nothing is computed or written.

    Args:
        project: The project to plan.
        arguments: The run to plan. None plans a plain `run`.
        listener: Receives warnings.
        check_ancestors: Whether to warn, as a run does, about stale unselected ancestors.

    Raises:
        UsageError: If `arguments` are not valid for `project`.
    """
    listener = listener or Listener()
    resolved = resolve_arguments(project, arguments or RunArguments(), listener)
    with Warehouse(project) as warehouse:
        return plan_entries(warehouse, resolved, listener if check_ancestors else None)


def plan_entries(
    warehouse: Warehouse, resolved: ResolvedArguments, listener: Listener | None
) -> Sequence[PlanEntry]:
    """Plan on an open `warehouse`. Warn `listener`, if any, about stale unselected ancestors."""
    selection, named_keys = resolved.partition_selection, None
    if env := resolved.options.promoted_env:
        from seeknal_dagster.services.environments import require_other_environment

        require_other_environment(warehouse, env, "--to")
        if selection.is_automatic:
            selection, named_keys = LATEST, list_promoted_partitions(warehouse, env)
    entries = plan_run(warehouse, resolved.node_ids, resolved.options, selection, named_keys)
    if listener:
        for stale in find_stale_ancestors(warehouse, entries, resolved.options):
            listener.on_warning(
                f"{stale.node.id} is not selected, and is read as it was stored "
                f"although {stale.reason}."
            )
    return entries
