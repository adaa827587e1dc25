"""A node's params as typed run config, with their exact values."""

import re
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

import dagster as dg

from seeknal_dagster.common import secrets
from seeknal_dagster.common.errors import NodeError
from seeknal_dagster.formats.syntax.exact_numbers import ExactFloat, parse_decimal
from seeknal_dagster.graph.nodes import Node
from seeknal_dagster.orchestration import dagster_internals

DECIMAL_KEY = "$decimal"
"""`{$decimal: "1.10"}` stands for a number whose digits a float would change."""
DECIMAL_PATTERN = re.compile(r"-?(0|[1-9][0-9]*)\.[0-9]+")
_INTEGER_PATTERN = re.compile(r"-?(0|[1-9][0-9]{0,100})")

# Dagster's own Float type converts integers to floats.
_NUMBER_TYPE = dagster_internals.ConfigScalar(
    "Number", "Number", dagster_internals.ConfigScalarKind.FLOAT
)
_NUMBER_OR_DECIMAL = dg.ScalarUnion(_NUMBER_TYPE, {DECIMAL_KEY: str})
_MAX_SAFE_INTEGER = 2**53 - 1
_MAX_DESCRIPTION_LENGTH = 200
# The browser rewrites the defaults as YAML 1.2, and the server reads them as YAML 1.1.
_VERSION_DEPENDENT_TEXT = re.compile(
    r"(?!\d+(\.\d+)?$|\d{4}-\d\d-\d\d$)(yes|no|on|off|=|<<|[-+.\d][\d_.:a-fox+-]*)", re.IGNORECASE
)


def build_config_schema(node: Node) -> dict[str, dg.Field] | None:
    """Return a config field for each of the node's params, or None if it has no params."""
    param_types = node.param_types
    if param_types is None:
        param_types = {name: type(value) for name, value in node.params.items()}
    return {
        name: _build_field(node, name, param_type) for name, param_type in param_types.items()
    } or None


def get_overrides(
    node: Node, config: Mapping[str, Any] | None, stale_defaults: Mapping[str, Any]
) -> dict[str, Any]:
    """Return the values in `config` that the user set, without the defaults that Dagster adds.

    `stale_defaults` are the defaults of the run that this one re-executes.
    """
    overrides = {}
    for name, encoded in (config or {}).items():
        value, default = decode_decimals(encoded), node.params.get(name)
        is_stale_default = name in stale_defaults and is_same_value(value, stale_defaults[name])
        if not (is_stale_default or is_same_value(value, default) or _is_rounded(value, default)):
            # 3.0 cannot serve as the index or the count that an integer param may be.
            is_integer = type(default) is int and type(value) is float and value.is_integer()
            overrides[name] = int(value) if is_integer else value
    return overrides


def decode_decimals(value: Any) -> Any:
    """Replace each `$decimal` mapping in `value` with its number. Raises NodeError if invalid."""
    if isinstance(value, list):
        return list(map(decode_decimals, value))
    if not isinstance(value, Mapping):
        return value
    if list(value) != [DECIMAL_KEY]:
        return {key: decode_decimals(item) for key, item in value.items()}
    text = value[DECIMAL_KEY]
    if isinstance(text, str) and _INTEGER_PATTERN.fullmatch(text):
        return int(text)
    if not (isinstance(text, str) and DECIMAL_PATTERN.fullmatch(text)):
        raise NodeError(f'{DECIMAL_KEY} is {text!r}. Expected a decimal in quotes, such as "1.10".')
    return parse_decimal(text)


def is_same_value(left: object, right: object) -> bool:
    """Compare like `==`, but distinguish true from 1, and 1.10 from 1.1."""
    if isinstance(left, Mapping) and isinstance(right, Mapping):
        return left.keys() == right.keys() and all(is_same_value(left[k], right[k]) for k in left)
    if isinstance(left, list | tuple) and isinstance(right, list | tuple):
        return len(left) == len(right) and all(map(is_same_value, left, right))
    if _has_custom_format(left) or _has_custom_format(right):
        return repr(left) == repr(right)
    return isinstance(left, bool) == isinstance(right, bool) and left == right


def _is_rounded(value: object, default: object) -> bool:
    """Whether `value` is the float nearest to a `default` that has more digits than floats do."""
    if (
        type(value) is not float
        or isinstance(default, bool)
        or not isinstance(default, int | float)
    ):
        return False
    return value == float(repr(default)) and Decimal(repr(value)) != Decimal(repr(default))


def _has_custom_format(value: object) -> bool:
    return isinstance(value, ExactFloat) and value.text != repr(float(value))


def _build_field(node: Node, name: str, param_type: type) -> dg.Field:
    default = node.params.get(name)
    config_type: Any = dg.Any
    is_valid_default = True
    if param_type in (bool, str):
        config_type, is_valid_default = dg.Noneable(param_type), type(default) is param_type
    elif issubclass(param_type, int | float) and not secrets.is_secret_name(name):
        config_type = dg.Noneable(_NUMBER_OR_DECIMAL)
        is_valid_default = isinstance(default, int | float) and not isinstance(default, bool)
    text = repr(default)
    if default is None or secrets.mask_secrets(text) != text:
        return dg.Field(config_type, is_required=False)
    if is_valid_default and _is_preserved_by_browser(default):
        return dg.Field(config_type, is_required=False, default_value=_copy_plain(default))
    description = f"Default: {text[:_MAX_DESCRIPTION_LENGTH]}"
    return dg.Field(config_type, is_required=False, description=description)


def _is_preserved_by_browser(value: object) -> bool:
    match value:
        case None | bool():
            return True
        case int():
            return abs(value) <= _MAX_SAFE_INTEGER
        case float():
            is_plain = DECIMAL_PATTERN.fullmatch(repr(value)) and not _has_custom_format(value)
            return bool(is_plain) and abs(value) <= _MAX_SAFE_INTEGER
        case str():
            return not _VERSION_DEPENDENT_TEXT.fullmatch(value)
        case list():
            return all(map(_is_preserved_by_browser, value))
        case dict():
            # Dagster's serializer reserves keys such as `__class__`.
            keys = (isinstance(key, str) and not key.startswith(("__", "$")) for key in value)
            return all(keys) and all(map(_is_preserved_by_browser, [*value, *value.values()]))
    return False


def _copy_plain(value: object) -> object:
    """Dagster's YAML writer rejects subclasses of float."""
    if isinstance(value, dict):
        return {key: _copy_plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_copy_plain, value))
    return float(value) if isinstance(value, float) else value
