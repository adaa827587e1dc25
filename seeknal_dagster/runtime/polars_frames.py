"""Convert between Arrow and Polars, which lacks some of DuckDB's types."""

from __future__ import annotations

from typing import Any

import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from .arrow_types import INTERVAL, is_extension, is_uuid, iterate_leaf_types, map_leaves
from .errors import ContractError
from .input_types import INTERVAL_FIELDS, convert_to_durations

_NANOSECONDS_PER_DAY = 86_400 * 10**9
_INTERVAL_STRUCT = pa.struct(zip(INTERVAL_FIELDS, (pa.int32(), pa.int32(), pa.int64())))


def convert_to_polars(table: Any) -> pl.DataFrame:
    """Convert an Arrow table, replacing the types that Polars lacks with lossless ones."""
    columns = [
        map_leaves(column, _convert_leaf)
        if any(map(_needs_conversion, iterate_leaf_types(column.type)))
        else column
        for column in table.columns
    ]
    return pl.DataFrame(pa.table(columns, names=table.column_names))


def convert_from_polars(result: Any) -> tuple[Any, dict[str, str]]:
    """Return the Arrow table, and DuckDB's type for each column of 128-bit integers."""
    frame = result.collect() if isinstance(result, pl.LazyFrame) else result
    frame = frame.to_frame(frame.name or "value") if isinstance(frame, pl.Series) else frame
    duckdb_types = {}
    for name, dtype in frame.schema.items():
        if str(dtype) in ("Int128", "UInt128"):
            column: Any = frame[name]
            duckdb_types[name] = "UHUGEINT" if (column.max() or 0) >= 2**127 else "HUGEINT"
            fits = max(column.max() or 0, -(column.min() or 0)) < 10**38
            frame = frame.with_columns(column.cast(pl.Decimal(38, 0) if fits else pl.Utf8))
        elif dtype == pl.Object:
            raise ContractError(f"The column '{name}' holds Python objects. Give it a type.")
    return frame.to_arrow(), duckdb_types


def _needs_conversion(data_type: Any) -> bool:
    return is_extension(data_type) or data_type == INTERVAL or pa.types.is_time64(data_type)


def _convert_leaf(array: Any) -> Any:
    if pa.types.is_time64(array.type):
        durations = array.cast(pa.int64()).cast(pa.duration(array.type.unit))
        longest = pc.max(durations.cast(pa.duration("ns")).cast(pa.int64())).as_py() or 0
        return durations if longest >= _NANOSECONDS_PER_DAY else array  # 24:00:00 would be NULL
    if is_uuid(array.type):
        return pa.array([value and str(value) for value in array.to_pylist()], pa.string())
    if array.type == INTERVAL:
        if (durations := convert_to_durations(array)) is not None:
            return durations
        return pa.array([value and tuple(value) for value in array.to_pylist()], _INTERVAL_STRUCT)
    return array.storage if is_extension(array.type) else array
