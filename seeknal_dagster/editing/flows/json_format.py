"""The canonical format of a flow's JSON files."""

import json
from typing import Any

KeyPath = tuple[str, ...]
"""The keys from the document root to a value. A node or an edge is keyed by its id."""


def is_param_value(path: KeyPath) -> bool:
    """Return whether `path` is a parameter value, which is never sorted or merged by key."""
    match path:
        case ("nodes", _, "params", _) | ("parameters", _, "default"):
            return True
    return False


def format_json(data: Any) -> bytes:
    """Serialize `data` as indented UTF-8 JSON with sorted keys."""
    text = json.dumps(sort_keys(data), indent=2, ensure_ascii=False)
    return f"{text}\n".encode("utf-8", "backslashreplace")


def sort_keys(value: Any, path: KeyPath = ()) -> Any:
    """Return `value`, located at `path`, with object keys sorted except in parameter values."""
    # The keys of a `schema` value are a file's columns, in their order.
    if is_param_value(path):
        return value
    if isinstance(value, dict):
        return {key: sort_keys(value[key], (*path, key)) for key in sorted(value)}
    if isinstance(value, list):
        return [sort_keys(item, (*path, "")) for item in value]
    return value
