"""Convert between Arrow arrays and the Python objects in pandas columns, without loss.

pandas uses NaN for NULL. A stored NaN gets a payload bit, which pandas ignores but preserves, so
that it is stored as NaN again.
"""

from __future__ import annotations

import uuid
from collections.abc import Sequence
from contextlib import suppress
from datetime import date, time, timedelta
from decimal import Decimal
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from . import temporal_values
from .arrow_types import (
    INTERVAL,
    WIDE_DECIMAL,
    get_item_type,
    has_nan,
    is_list,
    is_uuid,
    join_lists,
    split_lists,
)

# By item size in bytes. The payload bit is the highest, so a cast between the sizes keeps it.
_STORED_NAN_BITS = {4: 0x7FE0_0000, 8: 0x7FFC_0000_0000_0000}


def convert_floats_to_numpy(array: Any) -> Any:
    """Convert an Arrow float array, with NaN for NULL and the payload bit on each stored NaN."""
    values = np.array(
        array.to_numpy() if isinstance(array, pa.ChunkedArray) else array.to_numpy(False)
    )
    is_nan = np.asarray(pc.is_nan(array).fill_null(False))
    values.view(f"u{values.itemsize}")[is_nan] = _STORED_NAN_BITS[values.itemsize]
    return values


def convert_floats_from_numpy(values: Any) -> Any:
    """Convert a NumPy float array. A NaN becomes NULL unless it has the payload bit."""
    is_null = np.isnan(values)
    if not is_null.any():
        return pa.array(values)
    bits = _STORED_NAN_BITS[values.itemsize]
    indices = np.flatnonzero(is_null)
    is_stored = values[indices].view(f"u{values.itemsize}") << 1 >> 1 == bits  # of either sign
    if is_stored.any():
        values = np.where(is_null, values.dtype.type("nan"), values)
        is_null[indices[is_stored]] = False
    buffers = [np.packbits(~is_null, bitorder="little"), np.ascontiguousarray(values)]
    data_type = pa.from_numpy_dtype(values.dtype)
    return pa.Array.from_buffers(data_type, len(values), list(map(pa.py_buffer, buffers)))


def create_object_array(values: Sequence[Any]) -> Any:
    """Unlike `np.array`, this never makes a second dimension of equally long lists."""
    return pd.Series(values, dtype=object).to_numpy(copy=True)


def convert_to_objects(array: Any, as_lists: bool = False) -> list[Any]:
    """Structs become dicts, maps lists of pairs, and lists arrays unless `as_lists` is set."""
    data_type = array.type
    if pa.types.is_struct(data_type):
        names = [field.name for field in data_type]
        rows = zip(*(convert_to_objects(child, as_lists) for child in array.flatten()))
        is_valid = array.is_valid().to_pylist()
        return [dict(zip(names, row)) if valid else None for row, valid in zip(rows, is_valid)]
    if is_list(data_type) or pa.types.is_map(data_type):
        lengths, items = split_lists(array)
        values = _convert_items(items, pa.types.is_map(data_type), as_lists)
        ends = np.cumsum(lengths.fill_null(0).to_numpy()).tolist()
        pairs = zip(lengths.to_pylist(), ends)
        return [None if length is None else values[end - length : end] for length, end in pairs]
    if temporal_values.is_point_in_time(data_type):
        return temporal_values.convert_to_objects(array)
    if has_nan(array):
        pairs = zip(convert_floats_to_numpy(array).tolist(), array.is_valid().to_pylist())
        return [value if valid else None for value, valid in pairs]
    return list(array.to_pylist())


def _convert_items(items: Any, is_map: bool, as_lists: bool) -> Any:
    if is_map:
        return list(zip(*(convert_to_objects(child, as_lists) for child in items.flatten())))
    if as_lists:
        return convert_to_objects(items, as_lists)
    if pa.types.is_floating(items.type):
        return convert_floats_to_numpy(items)
    is_naive_timestamp = pa.types.is_timestamp(items.type) and not items.type.tz
    if is_naive_timestamp or pa.types.is_integer(items.type):
        return np.array(items.to_numpy(zero_copy_only=False))
    return create_object_array(convert_to_objects(items))


