"""Read and write external databases through connectors, with cancellation."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC, datetime
from decimal import Decimal
from typing import TYPE_CHECKING, Any

from seeknal_dagster.common import secrets
from seeknal_dagster.common.errors import NodeError
from seeknal_dagster.connectors.base.bounds import Bound
from seeknal_dagster.connectors.base.database import Database, WriteRequest
from seeknal_dagster.connectors.base.rows import Rows
from seeknal_dagster.connectors.registry import load_database_class
from seeknal_dagster.engine.context.connection_settings import get_connection_setting
from seeknal_dagster.engine.context.execution_context import ExecutionContext
from seeknal_dagster.engine.context.request import NodeRequest
from seeknal_dagster.engine.context.write_intents import record_write_intent
from seeknal_dagster.graph.environments import LOCATION_SETTINGS
from seeknal_dagster.graph.partitions import Partition
from seeknal_dagster.graph.project import Project
from seeknal_dagster.sql.data_types import parse_type
from seeknal_dagster.sql.text import quote_identifier, split_spans
from seeknal_dagster.storage.tables import Table, write_table

if TYPE_CHECKING:
    from seeknal_dagster.connectors.base.spool import Spool

Settings = Mapping[str, Any]

_MIN_ROW_GROUP_SIZE = 2048
_DEFAULT_ROW_GROUP_SIZE = 122_880
_INLINE_SETTINGS = {
    *LOCATION_SETTINGS,
    *("connection", "user", "username", "password", "connect_timeout", "query_timeout", "options"),
    *("sslmode", "sslrootcert", "sslcert", "sslkey", "ssl_ca"),
    *("token", "bearer_token", "properties"),
    *("endpoint", "use_ssl", "region", "key_id", "secret", "session_token"),
}
_PROTOCOL_ALIASES = {"postgres": "postgresql", "starrocks": "mysql"}


def get_inline_settings(request: NodeRequest) -> dict[str, Any]:
    """Return the node's params that are connection settings, such as `host`."""
    return {
        key: get_connection_setting(request, key)
        for key in request.node.params
        if key.lower() in _INLINE_SETTINGS
    }


def resolve_settings(
    project: Project, database_type: str | None, params: Settings
) -> dict[str, Any]:
    """Return the settings of the `connection` in `params`, overridden by the other params.

    Keys and the `type` are in lower case.

    Raises:
        NodeError: The type is missing, or is incompatible with `database_type`.
    """
    overrides = {key.lower(): value for key, value in params.items() if value is not None}
    secrets.register_secret(overrides, "params")
    name = overrides.pop("connection", None)
    connection = project.get_connection(str(name)) if name else {}
    settings = {str(key).lower(): value for key, value in connection.items()}
    actual_type = str(settings.get("type") or database_type or "").lower()
    if database_type and _get_protocol(actual_type) != _get_protocol(database_type):
        raise NodeError(
            f"The connection '{name}' is of type {actual_type}. Use one of type {database_type}."
        )
    if not actual_type:
        raise NodeError("The database has no type. Use a `connection` that has a `type`.")
    return {**settings, **overrides, "type": actual_type}


def uses_mysql_protocol(settings: Settings) -> bool:
    """Return whether `settings` are those of MySQL or StarRocks."""
    return _get_protocol(str(settings["type"]).lower()) == "mysql"


def quote_name(settings: Settings, name: str) -> str:
    """Return `name` as a quoted identifier in the SQL dialect of `settings`."""
    if uses_mysql_protocol(settings):
        return "`" + name.replace("`", "``") + "`"
    return quote_identifier(name)


def _get_protocol(database_type: str) -> str:
    return _PROTOCOL_ALIASES.get(database_type, database_type)


@contextmanager
def open_database(
    project: Project, settings: Settings, execution: ExecutionContext | None = None
) -> Iterator[Database]:
    """Connect to the database of `settings`. Aborting `execution` cancels the running statement."""
    check_aborted = execution.raise_if_aborted if execution else lambda: None
    connector_class = load_database_class(str(settings.get("type")).lower())
    database = connector_class(settings, project.root, project.environ, check_aborted)
    with database.open_connection():
        if execution is None:
            yield database
        else:
            with execution.interrupt_with(database.cancel):
                yield database


