"""Traces PIVOT and UNPIVOT."""

from itertools import product

from seeknal_dagster.analysis.lineage.relations import (
    UNTRACED,
    UNTRACED_WILDCARD,
    ColumnTrace,
    NamedColumn,
    Relation,
    Wildcard,
    combine_origins,
    union_columns,
)
from seeknal_dagster.analysis.lineage.sql.expressions import trace_expression
from seeknal_dagster.analysis.lineage.sql.parsing import (
    DYNAMIC_PIVOT_VALUE,
    Tree,
    get_arguments,
    get_constant_text,
    iter_descendants,
)
from seeknal_dagster.analysis.lineage.sql.scopes import Scope
from seeknal_dagster.analysis.lineage.sql.select_list import (
    expand_star,
    get_column_name,
    trace_select_item,
)


def trace_pivot(tree: Tree, scope: Scope) -> Relation:
    """Trace the PIVOT `tree`. Columns that are named after data values become wildcards."""
    source, aggregates = scope.from_clause.star, tree["aggregates"]
    keys = [key for pivot in tree["pivots"] for key in pivot["pivot_expressions"]]
    groups = source.exclude_columns(_find_column_names([*keys, *aggregates]))
    if tree["groups"]:
        groups = Relation(tuple((name, scope.resolve_column([name])) for name in tree["groups"]))
    key_trace = combine_origins(trace_expression(key, scope) for key in keys)
    cells = [
        (
            f"_{get_column_name(aggregate)}" if aggregate["alias"] or len(aggregates) > 1 else "",
            combine_origins([key_trace, trace_expression(aggregate, scope)]),
        )
        for aggregate in aggregates
    ] or [("", key_trace)]
    pivot_names = [
        [_get_pivot_column_name(entry) for entry in pivot["entries"]] for pivot in tree["pivots"]
    ]
    if not all(names and DYNAMIC_PIVOT_VALUE not in names for names in pivot_names):
        wildcards = (
            Wildcard(origins=trace.origins, suffix=suffix.lower()) for suffix, trace in cells
        )
        return Relation(groups.columns, (*groups.wildcards, *wildcards))
    columns = (
        ("_".join(names) + suffix, trace)
        for names in product(*pivot_names)
        for suffix, trace in cells
    )
    return Relation((*groups.columns, *columns), groups.wildcards)


def trace_unpivot(tree: Tree, scope: Scope) -> Relation:
    """Trace the UNPIVOT `tree`, whose source table is the FROM clause of `scope`."""
    (pivot,) = tree["pivots"]
    value_names: list[str] = tree["unpivot_names"]
    rows: list[list[ColumnTrace]] = []
    used: list[str] = []
    has_wildcards = False
    for entry in pivot["entries"]:
        item = entry["star_expr"]
        if star := next((part for part in iter_descendants(item) if part["class"] == "STAR"), None):
            used += [name for name, _ in expand_star(star, scope).columns]
            selected = trace_select_item(item, scope)
            rows += [[trace] for _, trace in selected.columns]
            has_wildcards |= bool(selected.wildcards)
        else:
            used += _find_column_names([item])
            parts = get_arguments(item) if item.get("function_name") == "row" else [item]
            rows.append([trace_expression(part, scope) for part in parts])
    if has_wildcards:
        rows.append([UNTRACED] * len(value_names))
    remaining = scope.from_clause.star.exclude_columns(used)
    combined = combine_origins(trace for row in rows for trace in row)
    columns: list[NamedColumn] = [(name, combined) for name in pivot["unpivot_names"]]
    columns += [
        (name, union_columns(*(row[index] for row in rows)))
        for index, name in enumerate(value_names)
    ]
    return Relation(
        (*remaining.columns, *columns),
        (UNTRACED_WILDCARD,) if has_wildcards else remaining.wildcards,
    )


def _find_column_names(expressions: list[Tree]) -> list[str]:
    trees = (tree for expression in expressions for tree in iter_descendants(expression))
    return [tree["column_names"][-1] for tree in trees if tree["class"] == "COLUMN_REF"]


def _get_pivot_column_name(entry: Tree) -> str:
    if entry["alias"]:
        return str(entry["alias"])
    item = entry["star_expr"]
    parts = get_arguments(item) if item.get("function_name") == "row" else [item]
    texts = [
        get_column_name(part) if "column_names" in part else get_constant_text(part)
        for part in parts
    ]
    return "_".join(filter(None, texts)) if all(texts) else DYNAMIC_PIVOT_VALUE
