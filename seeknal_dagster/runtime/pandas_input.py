"""Convert Arrow columns to pandas, with Seeknal's dtypes or with nullable ones."""

from __future__ import annotations

import json
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from .arrow_types import (
    INTERVAL,
    combine_chunks,
    fits_in_float,
    has_nan,
    is_extension,
    is_text,
    iterate_leaves,
)
from .errors import ContractError
from .input_types import InputColumn, convert_to_durations
from .python_values import convert_floats_to_numpy, convert_to_objects
from .temporal_values import fits_in_python, is_point_in_time

PERIOD_KEY, CATEGORIES_KEY = b"pandas.period", b"pandas.categories"  # keys of a field's metadata


def validate_dtype_backend(dtype_backend: object) -> None:
    """Raise ContractError unless `dtype_backend` is None or "numpy_nullable"."""
    if dtype_backend not in (None, "numpy_nullable"):
        raise ContractError(
            f"dtype_backend={dtype_backend!r} is not supported. Pass 'numpy_nullable', or omit it."
        )


def convert_column(
    column: Any, origin: InputColumn, dtype_backend: str | None = None
) -> pd.Series[Any]:
    """Convert `column`, whose memory the result may take over, and record its type in `origin`."""
    series = _convert_values(column, origin, is_nullable=dtype_backend is not None)
    if series.dtype != object:
        origin.exposed_types.append(pa.array(series.iloc[:0]).type)
    return series


def restore_pandas_dtype(series: pd.Series[Any], metadata: dict[bytes, bytes]) -> pd.Series[Any]:
    """Restore the categorical or period dtype that the field's `metadata` describes.

    `metadata` is that of the first file, so rows that were appended later may not match it.
    """
    if CATEGORIES_KEY in metadata:
        labels, ordered = json.loads(metadata[CATEGORIES_KEY])
        series = series.astype("category")
        labels = list(dict.fromkeys([*labels, *series.cat.categories]))
        return series.cat.set_categories(labels, ordered=ordered)
    if PERIOD_KEY in metadata:
        with suppress(ValueError):
            texts = series.astype("category").cat
            periods = texts.categories.astype(metadata[PERIOD_KEY].decode())
            if periods.astype(str).tolist() == texts.categories.tolist():
                return type(series)(periods.array.take(texts.codes.to_numpy(), allow_fill=True))
    return series


def _convert_values(column: Any, origin: InputColumn, is_nullable: bool) -> pd.Series[Any]:
    data_type, types = column.type, pa.types
    if origin.is_wide_integer and not types.is_integer(data_type):
        return pd.Series([v if v is None else int(v) for v in column.to_pylist()], dtype=object)
    if is_text(getattr(origin.arrow_type, "storage_type", origin.arrow_type)):
        texts = _convert_texts(column)
        return texts.astype("string") if is_nullable else texts
    if types.is_integer(data_type) or types.is_floating(data_type) or types.is_boolean(data_type):
        return _convert_to_masked(column) if is_nullable else _convert_numbers(column)
    if data_type == INTERVAL and (durations := convert_to_durations(column)) is not None:
        column = pa.chunked_array([durations])
    elif types.is_nested(data_type):
        array = combine_chunks(column)
        leaves = list(iterate_leaves(array))
        # NumPy would convert integers with NULLs to floats.
        as_lists = any(leaf.null_count and types.is_integer(leaf.type) for leaf in leaves)
        if as_lists or any(map(_is_lossy_when_nested, leaves)):
            return pd.Series(convert_to_objects(array, as_lists), dtype=object)
    elif (types.is_date(data_type) or types.is_time(data_type)) and not fits_in_python(column):
        return pd.Series(convert_to_objects(combine_chunks(column)), dtype=object)
    try:
        series: pd.Series[Any] = column.to_pandas(integer_object_nulls=True)
    except pa.ArrowInvalid:  # pandas 1 has only nanoseconds, which end in the year 2262
        return pd.Series(convert_to_objects(combine_chunks(column)), dtype=object)
    # Views of Arrow's memory are read-only, and nodes edit their frames.
    is_view = isinstance(series.dtype, np.dtype) and column.num_chunks == 1
    return series.copy() if is_view or not isinstance(series.dtype, np.dtype) else series


def _is_lossy_when_nested(leaf: Any) -> bool:
    data_type = leaf.type
    return (
        is_point_in_time(data_type)
        or is_extension(data_type)
        or data_type == INTERVAL
        or has_nan(leaf)
    )


def _convert_texts(column: Any) -> pd.Series[Any]:
    """Each distinct value of a chunk becomes one Python string."""
    texts = np.empty(len(column), dtype=object)
    start = 0
    for chunk in column.chunks:
        chunk = chunk.storage if is_extension(chunk.type) else chunk
        encoded = chunk if pa.types.is_dictionary(chunk.type) else chunk.dictionary_encode()
        values = np.append(encoded.dictionary.to_numpy(zero_copy_only=False), np.array([None]))
        codes = (
            encoded.indices.fill_null(len(values) - 1) if encoded.null_count else encoded.indices
        )
        values.take(codes.to_numpy(), out=texts[start : start + len(chunk)], mode="clip")
        start += len(chunk)
    return pd.Series(texts, dtype=object, copy=False)


def _convert_numbers(column: Any) -> pd.Series[Any]:
    if pa.types.is_integer(column.type) and column.null_count and not fits_in_float(column):
        return pd.Series(column.to_pandas(integer_object_nulls=True), dtype=object, copy=True)
    values = _get_writable_values(column)
    if pa.types.is_floating(column.type) and len(values):
        if column.null_count:
            is_nan_stored = np.count_nonzero(np.isnan(values)) > column.null_count
        else:
            is_nan_stored = np.isnan(values.min())
        if is_nan_stored:
            values = convert_floats_to_numpy(column)
    return pd.Series(values, dtype=values.dtype, copy=False)


def _get_writable_values(column: Any) -> Any:
    """Numbers without NULLs stay in Arrow's memory, which nothing else may be using."""
    is_contiguous = column.num_chunks == 1 and len(column) and not column.null_count
    if is_contiguous and not pa.types.is_boolean(column.type):
        chunk = column.chunk(0)
        dtype = chunk.type.to_pandas_dtype()
        values = np.frombuffer(chunk.buffers()[1], dtype, chunk.offset + len(chunk))[chunk.offset :]
    else:
        values = column.to_numpy()
    return values if values.flags.writeable else values.copy()


def _convert_to_masked(column: Any) -> pd.Series[Any]:
    masked_array: Any = pd.arrays.IntegerArray
    if pa.types.is_boolean(column.type):
        masked_array = pd.arrays.BooleanArray
    elif pa.types.is_floating(column.type):
        masked_array = pd.arrays.FloatingArray
    filled = column.fill_null(False if pa.types.is_boolean(column.type) else 0)
    mask = np.array(column.is_null().to_numpy())
    return pd.Series(masked_array(np.array(filled.to_numpy()), mask), copy=False)
