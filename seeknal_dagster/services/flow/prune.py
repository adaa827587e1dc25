"""Removes the documentation of columns that a flow's outputs do not have."""

from dataclasses import dataclass
from pathlib import Path

from seeknal_dagster.common.errors import Diagnostic, UsageError
from seeknal_dagster.editing.flows.pruning import DroppedColumn, prune_documentation
from seeknal_dagster.editing.flows.transaction import FLOW_FILE, begin_transaction
from seeknal_dagster.engine.planning.confirmed_columns import get_confirmed_columns
from seeknal_dagster.formats.loader import find_project_root, load_project
from seeknal_dagster.storage.warehouse import Warehouse


@dataclass(frozen=True)
class FlowPruneResult:
    """The removed column descriptions, and the project's warnings."""

    dropped: list[DroppedColumn]
    unconfirmed_ids: list[str]
    """The documented outputs that were skipped, because they are stale or have never run."""
    warnings: tuple[Diagnostic, ...]


def prune_flow(
    directory: Path, *, dry_run: bool = False, env: str | None = None, profile: Path | None = None
) -> FlowPruneResult:
    """Remove the descriptions of columns that the current outputs in `env` lack.

    With `dry_run`, no file is changed.

    Raises:
        UsageError: If the project has no flow.
        ProjectError: If the project is invalid.
    """
    with begin_transaction(find_project_root(directory)) as transaction:
        project = load_project(transaction.files, env, profile)
        if not (project.root / FLOW_FILE).exists():
            raise UsageError("The project has no flow.json, so there is nothing to prune.")
        with Warehouse(project) as warehouse:
            result = prune_documentation(transaction, get_confirmed_columns(warehouse))
        if result.dropped and not dry_run:
            transaction.commit()
    return FlowPruneResult(result.dropped, sorted(result.unconfirmed), project.warnings)
