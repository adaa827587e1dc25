"""Infers the kind of an emitted column, and encodes the column as frames."""

import json
import struct
from array import array
from contextlib import suppress
from decimal import Decimal
from itertools import compress, repeat
from operator import attrgetter, is_
from types import NoneType
from typing import Any

from .values import KIND_BY_TYPE, STRUCT_FORMATS, format_as_text, normalize_cell, to_json


def pack_column(
    name: str, values: list[Any], declared_type: str | None, input_kind: str | None
) -> tuple[dict[str, Any], list[bytes]]:
    """Return the column's descriptor and its three frames.

    Args:
        declared_type: The column's type in the node's `schema`, if any.
        input_kind: The kind of the input column with the same name, if any.
    """
    types = set(map(type, values))
    if not types <= {*KIND_BY_TYPE, NoneType}:
        values = list(map(normalize_cell, repeat(name), values))
        types = set(map(type, values))
    kinds = {KIND_BY_TYPE[value_type] for value_type in types - {NoneType}}
    kind = (
        "json" if kinds and declared_type == "json" else _find_common_kind(name, kinds, input_kind)
    )
    nulls = array("i")
    if NoneType in types:
        nulls.extend(compress(range(len(values)), map(is_, values, repeat(None))))
        filler = next((value for value in values if value is not None), None)
        for row in nulls:
            values[row] = "" if kind in ("string", "json", "null") else filler
    if kind in STRUCT_FORMATS and (numbers := _pack_numbers(kind, values, len(kinds) > 1)):
        return {"name": name, "kind": kind}, [numbers, nulls.tobytes(), b""]

    codes = b""
    if kind == "date":  # formatting a date is slow, and few are distinct
        code_by_date = {day: code for code, day in enumerate(dict.fromkeys(values))}
        values, codes = (
            list(code_by_date),
            array("i", list(map(code_by_date.__getitem__, values))).tobytes(),
        )
    kind, texts = _format_values(name, "decimal" if kind in STRUCT_FORMATS else kind, values)
    joined = "\0".join(texts)
    is_joined = joined.count("\0") == len(texts) - 1
    try:
        data = (joined if is_joined else json.dumps(texts, ensure_ascii=False)).encode()
    except UnicodeEncodeError:
        raise ValueError(f"The column '{name}' holds an unpaired surrogate.") from None
    return {"name": name, "kind": kind, "isJoined": is_joined}, [data, nulls.tobytes(), codes]


def _find_common_kind(name: str, kinds: set[str], input_kind: str | None) -> str:
    if len(kinds) <= 1:
        return next(iter(kinds), "null")
    if kinds <= {"integer", "float", "decimal"}:
        return "decimal" if "decimal" in kinds else "float"
    if input_kind == "json":
        return "json"
    raise TypeError(
        f"The column '{name}' mixes {' and '.join(sorted(kinds))} values. "
        "Convert them to one type, or declare the column as json."
    )


def _pack_numbers(kind: str, values: list[Any], is_mixed: bool) -> bytes | None:
    """Return `values` as a packed array, or None if packing would change any of them."""
    with suppress(struct.error, OverflowError):
        packed = struct.pack(f"{len(values)}{STRUCT_FORMATS[kind]}", *values)
        pairs = zip(memoryview(packed).cast(STRUCT_FORMATS[kind]), values, strict=True)
        if not is_mixed or all(
            unpacked == original or unpacked != unpacked for unpacked, original in pairs
        ):
            return packed
    return None


def _format_values(name: str, kind: str, values: list[Any]) -> tuple[str, list[str]]:
    """Return the final kind, which depends on time zones, and `values` as text."""
    if kind == "decimal":
        texts = list(map(str, values))
        has_exponents = "e" in "".join(texts).lower()
        return kind, [format(Decimal(text), "f") for text in texts] if has_exponents else texts
    if kind in ("timestamp", "time"):
        are_naive = set(map(is_, map(attrgetter("tzinfo"), values), repeat(None)))
        if len(are_naive) > 1:
            raise TypeError(f"The column '{name}' mixes time-zone-aware and naive values.")
        kind = kind if True in are_naive else "instant" if kind == "timestamp" else "string"
        return kind, list(map(type(values[0]).isoformat, values))
    formatter = {"json": to_json, "bytes": format_as_text, "date": format_as_text}.get(kind)
    return kind, list(map(formatter, values)) if formatter else values