def fetch_rows(
    execution: ExecutionContext,
    settings: Settings,
    *,
    table: str = "",
    query: str | None = None,
    bounds: Sequence[Bound] = (),
    columns: Sequence[str] = (),
) -> Table:
    """Fetch `query`, or else `table`, into scratch space. Rows outside `bounds` may be included.

    With `columns`, only those of `table` are fetched.
    """
    from seeknal_dagster.connectors.base.spool import spool_stream

    query = query and require_single_query(query, uses_mysql_protocol(settings))
    with open_database(execution.request.project, settings, execution) as database:
        stream = (
            database.read_columns(table, columns, bounds)
            if columns
            else database.read_rows(table, query, bounds)
        )
        path = execution.create_scratch_path(".arrow")
        with spool_stream(
            stream, execution.cursor, path, execution.raise_if_aborted, execution.log.log_warning
        ) as spool:
            return _write_spool(execution, spool)


def _write_spool(execution: ExecutionContext, spool: "Spool") -> Table:
    limits = execution.request.warehouse.limits
    row_group_bytes = min(spool.row_count, _DEFAULT_ROW_GROUP_SIZE) * spool.row_bytes
    if row_group_bytes * limits.threads < limits.memory_bytes // 8:
        return execution.write_table(spool.query)
    # The writer buffers whole row groups, and threads that wait to write buffer several.
    session = execution.open_private_session()
    session.execute("SET threads = 1")
    session.register(spool.view_name, spool.file)
    row_group_size = max(
        _MIN_ROW_GROUP_SIZE, limits.memory_bytes // (32 * limits.threads * spool.row_bytes)
    )
    return write_table(
        session, spool.query, execution.create_scratch_path(), row_group_size=row_group_size
    )


def write_rows(execution: ExecutionContext, settings: Settings, write: WriteRequest) -> None:
    """Validate the columns of `write`, and execute it in one transaction."""
    if write.mode == "upsert":
        write.rows.require_unique_keys(write.keys)
    if write.mode == "replace_span":
        write.rows.require_column(write.time_column, "`time_column`")
    with open_database(execution.request.project, settings, execution) as database:
        # A rerun can undo any write but an append without a planner.
        if write.mode != "append" or write.append_planner:
            record_write_intent(execution.request)
        database.write_rows(write)


def create_rows(execution: ExecutionContext, table: Table) -> Rows:
    """Return `table` in the form that connectors write."""
    return Rows(execution.cursor, table.sql, lambda: execution.create_scratch_path(".arrow"))


def get_partition_bounds(column: str | None, partition: Partition | None) -> list[Bound]:
    """Return the bounds of `partition` on `column`, or none if either is missing."""
    if not (column and partition):
        return []
    if partition.start and partition.end:
        return [Bound(column, ">=", partition.start), Bound(column, "<", partition.end)]
    return [Bound(column, "=", partition.key)]


def get_write_window(column: str, type_name: str, partition: Partition | None) -> list[Bound]:
    """Return the bounds of a partition's rows in a table written with `column` as `type_name`.

    A write treats a time without a zone as UTC, whichever side lacks the zone.
    """
    data_type = parse_type(type_name)

    def convert_value(value: datetime | Decimal | str) -> datetime | Decimal | str:
        if isinstance(value, datetime) and data_type.is_zoned_timestamp:
            return value.astimezone(UTC)
        if isinstance(value, datetime) and data_type.is_date_or_timestamp:
            return value.replace(tzinfo=UTC)
        if isinstance(value, str) and data_type.name == "BOOLEAN":
            return str(value.lower() in ("true", "t", "yes", "y", "1")).lower()
        if isinstance(value, str) and data_type.is_integer and re.fullmatch(r"[-+]?[0-9]+", value):
            return str(int(value))
        return value

    bounds = get_partition_bounds(column, partition)
    return [replace(bound, value=convert_value(bound.value)) for bound in bounds]


def require_single_query(sql: str, mysql: bool) -> str:
    """Return `sql` without its final semicolon. Raise NodeError unless it is one SELECT."""
    spans = list(split_spans(sql, mysql))
    code = "".join(
        text if span_type == "code" else " " if span_type == "comment" else "_"
        for span_type, text in spans
    )
    if not re.fullmatch(r"[\s(]*(select|with)\b[^;]*[;\s]*", code, re.IGNORECASE):
        raise NodeError("`query` must be one statement that begins with SELECT or WITH.")
    return "".join(
        text.replace(";", "") if span_type == "code" else text for span_type, text in spans
    )
