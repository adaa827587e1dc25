"""Types for the union of columns whose types differ, where DuckDB's own choice loses digits."""

from collections import defaultdict
from collections.abc import Iterable

from seeknal_dagster.sql.data_types import MAX_DECIMAL_PRECISION, DataType, parse_type


def find_lossless_types(columns: Iterable[tuple[str, str]]) -> dict[str, str]:
    """Return a wider type for each column whose values DuckDB's union type would round.

    Args:
        columns: The name and type of every column of every table in the union.

    Returns:
        The types by lower-case column name.
    """
    types_by_name: dict[str, set[str]] = defaultdict(set)
    for name, data_type in columns:
        types_by_name[name.lower()].add(data_type)
    return {
        name: lossless_type
        for name, types in types_by_name.items()
        if (lossless_type := _find_lossless_type([parse_type(text) for text in types]))
    }


def _find_lossless_type(types: list[DataType]) -> str | None:
    sizes = [size for data_type in types if (size := data_type.decimal_size)]
    inexact_names = {data_type.name for data_type in types if not data_type.is_exact_number}
    if inexact_names == {"FLOAT"} and len(types) > 1:
        return "DOUBLE"
    if inexact_names or not sizes:
        return None
    max_scale = max(scale for _, scale in sizes)
    required_precision = max(precision - scale for precision, scale in sizes) + max_scale
    if required_precision > MAX_DECIMAL_PRECISION:
        return f"DECIMAL({MAX_DECIMAL_PRECISION},{max_scale})"
    return None
