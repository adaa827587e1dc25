"""Expands a select list item into columns: stars, COLUMNS() and unnested structs."""

import re
from collections.abc import Iterator

from seeknal_dagster.analysis.lineage.relations import (
    UNTRACED,
    UNTRACED_WILDCARD,
    ColumnTrace,
    NamedColumn,
    Relation,
    Wildcard,
    combine_origins,
)
from seeknal_dagster.analysis.lineage.sql.expressions import trace_expression
from seeknal_dagster.analysis.lineage.sql.parsing import (
    Tree,
    UntraceableError,
    evaluate_star_filter,
    get_arguments,
    get_constant_text,
    get_default_column_name,
    iter_children,
    iter_descendants,
    parse_query,
)
from seeknal_dagster.analysis.lineage.sql.scopes import Scope


def trace_select_item(item: Tree, scope: Scope) -> Relation:
    """Return the columns that the select list `item` produces."""
    if item["class"] == "STAR":
        return _apply_alias(expand_star(item, scope), item["alias"], item)
    if item["class"] == "COLUMN_REF":
        written = item["column_names"][-1]
        name = item["alias"] or scope.from_clause.star.original_names.get(written.lower(), written)
        return Relation(((name, trace_expression(item, scope)),))
    if star := _find_filtered_star(item):
        return _filter_columns(_trace_star(star, scope), item, star)
    stars, unpacked = _find_stars(item, scope)
    if stars:
        expanded = expand_star(stars[0], scope)
        columns = tuple(
            (name, trace_expression(item, scope, unpacked | dict.fromkeys(map(id, stars), trace)))
            for name, trace in expanded.columns
        )
        expanded_items = Relation(columns, (UNTRACED_WILDCARD,) if expanded.wildcards else ())
        return _apply_alias(expanded_items, item["alias"], stars[0])
    if item.get("function_name", "").lower() in ("unnest", "unlist"):
        inner, *options = get_arguments(item)
        trace = trace_expression(inner, scope, unpacked)
        # A struct expands to one column per field, and the options' effect depends on types.
        if options or (trace.fields is None and not item["alias"]):
            return Relation(wildcards=(Wildcard(origins=trace.origins),))
        if trace.fields:
            return Relation(tuple(trace.fields.items()))
    trace = trace_expression(item, scope, unpacked)
    if item["class"] == "POSITIONAL_REFERENCE" and not item["alias"] and trace is not UNTRACED:
        return Relation((scope.from_clause.star.columns[item["index"] - 1],))
    return Relation(((get_column_name(item), trace),))


def get_column_name(item: Tree) -> str:
    """Return the alias of `item`, or else the column name that DuckDB derives."""
    if item["alias"]:
        return str(item["alias"])
    return (
        str(item["column_names"][-1])
        if item["class"] == "COLUMN_REF"
        else get_default_column_name(item)
    )


def expand_star(star: Tree, scope: Scope) -> Relation:
    """Return the columns that the `*` or COLUMNS() expression `star` selects."""
    if not (star_filter := star.get("expr")):
        return _trace_star(star, scope)
    inner = next((tree for tree in iter_descendants(star_filter) if tree["class"] == "STAR"), None)
    candidates = _trace_star(inner or star, scope)
    if star_filter.get("function_name") == "list_value" and candidates.wildcards:
        names = [get_constant_text(name) or "" for name in get_arguments(star_filter)]
        columns = tuple((name, candidates.find_column(name) or UNTRACED) for name in names)
        # Several columns come in the table's order, which is unknown.
        return Relation(columns, (UNTRACED_WILDCARD,) if len(names) > 1 else ())
    return _filter_columns(candidates, star, inner)