def convert_from_objects(objects: Sequence[Any], hint: Any = None) -> Any:
    """Infer a type that holds every value. `hint`, an Arrow type, distinguishes maps from lists."""
    values = [None if _is_null(value) else value for value in objects]
    classes = set(map(type, values)) - {type(None)}

    def are_all(*bases: type) -> bool:
        return bool(classes) and all(issubclass(value_class, bases) for value_class in classes)

    hint = pa.null() if hint is None else hint
    if are_all(pa.MonthDayNano, pd.DateOffset):
        return pa.array(values, INTERVAL)
    if are_all(list, np.ndarray, tuple, set) or (are_all(dict, list) and pa.types.is_map(hint)):
        return _convert_lists(values, hint)
    if are_all(dict):
        return _convert_dicts(values, hint)
    if are_all(date, np.datetime64) or are_all(time):
        array = temporal_values.convert_from_objects(values)
        if pa.types.is_timestamp(hint) and pa.types.is_timestamp(array.type):
            # NumPy's datetimes, which stand for years outside Python's range, have no zone.
            is_numpy = are_all(np.datetime64)
            array = array.cast(pa.timestamp(array.type.unit, hint.tz)) if is_numpy else array
        return array
    if are_all(float, np.float32):
        dtype = np.float32 if are_all(np.float32) else np.float64
        return convert_floats_from_numpy(
            np.array([np.nan if v is None else v for v in values], dtype)
        )
    if are_all(uuid.UUID) and is_uuid(hint):
        return pa.array([value and value.bytes for value in values], pa.binary(16)).cast(hint)
    if are_all(int, np.integer) and bool not in classes:
        return _convert_integers([None if value is None else int(value) for value in values])
    has_temporal = any(issubclass(value_class, (date, time, timedelta)) for value_class in classes)
    if has_temporal and not are_all(timedelta):
        raise TypeError("Temporal values are mixed with values of another type.")
    return pa.array(values)


def _is_null(value: Any) -> bool:
    if isinstance(value, (float, np.floating)):
        if value == value:
            return False
        return bool(np.float64(value).view("u8").item() & (2**63 - 1) != _STORED_NAN_BITS[8])
    if isinstance(value, (np.datetime64, np.timedelta64, Decimal)):
        return bool(value != value)
    return value is None or value is pd.NA or value is pd.NaT


def _convert_integers(values: list[int | None]) -> Any:
    for data_type in (pa.int64(), WIDE_DECIMAL):
        with suppress(OverflowError, pa.ArrowInvalid):
            return pa.array(values, data_type)
    return pa.array([None if value is None else str(value) for value in values], pa.string())


def _convert_lists(values: list[Any], hint: Any) -> Any:
    lengths = pa.array([None if value is None else len(value) for value in values], pa.int32())
    lists = (v.items() if isinstance(v, dict) else v for v in values if v is not None)
    items = list(chain.from_iterable(lists))
    is_pairs = all(isinstance(item, tuple) and len(item) == 2 for item in items)
    if pa.types.is_map(hint) and is_pairs and items:
        keys = convert_from_objects([key for key, _ in items], hint.key_type)
        mapped = convert_from_objects([value for _, value in items], hint.item_type)
        if not keys.null_count:
            entries = pa.StructArray.from_arrays([keys, mapped], ["key", "value"])
            return join_lists(lengths, entries, as_map=True)
    item_hint = get_item_type(hint) if is_list(hint) else None
    return join_lists(lengths, convert_from_objects(items, item_hint))


def _convert_dicts(values: list[Any], hint: Any) -> Any:
    names = list(dict.fromkeys(chain.from_iterable(filter(None, values))))
    if not names or not all(isinstance(name, str) for name in names):
        return pa.array(values)
    hints = {field.name: field.type for field in hint} if pa.types.is_struct(hint) else {}
    children = [
        convert_from_objects(
            [value.get(name) if value else None for value in values], hints.get(name)
        )
        for name in names
    ]
    return pa.StructArray.from_arrays(children, names, mask=pa.array([v is None for v in values]))
