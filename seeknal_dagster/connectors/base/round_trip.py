"""A check that a column type preserves values, by storing them and reading them back."""

import json
import re
import struct
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any, Literal

from seeknal_dagster.connectors.base.rows import Rows

TypeFamily = Literal[
    "integer", "decimal", "float32", "float64", "timestamp", "time", "json", "other"
]
"""Determines how the values that a column returns are parsed and compared."""
RoundTrip = Callable[[list[Any]], Sequence[Any]]
"""Stores values in a column and returns them in the same order."""

_FLOAT_DIGITS = 15


def find_inexact_value(
    values: Rows, source_type: str, family: TypeFamily, round_trip: RoundTrip
) -> str | None:
    """Return a value of the one-column `values` that `round_trip` changes, if there is one."""
    distinct = values.with_query(
        f"SELECT DISTINCT v FROM ({values.sql}) AS t(v) WHERE v IS NOT NULL"
    )
    for batch in distinct.iter_batches():
        sent_values = [value for (value,) in batch]
        for sent, stored in zip(sent_values, round_trip(sent_values), strict=True):
            if sent != stored and not _is_same_value(sent, stored, source_type, family):
                return str(sent)
    return None


def _is_same_value(sent: Any, stored: Any, source_type: str, family: TypeFamily) -> bool:
    if stored is None:
        return False
    if isinstance(sent, bytes) or isinstance(stored, bytes):
        return _encode_value(sent) == _encode_value(stored)
    try:
        if family == "timestamp":
            return _parse_timestamp(str(sent)) == _parse_timestamp(stored)
        if family == "time":
            return _parse_time(str(sent)) == _parse_time(stored)
        if family == "json":
            documents = [json.loads(str(text), parse_float=Decimal) for text in (sent, stored)]
            return bool(documents[0] == documents[1])
        if family == "other" or (source_type == "VARCHAR" and _is_code(sent, family)):
            return str(sent) == str(stored)
        return _is_same_number(Decimal(str(sent)), stored, source_type, family)
    except (ValueError, ArithmeticError):
        return False


def _is_code(text: str, family: TypeFamily) -> bool:
    """Return whether converting `text` to a number loses formatting, as for 007, +47 or 12E3."""
    return family == "integer" or bool(re.search(r"^\+|^-?0\d|[^\d.-]", text))


def _is_same_number(sent: Decimal, stored: Any, source_type: str, family: TypeFamily) -> bool:
    is_float = source_type in ("FLOAT", "DOUBLE")
    if source_type == "FLOAT":
        return _round_to_float32(float(sent)) == _round_to_float32(float(stored))
    if family in ("integer", "decimal"):
        if is_float and family == "decimal" and sent != sent.to_integral_value():
            # Digits past the fifteenth are an artifact of binary arithmetic, as in 0.1 + 0.2.
            return Decimal(stored) in (sent, Decimal(f"{sent:.{_FLOAT_DIGITS}g}"))
        return sent == Decimal(stored)
    number = stored if isinstance(stored, int) else float(stored)
    if sent == Decimal(number):
        return True
    if sent == sent.to_integral_value() and not (is_float and abs(sent) > 2**53):
        return False
    # A binary fraction represents the shortest decimal that identifies it.
    if family == "float64":
        return sent == Decimal(repr(number))
    representations = (f"{number:.{digits}g}" for digits in range(1, 10))
    return sent == next(
        Decimal(s) for s in representations if _round_to_float32(float(s)) == number
    )


def _round_to_float32(number: float) -> float:
    return float(struct.unpack("f", struct.pack("f", number))[0])


def _encode_value(value: object) -> bytes:
    return value if isinstance(value, bytes) else str(value).encode()


def _parse_timestamp(text: str) -> tuple[datetime, str]:
    """Return the instant, and the digits past microseconds, which `datetime` discards."""
    timestamp = datetime.fromisoformat(text)
    nanoseconds = "".join(re.findall(r"\.\d{6}(\d+)", text)).rstrip("0")
    return timestamp.replace(tzinfo=timestamp.tzinfo or UTC), nanoseconds


def _parse_time(text: str) -> tuple[bool, list[Decimal]]:
    return text.startswith("-"), [Decimal(part) for part in [*text.split(":"), "0"][:3]]
