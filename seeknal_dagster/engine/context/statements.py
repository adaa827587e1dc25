"""Classify the statements that DuckDB's parser returns."""

import re
from typing import TYPE_CHECKING

from seeknal_dagster.sql.text import blank_comments

if TYPE_CHECKING:
    from duckdb import Statement

_QUERY_START = re.compile(r"[\s(]*(with|select|from|values|(un)?pivot|table)\b", re.IGNORECASE)


def is_query(statement: "Statement") -> bool:
    """Return whether `statement` produces rows and can be used as a subquery."""
    try:
        statement_type = statement.type.name
    except ValueError:  # DuckDB's Python package has no name for some statement types
        return False
    # A PIVOT that discovers its columns is parsed as several statements.
    return statement_type == "SELECT" or (
        statement_type == "MULTI" and bool(_QUERY_START.match(blank_comments(statement.query)))
    )


def get_query_text(statement: "Statement") -> str:
    """Return the SQL without comments or a final semicolon, so that it can be parenthesized."""
    return blank_comments(statement.query).rstrip("; \r\n\t")
