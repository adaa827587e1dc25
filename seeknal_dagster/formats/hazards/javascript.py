"""Hazards in a JavaScript script."""

import re
from collections.abc import Iterator

import tree_sitter_javascript
from tree_sitter import Language, Node, Parser

from seeknal_dagster.formats.hazards import Hazard, ScanResult, create_hazard, index_rules_by_name

_GLOBALS = index_rules_by_name(
    {
        "dynamic-code": "eval Function WebAssembly",
        "module-loading": "require importScripts",
        "network-access": "fetch XMLHttpRequest WebSocket",
        "host-access": "process child_process Deno Bun global",
    }
)
_GLOBAL_OBJECTS = ("globalThis", "window")
_REFERENCE_TYPES = ("identifier", "shorthand_property_identifier")
_DECLARATION_CONTEXTS = {
    *("formal_parameters", "array_pattern", "rest_pattern"),
    *("variable_declarator.name", "function_declaration.name", "function_expression.name"),
    *("generator_function_declaration.name", "generator_function.name", "pair_pattern.value"),
    *("class_declaration.name", "class.name", "assignment_expression.left"),
    *("arrow_function.parameter", "catch_clause.parameter", "assignment_pattern.left"),
    "for_in_statement.left",
}
_ESCAPE = re.compile(r"\\u(?:([0-9a-fA-F]{4})|\{([0-9a-fA-F]{1,5})\})")


def scan_javascript(text: str) -> ScanResult:
    """Return the hazards, normalized code and impurity of the script `text`."""
    source = text.encode(errors="backslashreplace")
    root = Parser(Language(tree_sitter_javascript.language())).parse(source).root_node
    located_nodes = list(_walk_tree(root))
    nodes = [node for node, _ in located_nodes]
    if root.has_error:
        error_nodes = [node for node in nodes if node.is_error or node.is_missing]
        line = _get_line(error_nodes[0]) if error_nodes else 1
        hint = "Check the brackets and quotes on this line and the one before."
        return ScanResult([Hazard(line, "syntax", "Invalid JavaScript.", hint)])
    declared_names = {
        _get_text(node) for node, location in located_nodes if _is_declared(node, location)
    }
    hazards = [hazard for node in nodes if (hazard := _find_hazard(node, declared_names))]
    normalized_code = [
        (node.type, "" if node.child_count else node.text, location)
        for node, location in located_nodes
    ]
    return ScanResult(
        hazards, normalized_code, next(filter(None, map(_find_impurity, nodes)), None)
    )


def _walk_tree(root: Node) -> Iterator[tuple[Node, tuple[int, str, str | None]]]:
    """Yield every node except comments, with its depth, its parent's type and its field name."""
    cursor, parents = root.walk(), [""]
    while node := cursor.node:
        if node.type != "comment":
            yield node, (len(parents), parents[-1], cursor.field_name)
        if cursor.goto_first_child():
            parents.append(node.type)
            continue
        while not cursor.goto_next_sibling():
            if not cursor.goto_parent():
                return
            parents.pop()


def _is_declared(node: Node, location: tuple[int, str, str | None]) -> bool:
    """Return whether `node` declares a name. A script may define its own `process`, for example."""
    _, parent, field = location
    is_named = node.type == "identifier" and bool(
        {parent, f"{parent}.{field}"} & _DECLARATION_CONTEXTS
    )
    return is_named or node.type == "shorthand_property_identifier_pattern"


def _find_hazard(node: Node, declared_names: set[str]) -> Hazard | None:
    if node.type in ("import", "export") and not node.child_count:
        return create_hazard(_get_line(node), "module-loading", node.type)
    if (
        node.type in _REFERENCE_TYPES
        and (name := _get_text(node)) in _GLOBALS
        and name not in declared_names
    ):
        return create_hazard(_get_line(node), _GLOBALS[name], name)
    owner, member = _split_member_access(node)
    if owner and owner.type == "identifier" and member in _GLOBALS:
        is_global = _get_text(owner) in _GLOBAL_OBJECTS and _get_text(owner) not in declared_names
        return create_hazard(_get_line(node), _GLOBALS[member], member) if is_global else None
    if owner and member == "constructor" and _split_member_access(owner)[1] == "constructor":
        return create_hazard(_get_line(node), "dynamic-code", "constructor.constructor")
    return None


def _find_impurity(node: Node) -> str | None:
    if node.type not in (*_REFERENCE_TYPES, "property_identifier", "string_fragment"):
        return None
    name, parent = _get_text(node), node.parent
    if name == "random" or (name == "Math" and not (parent and _get_property_name(parent))):
        return "a random source"
    if name == "Date" and parent:
        arguments = parent.child_by_field_name("arguments")
        argument_nodes = [] if arguments is None else arguments.named_children
        has_arguments = parent.type == "new_expression" and any(
            argument.type not in ("comment", "spread_element") for argument in argument_nodes
        )
        is_static_call = _get_property_name(parent) in ("parse", "UTC")
        is_deterministic = is_static_call or parent.type == "binary_expression"
        return None if has_arguments or is_deterministic else "the clock"
    # Without a date argument, a DateTimeFormat formats the current time.
    return "the clock" if name in ("Now", "DateTimeFormat", "globalThis") else None


def _split_member_access(node: Node) -> tuple[Node | None, str]:
    """Return the two parts of `owner.member` or `owner["member"]`."""
    if node.type not in ("member_expression", "subscript_expression"):
        return None, ""
    index = node.child_by_field_name("index")
    member = (
        _get_text(index)[1:-1] if index and index.type == "string" else _get_property_name(node)
    )
    return node.child_by_field_name("object"), member


def _get_property_name(node: Node) -> str:
    property_node = node.child_by_field_name("property")
    return _get_text(property_node) if property_node else ""


def _get_text(node: Node) -> str:
    return _ESCAPE.sub(
        lambda match: chr(int(match[1] or match[2], 16)), (node.text or b"").decode()
    )


def _get_line(node: Node) -> int:
    return node.start_point[0] + 1