def _trace_star(star: Tree, scope: Scope) -> Relation:
    from_clause, qualifier = scope.from_clause, star["relation_name"].lower()
    relation, aliases = from_clause.star, from_clause.column_aliases
    if qualifier:
        relation = from_clause.find_table(qualifier) or _expand_struct(
            scope.resolve_column([star["relation_name"]])
        )
        aliases = [qualifier] * len(relation.columns)
    excluded = {("", name.lower()) for name in star["exclude_list"]}
    excluded |= set(map(_get_qualified_name, star["qualified_exclude_list"]))
    renamed = {_get_qualified_name(entry["key"]): entry["value"] for entry in star["rename_list"]}
    replaced = {entry["key"].lower(): entry for entry in star["replace_list"]}
    changed = {name for _, name in (*excluded, *renamed)} | replaced.keys()

    columns = list(zip(aliases, relation.columns, strict=True))
    for alias, name in sorted({*renamed, *(("", name) for name in replaced)}):
        if name not in relation.columns_by_name:
            table = from_clause.find_table(alias) or relation
            columns.append((alias, (name, table.find_column(name) or UNTRACED)))

    def iter_remaining_columns() -> Iterator[NamedColumn]:
        for alias, (name, trace) in columns:
            keys = [(alias, name.lower()), ("", name.lower())]
            if excluded.isdisjoint(keys):
                if entry := replaced.pop(name.lower(), None):
                    name, trace = entry["key"], trace_expression(entry["value"], scope)
                yield next((renamed[key] for key in keys if key in renamed), name), trace

    return Relation(tuple(iter_remaining_columns()), relation.exclude_columns(changed).wildcards)


def _get_qualified_name(name: Tree) -> tuple[str, str]:
    return name.get("table", "").lower(), name["column"].lower()


def _expand_struct(struct: ColumnTrace) -> Relation:
    if struct.fields:
        return Relation(tuple(struct.fields.items()))
    return Relation(wildcards=(Wildcard(origins=struct.origins),))


def _find_filtered_star(item: Tree) -> Tree | None:
    """Return the star operand of a filter such as `* LIKE 'a%'`, or None."""
    if item["class"] == "OPERATOR" and item["type"] == "OPERATOR_NOT":
        return _find_filtered_star(item["children"][0])
    arguments = get_arguments(item) if item["class"] == "FUNCTION" else []
    is_filter = (
        len(arguments) > 1 and arguments[0]["class"] == "STAR" and not arguments[0]["columns"]
    )
    return arguments[0] if is_filter else None


def _filter_columns(candidates: Relation, star_filter: Tree, inner: Tree | None) -> Relation:
    if inner:
        # Its exclusions are already applied, and would refer to removed columns.
        original = dict(inner)
        inner.update(parse_query("FROM t")["select_list"][0])
    names = [
        name for name, _ in candidates.columns if candidates.original_names[name.lower()] == name
    ]
    try:
        matched_names = {
            name.lower() for name in evaluate_star_filter(star_filter, list(dict.fromkeys(names)))
        }
    except UntraceableError:
        if not candidates.wildcards:
            raise
        matched_names = set()
    finally:
        if inner:
            inner.update(original)
    columns = tuple(column for column in candidates.columns if column[0].lower() in matched_names)
    return Relation(columns, candidates.wildcards)


def _find_stars(item: Tree, scope: Scope) -> tuple[list[Tree], dict[int, ColumnTrace]]:
    """Return the COLUMNS() that repeat `item`, and the traces of those unpacked inside it."""
    stars, unpacked, pending = [], {}, [item]
    while pending:
        tree = pending.pop()
        if tree["type"] == "OPERATOR_UNPACK":
            relations = (
                trace_select_item({**inner, "alias": ""}, scope) for inner in tree["children"]
            )
            unpacked[id(tree)] = combine_origins(relation.trace_row() for relation in relations)
        elif tree["class"] != "STAR":
            pending += iter_children(tree)
        elif tree["columns"]:
            stars.append(tree)
    return stars, unpacked


def _apply_alias(relation: Relation, alias: str, star: Tree) -> Relation:
    r"""Apply `alias`, in which \0 is the column name and \1 the pattern's first group."""
    if not alias:
        return relation
    pattern = get_constant_text(star["expr"]) if star.get("expr") else None

    def format_alias(name: str) -> str:
        match = re.search(pattern, name) if pattern else None
        groups = [name, *(match.groups("") if match else ())]
        return re.sub(r"\\(\d)", lambda group: groups[int(group[1])], alias)

    columns = tuple((format_alias(name), trace) for name, trace in relation.columns)
    return Relation(columns, (UNTRACED_WILDCARD,) if relation.wildcards else ())
