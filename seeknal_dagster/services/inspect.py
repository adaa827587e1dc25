"""Describes stored outputs, and the rows that their checks rejected."""

from dataclasses import dataclass
from pathlib import Path

from seeknal_dagster.common.errors import UsageError
from seeknal_dagster.engine.execution.query_session import build_not_stored_error
from seeknal_dagster.graph.nodes import Output, StoreName
from seeknal_dagster.graph.project import Project
from seeknal_dagster.services.samples import TableSample, sample_table
from seeknal_dagster.storage.tables import describe_parquet_file
from seeknal_dagster.storage.warehouse import Warehouse


@dataclass(frozen=True)
class OutputSummary:
    """Where an output's table is stored, and its size."""

    output: Output
    store: StoreName
    row_count: int | None
    """Over all partitions. None if the output is not stored."""


@dataclass(frozen=True)
class RejectedRows:
    """The rows that failed one check in one partition."""

    check_name: str
    path: Path
    sample: TableSample


def list_outputs(project: Project) -> list[OutputSummary]:
    """Summarize every output that has a table, parents first."""
    summaries = []
    with Warehouse(project) as warehouse, warehouse.batch_reads():
        for node in project.graph:
            commit_tables = [commit.tables for _, commit in warehouse.list_commits(node)]
            for output in (output for output in node.outputs if output.port.has_table):
                stored = [
                    tables[output.table_name]
                    for tables in commit_tables
                    if output.table_name in tables
                ]
                row_count = sum(table.row_count for table in stored) if stored else None
                summaries.append(OutputSummary(output, warehouse.get_store_name(node), row_count))
    return summaries


def inspect_output(
    project: Project, output: Output, partition_key: str | None = None, limit: int | None = None
) -> TableSample:
    """Return the schema of `output` and at most `limit` rows, of one partition or of all.

    Raises:
        UsageError: If `output` has no table, or no partition `partition_key`.
        StorageError: If `output` is not stored.
    """
    scheme = output.node.partitions
    if not output.port.has_table:
        raise UsageError(f"{output.id} has no table.")
    if partition_key is not None and not scheme:
        raise UsageError(f"{output.id} has no partitions.")
    partitions = [scheme.get_partition(partition_key)] if scheme and partition_key else None
    with Warehouse(project) as warehouse:
        table = warehouse.read_output(output, partitions)
        if table is None:
            raise build_not_stored_error(output)
        return sample_table(warehouse, table, limit)


def inspect_rejected_rows(
    project: Project, output: Output, partition_key: str | None = None, limit: int | None = None
) -> list[RejectedRows]:
    """Return the rejected rows of the last run of `output`, at most `limit` for each file."""
    from seeknal_dagster.engine.checks.evaluation import list_rejected_files

    rejections = []
    with Warehouse(project) as warehouse:
        for check_name, path in list_rejected_files(project, output, partition_key):
            table = describe_parquet_file(warehouse.open_cursor(), path)
            rejections.append(RejectedRows(check_name, path, sample_table(warehouse, table, limit)))
    return rejections
