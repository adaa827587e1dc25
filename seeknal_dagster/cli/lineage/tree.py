"""Renders lineage as ASCII trees."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar, cast

from seeknal_dagster.analysis.lineage.chart import ChartColumn, ChartTable

Item = TypeVar("Item", bound=ChartTable | ChartColumn)


def render_project_tree(tables: Iterable[ChartTable]) -> Iterator[str]:
    """Yield the lines of one tree for each table that has no parent."""
    roots = [table for table in tables if not table.parents]
    visited: set[ChartTable] = set()
    for root in roots:
        yield _format_label(root)
        yield from _render_branches(root, lambda table: table.children, visited)


def render_table_tree(table: ChartTable) -> Iterator[str]:
    """Yield the lines that show the columns, ancestors and descendants of `table`."""
    yield _format_label(table)
    if table.note:
        yield table.note
    if table.status != "no table":
        yield from ("", "Columns")
        width = max((len(column.name) for column in table.columns.values()), default=0)
        for column in table.columns.values():
            origins = [
                *map(_format_column_name, column.parents),
                *(f"({text})" for text in column.annotations),
            ]
            yield f"  {column.name:{min(width, 40)}}  <- {', '.join(origins)}"
        if table.has_unknown_columns:
            yield "  (any others are known after a run)"
    yield from _render_section("Comes from", table, lambda item: item.parents)
    yield from _render_section("Feeds", table, lambda item: item.children)


def render_column_tree(column: ChartColumn) -> Iterator[str]:
    """Yield the lines that show the ancestors and descendants of `column`."""

    def get_consumers(item: ChartColumn | ChartTable) -> list[ChartColumn | ChartTable]:
        if isinstance(item, ChartTable):
            return []
        return [
            *item.children,
            *(table for table in item.table.children if table.has_untraced_inputs),
        ]

    def format_consumer(item: ChartColumn | ChartTable) -> str:
        return (
            f"{_format_label(item)} may use it"
            if isinstance(item, ChartTable)
            else _format_label(item)
        )

    yield _format_label(column)
    yield from _render_section("Comes from", column, lambda child: child.parents)
    yield from _render_section(
        "Feeds", cast("ChartColumn | ChartTable", column), get_consumers, format_consumer
    )


def _format_column_name(column: ChartColumn) -> str:
    return f"{column.table.id}.{column.name}"


def _format_label(item: ChartTable | ChartColumn) -> str:
    if isinstance(item, ChartTable):
        is_notable = item.status in ("opaque", "unknown", "no table")
        name = _append_table_label(item.id, item)
        return f"{name} ({item.status})" if is_notable else name
    derivation = ["copied" if item.is_copy else "computed"] if item.parents else []
    annotations = ", ".join([*derivation, *item.annotations])
    name = _append_table_label(_format_column_name(item), item.table)
    return f"{name} ({annotations})" if annotations else name


def _append_table_label(name: str, table: ChartTable) -> str:
    return f"{name} [{table.label}]" if table.label else name


def _render_section(
    heading: str,
    root: Item,
    get_children: Callable[[Item], Sequence[Item]],
    format_label: Callable[[Item], str] = _format_label,
) -> Iterator[str]:
    if get_children(root):
        yield from ("", heading)
        yield from _render_branches(root, get_children, set(), format_label)


def _render_branches(
    root: Item,
    get_children: Callable[[Item], Sequence[Item]],
    visited: set[Item],
    format_label: Callable[[Item], str] = _format_label,
) -> Iterator[str]:
    """Expand each item once, because a graph with shared children has exponentially many paths."""

    def list_children(item: Item, indent: str) -> list[tuple[Item, str, bool]]:
        return [
            (child, indent, index == 0) for index, child in enumerate(reversed(get_children(item)))
        ]

    pending = list_children(root, "")
    while pending:
        item, indent, is_last = pending.pop()
        is_repeat = item in visited and bool(get_children(item))
        branch = "`--" if is_last else "|--"
        yield f"{indent}{branch} {format_label(item)}{' (see above)' * is_repeat}"
        if not is_repeat:
            visited.add(item)
            pending += list_children(item, indent + ("    " if is_last else "|   "))
