"""Predicates, traversal and exact casts for Arrow arrays of any nesting."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

CONVERSION_ERRORS = (pa.ArrowException, OverflowError, TypeError, ValueError)
INTERVAL = pa.month_day_nano_interval()
WIDE_DECIMAL = pa.decimal128(38, 0)
MAX_EXACT_FLOAT_INTEGER = 2**53


def is_text(data_type: Any) -> bool:
    """Return whether `data_type` is any of Arrow's string types."""
    return data_type in (pa.string(), pa.large_string()) or str(data_type) == "string_view"


def is_binary(data_type: Any) -> bool:
    """Return whether `data_type` is any of Arrow's variable-length binary types."""
    return data_type in (pa.binary(), pa.large_binary()) or str(data_type) == "binary_view"


def is_uuid(data_type: Any) -> bool:
    """Return whether `data_type` is the UUID extension type."""
    return getattr(data_type, "extension_name", "") == "arrow.uuid"


def is_extension(data_type: Any) -> bool:
    """Return whether `data_type` is an extension type, such as UUID or JSON."""
    return isinstance(data_type, pa.BaseExtensionType)


def is_list(data_type: Any) -> bool:
    """Return whether `data_type` is a list of variable or fixed length. A map is not."""
    return bool(
        pa.types.is_list(data_type)
        or pa.types.is_large_list(data_type)
        or pa.types.is_fixed_size_list(data_type)
    )


def has_nan(array: Any) -> bool:
    """Return whether `array` is a floating-point array that contains a NaN."""
    return bool(pa.types.is_floating(array.type) and pc.any(pc.is_nan(array)).as_py())


def iterate_leaf_types(data_type: Any) -> Iterator[Any]:
    """Yield the types in `data_type` that are not nested."""
    if not pa.types.is_nested(data_type):
        yield data_type
    for index in range(data_type.num_fields):
        yield from iterate_leaf_types(data_type.field(index).type)


def iterate_leaves(array: Any) -> Iterator[Any]:
    """Yield the arrays that are not nested. A NULL struct counts as NULL in each of its fields."""
    if pa.types.is_struct(array.type):
        for child in array.flatten():
            yield from iterate_leaves(child)
    elif is_list(array.type) or pa.types.is_map(array.type):
        yield from iterate_leaves(split_lists(array)[1])
    else:
        yield array


def combine_chunks(column: Any) -> Any:
    """Return `column` as one array, copying only if it has several chunks."""
    if not isinstance(column, pa.ChunkedArray):
        return column
    if column.num_chunks == 1:
        return column.chunk(0)
    return pa.concat_arrays(column.chunks) if column.num_chunks else pa.nulls(0, column.type)


def split_lists(array: Any) -> tuple[Any, Any]:
    """Return the length of each list or map (NULL for a NULL one), and all of their items."""
    if pa.types.is_map(array.type):
        offsets = array.offsets.to_pylist()
        array = join_lists(
            pa.array([end - start for start, end in zip(offsets, offsets[1:])], pa.int32()),
            array.values[offsets[0] : offsets[-1]] if offsets else array.values[:0],
            array.is_valid(),
        )
    lengths = pc.list_value_length(array)
    # `flatten` cannot build an empty array of an extension type.
    return lengths, array.flatten() if pc.max(lengths).as_py() else array.values[:0]


def join_lists(lengths: Any, items: Any, is_valid: Any = None, as_map: bool = False) -> Any:
    """The inverse of `split_lists`. `is_valid` defaults to the validity of `lengths`."""
    ends = pc.cumulative_sum(lengths.fill_null(0).cast(pa.int32()))
    offsets = pa.concat_arrays([pa.array([0], pa.int32()), ends])
    is_valid = lengths.is_valid() if is_valid is None else is_valid
    if as_map:
        keys, values = items.flatten()
        data_type = pa.map_(keys.type, values.type)
        items = pa.StructArray.from_arrays([keys, values], fields=list(data_type.field(0).type))
    else:
        data_type = pa.list_(items.type)
    buffers = [is_valid.buffers()[1], offsets.buffers()[1]]
    return pa.Array.from_buffers(data_type, len(lengths), buffers, children=[items])


def map_leaves(array: Any, convert: Callable[[Any], Any]) -> Any:
    """Apply `convert` to each array that is not nested, and keep the structure around it."""
    if isinstance(array, pa.ChunkedArray):
        array = combine_chunks(array)
    if pa.types.is_struct(array.type):
        children = [map_leaves(child, convert) for child in array.flatten()]
        names = [field.name for field in array.type]
        return pa.StructArray.from_arrays(children, names, mask=array.is_null())
    if is_list(array.type) or pa.types.is_map(array.type):
        lengths, items = split_lists(array)
        return join_lists(lengths, map_leaves(items, convert), as_map=pa.types.is_map(array.type))
    return convert(array)


def get_item_type(data_type: Any) -> Any:
    """Return the type of a list's items, or the struct of a map's key and value."""
    return data_type.field(0).type


def cast_exactly(array: Any, target: Any, cast_leaf: Callable[[Any, Any], Any]) -> Any:
    """Cast `array` to the structure of `target`. Raise one of CONVERSION_ERRORS on any loss."""
    if array.type == target:
        return array
    if array.null_count == len(array) and not is_extension(target):
        with suppress(*CONVERSION_ERRORS):
            return pa.nulls(len(array), target)
    if not pa.types.is_nested(target):
        return cast_leaf(array, target)
    array = combine_chunks(array)
    if pa.types.is_struct(target) and pa.types.is_struct(array.type):
        children = dict(zip((field.name for field in array.type), array.flatten()))
        names = [field.name for field in target]
        if set(children) == set(names):
            fields = [cast_exactly(children[f.name], f.type, cast_leaf) for f in target]
            fields = [combine_chunks(field) for field in fields]
            return pa.StructArray.from_arrays(fields, names, mask=array.is_null())
    elif not pa.types.is_struct(target) and (is_list(array.type) or pa.types.is_map(array.type)):
        lengths, items = split_lists(array)
        items = combine_chunks(cast_exactly(items, get_item_type(target), cast_leaf))
        return join_lists(lengths, items, as_map=pa.types.is_map(target))
    raise TypeError(f"{array.type} does not have the structure of {target}.")


def fits_in_float(integers: Any) -> bool:
    """Return whether every value is within the range in which float64 holds all integers."""
    bounds = pc.min_max(integers).as_py().values()
    return all(abs(bound or 0) <= MAX_EXACT_FLOAT_INTEGER for bound in bounds)
