"""JSON values of mixed types. Scalars become text; beside objects or arrays they remain JSON."""

from typing import NamedTuple

import duckdb
from duckdb.sqltypes import DuckDBPyType

from seeknal_dagster.connectors.files.nested_types import (
    LeafPath,
    build_leaf_test,
    list_leaves,
    replace_leaves,
)
from seeknal_dagster.sql.text import quote_identifier

ColumnLeaf = tuple[str, LeafPath]


class MixedLeaves(NamedTuple):
    """The leaves that DuckDB types as JSON because their values have several types."""

    scalars: list[ColumnLeaf]
    """The leaves that mix only strings, numbers and booleans."""
    has_containers: bool


def find_mixed_leaves(
    session: duckdb.DuckDBPyConnection, reader: str, types: dict[str, DuckDBPyType]
) -> MixedLeaves:
    """Classify the leaves to which `types`, the columns of `reader`, give the type JSON."""
    leaves = [
        (name, path)
        for name, data_type in types.items()
        for path, leaf in list_leaves(data_type)
        if str(leaf) == "JSON"
    ]
    if not leaves:
        return MixedLeaves([], has_containers=False)
    tests = ", ".join(
        f"bool_or({build_leaf_test(quote_identifier(name), path, test.format)})"
        for name, path in leaves
        for test in ("json_type({}) <> 'NULL'", "json_type({}) IN ('OBJECT', 'ARRAY')")
    )
    results = session.execute(f"SELECT {tests} FROM {reader}").fetchall()[0]
    flags = zip(leaves, results[::2], results[1::2], strict=True)
    scalars = [leaf for leaf, has_value, has_container in flags if has_value and not has_container]
    return MixedLeaves(scalars, any(results[1::2]))


def retype_as_text(
    session: duckdb.DuckDBPyConnection, types: dict[str, DuckDBPyType], leaves: list[ColumnLeaf]
) -> dict[str, DuckDBPyType]:
    """Return the column types `types` with each of `leaves` changed to VARCHAR."""

    def retype_column(name: str) -> DuckDBPyType:
        return replace_leaves(
            session,
            types[name],
            lambda path, leaf: duckdb.sqltypes.VARCHAR if (name, path) in leaves else leaf,
        )

    return types | {name: retype_column(name) for name, _ in leaves}
