"""Stable hashes, for fingerprints, data versions and idempotency tokens.

Hashes are stored, so the serialized form of a value must never change: a different fingerprint
recomputes a node and repeats its exports. A class of this package therefore takes part only
through `to_record()`, which fixes its stored name and keys independently of its Python names.
"""

from collections.abc import Callable
from typing import Any

import xxhash

_PACKAGE_PREFIX = "seeknal_dagster."
_SCALAR_TYPES = frozenset({str, int, float, bool, bytes, type(None)})
_DIGEST_LENGTH = 24


class Record:
    """The stored name and fields of an object, serialized as `name(key=value, ...)`."""

    __slots__ = ("fields", "name")

    def __init__(self, name: str, /, **fields: object) -> None:
        self.name = name
        self.fields = fields


def compute_digest(*values: object) -> str:
    """Return a 24-digit hexadecimal hash of `values`, which `serialize_value` must accept."""
    content = serialize_value(values).encode("utf-8", "surrogatepass")
    return xxhash.xxh3_128_hexdigest(content)[:_DIGEST_LENGTH]


def serialize_value(value: Any) -> str:
    """Return the text that is hashed for `value`.

    For built-in and third-party values this is their `repr`, so sort any set first.

    Raises:
        TypeError: `value` contains an instance of a class of this package without `to_record()`.
    """
    value_type = type(value)
    if value_type in _SCALAR_TYPES:
        return repr(value)
    if value_type is tuple:
        return f"({', '.join(map(serialize_value, value))}{',' if len(value) == 1 else ''})"
    if value_type is list:
        return f"[{', '.join(map(serialize_value, value))}]"
    if value_type is dict:
        pairs = [f"{serialize_value(key)}: {serialize_value(item)}" for key, item in value.items()]
        return f"{{{', '.join(pairs)}}}"
    # The repr of a float subclass is the number as the project's file spells it.
    if not value_type.__module__.startswith(_PACKAGE_PREFIX) or isinstance(value, float):
        return repr(value)
    to_record: Callable[[], Record] | None = getattr(value, "to_record", None)
    if to_record is None:
        raise TypeError(f"Cannot hash {value_type.__qualname__}: it does not define to_record().")
    record = to_record()
    fields = [f"{key}={serialize_value(item)}" for key, item in record.fields.items()]
    return f"{record.name}({', '.join(fields)})"
