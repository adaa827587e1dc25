"""Resolve, redirect, guard and write a table in an external database."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from seeknal_dagster.connectors.base.database import WriteRequest
from seeknal_dagster.connectors.base.identifiers import join_qualified_name, split_qualified_name
from seeknal_dagster.engine.context.execution_context import ExecutionContext
from seeknal_dagster.engine.context.request import NodeRequest
from seeknal_dagster.engine.context.results import RunnerResult
from seeknal_dagster.engine.exports.appends.database_tables import (
    IcebergAppendTarget,
    SqlAppendTarget,
)
from seeknal_dagster.engine.exports.appends.deduplication import AppendBatch, append_once
from seeknal_dagster.engine.exports.destinations.addresses import Address, get_table_address
from seeknal_dagster.engine.exports.destinations.portable_parquet import write_portable_parquet
from seeknal_dagster.engine.exports.destinations.redirection import (
    get_redirect_path,
    report_redirect,
)
from seeknal_dagster.engine.exports.destinations.upstream_sources import require_unread_table
from seeknal_dagster.engine.sources import databases
from seeknal_dagster.engine.sources.databases import Settings
from seeknal_dagster.graph.project import DEFAULT_ENV, Project
from seeknal_dagster.storage.tables import Table

WritePlan = WriteRequest | AppendBatch
"""A write to run as it is, or a batch to append unless the table already has it."""


@dataclass(frozen=True)
class TableDestination:
    """A table that a node writes in the current environment."""

    settings: Settings
    name: str
    redirect_path: Path | None = None
    """The Parquet file that receives the rows instead, under `--env`."""
    protects_sources: bool = True
    """Whether the write is rejected if an upstream source reads the table."""


def resolve_export_table(
    request: NodeRequest, get_settings: Callable[[Project], Settings], name: str
) -> TableDestination:
    """Resolve the table of an exposure or an INSERT. Under `--env`, a shared one is redirected.

    `get_settings` returns the connection settings in the environment of a project.
    """

    def get_address(project: Project) -> Address:
        return get_table_address(project, get_settings(project), name)

    settings = get_settings(request.project)
    return TableDestination(settings, name, get_redirect_path(request, get_address, "rows.parquet"))


def resolve_target_table(project: Project, settings: Settings, name: str) -> TableDestination:
    """Resolve the table of a target. Under `--env`, its schema gets the environment as a prefix."""
    parts = split_qualified_name(name)
    if project.env != DEFAULT_ENV:
        if len(parts) == 1:
            parts.insert(0, str(settings.get("schema") or "public"))
        index = 1 if settings["type"] == "iceberg" else 0
        parts[index] = f"{project.env}_{parts[index]}"
    return TableDestination(settings, join_qualified_name(parts), protects_sources=False)


def deliver_table(
    execution: ExecutionContext,
    result: RunnerResult,
    table: Table,
    destination: TableDestination,
    plan_write: Callable[[], WritePlan],
) -> None:
    """Write `table` to `destination`, or to its redirect path, and record that in `result`.

    `plan_write` is called only if the destination is not redirected and passes the guard.

    Raises:
        NodeError: An upstream source reads the table, or the database rejects the write.
    """
    if path := destination.redirect_path:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_portable_parquet(execution, table, path)
        report_redirect(execution, result, path)
        return
    if destination.protects_sources:
        require_unread_table(execution.request, destination.settings, destination.name)
    plan = plan_write()
    if isinstance(plan, AppendBatch):
        _append_batch(execution, result, destination, plan)
    else:
        databases.write_rows(execution, destination.settings, plan)


def _append_batch(
    execution: ExecutionContext,
    result: RunnerResult,
    destination: TableDestination,
    batch: AppendBatch,
) -> None:
    settings = {**destination.settings, "type": str(destination.settings["type"]).lower()}
    rows = databases.create_rows(execution, batch.rows)
    write = WriteRequest(table=destination.name, rows=rows, mode="append")
    if settings["type"] == "starrocks":  # its connector raises the error that explains why not
        databases.write_rows(execution, settings, write)
        return
    target_class = IcebergAppendTarget if settings["type"] == "iceberg" else SqlAppendTarget
    append_once(execution, result, target_class(execution, settings, write), batch)
