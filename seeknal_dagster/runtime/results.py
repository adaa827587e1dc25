"""Write a node's result, restoring the types that its inputs had."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from .arrow_types import is_text, iterate_leaf_types
from .errors import ContractError
from .frames import FrameReader
from .input_types import InputColumn

_ROW_GROUP_SIZE = 245_760  # two of DuckDB's row groups, so that it can read in parallel
_QUOTED = r"""'(?:[^']|'')*'|"(?:[^"]|"")*"|"""
# DuckDB's Arrow export changes these types, or gives what pyarrow cannot write to parquet.
_LOSSY_IN_ARROW = re.compile(
    r"\b(U?HUGEINT|INTERVAL|TIME WITH TIME ZONE|BIGNUM|BIT|UNION|VARIANT|GEOMETRY|TUPLE"
    r"|TIMESTAMP_S)\b|\[\d"
)
_LOSSY_IN_PARQUET = re.compile(_QUOTED + r"\b(U?HUGEINT|INTERVAL|TIME WITH TIME ZONE)\b")


@dataclass
class _ResultColumn:
    name: str
    array: Any
    declared_type: str | None = None
    """The DuckDB type that the values have, if `array` does not show it."""
    input_type: str | None = None
    """The DuckDB type of the input column, which applies if every value converts exactly."""
    metadata: dict[bytes, str] | None = None

    def restore_type(self, origin: InputColumn | None, is_inferred: bool = False) -> None:
        if origin and (restored := origin.restore_type(self.array, is_inferred)) is not None:
            self.array, self.input_type = restored, origin.duckdb_type
            if not is_text(restored.type):
                self.declared_type = None


def detect_library(value: object) -> str:
    """Return 'pandas', 'polars', 'duckdb' or 'pyarrow' if `value` is one's table, or else ''."""
    for library, classes in (
        ("pandas", ["DataFrame", "Series"]),
        ("polars", ["DataFrame", "LazyFrame", "Series"]),
        ("duckdb", ["DuckDBPyRelation"]),
        ("pyarrow", ["Table", "RecordBatch", "RecordBatchReader"]),
    ):
        module = sys.modules.get(library)
        if module and isinstance(value, tuple(getattr(module, name) for name in classes)):
            return library
    return ""


def write_result(value: Any, path: str, reader: FrameReader) -> dict[str, Any]:
    """Write `value`, a table that `detect_library` recognizes, to `path`.

    Returns:
        The descriptor for `engine.workers.table_transfer.import_result_table`.

    Raises:
        ContractError: A column name is duplicated, or a column has no storable type.
    """
    library = detect_library(value)
    if library == "duckdb":
        return _write_relation(value, path, reader)
    if isinstance(value, pa.RecordBatchReader):
        origins = reader.input_types.match_columns(value.schema.names)
        input_types = {
            field.name: origin.duckdb_type
            for field in value.schema
            if (origin := origins.get(field.name)) and field.type in origin.exposed_types
        }
        return {**_write_batches(value.schema, value, path), "input_types": input_types}
    columns = (
        _convert_pandas(value, reader) if library == "pandas" else _convert_table(value, reader)
    )
    schema = pa.schema(pa.field(c.name, c.array.type, metadata=c.metadata) for c in columns)
    table = pa.table([column.array for column in columns], schema=schema)
    return {
        **_write_batches(schema, [table], path),
        "types": {c.name: c.declared_type for c in columns if c.declared_type},
        "input_types": {c.name: c.input_type for c in columns if c.input_type},
    }


def preload_conversions() -> None:
    """Trigger the lazy imports of the pandas conversions, without starting a thread."""
    if pandas := sys.modules.get("pandas"):
        pa.array(pandas.Series([1]), from_pandas=True)
        import pyarrow.pandas_compat  # noqa: F401

        from . import pandas_output  # noqa: F401


def _convert_pandas(result: Any, reader: FrameReader) -> list[_ResultColumn]:
    from . import pandas_output

    named_series = pandas_output.list_columns(result)
    origins = reader.input_types.match_columns([name for name, _ in named_series])
    columns = []
    for name, series in named_series:
        origin = origins.get(name)
        array = pandas_output.convert_series(name, series, origin, reader.has_nested_nan)
        column = _ResultColumn(name, array, pandas_output.infer_integer_type(series, array))
        column.metadata = pandas_output.describe_dtype(series.dtype)
        if origin:
            column.restore_type(origin, pandas_output.is_type_inferred(series, array, origin))
        columns.append(column)
    return columns


