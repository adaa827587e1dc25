"""Traversal of the scalar leaves of STRUCT, LIST and MAP types and their values."""

from collections.abc import Callable, Iterator

import duckdb
from duckdb.sqltypes import DuckDBPyType

from seeknal_dagster.sql.text import format_literal

LeafPath = tuple[str, ...]
"""The segments from a value to a leaf: a dot and a field name, or ITEMS, KEYS or VALUES."""

CONTAINER_TYPE_IDS = ("struct", "list", "array", "map")
ITEMS, KEYS, VALUES = "items", "keys", "values"
_ELEMENTS = {ITEMS: "{}", KEYS: "map_keys({})", VALUES: "map_values({})"}


def get_children(data_type: DuckDBPyType) -> dict[str, DuckDBPyType]:
    """Return the types directly inside `data_type`, by path segment. A scalar has none."""
    if data_type.id not in CONTAINER_TYPE_IDS:
        return {}
    children = [pair for pair in data_type.children if isinstance(pair[1], DuckDBPyType)]
    segments = [f".{name}" for name, _ in children] if data_type.id == "struct" else None
    segments = segments or ([KEYS, VALUES] if data_type.id == "map" else [ITEMS])
    return {
        segment: child
        for segment, (_, child) in zip(segments, children, strict=False)
        if isinstance(child, DuckDBPyType)
    }


def list_leaves(
    data_type: DuckDBPyType, path: LeafPath = ()
) -> Iterator[tuple[LeafPath, DuckDBPyType]]:
    """Yield the path and type of each leaf of `data_type`, which is itself at `path`."""
    children = get_children(data_type)
    if not children:
        yield path, data_type
    for segment, child in children.items():
        yield from list_leaves(child, (*path, segment))


def replace_leaves(
    session: duckdb.DuckDBPyConnection,
    data_type: DuckDBPyType,
    replace_leaf: Callable[[LeafPath, DuckDBPyType], DuckDBPyType],
    path: LeafPath = (),
) -> DuckDBPyType:
    """Return `data_type` with each leaf replaced by `replace_leaf(path, leaf)`."""
    children = {
        segment: replace_leaves(session, child, replace_leaf, (*path, segment))
        for segment, child in get_children(data_type).items()
    }
    if not children:
        return replace_leaf(path, data_type)
    if data_type.id == "struct":
        return session.struct_type({segment[1:]: child for segment, child in children.items()})
    if data_type.id == "map":
        return session.map_type(children[KEYS], children[VALUES])
    return session.list_type(children[ITEMS])


def select_leaf_values(expression: str, path: LeafPath, rows: str) -> str:
    """Return a query whose column `value` has each value at `path` in `expression` over `rows`."""
    query = f"SELECT {expression} AS value FROM ({rows})"
    for segment in path:
        if segment in _ELEMENTS:
            value = f"unnest({_ELEMENTS[segment].format('parent.value')})"
        else:
            value = f"struct_extract(parent.value, {format_literal(segment[1:])})"
        query = f"SELECT {value} AS value FROM ({query}) AS parent"
    return query


def build_leaf_test(expression: str, path: LeafPath, build_test: Callable[[str], str]) -> str:
    """Return SQL that is true if `build_test` holds for any value at `path` in `expression`."""
    if not path:
        return build_test(expression)
    segment, rest = path[0], path[1:]
    if segment not in _ELEMENTS:
        field = f"struct_extract({expression}, {format_literal(segment[1:])})"
        return build_leaf_test(field, rest, build_test)
    element = f"element_{len(path)}"
    test = build_leaf_test(element, rest, build_test)
    elements = _ELEMENTS[segment].format(expression)
    return f"list_bool_or(list_transform({elements}, lambda {element}: {test}))"
