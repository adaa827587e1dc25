"""Returns nodes to an earlier version, or to their versions from before a run."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

from seeknal_dagster.common.errors import UsageError
from seeknal_dagster.engine.accumulation.guard import is_accumulating
from seeknal_dagster.engine.versions.restoration import (
    Restoration,
    RunChanges,
    apply_restoration,
    find_run_changes,
    find_version,
)
from seeknal_dagster.graph.nodes import Node
from seeknal_dagster.graph.project import Project
from seeknal_dagster.services.history import HistoryEntry, describe_version
from seeknal_dagster.services.listener import Listener
from seeknal_dagster.services.run_history import open_asset_history
from seeknal_dagster.storage.mirror import refresh_mirror
from seeknal_dagster.storage.warehouse import Warehouse


@dataclass(frozen=True)
class RestorePlan:
    """What `restore_nodes` would do."""

    restorations: Sequence[Restoration]
    """Parents first. They include those that an interrupted restore has applied."""
    destinations: Sequence[str]
    """The exports and targets that keep what they were sent."""
    accumulating_readers: Sequence[str]
    """Descendants that are not restored, and that keep the rows that they have accumulated."""

    def list_changes(self) -> list[tuple[Node, HistoryEntry, HistoryEntry | None]]:
        """Return each table's current version, and the one that it returns to, if any."""
        return [
            (
                each.node,
                describe_version(each.commit_key, each.head, is_current=True),
                describe_version(each.commit_key, each.earlier, False) if each.earlier else None,
            )
            for each in self.restorations
            if each.is_needed and not each.node.task.is_export
        ]


def plan_version_restore(
    project: Project, nodes: Sequence[Node], number: int, partition: str | None = None
) -> RestorePlan:
    """Plan the return of each of `nodes` to its version `number`.

    Raises:
        UsageError: If a node has no such version, or several of its partitions have one.
    """
    with Warehouse(project) as warehouse, warehouse.batch_reads():
        restorations = [find_version(warehouse, node, number, partition) for node in nodes]
    return _build_plan(project, restorations)


def plan_run_restore(project: Project, nodes: Sequence[Node], run_id: str) -> RestorePlan:
    """Plan the return of those `nodes` that the run changed to their versions from before it.

    Raises:
        UsageError: If the run is unknown, or one of those versions has expired.
    """
    with Warehouse(project) as warehouse, warehouse.batch_reads():
        changes = find_run_changes(warehouse, nodes, run_id)
    if expired_ids := sorted(set(_iter_expired_ids(project, changes))):
        raise UsageError(
            f"The version from before that run has expired for {', '.join(expired_ids)}. "
            "Restore an older one with `--nodes NODE --version N`, and the other nodes with "
            "`--before-run` and --select. Raise `retention` to keep more versions."
        )
    return _build_plan(project, changes.restorations)


def restore_nodes(project: Project, plan: RestorePlan, listener: Listener | None = None) -> None:
    """Apply `plan`, and record it in Dagster. Repeating an interrupted restore completes it.

    Raises:
        StorageError: If a run has changed one of the nodes since `plan` was made.
    """
    with open_asset_history(project) as history, Warehouse(project) as warehouse:
        for node, group in groupby(plan.restorations, key=lambda each: each.node):
            stored = [
                (
                    each.commit_key,
                    apply_restoration(warehouse, each) if each.is_needed else each.head,
                )
                for each in group
            ]
            if node.task.is_export:
                continue
            try:
                refresh_mirror(warehouse, node)
            except OSError as error:
                (listener or Listener()).on_warning(f"{node.id} has no copy under target/: {error}")
            if any(commit.is_deleted for _, commit in stored):
                history.reset_assets(node, warehouse.list_commits(node))
            else:
                history.report_commits(node, stored, "Restored from an earlier version.")


def _iter_expired_ids(project: Project, changes: RunChanges) -> Iterator[str]:
    yield from (node.id for node, _ in changes.expired if not node.task.is_export)
    if undetermined := [each for each in changes.undetermined if not each[0].task.is_export]:
        with open_asset_history(project) as history:
            computed = history.list_computed_assets(changes.run_ids)
        for node, commit_key in undetermined:
            if any((output.asset_key, commit_key.partition) in computed for output in node.outputs):
                yield node.id


def _build_plan(project: Project, restorations: Sequence[Restoration]) -> RestorePlan:
    graph = project.graph
    restored_ids = {each.node.id for each in restorations}
    changed_ids = {each.node.id for each in restorations if each.is_needed}
    affected = [
        node for node in graph if node.id in changed_ids | graph.get_descendants(changed_ids)
    ]
    destinations = [f"the export {node.id}" for node in affected if node.task.is_export]
    destinations += [
        f"the {target.type} target {target.settings['table']} of {node.id}"
        for node in affected
        for target in node.targets
    ]
    readers = [
        node.id for node in affected if node.id not in restored_ids and is_accumulating(node)
    ]
    return RestorePlan(restorations, destinations, readers)
