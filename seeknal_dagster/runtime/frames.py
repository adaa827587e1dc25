"""Read a node's inputs as Arrow, pandas or Polars, without changing a value."""

from __future__ import annotations

from contextlib import suppress
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import pyarrow.parquet as pq

from .arrow_types import has_nan, iterate_leaves
from .input_types import InputColumn, InputTypes

if TYPE_CHECKING:
    import pandas as pd
    import polars as pl


class FrameReader:
    """Reads inputs, and records their types so that they can be restored on the node's result.

    A `source` is a descriptor from `engine.workers.table_transfer.describe_table`.
    """

    def __init__(self) -> None:
        self.input_types = InputTypes()
        self.has_nested_nan = False

    def read_arrow(self, source: dict[str, Any]) -> Any:
        """Return `source` as an Arrow table."""
        table, origins, _ = self.read_table(source)
        for origin, data_type in zip(origins, table.schema.types):
            origin.exposed_types.append(data_type)
        return table

    def read_polars(self, source: dict[str, Any]) -> pl.DataFrame:
        """Return `source` as a Polars frame."""
        from .polars_frames import convert_to_polars

        table, origins, _ = self.read_table(source)
        frame = convert_to_polars(table)
        for origin, data_type in zip(origins, frame.head(0).to_arrow().schema.types):
            origin.exposed_types.append(data_type)
        return frame

    def read_pandas(self, source: dict[str, Any], dtype_backend: str | None = None) -> pd.DataFrame:
        """Return `source` with Seeknal's dtypes, or nullable ones for "numpy_nullable"."""
        import pandas as pd

        from .pandas_input import convert_column, restore_pandas_dtype, validate_dtype_backend

        validate_dtype_backend(dtype_backend)
        # Text is read dictionary-encoded, so that each distinct value becomes one Python string.
        text_columns = [
            name for name, data_type in source["types"].items() if data_type == "VARCHAR"
        ]
        table, origins, metadata = self.read_table(source, text_columns)
        columns = {}
        for name, origin in zip(table.column_names, origins):
            column, table = table.column(0), table.remove_column(0)  # so that its memory is freed
            self.record_nested_nan(column)
            columns[name] = convert_column(column, origin, dtype_backend)
            if field_metadata := metadata.get(name):
                columns[name] = restore_pandas_dtype(columns[name], field_metadata)
        return pd.DataFrame(columns, copy=False)

    def record_nested_nan(self, column: Any) -> None:
        """Record whether `column` has a nested NaN, which requires a slower output conversion."""
        if pa.types.is_nested(column.type) and not self.has_nested_nan:
            leaves = (leaf for chunk in column.chunks for leaf in iterate_leaves(chunk))
            self.has_nested_nan = any(map(has_nan, leaves))

    def read_table(
        self, source: dict[str, Any], dictionary_columns: list[str] | None = None
    ) -> tuple[Any, list[InputColumn], dict[str, Any]]:
        """Return the rows, a record per column, and the metadata of the fields by name."""
        names = list(source["types"])
        columns, schema = _read_columns(source, dictionary_columns or [])
        origins = []
        for name in names:
            column = columns[name]
            is_dictionary_encoded = pa.types.is_dictionary(column.type)
            stored = pa.nulls(0, schema[name].type) if is_dictionary_encoded else column
            origin = self.input_types.register_column(
                source["sql"], name, source["types"][name], stored
            )
            if origin.is_wide_integer:
                with suppress(pa.ArrowInvalid):  # beyond 64 bits it stays a decimal, or text
                    columns[name] = column.cast(pa.int64())
            origins.append(origin)
        table = pa.table([columns[name] for name in names], names=names)
        return table, origins, {name: field.metadata for name, field in schema.items()}


def _read_columns(
    source: dict[str, Any], dictionary_columns: list[str]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the columns by name, and the fields that the first parquet file declares."""
    columns = {}
    if "converted_columns" in source:
        converted = pa.ipc.open_file(pa.OSFile(source["converted_columns"])).read_all()
        columns = dict(zip(converted.column_names, converted.columns))
    fields = dict(zip(source["types"], pq.read_schema(source["files"][0])))
    names = [name for name in fields if name not in columns]
    dictionary_columns = [name for name in dictionary_columns if fields[name].name == name]
    for file in source["files"]:
        dictionary_columns = _filter_dictionary_encoded(file, dictionary_columns)
    selection = [fields[name].name for name in names] if columns else None
    parts = [
        pq.ParquetFile(file, read_dictionary=dictionary_columns).read(selection)
        for file in source["files"]
    ]
    for index, name in enumerate(names):
        # A name with a dot also selects a struct's field, so a selection is looked up by name.
        arrays = [part.column(fields[name].name if selection else index) for part in parts]
        # 128-bit integers are text in a file in which any has 39 digits.
        # Before pyarrow 19, JSON is read as binary.
        is_text = (source["types"][name] == "JSON" and arrays[0].type == pa.binary()) or any(
            array.type == pa.string() for array in arrays
        )
        data_type = pa.string() if is_text else arrays[0].type
        arrays = [array if array.type == data_type else array.cast(data_type) for array in arrays]
        columns[name] = pa.chunked_array(
            [chunk for array in arrays for chunk in array.chunks], data_type
        )
    return columns, fields


def _filter_dictionary_encoded(file: str, names: list[str]) -> list[str]:
    """Return the `names` that `file` dictionary-encodes.

    Reading the others as dictionaries gains nothing, and pyarrow rejects some encodings.
    """
    if not names:
        return names
    metadata = pq.read_metadata(file)
    indices = {column.path: index for index, column in enumerate(metadata.schema)}

    def is_dictionary_encoded(name: str, group: int) -> bool:
        encodings = " ".join(metadata.row_group(group).column(indices[name]).encodings)
        return "DICTIONARY" in encodings and "DELTA" not in encodings

    groups = range(metadata.num_row_groups)
    return [
        name
        for name in names
        if name in indices and all(is_dictionary_encoded(name, g) for g in groups)
    ]
