"""Provisional columns: those created from an output that had no values to determine their type."""

from collections.abc import Callable, Sequence

from seeknal_dagster.connectors.base.rows import Rows

PROVISIONAL_TYPE_COMMENT = "seeknal-dagster: the first values will set this column's type"
"""The column comment that marks a provisional column. It is stored in users' tables."""

_FALLBACK_TYPES = ("VARCHAR", "INTEGER", "DOUBLE", "JSON", '"NULL"')


def find_untyped_columns(rows: Rows) -> set[str]:
    """Return the all-NULL columns of `rows` whose type is one that readers use as a fallback."""
    return {name for name in rows.find_empty_columns() if rows.types[name] in _FALLBACK_TYPES}


def list_columns_to_retype(
    rows: Rows, provisional_names: Sequence[str], has_stored_values: Callable[[str], bool]
) -> list[str]:
    """Return the `provisional_names` that receive their first values from `rows`.

    `has_stored_values` returns whether a column of the target table has a non-NULL value.
    """
    empty_columns = rows.find_empty_columns() if provisional_names else set()
    return [
        name
        for name in provisional_names
        if name not in empty_columns and not has_stored_values(name)
    ]
