"""Parses and formats numbers in JSON without changing their digits."""

import json
from collections.abc import Mapping
from typing import Any


class ExactFloat(float):
    """A float that keeps its source text, so that `1.10` is not formatted as `1.1`."""

    text: str

    def __str__(self) -> str:
        return self.text

    __repr__ = __str__  # so that `1.10` and `1.1` have different fingerprints


def parse_decimal(text: str) -> float:
    """Return a float whose `str` is `text`, so that SQL receives every digit."""
    if repr(number := float(text)) == text:
        return number
    exact = ExactFloat(text)
    exact.text = text
    return exact


def parse_json(text: str) -> Any:
    """Parse `text` as `json.loads` does, preserving the digits of each float."""
    return json.loads(text, parse_float=parse_decimal)


def format_json(value: object) -> str:
    """Serialize `value` as JSON. This is the inverse of `parse_json`."""
    if isinstance(value, Mapping):
        pairs = (f"{format_json(str(key))}: {format_json(item)}" for key, item in value.items())
        return "{" + ", ".join(pairs) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(format_json, value)) + "]"
    return value.text if isinstance(value, ExactFloat) else json.dumps(value, ensure_ascii=False)
