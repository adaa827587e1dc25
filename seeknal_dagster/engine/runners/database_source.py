"""The runner of sources that read a table or a query from a database."""

import math
from collections.abc import Sequence
from dataclasses import replace

from seeknal_dagster.common.errors import NodeError
from seeknal_dagster.connectors.base.bounds import Bound
from seeknal_dagster.engine.context import fingerprint_parts
from seeknal_dagster.engine.context.execution_context import ExecutionContext
from seeknal_dagster.engine.context.fingerprints import FingerprintInputs
from seeknal_dagster.engine.context.request import NodeRequest
from seeknal_dagster.engine.context.results import RunnerResult
from seeknal_dagster.engine.context.runner import Runner
from seeknal_dagster.engine.sources import databases, iceberg_queries
from seeknal_dagster.engine.sources.deletions import find_deleted_keys
from seeknal_dagster.engine.sources.source_locations import SourceLocation, resolve_source_location
from seeknal_dagster.engine.sources.stored_types import inherit_stored_types
from seeknal_dagster.engine.sources.watermarks import WatermarkHistory
from seeknal_dagster.graph.tasks import DatabaseSourceTask
from seeknal_dagster.sql.purity import find_sql_impurity
from seeknal_dagster.storage.tables import Table


class DatabaseSourceRunner(Runner[DatabaseSourceTask]):
    """Reads all rows, a partition's window, or the rows since a watermark."""

    def get_fingerprint_inputs(
        self, task: DatabaseSourceTask, request: NodeRequest
    ) -> FingerprintInputs:
        """Return the snapshot of an Iceberg source. Any other database is read in every run."""
        if task.type != "iceberg":
            return FingerprintInputs(impurity="a database", is_live_database=True)
        query = resolve_source_location(task, request).query
        impurity = find_sql_impurity(query) if query else None
        version = get_source_version(task, request)
        return FingerprintInputs({fingerprint_parts.SNAPSHOT: version}, impurity)

    def is_side_effect_free(self, task: DatabaseSourceTask, request: NodeRequest) -> bool:
        """Exclude a history, a query, which may write, and inputs, which may fill the table."""
        has_history = task.watermark or (request.previous_commit and request.previous_commit.state)
        return not (has_history or request.node.edges or "query" in request.node.params)

    def compute(self, task: DatabaseSourceTask, execution: ExecutionContext) -> RunnerResult:
        """Fetch the rows. With a watermark, the result has only those that the history lacks."""
        request, node, result = execution.request, execution.node, execution.create_result()
        location = resolve_source_location(task, request)
        partition_column = node.partitions.column if node.partitions else None
        window = databases.get_partition_bounds(partition_column, request.partition)
        # Rows with a NULL belong to no partition, and are read only for the checks to see them.
        bounds = [replace(bound, or_null=bool(node.checks)) for bound in window]
        history = WatermarkHistory(execution, task, location) if location.watermark else None
        bounds += history.bounds if history else []
        if location.query and task.type == "iceberg":
            rows = iceberg_queries.run_query(execution, location.settings, location.query)
        elif task.type == "sqlite":
            rows = _fetch_sqlite_rows(execution, location, bounds)
        else:
            rows = databases.fetch_rows(
                execution,
                location.settings,
                table=location.table,
                query=location.query,
                bounds=bounds,
            )
        if partition_column and rows.find_column(partition_column) is None:
            raise NodeError(
                f"The partition column '{partition_column}' is not a column, so every partition "
                f"would get all the rows. Choose from: {', '.join(rows.column_names)}."
            )
        result.metadata["rows read"] = rows.row_count
        if history:
            history.add_rows(result, execution.slice_output(rows))
            if node.syncs_deletes and result.mode == "merge":
                find_deleted_keys(execution, result, location, rows, window)
        else:
            result.state, result.tables[None] = {}, rows
        return result


def _fetch_sqlite_rows(
    execution: ExecutionContext, location: SourceLocation, bounds: Sequence[Bound]
) -> Table:
    """Its types are inferred from the values that are read, so a bounded read may give others."""
    rows = databases.fetch_rows(
        execution, location.settings, table=location.table, query=location.query, bounds=bounds
    )
    rows, previous = inherit_stored_types(execution, rows), execution.request.previous_commit
    stored = previous and previous.tables.get(execution.node.get_output().table_name)
    if any(bound.is_watermark for bound in bounds) and not (
        stored and stored.has_columns(rows.columns)
    ):
        return _fetch_sqlite_rows(execution, location, bounds=())
    return rows


def get_source_version(task: DatabaseSourceTask, request: NodeRequest) -> str | None:
    """Return a cheap value that changes when the source has new rows, or None if there is none."""
    location = resolve_source_location(task, request)
    tables = [location.table]
    if task.type == "iceberg" and location.query:
        tables = iceberg_queries.list_query_tables(location.query)
    elif task.type not in ("iceberg", "sqlite") and not location.watermark:
        return None
    # A deletion may be anywhere, so the poll then covers the whole table.
    lookback = math.inf if request.node.syncs_deletes else task.lookback
    with databases.open_database(request.project, location.settings) as database:
        return " ".join(
            str(database.get_table_version(table, location.watermark, lookback)) for table in tables
        )
