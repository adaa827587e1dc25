"""The values that a script can emit, and the kind of each."""

import base64
import json
from collections.abc import Mapping
from datetime import date, datetime, time
from decimal import Decimal
from enum import Enum
from typing import Any, Literal
from uuid import UUID

STRUCT_FORMATS: dict[str, Literal["?", "q", "d"]] = {"boolean": "?", "integer": "q", "float": "d"}


class UnparsedValue(str):
    """The text of a value in a column with dates that Python cannot represent, such as infinity."""


class JsonSnapshot:
    """The JSON text of a list or dict at the time it was emitted."""

    def __init__(self, value: object) -> None:
        self.text = to_json(value)


KIND_BY_TYPE: dict[type, str] = {
    bool: "boolean",
    int: "integer",
    float: "float",
    Decimal: "decimal",
}
KIND_BY_TYPE |= {str: "string", datetime: "timestamp", date: "date", time: "time", bytes: "bytes"}
KIND_BY_TYPE |= {JsonSnapshot: "json", UnparsedValue: "unparsed"}


def normalize_cell(column: str, value: Any) -> Any:
    """Return `value` as a type in `KIND_BY_TYPE`, or raise a TypeError that names `column`."""
    try:
        return _convert_to_builtin(value)
    except TypeError as error:
        raise TypeError(f"The column '{column}' {error}") from None


def _convert_to_builtin(value: Any) -> Any:
    """Convert an instance of a subclass or a library type to the equivalent built-in value."""
    if type(value) in KIND_BY_TYPE or value is None:
        return value
    if isinstance(value, Mapping | list | tuple | set | frozenset):
        return JsonSnapshot(value)
    if hasattr(value, "tolist"):
        # NumPy would give a bare count of nanoseconds.
        if str(getattr(value, "dtype", "")) == "datetime64[ns]":
            value = value.astype(str)
        return _convert_to_builtin(value.tolist())
    if isinstance(value, Enum):
        return _convert_to_builtin(value.value)
    if isinstance(value, datetime):
        return datetime.combine(value.date(), value.timetz())
    for base, convert in _CONVERTER_BY_BASE.items():
        if isinstance(value, base):
            return convert(value)
    name = type(value).__name__
    raise TypeError(f"holds a {name}, which cannot be stored. Convert it to text or a number.")


_CONVERTER_BY_BASE: dict[type, Any] = {
    str: str.__str__,
    int: int,
    float: float,
    UUID: str,
    bytearray: bytes,
}


def to_json(value: Any) -> str:
    """Serialize `value` as JSON, keeping every digit of integers and decimals."""
    if isinstance(value, Mapping):
        pairs = (f"{_encode_scalar(str(key))}:{to_json(item)}" for key, item in value.items())
        return "{" + ",".join(pairs) + "}"
    if isinstance(value, list | tuple | set | frozenset):
        return "[" + ",".join(map(to_json, value)) + "]"
    value = _convert_to_builtin(value)
    if isinstance(value, JsonSnapshot):
        return value.text
    return str(value) if type(value) in (int, Decimal) else _encode_scalar(value)


def format_as_text(value: Any) -> str:
    """Format bytes as Base64, and a date or time as ISO 8601."""
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    return str(value.isoformat())


_encode_scalar = json.JSONEncoder(default=format_as_text, ensure_ascii=False).encode
