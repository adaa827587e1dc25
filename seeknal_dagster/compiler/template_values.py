"""Validates template parameter values, and formats as SQL those that cannot be bound."""

import json
import math
import re
from collections.abc import Sequence
from datetime import date
from decimal import Decimal
from typing import Any

from seeknal_dagster.common.errors import CompileError, DiagnosticCode, suggest_name
from seeknal_dagster.graph.templates import Parameter
from seeknal_dagster.sql.scopes import QUERY_KEYWORDS, find_references
from seeknal_dagster.sql.text import blank_comments, format_literal, quote_identifier
from seeknal_dagster.sql.tokens import (
    SqlValidationError,
    Token,
    get_key_at,
    split_at_commas,
    tokenize_sql,
)

_STATEMENT_KEYWORDS = frozenset(
    {"insert", "update", "delete", "create", "drop", "alter", "copy", "attach", "pragma", "set"}
)

_SQL_TEXT_TYPES = ("expression", "expressions", "identifier", "column")


class ParameterValueError(CompileError):
    """A value does not match the type of its template parameter."""

    def __init__(self, parameter: Parameter, value: object, hint: str) -> None:
        formatted = json.dumps(value, ensure_ascii=False, default=str)
        formatted = formatted if len(formatted) <= 80 else f"{formatted[:77]}..."
        message = f"The {parameter.type} parameter '{parameter.name}' cannot be {formatted}."
        super().__init__(message, hint, code=DiagnosticCode.INVALID_VALUE)


def validate_value(parameter: Parameter, value: Any) -> Any:
    """Return `value` as a value to bind, SQL text or a resource name, by the parameter's type.

    Raises:
        ParameterValueError: `value` is not valid for `parameter`.
    """
    try:
        if value is None:
            raise ValueError("Give it a value.")
        if re.search(r"(?<!\\)(\\\\)*\\(x00|ud[89a-f])", repr(value)):
            raise ValueError("Remove the NUL or the unpaired surrogate character from it.")
        return _convert_value(parameter, parameter.type, value)
    except (ValueError, SqlValidationError) as error:
        raise ParameterValueError(parameter, value, str(error)) from None


def _convert_value(parameter: Parameter, parameter_type: str, value: Any) -> Any:
    if parameter_type.startswith("list<"):
        _require_valid(isinstance(value, list | tuple), "Write a list, in [ ].")
        if parameter_type in ("list<column>", "list<text>"):
            quote = quote_identifier if parameter_type == "list<column>" else format_literal
            return ", ".join(quote(_require_text(item)) for item in value)
        return ", ".join(
            format_literal(_convert_value(parameter, parameter_type[5:-1], item)) for item in value
        )
    if isinstance(value, int | float) and parameter_type in _SQL_TEXT_TYPES:
        value = format_scalar(value)  # a default such as 0 or true is read as JSON
    match parameter_type:
        case "text" | "secret":
            if isinstance(value, float):  # 1.10 is not the text 1.1
                return float(value) if str(value) == repr(float(value)) else str(value)
            return value
        case "number":
            is_number = isinstance(value, int | float | Decimal) and not isinstance(value, bool)
            _require_valid(is_number and abs(value) < math.inf, "Write a number, without quotes.")
            if isinstance(value, int):
                return value
            exact = Decimal(str(value))
            return float(value) if Decimal(repr(float(value))) == exact else exact
        case "boolean":
            _require_valid(isinstance(value, bool), "Write true or false, without quotes.")
            return value
        case "date":
            try:
                return date.fromisoformat(_require_text(value))
            except ValueError:
                raise ValueError('Write a date, as in "2026-01-31".') from None
        case "choice" | "keyword":
            option = value if isinstance(value, str) else json.dumps(value, default=str)
            if option not in parameter.options:
                raise ValueError(suggest_name(option, parameter.options))
            if parameter_type == "choice":
                return value
            _require_valid(re.fullmatch("[A-Za-z ]*", option), "A keyword is letters and spaces.")
            return option.upper()
        case "identifier" | "column":
            _require_valid(
                all(parts := _require_text(value).split(".")),
                "Give a name, or names joined by dots.",
            )
            return ".".join(map(quote_identifier, parts))
        case "expression":
            return _format_expression(_require_text(value))
        case "expressions":
            items = value if isinstance(value, list) else [value]
            return ", ".join(
                _parse_select_list(_require_text(item))[0] for item in items if item != ""
            )
        case "schema":
            return _format_schema(value)
    _require_valid(_require_text(value).strip(), "It cannot be empty.")
    return value


def format_scalar(value: int | float) -> str:
    """Format `value` as JSON, preserving the source digits of a float."""
    return str(value) if isinstance(value, float) else json.dumps(value)


def _require_valid(condition: object, hint: str) -> None:
    if not condition:
        raise ValueError(hint)


def _require_text(value: object) -> str:
    if not isinstance(value, str):
        raise ValueError("Write text, in quotes.")
    return value


def _parse_select_list(text: str) -> tuple[str, list[Token]]:
    tokens = tokenize_sql(text)
    _require_valid(tokens, "It cannot be empty.")
    starts_statement = (
        get_key_at(tokens, 0) in _STATEMENT_KEYWORDS and tokens[1:] and tokens[1].is_name
    )
    _require_valid(
        not (starts_statement or _contains_query(tokens) or any(find_references(tokens))),
        "An expression cannot hold a query or a statement. Put that in the template.",
    )
    return blank_comments(text).strip().removesuffix(","), tokens


def _contains_query(tokens: Sequence[Token]) -> bool:
    return get_key_at(tokens, 0) in QUERY_KEYWORDS - {"values", "from"} or any(
        token.key == ";"
        or (token.key == "select" and get_key_at(tokens, index - 1) not in (".", "as"))
        or _contains_query(token.children)
        for index, token in enumerate(tokens)
    )


def _format_expression(text: str) -> str:
    """Return the expression, in brackets if needed to preserve operator precedence."""
    sql, tokens = _parse_select_list(text)
    _require_valid(len(split_at_commas(tokens)) == 1, "Give one expression, or use `expressions`.")
    keys = [token.key for token in tokens]
    is_single_term = all(key == "." for key in keys[1 : -1 if keys[-1] == "(" else None : 2])
    is_select_item = "as" in keys or keys[0] == "*" or keys[1:3] == [".", "*"]
    is_sort_key = bool({"asc", "desc"} & set(keys))
    needs_no_brackets = (
        (is_single_term and keys[0] not in ("not", "-", "+", "~")) or is_select_item or is_sort_key
    )
    return sql if needs_no_brackets else f"({sql})"


def _format_schema(value: object) -> str:
    hint = 'Map each column to its type, as in {"id": "BIGINT"}.'
    try:
        columns = json.loads(value) if isinstance(value, str) else value
    except (ValueError, RecursionError):
        raise ValueError(hint) from None
    is_schema = isinstance(columns, dict) and all(isinstance(k, str) for k in columns.values())
    _require_valid(is_schema, hint)
    return format_literal(columns)
