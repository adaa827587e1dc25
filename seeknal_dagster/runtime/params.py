"""Build `ctx.params` from the decorator's arguments and the run's values."""

from __future__ import annotations

from datetime import date, datetime, time
from decimal import Decimal
from pathlib import PurePath
from typing import Any

from .errors import ContractError

_COLLECTIONS = (list, tuple, set, frozenset)


def resolve_params(job: dict[str, Any], keywords: dict[str, Any]) -> dict[str, Any]:
    """Return the job's params, with the Python types of the decorator's `keywords`.

    Raises:
        ContractError: A run-time value cannot be converted to the type of its default.
    """
    params = dict(job["params"])
    group = keywords["params"] if isinstance(keywords.get("params"), dict) else {}
    for name, default in {**keywords, **group}.items():
        if name in job["runtime_params"]:
            params[name] = _convert_override(
                name, params.get(name, job["runtime_params"][name]), default
            )
        elif name in params:
            params[name] = _fill_placeholders(default, params[name])
        else:
            params[name] = default
    if group and "params" not in group:  # Seeknal code reads these as ctx.params["params"]
        params["params"] = {name: params[name] for name in group}
    return params


def _has_placeholder(value: Any) -> bool:
    if isinstance(value, dict):
        return any(map(_has_placeholder, value.values()))
    if isinstance(value, _COLLECTIONS):
        return any(map(_has_placeholder, value))
    return isinstance(value, (str, PurePath)) and "{{" in str(value)


def _fill_placeholders(declared: Any, rendered: Any) -> Any:
    """Return `declared`, with each text that has a placeholder taken from `rendered`."""
    if not _has_placeholder(declared):
        return declared
    if isinstance(declared, dict) and isinstance(rendered, dict):
        return dict(zip(declared, map(_fill_placeholders, declared.values(), rendered.values())))
    if type(declared) in (list, tuple) and isinstance(rendered, list):
        return type(declared)(map(_fill_placeholders, declared, rendered))
    if isinstance(declared, (set, frozenset)) and isinstance(rendered, list):
        constants = [item for item in declared if not _has_placeholder(item)]
        return type(declared)([*constants, *(item for item in rendered if isinstance(item, str))])
    return type(declared)(rendered) if isinstance(declared, PurePath) else rendered


def _convert_override(name: str, value: Any, default: Any) -> Any:
    """Give a run-time `value` the type of `default`, if JSON cannot express that type."""
    default_type = type(default)
    try:
        if default_type is date and isinstance(value, str):
            timestamp = datetime.fromisoformat(value)
            return timestamp.date() if timestamp.time() == time() else timestamp
        if default_type in (datetime, time) and isinstance(value, str):
            return default_type.fromisoformat(value)
        if default_type is Decimal and type(value) in (str, int, float):
            return Decimal(str(value))
        if isinstance(default, PurePath) and isinstance(value, str):
            return default_type(value)
        if default_type is bytes and isinstance(value, str):
            return value.encode()
        if default_type in _COLLECTIONS and isinstance(value, list):
            return default_type(value)
    except (ArithmeticError, TypeError, ValueError):
        raise ContractError(
            f"The param `{name}` is a {default_type.__name__}, and the run's value {value!r} is "
            f"not. Pass a value such as {default}."
        ) from None
    return value
