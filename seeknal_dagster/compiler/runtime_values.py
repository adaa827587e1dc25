"""Substitutes runtime values into SQL, so that none can end a string or add a clause."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from seeknal_dagster.common.errors import NodeError
from seeknal_dagster.sql.text import Span, format_literal, quote_identifier, split_spans

_MARKER = re.compile("\0([0-9]+)\0")
_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][-+]?[0-9]+)?")
_NAME = re.compile(r"[^\W\d]\w*(\.[^\W\d]\w*)*")
_QUOTED = re.compile(r"'((?:[^']|'')*)'")
_KEYWORDS = ("true", "false", "null")
_DIRECTIONS = ("asc", "desc")
# A quoted word that replaced one of these would parse as an alias instead of failing.
_SYNTAX_KEYWORDS = {
    *(*_DIRECTIONS, "and", "or", "not", "all", "distinct", "union", "except", "intersect"),
    *("left", "right", "inner", "full", "outer", "cross", "semi", "anti", "asof", "natural"),
}
_LOOKBEHIND_LENGTH = 200
_UNIT = re.compile(
    r"((micro|milli)?second|minute|hour|day|week|month|quarter|year|decade)s?", re.IGNORECASE
)
_BEFORE_UNIT = re.compile(
    r"\binterval\s*(\((?:[^()]|\([^()]*\))*\)|'[^']*'|[\d\0]+)\s*$", re.IGNORECASE
)
_LITERAL = re.compile(rf"{_QUOTED.pattern}|{_NUMBER.pattern}")
_LITERALS = re.compile(rf"\s*(?:{_LITERAL.pattern})(?:\s*,\s*(?:{_LITERAL.pattern}))*+\s*")


@dataclass(frozen=True)
class RuntimeValue:
    """A placeholder's value that must be escaped for its context in the SQL."""

    value: object
    default: object = None
    """The value in the project's file. If that is an identifier, `value` must be one too."""
    as_code: str | None = None
    """Its SQL text outside quotes, if the project's file determines that."""

    @property
    def text(self) -> str:
        return str(self.value)


def format_marker(index: int) -> str:
    """Return the marker that represents the runtime value at `index`."""
    return f"\0{index}\0"


def substitute_text(marked: str, values: Sequence[RuntimeValue]) -> str:
    """Replace each marker in `marked` by the unescaped text of its value."""
    return _MARKER.sub(lambda match: values[int(match[1])].text, marked)


def substitute_values(marked: str, values: Sequence[RuntimeValue], mysql: bool = False) -> str:
    """Replace each marker in the SQL `marked` by its value, escaped for its context.

    Raises:
        NodeError: A value cannot be represented safely in its context.
    """
    if not values:
        return marked
    if any("\0" in value.text for value in values):
        raise NodeError(
            "A parameter contains a NUL character, which SQL does not allow. Remove it."
        )
    fragments, preceding_sql = [], ""
    for span in split_spans(marked, mysql):
        fragments.append(_render_span(span, preceding_sql, values, mysql))
        preceding_sql += " " if span.kind == "comment" else span.text
        preceding_sql = preceding_sql[-_LOOKBEHIND_LENGTH:]
    return "".join(fragments)


