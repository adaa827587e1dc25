"""Hazards in a SQL script."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import groupby

from seeknal_dagster.formats.hazards import Hazard, ScanResult, create_hazard
from seeknal_dagster.sql.purity import find_sql_impurity
from seeknal_dagster.sql.scopes import QUERY_KEYWORDS, TableReference, find_references
from seeknal_dagster.sql.text import normalize_sql
from seeknal_dagster.sql.tokens import SqlValidationError, Token, get_key_at, tokenize_sql

_QUERY_STARTS = (QUERY_KEYWORDS - {"show"}) | {"("}
_TABLE_FUNCTIONS = {
    "file-access": re.compile(r"(read|parquet)_\w+|\w+_scan|glob|sniff_csv|st_read"),
    "dynamic-code": re.compile(r"query|query_table|json_execute_serialized_sql"),
    "host-access": re.compile(r"(duckdb|pragma)_\w+"),
}
_HOST_FUNCTIONS = ("getenv", "current_setting")
_FILE_NAME = re.compile(r"(?i)://|\.(csv|tsv|parquet|(nd)?jsonl?|gz|zst|xlsx|txt|d?db|duckdb)$")


def scan_sql(text: str) -> ScanResult:
    """Return the hazards, normalized code and impurity of the script `text`."""
    hazards: list[Hazard] = []
    with suppress(SqlValidationError):  # a run reports the syntax error
        hazards.extend(_find_hazards(text))
    return ScanResult(hazards, normalize_sql(text), find_sql_impurity(text))


def _find_hazards(sql: str) -> Iterator[Hazard]:
    def get_line(token: Token) -> int:
        return sql.count("\n", 0, token.start) + 1

    if not (tokens := tokenize_sql(sql)):
        yield Hazard(1, "one-query", "The script is empty.", "Write a SELECT over `rows`.")
    elif tokens[0].key not in _QUERY_STARTS:
        yield create_hazard(get_line(tokens[0]), "one-query", tokens[0].text.upper())
    groups = groupby(tokens, lambda token: token.key == ";")
    for statement in (list(group) for is_separator, group in groups if not is_separator):
        if (first := statement[0]) is not tokens[0]:
            message = f"`{first.text.upper()}` starts a second statement."
            hint = "Combine the statements into one query, using WITH."
            yield Hazard(get_line(first), "one-query", message, hint)
        for function in _find_host_calls(statement):
            yield create_hazard(get_line(function), "host-access", f"{function.text}()")
        for reference in find_references(statement):
            yield from _check_reference(reference, get_line(reference.name[0]))


def _check_reference(reference: TableReference, line: int) -> Iterator[Hazard]:
    token = reference.name[-1]
    name = token.text.strip("$")  # removes the delimiters of a dollar-quoted string
    if reference.arguments:
        for rule, pattern in _TABLE_FUNCTIONS.items():
            if pattern.fullmatch(name):
                yield create_hazard(line, rule, f"{name}()")
    elif len(reference.name) == 1 and token.kind != "word" and _FILE_NAME.search(name):
        yield create_hazard(line, "network-access" if "://" in name else "file-access", name)


def _find_host_calls(tokens: Sequence[Token]) -> Iterator[Token]:
    for index, token in enumerate(tokens):
        yield from _find_host_calls(token.children)
        if token.text in _HOST_FUNCTIONS and get_key_at(tokens, index + 1) == "(":
            following = get_key_at(tokens, index + 2), get_key_at(tokens, index + 3)
            is_cte = following in (("as", "("), ("as", "materialized"), ("as", "not"))
            if not is_cte:
                yield token
