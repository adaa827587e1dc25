"""Parses the type and default value in a template's `-- @param` directive."""

import json
import re
from typing import Any

from seeknal_dagster.common.errors import DiagnosticCode, Position, ProjectError, suggest_name
from seeknal_dagster.formats.syntax.exact_numbers import parse_decimal
from seeknal_dagster.graph import templates
from seeknal_dagster.graph.templates import Parameter

_TYPE = re.compile(r"([\w<>]+)\s*(?:\((.*)\))?")
_TYPE_ARGUMENT_EXAMPLES = {"choice": "a|b", "keyword": "asc|desc", "secret": "connection"}


def parse_parameter(name: str, declaration: str, position: Position) -> Parameter:
    """Parse `declaration`, such as `number = 1`, or raise ProjectError for an invalid type."""
    declared_type, has_default, default = (part.strip() for part in declaration.partition("="))
    match = _TYPE.fullmatch(re.sub(r"\s*<\s*(\w*)\s*>", r"<\1>", declared_type))
    if not match or match[1] not in templates.TYPES:
        message = f"Unknown type '{declared_type}'." if declared_type else f"'{name}' has no type."
        raise ProjectError.at_position(
            position,
            message,
            suggest_name(declared_type, templates.TYPES),
            code=DiagnosticCode.INVALID_VALUE,
        )
    data_type, argument = match[1], match[2] or ""
    if data_type in _TYPE_ARGUMENT_EXAMPLES and not argument:
        hint = f"Write it as {data_type}({_TYPE_ARGUMENT_EXAMPLES[data_type]})."
        raise ProjectError.at_position(
            position,
            f"The type {data_type} is incomplete.",
            hint,
            code=DiagnosticCode.INVALID_VALUE,
        )
    return Parameter(
        name=name,
        type=data_type,
        argument=argument if data_type in ("choice", "keyword") else argument.strip(),
        default=_parse_default(default) if has_default else None,
        position=position,
    )


def _parse_default(text: str) -> Any:
    try:
        return json.loads(text, parse_float=parse_decimal)
    except (ValueError, RecursionError):
        return text.strip("'\"")