def _render_span(
    span: Span, preceding_sql: str, values: Sequence[RuntimeValue], mysql: bool
) -> str:
    def render_marker(match: re.Match[str]) -> str:
        value = values[int(match[1])]
        if span.kind == "comment":
            return ""
        if span.kind == "dollar_string":
            return value.text
        if span.kind == "code":
            adjacent_characters = span.text[: match.start()][-1:] + span.text[match.end() :][:1]
            if re.search(r"[\w.$\0]", adjacent_characters):
                return _format_name_part(value)
            start = max(match.start() - _LOOKBEHIND_LENGTH, 0)
            if _BEFORE_UNIT.search(preceding_sql + span.text[start : match.start()]):
                return _format_interval_unit(value)
            return _format_expression(value, mysql)
        text = value.text
        if span.kind == "escape_string":
            before = span.text[: match.start()]
            if (len(before) - len(before.rstrip("\\"))) % 2:
                raise NodeError("A placeholder follows a backslash in a string. Double it.")
            text = text.replace("\\", "\\\\")
        quote = span.text[0] if span.text[0] in "'\"`" else "'"
        return text.replace(quote, quote * 2)

    rendered = _MARKER.sub(render_marker, span.text)
    if span.kind == "dollar_string" and next(split_spans(rendered + " ")).text != rendered:
        raise NodeError("A parameter would end its dollar-quoted string. Use '...' around it.")
    return rendered


def _format_name_part(value: RuntimeValue) -> str:
    """Format a value that is part of an identifier or number, as in `sales_{{ year }}`."""
    if not re.fullmatch(r"\w+", value.text):
        raise NodeError(
            f"The value {value.text!r} is used as part of a name, so it may hold only letters, "
            "digits and underscores. To use it as text, put the placeholder inside '...'."
        )
    return value.text


def _format_interval_unit(value: RuntimeValue) -> str:
    """Format a value that follows `INTERVAL 1`."""
    if not _UNIT.fullmatch(value.text):
        raise NodeError(f"The value {value.text!r} must be a unit of time, such as day or month.")
    return value.text


def _format_list_items(override: object, mysql: bool) -> str:
    """Format a value that overrides a list of literals, as in `IN ({{ regions }})`."""
    if isinstance(override, list):
        values = [RuntimeValue(item, "''") for item in override or [None]]
    elif isinstance(override, str) and _LITERALS.fullmatch(override):
        matches = _LITERAL.finditer(override)
        values = [RuntimeValue(item[0], None if item[1] is None else "''") for item in matches]
    else:
        values = [RuntimeValue(override, "''")]
    return ", ".join(_format_expression(item, mysql) for item in values)


def _format_expression(value: RuntimeValue, mysql: bool) -> str:
    override = value.value
    default = value.default.strip() if isinstance(value.default, str) else ""
    if value.as_code:
        return value.as_code
    if _LITERALS.fullmatch(default) and not _LITERAL.fullmatch(default):
        return _format_list_items(override, mysql)
    if default.lower() in _SYNTAX_KEYWORDS:
        if {value.text.lower(), default.lower()} <= set(_DIRECTIONS):
            return value.text
        raise _build_override_error(value.text, default)
    if not isinstance(override, str):
        if mysql and isinstance(override, list | dict):
            raise NodeError("A list cannot be written into a MySQL query. Pass single values.")
        return format_literal(override)
    if _QUOTED.fullmatch(default):
        if quoted := _QUOTED.fullmatch(override):
            override = quoted[1].replace("''", "'")
    elif _NUMBER.fullmatch(override):
        return f"({override})" if override.startswith("-") else override
    elif override.lower() in _KEYWORDS:
        return override
    elif _NAME.fullmatch(default) and default.lower() not in _KEYWORDS:
        if not _NAME.fullmatch(override):
            raise NodeError(
                f"The value {override!r} overrides the identifier {default}, so it must "
                "be a name. To use it as text, put the placeholder inside '...'."
            )
        return ".".join(
            f"`{part}`" if mysql else quote_identifier(part) for part in override.split(".")
        )
    elif default and "{{" not in default and not re.fullmatch(r"[\w.:+-]+", default):
        raise _build_override_error(override, default)
    text = format_literal(override.replace("\\", "\\\\") if mysql else override)
    return f" {text} "  # the spaces prevent concatenation with an adjacent string


def _build_override_error(override: str, default: str) -> NodeError:
    return NodeError(
        f"The value {override!r} would replace SQL text ({default}), which only the project's "
        "files may hold. Edit the file, or make the changing part a parameter of its own."
    )
