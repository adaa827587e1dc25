"""Exposures of the type `database`."""

from functools import partial

from seeknal_dagster.common.errors import NodeError
from seeknal_dagster.common.hashing import compute_digest
from seeknal_dagster.connectors.base.bounds import Bound
from seeknal_dagster.connectors.base.database import WriteRequest
from seeknal_dagster.engine.context.connection_settings import get_choice_param
from seeknal_dagster.engine.context.execution_context import ExecutionContext
from seeknal_dagster.engine.context.request import NodeRequest
from seeknal_dagster.engine.context.results import RunnerResult
from seeknal_dagster.engine.exports.appends.deduplication import AppendBatch, reset_append_state
from seeknal_dagster.engine.exports.destinations.addresses import (
    Address,
    get_table_address,
    normalize_table_settings,
)
from seeknal_dagster.engine.exports.destinations.identity import hash_batch_values
from seeknal_dagster.engine.exports.destinations.partitioning import find_sharing_partition
from seeknal_dagster.engine.exports.tables.delivery import (
    TableDestination,
    WritePlan,
    deliver_table,
    resolve_export_table,
)
from seeknal_dagster.engine.sources import databases
from seeknal_dagster.engine.sources.databases import Settings
from seeknal_dagster.graph.project import Project
from seeknal_dagster.storage.tables import Table

# In a commit without a receipt, this state key has a hash of the table's address and the batch.
_LEGACY_BATCH_STATE_KEY = "appended"
_WRITE_PARAMS = ("table", "type", "mode", "keys", "cascade")


def resolve_exposure_table(request: NodeRequest) -> TableDestination:
    """Return the table that the exposure writes in the current environment."""
    name = str(request.params["table"])
    return resolve_export_table(request, partial(_resolve_settings, request), name)


def export_table(execution: ExecutionContext, result: RunnerResult, table: Table) -> None:
    """Write `table` to the exposure's `table`, in its `mode`."""
    request = execution.request
    mode = get_choice_param(request, "mode", ("replace", "overwrite", "full", "append", "upsert"))
    keys = request.params.get("keys") or execution.node.keys
    keys = (keys,) if isinstance(keys, str) else tuple(keys)
    if mode == "upsert" and not keys:
        raise NodeError("`mode: upsert` needs keys. Add `keys: [column]` under `params:`.")
    destination = resolve_exposure_table(request)

    def plan_write() -> WritePlan:
        legacy_hash = result.state.pop(_LEGACY_BATCH_STATE_KEY, None)
        if mode == "append":
            ignored_params = {*_WRITE_PARAMS, *databases.get_inline_settings(request)}
            return AppendBatch(
                rows=table,
                values_hash=hash_batch_values(execution, ignored_params),
                keys=keys,
                allows_duplicates=execution.node.allow_duplicates,
                equals_previous=_is_legacy_batch(request, destination, table, legacy_hash),
            )
        reset_append_state(result)
        return WriteRequest(
            table=destination.name,
            rows=databases.create_rows(execution, table),
            mode="upsert" if mode == "upsert" else "replace",
            keys=keys,
            cascade=request.params.get("cascade") is True,
            window=() if mode == "upsert" else _get_partition_window(request, table),
        )

    deliver_table(execution, result, table, destination, plan_write)


def _resolve_settings(request: NodeRequest, project: Project) -> Settings:
    database_type = None if request.params.get("connection") else request.params.get("type")
    inline_settings = databases.get_inline_settings(request)
    return databases.resolve_settings(project, database_type, inline_settings)


def _is_legacy_batch(
    request: NodeRequest, destination: TableDestination, table: Table, legacy_hash: str | None
) -> bool:
    if legacy_hash is None:
        return False
    location = normalize_table_settings(destination.settings, destination.name)
    rows_hash = request.warehouse.hash_rows(table)
    return legacy_hash == compute_digest(location, destination.name, rows_hash)


def _get_partition_window(request: NodeRequest, table: Table) -> list[Bound]:
    """Return the bounds of the partition's rows, or none if it has the whole table to itself."""

    def get_address(other: NodeRequest) -> Address:
        settings = _resolve_settings(other, other.project)
        return get_table_address(other.project, settings, str(other.params["table"]))

    scheme = request.node.partitions
    if not (scheme and request.partition):
        return []
    # A name without a placeholder is shared with future partitions, and with other writers.
    is_constant = "{{" not in str(request.node.params["table"])
    if not (is_constant or find_sharing_partition(request, get_address)):
        return []
    if not (column := table.find_column(scheme.column or "")):
        raise NodeError(
            f"Replacing {request.params['table']} would delete the rows of other partitions. Set "
            "`partitions.column` to a column of the input, or put {{ partition }} in `table`."
        )
    return databases.get_write_window(column.name, column.type, request.partition)
