"""SQL as text: quoting, and separating code from strings and comments."""

import math
import re
from collections.abc import Iterator
from datetime import date, datetime
from decimal import Decimal
from typing import Literal, NamedTuple

SpanKind = Literal["code", "comment", "string", "escape_string", "dollar_string", "identifier"]

_OPENING = r"""--|/\*|(?<![\w$])[eE]'|'|"|(?<![\w$])\$(?:[^\W\d]\w*)?\$"""
_OPENINGS = {False: re.compile(_OPENING), True: re.compile(_OPENING + r"|`|\#")}
_COMMENT_DELIMITER = re.compile(r"/\*|\*/")
_LINE_END = re.compile(r"[^\r\n]*")
_PLAIN_END = {quote: re.compile(f"(?:[^{quote}]++|{quote}{quote})*+{quote}?") for quote in "'\"`"}
_ESCAPED_END = {
    quote: re.compile(rf"(?:[^{quote}\\]++|\\.|{quote}{quote})*+{quote}?", re.DOTALL)
    for quote in "'\""
}


class Span(NamedTuple):
    """A run of code, or one comment, string or quoted identifier including its delimiters."""

    kind: SpanKind
    text: str


def split_spans(sql: str, mysql: bool = False) -> Iterator[Span]:
    """Split `sql` into spans that concatenate back to it. An unclosed span runs to the end.

    With `mysql`, apply MySQL's rules for backticks, `#` comments and backslash escapes.
    """
    offset = 0
    while opening := _OPENINGS[mysql].search(sql, offset):
        if opening.start() > offset:
            yield Span("code", sql[offset : opening.start()])
        kind, offset = _find_span_end(sql, opening.group(), opening.end(), mysql)
        yield Span(kind, sql[opening.start() : offset])
    if offset < len(sql):
        yield Span("code", sql[offset:])


def _find_span_end(sql: str, opening: str, start: int, mysql: bool) -> tuple[SpanKind, int]:
    def match_end(pattern: re.Pattern[str]) -> int:
        match = pattern.match(sql, start)
        return match.end() if match else len(sql)

    if opening in ("--", "#"):
        return "comment", match_end(_LINE_END)
    if opening == "/*":
        depth = 1
        for delimiter in _COMMENT_DELIMITER.finditer(sql, start):
            depth += -1 if delimiter.group() == "*/" else not mysql
            if depth == 0:
                return "comment", delimiter.end()
        return "comment", len(sql)
    if opening[0] == "$":
        closing_index = sql.find(opening, start)
        return "dollar_string", len(sql) if closing_index < 0 else closing_index + len(opening)
    if len(opening) == 2 or (mysql and opening != "`"):
        return "escape_string", match_end(_ESCAPED_END[opening[-1]])
    return ("string" if opening == "'" else "identifier"), match_end(_PLAIN_END[opening])


def blank_comments(sql: str) -> str:
    """Return `sql` with its comments replaced by spaces, preserving lines and columns."""
    return "".join(
        re.sub(r"[^\n]", " ", text) if kind == "comment" else text
        for kind, text in split_spans(sql)
    )


def normalize_sql(sql: str) -> tuple[str, ...]:
    """Return the words and literals of `sql`, without comments and whitespace, for hashing."""
    return tuple(
        word
        for kind, text in split_spans(sql)
        if kind != "comment"
        for word in (text.split() if kind == "code" else [text])
    )


def quote_identifier(name: str) -> str:
    """Return `name` as one double-quoted identifier."""
    return '"' + name.replace('"', '""') + '"'


def format_literal(value: object) -> str:
    """Return `value` as a DuckDB literal, for statements that cannot bind parameters."""
    match value:
        case None:
            return "NULL"
        case bool():
            return "true" if value else "false"
        case float() if not math.isfinite(value):
            return f"'{value}'::DOUBLE"
        case int() | float() | Decimal():
            # Bare, a minus sign could join another to open a comment.
            return f"({value})" if str(value).startswith("-") else str(value)
        case datetime():
            return f"{'TIMESTAMPTZ' if value.tzinfo else 'TIMESTAMP'} '{value.isoformat(' ')}'"
        case date():
            return f"DATE '{value.isoformat()}'"
        case list() | tuple():
            return "[" + ", ".join(map(format_literal, value)) + "]"
        case dict():
            pairs = (
                f"{format_literal(str(key))}: {format_literal(item)}" for key, item in value.items()
            )
            return "{" + ", ".join(pairs) + "}"
    return "'" + str(value).replace("'", "''") + "'"
