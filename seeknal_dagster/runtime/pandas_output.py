"""Convert a node's pandas result to Arrow columns."""

from __future__ import annotations

import json
from contextlib import suppress
from datetime import date, datetime, time
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from .arrow_types import CONVERSION_ERRORS, INTERVAL, is_extension, is_text, iterate_leaf_types
from .errors import ContractError
from .input_types import InputColumn
from .pandas_input import CATEGORIES_KEY, PERIOD_KEY
from .python_values import convert_floats_from_numpy, convert_from_objects
from .temporal_values import is_point_in_time

_MAX_UNORDERED_CATEGORIES = 1000
_SAMPLE_SIZE = 50_000


def list_columns(result: Any) -> list[tuple[str, pd.Series[Any]]]:
    """Return a frame's or a series' columns by name, after the index levels that hold data."""
    if isinstance(result, pd.Series):
        result = result.to_frame("value") if result.name is None else result.to_frame()
    columns = [(_format_label(label), series) for label, series in result.items()]
    by_name = {name.lower(): series for name, series in columns}
    levels = []
    for level, label in enumerate(result.index.names):
        values = result.index.get_level_values(level)
        is_last = level == result.index.nlevels - 1
        if label is None and is_last and _holds_row_numbers(values):
            continue
        default_name = "index" if result.index.nlevels == 1 else f"level_{level}"
        name = default_name if label is None else _format_label(label)
        if values.dropna().inferred_type in ("mixed", "mixed-integer"):  # as with a row "Total"
            values = values.map(_format_label, na_action="ignore")
        series = pd.Series(values, dtype=values.dtype)
        if name.lower() in by_name and series.equals(by_name[name.lower()].reset_index(drop=True)):
            continue
        while name.lower() in by_name:
            name += "_index"
        by_name[name.lower()] = series
        levels.append((name, series))
    return [*levels, *columns]


def describe_dtype(dtype: Any) -> dict[bytes, str] | None:
    """Return the field metadata from which the next reader restores `dtype`."""
    if dtype.name.startswith("period"):
        return {PERIOD_KEY: dtype.name}
    if dtype.name == "category" and (
        dtype.ordered or len(dtype.categories) <= _MAX_UNORDERED_CATEGORIES
    ):
        labels = _format_ranges(dtype.categories).tolist()
        if all(isinstance(label, (str, int, float)) for label in labels):
            return {CATEGORIES_KEY: json.dumps([labels, bool(dtype.ordered)])}
    return None


def convert_series(name: str, series: Any, origin: InputColumn | None, has_nan: bool) -> Any:
    """Convert the column `name` to an Arrow array. Raises ContractError if its types are mixed.

    Args:
        origin: The input column that it most likely came from.
        has_nan: Whether a nested input column held a NaN.
    """
    if series.dtype.name == "geometry":
        series = series.to_wkb()
    elif series.dtype.name == "category":
        series = series.cat.rename_categories(_format_ranges(series.cat.categories))
    else:
        series = _format_ranges(series)
    try:
        if series.dtype == object:
            hint = origin.arrow_type if origin else pa.null()
            return _convert_objects(series.to_numpy(), hint, has_nan)
        if series.dtype in (np.float32, np.float64):
            return convert_floats_from_numpy(series.to_numpy())
        return pa.array(series, from_pandas=True)
    except CONVERSION_ERRORS:
        classes = sorted({type(value).__name__ for value in series.dropna().head(100_000)})
        raise ContractError(
            f"The column '{name}' holds values that fit no single type ({', '.join(classes)}). "
            f"Convert it first, as with frame['{name}'].astype(str)."
        ) from None


def is_type_inferred(series: pd.Series[Any], array: Any, origin: InputColumn) -> bool:
    """Return whether pandas chose the type: objects have none, and NULLs make integers floats."""
    is_float = series.dtype == np.float64
    return bool(series.dtype == object or (is_float and origin.is_integer and array.null_count))


def infer_integer_type(series: pd.Series[Any], array: Any) -> str | None:
    """Return DuckDB's type for Python integers beyond 64 bits, which are decimals or text."""
    if series.dtype != object or not (is_text(array.type) or pa.types.is_decimal(array.type)):
        return None
    first = next((value for value in series.to_numpy() if not pd.isna(value)), None)
    if not isinstance(first, (int, np.integer)):
        return None
    values = series.dropna()
    if pd.api.types.infer_dtype(values) != "integer":
        return None
    if values.min() >= -(2**127) and values.max() < 2**127:
        return "HUGEINT"
    return "UHUGEINT" if values.min() >= 0 and values.max() < 2**128 else "BIGNUM"


def _convert_objects(values: Any, hint: Any, has_nan: bool) -> Any:
    """pyarrow is faster, but takes a temporal type from the first value and truncates the rest."""
    first = next((v for v in values if v is not None and v is not pd.NaT), None)
    if isinstance(first, (date, time)):
        return _convert_temporal_objects(values, hint)
    if not _has_map(hint):
        with suppress(*CONVERSION_ERRORS):
            array = pa.array(values, from_pandas=True)
            leaf_types = [*iterate_leaf_types(array.type), *iterate_leaf_types(hint)]
            is_lossy = any(
                is_point_in_time(leaf_type)
                or (is_extension(leaf_type) and pa.types.is_nested(hint))
                or leaf_type == INTERVAL
                or (has_nan and pa.types.is_floating(leaf_type))
                for leaf_type in leaf_types
            )
            if is_text(array.type) or not is_lossy:
                return array
    return convert_from_objects(values, hint)


def _convert_temporal_objects(values: Any, hint: Any) -> Any:
    """Convert each object once. By identity, since an infinite date equals `date.max`."""
    addresses, codes = np.frombuffer(values.tobytes(), np.intp), None
    if len(pd.unique(addresses[:_SAMPLE_SIZE])) < _SAMPLE_SIZE // 2:
        codes, distinct_addresses = pd.factorize(addresses)
        indices = np.empty(len(distinct_addresses), np.intp)
        indices[codes] = np.arange(len(codes))
        values = values[indices]
    classes = set(map(type, values)) - {type(None), type(pd.NaT)}
    is_naive_time = classes == {time} and not any(getattr(v, "tzinfo", None) for v in values)
    if classes in ({date}, {datetime}) or is_naive_time:
        array = pa.array(values, from_pandas=True)
    else:
        array = convert_from_objects(values, hint)
    return array if codes is None else array.take(codes)


def _has_map(data_type: Any) -> bool:
    children = (data_type.field(index).type for index in range(data_type.num_fields))
    return bool(pa.types.is_map(data_type)) or any(map(_has_map, children))


def _holds_row_numbers(index: pd.Index[Any]) -> bool:
    return index.inferred_type in ("integer", "empty")


def _format_label(label: object) -> str:
    if isinstance(label, tuple):
        return "_".join(text for text in map(str, label) if text)
    return str(label)


def _format_ranges(values: Any) -> Any:
    """Convert periods and intervals, which have no SQL type, to their string form."""
    is_range = values.dtype.name.startswith(("period", "interval"))
    return values.astype(str).where(values.notna()) if is_range else values
