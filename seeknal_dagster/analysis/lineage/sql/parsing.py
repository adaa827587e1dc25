"""Parses SQL with DuckDB, so that tracing and execution use the same grammar."""

import json
import threading
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from seeknal_dagster.sql.text import format_literal, quote_identifier
from seeknal_dagster.sql.tokens import Token, get_key_at, split_at_commas, tokenize_sql
from seeknal_dagster.storage.session import ResourceLimits, lock_session, open_session

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

Tree = dict[str, Any]

DYNAMIC_PIVOT_VALUE = "\x01"
"""A placeholder for the IN list of a PIVOT that has none, which DuckDB cannot serialize."""

_PIVOT_ON_TERMINATORS = ("using", "group", "order", "limit", "union", "except", "intersect")
_EVALUATION_TIMEOUT_SECONDS = 5
_session_lock = threading.Lock()


class UntraceableError(Exception):
    """The SQL is invalid, or uses a construct that is not traced."""


def parse_query(query: str) -> Tree:
    """Return the syntax tree of `query`. Raise UntraceableError unless it is one valid query."""
    if "pivot" in query.lower():
        for start, end, text in sorted(_iter_pivot_edits(tokenize_sql(query)), reverse=True):
            query = query[:start] + text + query[end:]
    parsed = json.loads(_fetch_row(f"EXECUTE to_tree({format_literal(query)})")[0])
    if parsed.get("error") or len(parsed["statements"]) != 1:
        raise UntraceableError(parsed.get("error_message", "Expected exactly one query."))
    node: Tree = parsed["statements"][0]["node"]
    return node


def get_default_column_name(expression: Tree) -> str:
    """Return the column name that DuckDB derives from `expression` when it has no alias."""
    return _format_expression(expression, _parse_empty_query()).removeprefix("SELECT ")


def evaluate_star_filter(star: Tree, names: Sequence[str]) -> list[str]:
    """Return the `names` that the pattern, list or lambda in `star` selects."""
    columns = ", ".join(f"{format_literal(name)} AS {quote_identifier(name)}" for name in names)
    query = _format_expression(star, parse_query(f"FROM (SELECT {columns})"))
    # This is the only query that evaluates user code, so it needs a timeout.
    timer = threading.Timer(_EVALUATION_TIMEOUT_SECONDS, _get_session().interrupt)
    timer.start()
    try:
        return list(_fetch_row(query))
    finally:
        timer.cancel()


def iter_children(tree: Tree) -> Iterator[Tree]:
    """Yield the direct subexpressions of `tree`, from all of its clauses."""
    pending = list(tree.values())
    while pending:
        item = pending.pop()
        if isinstance(item, list):
            pending += item
        elif isinstance(item, dict):
            if "class" in item:
                yield item
            elif "node" not in item:  # a subquery has its own scope
                pending += item.values()


def iter_descendants(tree: Tree) -> Iterator[Tree]:
    """Yield `tree` and all of its subexpressions, except those in subqueries."""
    pending = [tree]
    while pending:
        yield (item := pending.pop())
        pending += iter_children(item)


def get_arguments(call: Tree) -> list[Tree]:
    """Return the argument expressions of the function call `call`."""
    return [argument["expression"] for argument in call["arguments"]]


def get_constant_text(expression: Tree) -> str | None:
    """Return the text of a literal, or None for any other expression."""
    return expression["literal"].get("text") if expression["class"] == "CONSTANT" else None


def _iter_pivot_edits(tokens: Sequence[Token]) -> Iterator[tuple[int, int, str]]:
    in_clause = f" IN ('{DYNAMIC_PIVOT_VALUE}') "
    keys = [token.key for token in tokens]
    for index, token in enumerate(tokens):
        yield from _iter_pivot_edits(token.children)
        starts_query = (
            index == 0 or keys[0] == "with" or keys[index - 1] in ("all", "name", "union")
        )
        if token.key in ("pivot", "pivot_wider") and starts_query and "on" in keys[index:]:
            if any(inner.key == "for" for inner in tokens[index + 1].children):
                continue
            start = end = keys.index("on", index) + 1
            while end < len(keys) and keys[end] not in _PIVOT_ON_TERMINATORS:
                end += 1
            for item in split_at_commas(tokens[start:end]):
                if get_key_at(item, len(item) - 2) != "in":
                    yield item[0].start, item[0].start, " ("
                    yield item[-1].end, item[-1].end, f"){in_clause}"
                elif get_key_at(item[-1].children, 0) in ("select", "from", "with"):
                    yield item[-2].start, item[-1].end, in_clause


@cache
def _parse_empty_query() -> Tree:
    return parse_query("SELECT 1")


def _format_expression(expression: Tree, query: Tree) -> str:
    node = {**query, "select_list": [{**expression, "alias": ""}]}
    document = json.dumps({"error": False, "statements": [{"node": node}]})
    return str(_fetch_row(f"EXECUTE to_sql({format_literal(document)})")[0])


def _fetch_row(query: str) -> tuple[Any, ...]:
    import duckdb

    with _session_lock:
        try:
            return _get_session().execute(query).fetchall()[0]
        except duckdb.Error as error:
            raise UntraceableError(str(error)) from None


@cache
def _get_session() -> "DuckDBPyConnection":
    """Return the shared parser session, which has no data and no file access."""
    session = open_session(
        ResourceLimits(threads=1, memory_bytes=256 << 20, max_concurrent_steps=1), Path()
    )
    session.execute(
        "SET temp_directory = '';"
        "PREPARE to_tree AS SELECT json_serialize_sql($1::VARCHAR);"
        "PREPARE to_sql AS SELECT json_deserialize_sql($1::JSON)"
    )
    lock_session(session)
    return session
