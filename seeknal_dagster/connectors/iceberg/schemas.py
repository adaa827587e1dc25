"""Create an Iceberg table for some rows, or evolve its schema so that it can hold them."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from seeknal_dagster.common.errors import NodeError
from seeknal_dagster.connectors.base.database import WriteRequest, create_missing_table_error
from seeknal_dagster.connectors.base.identifiers import resolve_name
from seeknal_dagster.connectors.base.provisional_columns import (
    PROVISIONAL_TYPE_COMMENT,
    find_untyped_columns,
)
from seeknal_dagster.connectors.base.rows import Rows
from seeknal_dagster.connectors.iceberg.catalogs import retry_on_conflict
from seeknal_dagster.connectors.iceberg.connection import IcebergConnection
from seeknal_dagster.connectors.iceberg.pyiceberg_modules import (
    arrow_io,
    expressions,
    iceberg_types,
)
from seeknal_dagster.sql.data_types import DataType, parse_type
from seeknal_dagster.sql.text import quote_identifier

# The closest supported type for each DuckDB type that Iceberg lacks.
_SUBSTITUTE_TYPES = {
    **dict.fromkeys(("TINYINT", "UTINYINT", "SMALLINT", "USMALLINT"), "INTEGER"),
    "UINTEGER": "BIGINT",
    "UBIGINT": "DECIMAL(20,0)",
    **dict.fromkeys(("HUGEINT", "UHUGEINT"), "DECIMAL(38,0)"),
    **dict.fromkeys(("TIMESTAMP_S", "TIMESTAMP_MS", "TIMESTAMP_NS"), "TIMESTAMP"),
    **dict.fromkeys(("INTERVAL", "TIME WITH TIME ZONE", "BIGNUM", "BIT"), "VARCHAR"),
    **dict.fromkeys(("JSON", "UUID", "ENUM", '"NULL"'), "VARCHAR"),
}


def begin_table_creation(database: IcebergConnection, request: WriteRequest) -> Any:
    """Return the transaction that creates the table."""
    if not request.create_table:
        raise create_missing_table_error(request.table)
    catalog, name = database.resolve_table(request.table)
    rows = request.rows
    columns = [rows.require_column(column, "`partition_by`") for column in request.partition_by]
    retry_on_conflict(lambda: catalog.create_namespace_if_not_exists(name[:-1]))
    transaction = catalog.create_table_transaction(name, _build_schema(rows, list(rows.types)))
    # A partition field would fix the type of its column, so it waits for the first values.
    untyped = find_untyped_columns(rows) if columns else set()
    _add_partition_fields(transaction, [column for column in columns if column not in untyped])
    return transaction


def resolve_provisional_types(table: Any, request: WriteRequest) -> None:
    """Give each column that never had a value the type of its first values, in one commit."""
    fields = table.schema().fields
    provisional = [field.name for field in fields if field.doc == PROVISIONAL_TYPE_COMMENT]
    if not (provisional and request.create_table):
        return
    rows = request.rows.match_column_case([field.name for field in fields])
    populated = rows.types.keys() - rows.find_empty_columns()
    if not (names := [name for name in provisional if name in populated]):
        return
    partition_sources = {
        field.source_id for spec in table.specs().values() for field in spec.fields
    }
    replaced = [
        field.name
        for field in fields
        if field.name in names
        and field.field_id not in partition_sources
        and not _has_values(table, field.name)
    ]
    with table.transaction() as transaction:
        with transaction.update_schema() as update:
            for name in names:
                if name in replaced:
                    update.delete_column((name,))
                else:
                    update.update_column((name,), doc="")
        if replaced:
            with transaction.update_schema() as update:
                update.union_by_name(_build_schema(rows, replaced))
            with transaction.update_schema() as update:
                for field in reversed(fields):
                    update.move_first((field.name,))
        requested = [resolve_name(replaced, name) for name in request.partition_by]
        _add_partition_fields(transaction, list(filter(None, requested)))


def evolve_schema(table: Any, transaction: Any, request: WriteRequest) -> None:
    """Add the columns that the table lacks, and widen those that a value overflows."""
    fields = {field.name: field for field in table.schema().fields}
    rows = request.rows.match_column_case(list(fields))
    if not request.create_table:
        rows.require_known_columns(list(fields), request.table)
        return
    if new_names := [name for name in rows.types if name not in fields]:
        missing = [name for name in request.match_columns if resolve_name(new_names, name)]
        if missing and table.scan().plan_files():
            raise NodeError(
                f"The table has no column '{missing[0]}' to match rows on. Add it first."
            )
        with transaction.update_schema() as update:
            update.union_by_name(_build_schema(rows, new_names))
    for name in rows.types.keys() & fields.keys():
        data_type = fields[name].field_type
        if isinstance(data_type, iceberg_types.IntegerType):
            current, wider = "INTEGER", iceberg_types.LongType()
        elif isinstance(data_type, iceberg_types.DecimalType) and data_type.precision < 38:
            current, wider = (
                f"DECIMAL({data_type.precision},{data_type.scale})",
                iceberg_types.DecimalType(38, data_type.scale),
            )
        else:
            continue
        # If the wider type cannot hold the value either, the whole transaction is rejected later.
        if rows.find_inexact_value(name, current) is not None:
            with transaction.update_schema() as update:
                update.update_column((name,), field_type=wider)


def _has_values(table: Any, name: str) -> bool:
    row_filter = expressions.AlwaysTrue() if "." in name else expressions.NotNull(name)
    batches = table.scan(row_filter=row_filter).to_arrow_batch_reader()
    return any(batch[name].null_count < len(batch) for batch in batches)


def _add_partition_fields(transaction: Any, names: Sequence[str]) -> None:
    if names:
        with transaction.update_spec() as spec:
            for name in names:
                spec.add_identity(name)


def _build_schema(rows: Rows, names: Sequence[str]) -> pa.Schema:
    casts = (f"NULL::{_find_nearest_type(rows.types[n])} AS {quote_identifier(n)}" for n in names)
    schema = rows.with_query(f"SELECT {', '.join(casts)}").open_arrow_reader().read_all().schema
    untyped = find_untyped_columns(rows)
    comment = {arrow_io.PYARROW_FIELD_DOC_KEY: PROVISIONAL_TYPE_COMMENT}
    return pa.schema(f.with_metadata(comment) if f.name in untyped else f for f in schema)


def _find_nearest_type(data_type: str) -> DataType:
    parsed = parse_type(data_type).remove_list_lengths()
    return parsed.map_leaves(lambda leaf: _SUBSTITUTE_TYPES.get(leaf.name, leaf))
