"""Adds the inputs and macros that a transform's SQL uses without declaring them."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace

from seeknal_dagster.common.errors import Position
from seeknal_dagster.compiler import placeholders
from seeknal_dagster.compiler.input_references import find_input_references
from seeknal_dagster.formats.load_context import LoadContext
from seeknal_dagster.graph.graph import Graph
from seeknal_dagster.graph.nodes import Input, Node
from seeknal_dagster.sql.table_references import find_table_names
from seeknal_dagster.sql.text import blank_comments, format_literal, split_spans
from seeknal_dagster.sql.tokens import SqlValidationError

_QUALIFIED_NAME = re.compile(r"""\b(\w+)"?\s*\.\s*(?="((?:[^"]|"")+)"|(\w+))""")
_NODE_SPECIFIC_SQL = re.compile(r"\binput_\d|\bref\s*\(|__THIS__", re.IGNORECASE)
_MACRO = re.compile(
    r"\s*create\s+(?:or\s+replace\s+)?(?:temp(?:orary)?\s+)?(?:macro|function)\s+"
    r"(?:if\s+not\s+exists\s+)?(\w+)",
    re.IGNORECASE,
)


def link_transforms(nodes: list[Node], load_context: LoadContext) -> list[Node]:
    """Return `nodes` with implied inputs and inherited macros added to the SQL nodes.

    Seeknal runs all transforms on one connection, so they can use each other's tables and macros.
    Here, `FROM source.x` adds an input, and an ancestor's macro is copied to each node that calls
    it.
    """
    ids = {node.id.lower(): node.id for node in nodes}
    nodes = [_add_implied_inputs(node, ids, load_context.common) for node in nodes]
    macros = {
        node.id: node_macros for node in nodes if (node_macros := dict(_find_portable_macros(node)))
    }
    if not macros:
        return nodes
    graph = Graph(nodes)
    return [_prepend_inherited_macros(_add_macro_output(node), graph, macros) for node in nodes]


def _add_implied_inputs(node: Node, ids: Mapping[str, str], common: Mapping[str, str]) -> Node:
    if (task := node.task.as_sql) is None:
        return node
    sql = task.sql
    if "{{" in sql:
        string_params = {
            name: value for name, value in node.params.items() if isinstance(value, str)
        }
        snippets = {**common, **string_params}
        sql = placeholders.PLACEHOLDER.sub(
            lambda match: snippets.get(match["name"], "_"), blank_comments(sql)
        )
    declared = {node.id, *(edge.ref for edge in node.inputs)}
    # Most queries mention no undeclared node id, and this check is faster than tokenizing them.
    qualified_names = (
        f"{kind}.{quoted or bare}" for kind, quoted, bare in _QUALIFIED_NAME.findall(sql.lower())
    )
    if all(ids.get(name, node.id) in declared for name in qualified_names):
        return node
    referenced_ids = dict.fromkeys(ids[name] for name in _list_table_names(sql) if name in ids)
    implied = [Input(ref, None, task.position) for ref in referenced_ids if ref not in declared]
    if not implied:
        return node
    if len(node.inputs) == 1:
        # __THIS__ must still refer to the only declared input.
        for start, end, ref, _ in reversed(list(find_input_references(task.sql, node.inputs))):
            if ref is None:
                task = replace(task, sql=f"{task.sql[:start]}input_0{task.sql[end:]}")
    return replace(node, task=task, inputs=(*node.inputs, *implied))


def _list_table_names(sql: str) -> list[str]:
    try:
        return list(find_table_names(sql))
    except SqlValidationError:
        return []  # a run reports the syntax error


def _split_macro_statements(node: Node) -> list[str]:
    """Return the statements of the node's SQL, or none if it cannot define a macro."""
    task = node.task.as_sql
    if not (task and re.search("macro|function", task.sql, re.IGNORECASE)):
        return []
    sql_spans = split_spans(blank_comments(task.sql))
    delimited = "".join(
        text.replace(";", "\0") if kind == "code" else text for kind, text in sql_spans
    )
    return [statement.strip() for statement in delimited.split("\0") if statement.strip()]


def _find_portable_macros(node: Node) -> Iterator[tuple[str, str]]:
    """Yield the name and statement of each macro that another node can reuse.

    A macro that uses its node's inputs or params would have a different meaning there.
    """
    for statement in _split_macro_statements(node):
        names = {match["name"] for match in placeholders.PLACEHOLDER.finditer(statement)}
        is_portable = not (_NODE_SPECIFIC_SQL.search(statement) or names & node.params.keys())
        if is_portable and (match := _MACRO.match(statement)):
            yield match[1].lower(), statement


def _add_macro_output(node: Node) -> Node:
    """Make a node that only defines macros output their names."""
    matches = [_MACRO.match(statement) for statement in _split_macro_statements(node)]
    task = node.task.as_sql
    if not (task and matches and all(matches)):
        return node
    names = format_literal([match[1] for match in matches if match])
    sql = f"{task.sql}\n; SELECT unnest({names}) AS macro"
    return replace(node, task=replace(task, sql=sql))


def _prepend_inherited_macros(
    node: Node, graph: Graph, macros: Mapping[str, dict[str, str]]
) -> Node:
    if (task := node.task.as_sql) is None:
        return node
    ancestors = graph.get_ancestors([node.id])
    inherited = {
        name: statement
        for ancestor in graph
        if ancestor.id in ancestors
        for name, statement in macros.get(ancestor.id, {}).items()
        if name not in macros.get(node.id, {})
    }
    sql = task.sql
    for name, statement in reversed(inherited.items()):
        if re.search(rf"\b{name}\s*\(", blank_comments(sql), re.IGNORECASE):
            sql = f"{statement};\n{sql}"
    if sql == task.sql:
        return node
    added_lines = sql.count("\n") - task.sql.count("\n")
    position = task.position and Position(task.position.file, task.position.line - added_lines)
    return replace(node, task=replace(task, sql=sql, position=position))
