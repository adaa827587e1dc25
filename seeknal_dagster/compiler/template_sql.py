"""Compiles a template's blocks to SQL statements with bound parameters."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

from seeknal_dagster.common.errors import Position
from seeknal_dagster.graph.templates import (
    BOUND_TYPES,
    PLACEHOLDER,
    RESOURCE_TYPES,
    Block,
    Template,
)
from seeknal_dagster.sql.text import Span, format_literal, quote_identifier, split_spans
from seeknal_dagster.sql.tokens import SqlValidationError, Token, tokenize_sql

Edit = tuple[int, int, str]
"""A start offset, an end offset, and the text that replaces that range."""

_MARKER = re.compile(r"\0(\w+)\0")
_AFTER_INTERVAL = re.compile(r"\binterval\s+$", re.IGNORECASE)


def get_port_table_name(port: str) -> str:
    """Return the table name of an input or output. Its `@` avoids collisions with CTEs."""
    return f"@{port}"


@dataclass(frozen=True)
class Statement:
    """A compiled block, with the values of its `$name` parameters in `bindings`."""

    block: Block
    sql: str
    """Has a marker for each resource parameter, whose location is known only at run time."""
    bindings: Mapping[str, Any]

    @cached_property
    def tokens(self) -> list[Token]:
        return tokenize_sql(self.sql)

    def get_position(self, offset: int) -> Position:
        """Return the position in the template file of the character `offset` of `sql`."""
        lines = min(self.sql.count("\n", 0, offset), self.block.sql.count("\n"))
        return Position(self.block.position.file, self.block.position.line + lines)

    def render_sql(self, resources: Mapping[str, str], edits: Sequence[Edit] = ()) -> str:
        """Return `sql` with `edits` applied and each marker replaced by its text in `resources`."""
        fragments, offset = [], 0
        for start, end, text in sorted(edits):
            fragments += [self.sql[offset:start], text]
            offset = end
        return _MARKER.sub(
            lambda marker: resources[marker[1]], "".join([*fragments, self.sql[offset:]])
        )

    def render_range(self, resources: Mapping[str, str], start: int, end: int | None = None) -> str:
        """Return `sql[start:end]` with each marker replaced by its text in `resources`."""
        return _MARKER.sub(lambda marker: resources[marker[1]], self.sql[start:end])


def compile_template(template: Template, values: Mapping[str, Any]) -> list[Statement]:
    """Compile each block. `values` has the results of `validate_value` and partition values."""
    return [_compile_block(block, template, values) for block in template.blocks]


def get_used_bindings(sql: str, bindings: Mapping[str, object]) -> dict[str, object]:
    """Return the `bindings` that `sql` refers to outside strings and comments."""
    code = " ".join(text for kind, text in split_spans(sql) if kind == "code")
    return {name: bindings[name] for name in re.findall(r"\$(\w+)", code) if name in bindings}


def inline_bindings(sql: str, bindings: Mapping[str, object]) -> str:
    """Replace each `$name` in `sql` by a literal of the type that binding would give it."""

    def format_binding(match: re.Match[str]) -> str:
        if match[1] not in bindings:
            return match[0]
        value = bindings[match[1]]
        return f"({format_literal(value)}{'::DOUBLE' if isinstance(value, float) else ''})"

    return "".join(
        re.sub(r"\$(\w+)", format_binding, text) if kind == "code" else text
        for kind, text in split_spans(sql)
    )


def _compile_block(block: Block, template: Template, values: Mapping[str, Any]) -> Statement:
    tables = {*template.inputs, *template.outputs}
    bindings = {}

    def render_placeholder(span: Span, match: re.Match[str]) -> str:
        name = match[1]
        parameter = template.parameters.get(name)
        if span.kind != "code":
            return _escape_for_span(values[name], span) if parameter else match[0]
        if name in tables:
            return quote_identifier(get_port_table_name(name))
        if parameter is None or parameter.type in BOUND_TYPES:
            bindings[name] = values[name]
            if _AFTER_INTERVAL.search(span.text, max(match.start() - 80, 0), match.start()):
                return f"(${name})"  # DuckDB takes a bound amount only in brackets
            return (
                f"${name} "
                if re.match(r"[\w$]", span.text[match.end() : match.end() + 1])
                else f"${name}"
            )
        if parameter.type in RESOURCE_TYPES:
            return f"\0{name}\0"
        return str(values[name])

    fragments = [
        PLACEHOLDER.sub(partial(render_placeholder, span), span.text)
        for span in split_spans(block.sql)
    ]
    return Statement(block, "".join(fragments), bindings)


def _escape_for_span(text: str, span: Span) -> str:
    if span.kind == "dollar_string":
        if "$" in text:
            raise SqlValidationError(
                0, "A value with a $ could end its $$ string.", "Use '...' instead."
            )
        return text
    if span.kind == "escape_string":
        text = text.replace("\\", "\\\\")
    quote = '"' if span.kind == "identifier" else "'"
    return text.replace(quote, quote * 2)
