"""MySQL query text: quoting, and rewrites that keep a result's order and FLOAT digits."""

import re
from collections.abc import Sequence

from seeknal_dagster.sql.text import split_spans

MAX_ROW_LIMIT = 2**64 - 1


def build_select_list(columns: Sequence[str], is_float: Sequence[bool]) -> str:
    """Return a SELECT list of `columns` that converts those flagged in `is_float` to DOUBLE.

    The server prints a FLOAT with six digits, and a DOUBLE with full precision.
    """
    pairs = zip(columns, is_float, strict=True)
    return ", ".join(f"{column} + 0e0" if converts else column for column, converts in pairs)


def preserve_order(query: str) -> str:
    """Return `query` for use as a subquery, where MariaDB drops an ORDER BY without a LIMIT."""
    words = list_top_level_words(query)
    if "order" in words and not words & {"limit", "fetch"}:
        return f"{query}\nLIMIT {MAX_ROW_LIMIT}"
    return query


def list_top_level_words(query: str) -> set[str]:
    """Return the lower-case words outside parentheses, quotes and comments."""
    code = " ".join(text for kind, text in split_spans(query, True) if kind == "code")
    words, depth = set(), 0
    for token in re.findall(r"[()]|[\w.$@]+", code):
        depth += (token == "(") - (token == ")")
        if depth == 0:
            words.add(token.lower())
    return words


def quote_name(*parts: str) -> str:
    """Return the identifier with the qualified name `parts`, quoted with backticks."""
    return ".".join("`" + part.replace("`", "``") + "`" for part in parts)
