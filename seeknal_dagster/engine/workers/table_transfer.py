"""Pass tables to and from Python code. `runtime.frames` and `runtime.results` are the peers."""

import base64
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from seeknal_dagster.sql.data_types import DataType, parse_type
from seeknal_dagster.sql.text import quote_identifier
from seeknal_dagster.storage.tables import (
    Column,
    Table,
    describe_parquet_file,
    format_parquet_scan,
    read_arrow_schema,
    write_table,
)
from seeknal_dagster.storage.warehouse import Warehouse

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

_TYPES_WITHOUT_INVERSE_CAST = ("UNION", "TUPLE", "VARIANT")
# DuckDB's Arrow export changes these types.
_ARROW_SAFE_TYPES = {
    "TIME WITH TIME ZONE": "VARCHAR",
    "BIGNUM": "VARCHAR",
    "BIT": "VARCHAR",
    "TIMESTAMP_S": "TIMESTAMP",
}


def describe_table(warehouse: Warehouse, table: Table) -> dict[str, Any]:
    """Return the descriptor from which `runtime.frames.FrameReader` reads `table`.

    Columns that pyarrow cannot read from Parquet are copied to an Arrow file in scratch space.
    """
    files = list(map(str, table.files))
    descriptor = {"files": files, "types": dict(table.columns), "sql": table.sql}
    if columns := [column for column in table.columns if _needs_conversion(column.data_type)]:
        import pyarrow as pa

        descriptor["converted_columns"] = path = str(warehouse.scratch.create_path(".arrow"))
        with warehouse.open_cursor() as cursor:
            select_list = ", ".join(map(_select_for_arrow, columns))
            query = f"SELECT {select_list} FROM {format_parquet_scan(table.files)}"
            reader = cursor.sql(query).to_arrow_reader()
            with pa.ipc.new_file(path, reader.schema) as writer:
                for batch in reader:
                    writer.write_batch(batch)
    return descriptor


def _needs_conversion(data_type: DataType) -> bool:
    """Return whether pyarrow cannot read a column of `data_type` from the stored Parquet file.

    There, intervals are text and variants are shredded. pyarrow rejects a NULL fixed-length list,
    and its old versions read nested JSON as binary.
    """
    return (
        _contains_any(data_type, "INTERVAL", "VARIANT")
        or data_type.contains_type(lambda nested: nested.is_list and bool(nested.arguments))
        or (data_type.is_nested and _contains_any(data_type, "JSON"))
    )


def _contains_any(data_type: DataType, *type_names: str) -> bool:
    return data_type.contains_type(lambda nested: nested.name in type_names)


def _select_for_arrow(column: Column) -> str:
    data_type = column.data_type
    expression = name = quote_identifier(column.name)
    if _contains_any(data_type, "INTERVAL") and not _contains_any(data_type, "UNION"):
        safe_type = data_type.map_leaves(lambda leaf: _ARROW_SAFE_TYPES.get(leaf.name, leaf))
        expression = f"CAST({name} AS {safe_type.remove_list_lengths()})"
    if column.type == "VARIANT":
        encoded = f"variant_to_parquet_variant({name})::STRUCT(metadata BLOB, value BLOB)"
        expression = (
            f"CASE WHEN {name} IS NOT NULL THEN ({encoded}).metadata || ({encoded}).value END"
        )
    return f"{expression} AS {name}"


def import_result_table(warehouse: Warehouse, descriptor: Mapping[str, Any]) -> Table | None:
    """Return the table that `runtime.results.write_result` wrote, or None if it has no columns."""
    if descriptor["format"] == "no_columns":
        return None
    with warehouse.open_cursor() as cursor:
        if descriptor["format"] == "arrow":
            import pyarrow as pa

            arrow_table = pa.ipc.open_file(pa.memory_map(descriptor["path"])).read_all()
            cursor.register("result", arrow_table)
            schema = _serialize_schema(arrow_table.schema)
            path = warehouse.scratch.create_path()
            table = write_table(cursor, "FROM result", path, arrow_schema=schema)
        else:
            table = describe_parquet_file(cursor, Path(descriptor["path"]))
        return _apply_types(warehouse, cursor, table, descriptor)


def _apply_types(
    warehouse: Warehouse, cursor: "DuckDBPyConnection", table: Table, descriptor: Mapping[str, Any]
) -> Table:
    """Give each column its input's type where that is exact, and else its declared type."""
    columns, casts = [], {}
    for file_column in table.columns:
        name = file_column.name
        column = Column(name, descriptor["types"].get(name, file_column.type))
        expression = f"CAST({quote_identifier(column.name)} AS {column.type})"
        input_type = descriptor["input_types"].get(column.name, column.type)
        if input_type != column.type and (
            cast := _find_cast(cursor, table, file_column, input_type)
        ):
            column, expression = Column(column.name, input_type), cast
        columns.append(column)
        # `Table.sql` casts some types on reading. The file must store the others natively.
        is_cast_on_reading = column.needs_cast and file_column.type != "DOUBLE"
        if column != file_column and not is_cast_on_reading:
            casts[column.name] = expression
    if not casts:
        return Table(table.files, tuple(columns), table.row_count)
    expressions = []
    for name, type_name in columns:
        expression = casts.get(name, f"CAST({quote_identifier(name)} AS {type_name})")
        expressions.append(f"{expression} AS {quote_identifier(name)}")
    query = f"SELECT {', '.join(expressions)} FROM ({table.sql})"
    schema = _read_pandas_schema(cursor, table.files[0])
    return write_table(cursor, query, warehouse.scratch.create_path(), arrow_schema=schema)


def _find_cast(
    cursor: "DuckDBPyConnection", table: Table, column: Column, target_type: str
) -> str | None:
    """Return SQL that gives `column` as `target_type`, or None if any value would change."""
    import duckdb

    source = name = quote_identifier(column.name)
    if target_type == "VARIANT":
        source = f"variant_bytes_to_variant({name})"
    cast = f"CAST({source} AS {target_type})"
    if (column.type, target_type) == ("DECIMAL(38,0)", "HUGEINT"):
        return cast
    if _contains_any(parse_type(target_type), *_TYPES_WITHOUT_INVERSE_CAST):
        is_changed = f"({cast}::VARCHAR IS NULL) <> ({name} IS NULL)"
    else:
        is_changed = f"CAST({cast} AS {column.type}) IS DISTINCT FROM {name}"
    try:
        changed_rows = cursor.execute(f"SELECT 1 FROM ({table.sql}) WHERE {is_changed} LIMIT 1")
        return None if changed_rows.fetchall() else cast
    except (duckdb.DataError, duckdb.ProgrammingError):
        return None


def _read_pandas_schema(cursor: "DuckDBPyConnection", path: Path) -> str | None:
    """Return the file's Arrow schema, which keeps named zones, periods and categories."""
    if (encoded := read_arrow_schema(cursor, path)) is None:
        return None
    import pyarrow as pa

    return _serialize_schema(pa.ipc.read_schema(pa.py_buffer(base64.b64decode(encoded))))


def _serialize_schema(schema: Any) -> str:
    import pyarrow as pa

    # pyarrow cannot read DuckDB's encodings of text as a dictionary.
    fields = (
        field.with_type(field.type.value_type) if pa.types.is_dictionary(field.type) else field
        for field in schema
    )
    return base64.b64encode(pa.schema(fields).serialize()).decode()
