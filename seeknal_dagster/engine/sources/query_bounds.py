"""Derive column bounds from a query's WHERE clause, so that a scan can skip files.

A wrong bound would lose rows, so only a few exact forms are recognized.
"""

import re
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from decimal import Decimal
from itertools import takewhile

from seeknal_dagster.connectors.base.bounds import Bound
from seeknal_dagster.sql.scopes import QUERY_KEYWORDS, find_references
from seeknal_dagster.sql.tokens import Token, get_key_at, tokenize_sql

_CLAUSES_AFTER_WHERE = frozenset(
    {"group", "having", "window", "qualify", "order", "limit", "offset", "fetch"}
    | {"union", "intersect", "except"}
)
_LOWER_BOUND_OPERATORS = (">", ">=", "=", "==")


def find_bounds(query: str) -> list[Bound]:
    """Return bounds that every row satisfies if `query` filters a single table, or else none."""
    tokens = tokenize_sql(query)
    references = list(find_references(tokens))
    keys = [token.key for token in tokens]
    # USING SAMPLE follows WHERE, but is applied before it.
    if len(references) != 1 or "where" not in keys or "using" in keys:
        return []
    name, where_index = references[0].name, keys.index("where")
    if (
        name[0] not in tokens[:where_index]
        or get_key_at(tokens, tokens.index(name[0]) - 1) != "from"
    ):
        return []
    alias = [
        token for token in tokens[tokens.index(name[-1]) + 1 : where_index] if token.key != "as"
    ]
    if len(alias) > 1 or not all(token.is_name for token in alias):
        return []
    qualifier = (alias or name)[-1].text.lower()
    terms = _split_conjuncts(list(_iter_condition(tokens[where_index + 1 :])))
    return [bound for term in terms if (bound := _parse_bound(query, term, qualifier))]


def _iter_condition(tokens: Sequence[Token]) -> Iterator[Token]:
    """Yield `tokens` up to the next clause. A keyword after a dot is a field name."""
    for index, token in enumerate(tokens):
        if token.key in _CLAUSES_AFTER_WHERE and get_key_at(tokens, index - 1) != ".":
            return
        yield token


def _split_conjuncts(tokens: Sequence[Token]) -> list[list[Token]]:
    """Return the terms that AND joins. There are none if `tokens` is a disjunction or a query."""
    if get_key_at(tokens, 0) in QUERY_KEYWORDS:
        return []
    terms: list[list[Token]] = [[]]
    case_depth, is_in_between = 0, False
    for token in tokens:
        case_depth += (token.key == "case") - (token.key == "end")
        key = "" if case_depth > 0 else token.key
        if key == "or" or case_depth < 0:
            return []
        if key == "and" and not is_in_between:
            terms.append([])
            continue
        if key in ("between", "and"):
            is_in_between = key == "between"
        terms[-1].append(token)
    conjuncts = []
    for term in terms:
        is_parenthesized = len(term) == 1 and term[0].key == "("
        conjuncts += _split_conjuncts(term[0].children) if is_parenthesized else [term]
    return conjuncts


def _parse_bound(query: str, term: Sequence[Token], qualifier: str) -> Bound | None:
    """Parse `[qualifier.]column operator constant`."""
    if get_key_at(term, 1) == "." and term[0].is_name and term[0].text.lower() == qualifier:
        term = term[2:]
    if not (term and term[0].is_name):
        return None
    column = query[term[0].start : term[0].end] if term[0].kind == "word" else term[0].text
    symbols = [
        token.key for token in takewhile(lambda token: token.key in ("<", "=", ">"), term[1:])
    ]
    operator, value = "".join(symbols), _parse_constant(query, term[1 + len(symbols) :])
    if value is None:
        return None
    if isinstance(value, str):
        return Bound(column, "=", value) if operator in ("=", "==") else None
    if operator in _LOWER_BOUND_OPERATORS:
        return Bound(column, ">=", value)
    return Bound(column, "<", value) if operator == "<" else None


def _parse_constant(query: str, tokens: Sequence[Token]) -> datetime | Decimal | str | None:
    """Parse an unsigned integer, a string, or a string that is cast to DATE."""
    is_date = True
    match [token.key for token in tokens]:
        case [digits] if re.fullmatch(r"[0-9]{1,18}", digits):
            return Decimal(digits)
        case [""]:
            literal, is_date = tokens[0], False
        case ["date", ""]:
            literal = tokens[1]
        case ["", "::", "date"]:
            literal = tokens[0]
        case ["cast", "("] if [token.key for token in tokens[1].children] == ["", "as", "date"]:
            literal = tokens[1].children[0]
        case _:
            return None
    source = query[literal.start : literal.end]
    if not source.startswith("'"):  # an identifier, or a string with other escape rules
        return None
    text = source[1:-1].replace("''", "'")
    if not re.fullmatch(r"\d{4}-\d\d-\d\d", text):
        return None if is_date else text
    try:
        return datetime.fromisoformat(text).replace(tzinfo=UTC)
    except ValueError:
        return None
