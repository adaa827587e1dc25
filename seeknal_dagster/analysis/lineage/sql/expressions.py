"""Traces one expression."""

from collections.abc import Mapping
from dataclasses import replace

from seeknal_dagster.analysis.lineage.relations import (
    UNTRACED,
    ColumnTrace,
    Relation,
    combine_origins,
)
from seeknal_dagster.analysis.lineage.sql.parsing import (
    Tree,
    get_arguments,
    get_constant_text,
    iter_children,
    iter_descendants,
)
from seeknal_dagster.analysis.lineage.sql.scopes import FromClause, Scope

_BUILTIN_SCHEMAS = ("main", "system", "temp", "memory", "pg_catalog")
_LAMBDA_FUNCTION_SUFFIXES = ("transform", "apply", "filter", "reduce")


def trace_expression(
    tree: Tree, scope: Scope, stars: Mapping[int, ColumnTrace] | None = None
) -> ColumnTrace:
    """Return the origins of the expression `tree` in `scope`.

    `stars` has the trace to substitute for each COLUMNS() in it, keyed by the `id()` of its
    subtree.
    """
    if stars and id(tree) in stars:
        return stars[id(tree)]
    match tree["class"]:
        case "CONSTANT" | "PARAMETER" | "TYPE":
            return ColumnTrace()
        case "COLUMN_REF":
            return scope.resolve_column(tree["column_names"])
        case "POSITIONAL_REFERENCE":
            star = scope.from_clause.star
            return UNTRACED if star.wildcards else star.columns[tree["index"] - 1][1]
        case "STAR":
            return UNTRACED
        case "SUBQUERY":
            return _trace_subquery(tree, scope, stars)
        case "FUNCTION":
            return _trace_function(tree, scope, stars)
        case "LAMBDA" if tree["syntax_type"] == "LAMBDA_KEYWORD":
            return _trace_lambda(tree, scope, stars)
        case "OPERATOR" if tree["type"] in ("STRUCT_EXTRACT", "ARRAY_EXTRACT"):
            if (name := get_constant_text(tree["children"][1])) is not None:
                return trace_expression(tree["children"][0], scope, stars).get_field(name)
    return combine_origins([trace_expression(child, scope, stars) for child in iter_children(tree)])


def _trace_function(
    tree: Tree, scope: Scope, stars: Mapping[int, ColumnTrace] | None
) -> ColumnTrace:
    name, arguments = tree["function_name"].lower(), get_arguments(tree)
    if (
        name == "struct_extract"
        and len(arguments) == 2
        and (field := get_constant_text(arguments[1]))
    ):
        return trace_expression(arguments[0], scope, stars).get_field(field)
    if name == "struct_pack" and not stars:
        fields = {
            child["alias"] or child.get("column_names", [""])[-1]: trace_expression(child, scope)
            for child in arguments
        }
        return replace(combine_origins(fields.values()), fields=fields)
    if name == "getvariable":
        return scope.definitions.get(f"${get_constant_text(arguments[0])}".lower(), UNTRACED)
    if name == "count" and arguments and arguments[0]["class"] == "STAR" and not stars:
        return ColumnTrace()
    traces = [
        _trace_lambda(child, scope, stars)
        if child["class"] == "LAMBDA" and name.endswith(_LAMBDA_FUNCTION_SUFFIXES)
        else trace_expression(child, scope, stars)
        for child in iter_children(tree)
    ]
    *receiver, _ = tree["qualified_name"]["path"]
    if receiver and receiver[0].lower() not in _BUILTIN_SCHEMAS:  # method syntax: name.lower()
        traces.append(scope.resolve_column(receiver))
    return combine_origins([*traces, scope.definitions.get(name, ColumnTrace())])


def _trace_lambda(tree: Tree, scope: Scope, stars: Mapping[int, ColumnTrace] | None) -> ColumnTrace:
    """Trace the body. Parameters add no origin, since the list is traced as an argument."""
    names = [
        ref["column_names"][0] for ref in iter_descendants(tree["lhs"]) if "column_names" in ref
    ]
    parameters = FromClause(star=Relation(tuple((name, ColumnTrace()) for name in names)))
    lambda_scope = Scope(parameters, scope.trace_query, scope.definitions, outer=scope)
    return trace_expression(tree["expr"], lambda_scope, stars)


def _trace_subquery(
    tree: Tree, scope: Scope, stars: Mapping[int, ColumnTrace] | None
) -> ColumnTrace:
    query = tree["subquery"]["node"]
    if tree["subquery_type"] in ("EXISTS", "NOT_EXISTS"):
        if query["type"] != "SELECT_NODE":
            return UNTRACED
        # EXISTS ignores the select list, so its origins are those of its conditions.
        conditions = [query[key] for key in ("where_clause", "having") if query.get(key)]
        query = {**query, "select_list": [{**tree, "alias": "_"} for tree in conditions]}
    compared = [trace_expression(child, scope, stars) for child in iter_children(tree)]
    return combine_origins([scope.trace_query(query, scope).trace_row(), *compared])
