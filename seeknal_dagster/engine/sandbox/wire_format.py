"""Encode the columns that are sent to a sandbox, and decode those that it returns.

A column is three frames: its values, the row indices of its nulls, and, if it is
dictionary-encoded, each row's index in the values. Strings are joined by NULs, or are a JSON array
if one contains a NUL.
"""

import json
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from seeknal_dagster.engine.sandbox.errors import ScriptError
from seeknal_dagster.engine.sandbox.value_types import (
    PACKED_TYPE_BY_KIND,
    build_encoding_sql,
    get_wire_kind,
)
from seeknal_dagster.graph.scripts import Language
from seeknal_dagster.sql.data_types import parse_type
from seeknal_dagster.sql.text import quote_identifier
from seeknal_dagster.storage.tables import Table

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

Frame = bytes | memoryview

_DTYPE_BY_KIND = {"boolean": "<i1", "integer": "<i8", "float": "<f8"}
_SAMPLE_SIZE = 20_000
_MAX_FRAME_BYTES = 2 << 30


def pack_table(
    session: "DuckDBPyConnection", table: Table, language: Language
) -> tuple[list[dict[str, Any]], list[Frame]]:
    """Return a descriptor and three frames per column. Raises ScriptError for one over 2 GiB."""
    select_list = ", ".join(
        build_encoding_sql(quote_identifier(name), type_name, language)
        for name, type_name in table.columns
    )
    data = session.sql(f"SELECT {select_list} FROM ({table.sql})").to_arrow_table()
    descriptors, frames = [], []
    for (name, type_name), column in zip(table.columns, data.columns, strict=True):
        kind = get_wire_kind(type_name, language)
        nulls = _encode_null_indices(column)
        if kind in PACKED_TYPE_BY_KIND:
            frames += [_encode_numbers(column.combine_chunks()), nulls, b""]
            is_joined = False
        else:
            texts, codes = _dictionary_encode(column.cast(pa.large_string()), kind)
            joined, is_joined = _join_texts(texts)
            if len(joined) >= _MAX_FRAME_BYTES:
                hint = "Remove it from the input, or set `partitions` on the node."
                raise ScriptError(f"The column '{name}' exceeds the limit of 2 GiB. {hint}")
            frames += [joined, nulls, codes]
        is_big_integer = kind == "decimal" and not parse_type(type_name).is_decimal
        descriptors.append(
            {"name": name, "kind": kind, "isJoined": is_joined, "isBigInteger": is_big_integer}
        )
    return descriptors, frames


def unpack_column(
    descriptor: Mapping[str, Any], frames: Sequence[memoryview], row_count: int
) -> "pa.Array[Any]":
    """Decode a column's three `frames`, which are untrusted.

    Raises:
        ValueError, LookupError, TypeError: `frames` do not match `descriptor` and `row_count`.
    """
    values, nulls, codes = frames
    if row_count > sum(map(len, frames)) + 1:  # before a forged count allocates memory
        raise ValueError(f"The frames are too short for {row_count} rows.")
    is_null = np.zeros(row_count, bool)
    is_null[np.frombuffer(nulls, "<i4")] = True
    if descriptor["kind"] == "null":
        return pa.nulls(row_count, pa.large_string())
    if descriptor["kind"] in PACKED_TYPE_BY_KIND:
        array = _decode_numbers(values, _DTYPE_BY_KIND[descriptor["kind"]])
    elif descriptor["isJoined"]:
        joined_text = _create_array(pa.large_string(), 1, np.array([0, len(values)], "<i8"), values)
        joined_text.validate(full=True)
        array = pc.split_pattern(joined_text, "\0").flatten()
    else:
        array = pa.array(json.loads(bytes(values)), pa.large_string())
    dictionary, array = (array, _decode_numbers(codes, "<i4")) if codes else (None, array)
    if len(array) != row_count:
        raise ValueError(f"The column has {len(array)} values, expected {row_count}.")
    validity = pa.py_buffer(np.packbits(~is_null, bitorder="little")) if nulls else None
    array = pa.Array.from_buffers(array.type, row_count, [validity, *array.buffers()[1:]])
    return array if dictionary is None else pa.DictionaryArray.from_arrays(array, dictionary)


def deduplicate_values(array: "pa.Array[Any]") -> "pa.Array[Any]":
    """Return the distinct values if `array` is dictionary-encoded, and otherwise `array`."""
    return array.unique().dictionary_decode() if pa.types.is_dictionary(array.type) else array


def _decode_numbers(frame: memoryview, dtype: str) -> Any:
    numbers = np.frombuffer(bytes(frame), dtype)  # the copy is aligned
    return _create_array(pa.from_numpy_dtype(numbers.dtype), len(numbers), numbers)


def _encode_null_indices(column: Any) -> Frame:
    if not column.null_count:
        return b""
    return _encode_numbers(pc.indices_nonzero(column.is_null().combine_chunks()).cast(pa.int32()))


def _create_array(arrow_type: Any, length: int, *buffers: Any) -> Any:
    """Unlike `pa.array`, this does not import pandas."""
    return pa.Array.from_buffers(arrow_type, length, [None, *map(pa.py_buffer, buffers)])


def _encode_numbers(numbers: Any) -> Frame:
    """Return the values buffer, with the undefined bytes of nulls set to zero."""
    if not len(numbers):
        return b""
    if numbers.null_count:
        numbers = numbers.fill_null(_create_array(numbers.type, 1, bytes(8))[0])
    width = numbers.type.bit_width // 8
    return memoryview(numbers.buffers()[1].slice(numbers.offset * width, len(numbers) * width))


def _create_text_scalar(text: bytes) -> Any:
    return _create_array(pa.large_string(), 1, np.array([0, len(text)], "<i8"), text)[0]


def _dictionary_encode(texts: Any, kind: str) -> tuple[Any, Frame]:
    """Encode repeated values once. JSON is excluded, since a script can mutate its objects."""
    texts = texts.fill_null(_create_text_scalar(b"")) if texts.null_count else texts
    sample = texts[:_SAMPLE_SIZE]
    if kind == "json" or len(sample.unique()) >= 0.9 * len(sample):
        return texts.combine_chunks(), b""
    encoded = texts.dictionary_encode().combine_chunks()
    return encoded.dictionary, _encode_numbers(encoded.indices)


def _join_texts(texts: Any) -> tuple[Frame, bool]:
    if len(texts):
        offsets = _create_array(pa.int64(), 2, np.array([0, len(texts)], "<i8"))
        joined = pc.binary_join(
            pa.LargeListArray.from_arrays(offsets, texts), _create_text_scalar(b"\0")
        )
        data = memoryview(joined[0].as_buffer())
        if len(data) - np.count_nonzero(np.frombuffer(data, np.uint8)) == len(texts) - 1:
            return data, True
    return json.dumps(texts.to_pylist()).encode(), False
