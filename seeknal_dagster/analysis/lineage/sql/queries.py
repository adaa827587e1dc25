"""Traces a query: its CTEs, set operations and FROM clause."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce

from seeknal_dagster.analysis.lineage import relations
from seeknal_dagster.analysis.lineage.relations import (
    ColumnTrace,
    Relation,
    Wildcard,
    combine_origins,
    union_columns,
)
from seeknal_dagster.analysis.lineage.sql.expressions import trace_expression
from seeknal_dagster.analysis.lineage.sql.parsing import Tree, UntraceableError, get_arguments
from seeknal_dagster.analysis.lineage.sql.pivots import trace_pivot, trace_unpivot
from seeknal_dagster.analysis.lineage.sql.scopes import FromClause, Scope
from seeknal_dagster.analysis.lineage.sql.select_list import trace_select_item

_SINGLE_COLUMN_FUNCTIONS = ("range", "generate_series", "unnest")
_ARGUMENT_DERIVED_FUNCTIONS = ("json_each", "json_tree", "repeat", "repeat_row")


@dataclass(frozen=True)
class QueryTracer:
    """Traces queries, given a table lookup and the macros, variables and CTEs in scope."""

    find_table: Callable[[Sequence[str]], Relation]
    definitions: Mapping[str, ColumnTrace]
    ctes: Mapping[str, Relation] = field(default_factory=dict)

    def trace_query(self, tree: Tree, outer: Scope | None = None) -> Relation:
        """Return the columns of the query `tree`. A correlated subquery has an `outer` scope."""
        tracer = self
        for entry in tree["cte_map"]["map"]:
            cte = entry["value"]
            relation = tracer.trace_query(cte["query_node"], outer).rename_columns(cte["aliases"])
            tracer = tracer._with_cte(entry["key"], relation)
        match tree["type"]:
            case "SELECT_NODE":
                return tracer._trace_select(tree, outer)
            case "SET_OPERATION_NODE":
                return tracer._trace_set_operation(tree, outer)
            case "RECURSIVE_CTE_NODE":
                return tracer._trace_recursive_cte(tree, outer)
        return relations.UNTRACED_RELATION

    def _with_cte(self, name: str, relation: Relation) -> "QueryTracer":
        return replace(self, ctes={**self.ctes, name.lower(): relation.deduplicate_names()})

    def _create_scope(self, from_clause: FromClause, outer: Scope | None) -> Scope:
        return Scope(from_clause, self.trace_query, self.definitions, outer)

    def _trace_select(self, tree: Tree, outer: Scope | None) -> Relation:
        scope = self._create_scope(self._trace_from_clause(tree["from_table"], outer), outer)
        parts = []
        for item in tree["select_list"]:
            parts.append(part := trace_select_item(item, scope))
            if item["alias"] and len(part.columns) == 1:
                scope.aliases[item["alias"].lower()] = part.columns[0][1]
        return relations.concatenate_columns(parts)

    def _trace_set_operation(self, tree: Tree, outer: Scope | None) -> Relation:
        if tree["setop_type"] == "EXCEPT":  # the right side only removes rows
            return self.trace_query(tree["children"][0], outer)
        is_by_name = tree["setop_type"] == "UNION_BY_NAME"
        sides = (self.trace_query(child, outer) for child in tree["children"])
        return reduce(relations.union_by_name if is_by_name else relations.union_by_position, sides)

    def _trace_recursive_cte(self, tree: Tree, outer: Scope | None) -> Relation:
        """Iterate to a fixed point, which exists because an iteration only adds origins."""
        rows = self.trace_query(tree["left"], outer).rename_columns(tree["aliases"])
        while True:
            iteration = self._with_cte(tree["cte_name"], rows).trace_query(tree["right"], outer)
            if rows == (rows := relations.union_by_position(rows, iteration)):
                return rows

    def _trace_from_clause(self, tree: Tree, outer: Scope | None) -> FromClause:
        if tree["type"] == "EMPTY":
            return FromClause()
        if tree["type"] == "JOIN":
            left = self._trace_from_clause(tree["left"], outer)
            return _trace_join(
                tree, left, self._trace_from_clause(tree["right"], self._create_scope(left, outer))
            )
        relation = (
            self._trace_table(tree, outer)
            .deduplicate_names()
            .rename_columns(tree.get("column_name_alias", []))
        )
        name = tree.get("table_name") or (tree.get("function") or {}).get("function_name")
        from_clause = FromClause.from_table(tree["alias"] or name or "unnamed_subquery", relation)
        if tree.get("schema_name") and not tree["alias"]:
            from_clause.tables.append((f"{tree['schema_name']}.{name}".lower(), relation))
        return from_clause

    def _trace_table(self, tree: Tree, outer: Scope | None) -> Relation:
        match tree["type"]:
            case "BASE_TABLE":
                path = tree["qualified_name"]["path"]
                cte = self.ctes.get(path[-1].lower()) if path[:-1] in ([], ["recurring"]) else None
                return cte or self.find_table(path)
            case "SUBQUERY":
                return self.trace_query(tree["subquery"]["node"], outer)
            case "EXPRESSION_LIST":
                scope = self._create_scope(FromClause(), outer)
                columns = enumerate(zip(*tree["values"], strict=True))
                cells = (
                    (index, [trace_expression(cell, scope) for cell in column])
                    for index, column in columns
                )
                return Relation(
                    tuple((f"col{index}", union_columns(*traces)) for index, traces in cells)
                )
            case "TABLE_FUNCTION":
                return self._trace_table_function(tree, self._create_scope(FromClause(), outer))
            case "PIVOT":
                scope = self._create_scope(self._trace_from_clause(tree["source"], outer), outer)
                return (trace_unpivot if tree["unpivot_names"] else trace_pivot)(tree, scope)
        return relations.UNTRACED_RELATION

    def _trace_table_function(self, tree: Tree, scope: Scope) -> Relation:
        name = tree["function"]["function_name"].lower()
        if name in self.definitions:
            return relations.UNTRACED_RELATION
        if name.startswith("read_") or name.endswith(("_scan", "_query")) or name == "glob":
            return relations.EXTERNAL_RELATION
        if name not in (*_SINGLE_COLUMN_FUNCTIONS, *_ARGUMENT_DERIVED_FUNCTIONS):
            return relations.UNTRACED_RELATION
        arguments = get_arguments(tree["function"])
        trace = combine_origins(trace_expression(argument, scope) for argument in arguments)
        if name in _ARGUMENT_DERIVED_FUNCTIONS or (name == "unnest" and len(arguments) > 1):
            return Relation(wildcards=(Wildcard(origins=trace.origins),))
        ordinality = ["ordinality"] if tree["with_ordinality"] == "WITH_ORDINALITY" else []
        return Relation(tuple((column, trace) for column in [name, *ordinality]))


def _trace_join(tree: Tree, left: FromClause, right: FromClause) -> FromClause:
    join_type = tree["join_type"]
    if join_type in ("SEMI", "ANTI"):
        return left
    tables = left.tables + right.tables
    shared = {name.lower(): name for name in tree["using_columns"]}
    if tree["ref_type"] == "NATURAL":
        if left.star.wildcards or right.star.wildcards:
            return FromClause(tables, relations.UNTRACED_RELATION)
        shared = {
            name: name for name in left.star.columns_by_name if name in right.star.columns_by_name
        }

    def trace_join_column(name: str) -> ColumnTrace:
        first, second = left.star.find_column(name), right.star.find_column(name)
        if not (first and second):
            raise UntraceableError(f"The column {name} is not on both sides of its join.")
        return {"RIGHT": second, "FULL": union_columns(first, second)}.get(join_type, first)

    unnamed = [name for key, name in shared.items() if key not in left.star.columns_by_name]
    columns = [(name, trace_join_column(name)) for name in unnamed]
    columns += [
        (name, trace_join_column(name) if name.lower() in shared else trace)
        for name, trace in left.star.columns
    ]
    aliases = [""] * len(unnamed) + left.column_aliases
    for alias, column in zip(right.column_aliases, right.star.columns, strict=True):
        if column[0].lower() not in shared:
            aliases.append(alias)
            columns.append(column)
    wildcards = (
        Relation(wildcards=left.star.wildcards + right.star.wildcards)
        .exclude_columns(shared)
        .wildcards
    )
    return FromClause(tables, Relation(tuple(columns), wildcards), aliases)