def _convert_table(result: Any, reader: FrameReader) -> list[_ResultColumn]:
    declared_types: dict[str, str] = {}
    if detect_library(result) == "polars":
        from .polars_frames import convert_from_polars

        result, declared_types = convert_from_polars(result)
    names = result.schema.names
    origins = reader.input_types.match_columns(names)
    columns = []
    for name, array in zip(names, result.columns):
        columns.append(_ResultColumn(name, array, declared_types.get(name)))
        columns[-1].restore_type(origins.get(name))
    return columns


def _write_relation(relation: Any, path: str, reader: FrameReader) -> dict[str, Any]:
    _require_distinct_names(relation.columns)
    types = {name: str(data_type) for name, data_type in zip(relation.columns, relation.types)}
    # Its SQL may have read a pandas frame, in which integers with NULLs are floats.
    input_types = {
        name: origin.duckdb_type
        for name, origin in reader.input_types.match_columns(relation.columns).items()
        if origin.is_integer and types[name] == "DOUBLE" and pa.float64() in origin.exposed_types
    }
    if any(map(_LOSSY_IN_ARROW.search, types.values())):
        _write_with_duckdb(relation, types, path)
        descriptor = {"format": "parquet", "path": path}
    else:
        batches = (getattr(relation, "to_arrow_reader", None) or relation.fetch_arrow_reader)(
            _ROW_GROUP_SIZE
        )
        descriptor = _write_batches(batches.schema, batches, path)
    return {**descriptor, "types": types, "input_types": input_types}


def _write_with_duckdb(relation: Any, types: dict[str, str], path: str) -> None:
    """Use the store's encoding of the types that parquet would round."""
    import duckdb

    def write_parquet(wide_integer_type: str) -> None:
        def replace_type(match: re.Match[str]) -> str:
            if not match[1]:
                return match[0]
            return wide_integer_type if "HUGEINT" in match[1] else "VARCHAR"

        casts = []
        for name, data_type in types.items():
            quoted = '"' + name.replace('"', '""') + '"'
            stored_type = _LOSSY_IN_PARQUET.sub(replace_type, data_type)
            is_same = stored_type == data_type
            casts.append(quoted if is_same else f"CAST({quoted} AS {stored_type}) AS {quoted}")
        relation.project(", ".join(casts)).write_parquet(path)

    if any("HUGEINT" in data_type for data_type in types.values()):
        with suppress(duckdb.ConversionException):  # 128-bit integers reach 39 digits
            return write_parquet("DECIMAL(38,0)")
    return write_parquet("VARCHAR")


def _write_batches(schema: Any, batches: Iterable[Any], path: str) -> dict[str, Any]:
    if not schema.names:
        return {"format": "no_columns", "path": path}
    _require_distinct_names(schema.names)
    schema = pa.schema(field.with_type(_get_stored_type(field)) for field in schema)
    tables = (pa.Table.from_arrays(batch.columns, schema.names).cast(schema) for batch in batches)
    # Parquet has no duration type that DuckDB reads as an interval.
    is_parquet = not any(
        pa.types.is_duration(leaf_type) or pa.types.is_interval(leaf_type)
        for field in schema
        for leaf_type in iterate_leaf_types(field.type)
    )
    if is_parquet:
        text_columns = [f.name for f in schema if is_text(f.type) or pa.types.is_dictionary(f.type)]
        with pq.ParquetWriter(path, schema, version="2.6", use_dictionary=text_columns) as writer:
            for table in tables:
                writer.write_table(table, _ROW_GROUP_SIZE)
    else:
        with pa.ipc.new_file(path, schema) as writer:
            for table in tables:
                writer.write_table(table)
    return {"format": "parquet" if is_parquet else "arrow", "path": path, "types": {}}


def _get_stored_type(field: Any) -> Any:
    if any(pa.types.is_decimal(t) and t.precision > 38 for t in iterate_leaf_types(field.type)):
        raise ContractError(
            f"The column '{field.name}' has decimals of more than 38 digits. Round them, "
            "or convert them to text."
        )
    if pa.types.is_float16(field.type):
        return pa.float32()
    return pa.large_string() if str(field.type) == "string_view" else field.type


def _require_distinct_names(names: list[str]) -> None:
    seen_names = set()
    for name in names:
        if name.lower() in seen_names:
            raise ContractError(
                f"The result has two columns named '{name}' (ignoring case). Rename one."
            )
        seen_names.add(name.lower())
