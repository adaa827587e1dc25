"""Finds the tables that a sequence of statements reads, whether or not they are queries."""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Literal

from seeknal_dagster.sql.scopes import (
    QUERY_KEYWORDS,
    TableReference,
    find_references,
    skip_with_clause,
)
from seeknal_dagster.sql.text import quote_identifier, split_spans
from seeknal_dagster.sql.tokens import Token, get_key_at, split_at_commas, tokenize_sql

_TABLE_NAME_FUNCTIONS = ("query_table", "histogram", "histogram_values")
_SQLITE_IDENTIFIER = re.compile(r"\[[^\]]*\]|`[^`]*`")
_MYSQL_DIGIT_NAME = re.compile(r"(?<![\w$])\d+[^\W\d][\w$]*")

Dialect = Literal["duckdb", "postgresql", "mysql", "sqlite"]


def find_tables(sql: str, dialect: Dialect = "duckdb") -> list[tuple[str, ...]]:
    """Return the name parts of each table that `sql` reads, unquoted and in their original case.

    CTEs, files and table functions are excluded. A table is listed once for each reference.

    Raises:
        SqlValidationError: A quote, comment or bracket is not closed.
    """
    sql = _convert_quoting(sql, dialect)
    return [
        tuple(sql[part.start : part.end] if part.kind == "word" else part.text for part in name)
        for reference in _find_all_references(sql)
        if reference.arguments is None and (name := reference.name)[0].is_name
    ]


def find_table_names(sql: str) -> Iterator[str]:
    """Yield the lower-case dotted name of each table that the DuckDB statements `sql` read.

    This includes a table that is passed by name to a function such as `query_table`.

    Raises:
        SqlValidationError: A quote, comment or bracket is not closed.
    """
    for reference in _find_all_references(sql):
        if reference.arguments is None:
            if reference.name[0].is_name:
                yield reference.dotted_name.lower()
        elif reference.dotted_name in _TABLE_NAME_FUNCTIONS:
            for argument in split_at_commas(reference.arguments.children)[:1]:
                names = split_at_commas(argument[0].children) or [argument]
                yield from ("".join(part.text for part in name).lower() for name in names)


def _convert_quoting(sql: str, dialect: Dialect) -> str:
    """Return `sql` with its identifiers quoted as in DuckDB. MySQL's strings are emptied."""
    if dialect not in ("mysql", "sqlite"):
        return sql
    fragments = []
    for kind, text in split_spans(sql, mysql=dialect == "mysql"):
        if dialect == "sqlite":
            if kind == "code":
                text = _SQLITE_IDENTIFIER.sub(lambda name: quote_identifier(name[0][1:-1]), text)
        elif kind == "code":
            text = _MYSQL_DIGIT_NAME.sub(lambda name: quote_identifier(name[0]), text)
        elif kind == "identifier":
            text = quote_identifier(text[1:-1].replace("``", "`"))
        else:
            text = " " if kind == "comment" else " '' "
        fragments.append(text)
    return "".join(fragments)


def _find_all_references(sql: str) -> Iterator[TableReference]:
    for is_separator, statement in groupby(tokenize_sql(sql), lambda token: token.key == ";"):
        if not is_separator:
            yield from _find_statement_references(list(statement))


def _find_statement_references(tokens: Sequence[Token]) -> Iterator[TableReference]:
    start = skip_with_clause(tokens)
    verb = get_key_at(tokens, start)
    if verb in QUERY_KEYWORDS:
        yield from find_references(tokens)
        return
    # The rest is scanned from the keyword that follows the statement's own target.
    keywords = {"create": ("as",), "delete": ("using", "where"), "merge": ("using",)}.get(verb, ())
    index = next((i for i in range(start, len(tokens)) if tokens[i].key in keywords), None)
    yield from find_references(tokens[:start])
    if verb in ("copy", "explain") or (index is not None and tokens[index].key == "using"):
        rest = tokens[(start if index is None else index) + 1 :]
        yield from find_references(rest, expects_table=verb != "explain")
    elif index is not None:
        yield from find_references(tokens[index + 1 :])
    elif verb not in ("create", "delete", "alter", "drop", "truncate"):
        yield from find_references(tokens[start:])
