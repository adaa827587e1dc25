"""Decodes the input columns, and builds the global `rows` from them."""

import base64
import json
from collections.abc import Callable, Mapping
from datetime import date, datetime, time
from decimal import Decimal
from itertools import islice
from operator import itemgetter
from typing import Any

from .values import STRUCT_FORMATS, UnparsedValue


def _parse_exact_number(text: str) -> float | Decimal:
    number = float(text)
    is_short = len(text) <= 15 and "e" not in text.lower()
    return number if is_short or Decimal(repr(number)) == Decimal(text) else Decimal(text)


def _parse_time(text: str) -> time:
    if text.startswith("24"):  # which Python would read as midnight at the day's start
        raise ValueError(text)
    return time.fromisoformat(text)


_PARSERS: dict[str, Callable[[str], object]] = {
    "decimal": Decimal,
    "date": date.fromisoformat,
    "timestamp": datetime.fromisoformat,
    "instant": datetime.fromisoformat,
    "time": _parse_time,
    "bytes": base64.b64decode,
    "json": json.JSONDecoder(parse_float=_parse_exact_number).decode,
}


def decode_column(column: Mapping[str, Any], data: bytes, nulls: bytes, codes: bytes) -> list[Any]:
    """Decode the three frames of the column that the descriptor `column` describes."""
    kind = column["kind"]
    values: Any
    if kind in STRUCT_FORMATS:
        values = memoryview(data).cast(STRUCT_FORMATS[kind]).tolist()
    else:
        values = data.decode().split("\0") if column["isJoined"] else json.loads(data)
    if parse := int if column["isBigInteger"] else _PARSERS.get(kind):
        try:
            if nulls and kind != "bytes":
                values = [parse(text) if text else None for text in values]
            else:
                values = list(map(parse, values))
        except ValueError:
            values = list(map(UnparsedValue, values))
    if codes:  # there are at least two codes, so itemgetter returns a tuple
        values = list(itemgetter(*memoryview(codes).cast("i").tolist())(values))
    for row in memoryview(nulls).cast("i"):
        values[row] = None
    return values  # type: ignore[no-any-return]


def build_rows(columns: Mapping[str, list[Any]]) -> list[dict[str, Any]]:
    """Transpose `columns` into one dict per row."""
    if not columns:
        return []
    # A literal builds a dict twice as fast as dict(zip(...)).
    items = ", ".join(f"{name!r}: c{index}" for index, name in enumerate(columns))
    names = "".join(f"c{index}, " for index in range(len(columns)))
    build_batch = eval(f"lambda source: [{{{items}}} for {names} in source]")
    source, rows = zip(*columns.values(), strict=True), []
    # V8 can switch to the optimized interpreter only between calls.
    while batch := build_batch(islice(source, 20_000)):
        rows += batch
    return rows
