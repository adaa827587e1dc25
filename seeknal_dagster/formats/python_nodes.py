"""Finds the decorated functions in a Python file, and dispatches each to the reader of its kind."""

import ast
import re
from pathlib import Path

from seeknal_dagster.common.errors import DiagnosticCode, ProjectError, suggest_name
from seeknal_dagster.formats.decorated.call import (
    DecoratorCall,
    get_decorator_name,
    require_decorator_call,
)
from seeknal_dagster.formats.load_context import LoadContext
from seeknal_dagster.formats.python.modules import Function, Module, walk_scope
from seeknal_dagster.formats.registry import DECORATOR_KINDS, NODE_KINDS
from seeknal_dagster.graph.nodes import Node


def read_python_file(path: Path, load_context: LoadContext) -> list[Node]:
    """Return the nodes in the Python file `path`. An invalid node is reported and omitted.

    Raises:
        ProjectError: If the file cannot be read or parsed.
    """
    try:
        module = load_context.modules.load_module(path)
    except ProjectError:
        files = load_context.files
        text = files.read_bytes(path).decode(errors="replace") if files.is_file(path) else ""
        names = re.findall(r"""(?:\bdef\s+|\bname\s*=\s*["'])(\w+)""", text[:1_000_000])
        load_context.invalid_node_ids.update(
            f"{kind}.{name}" for kind in DECORATOR_KINDS for name in names
        )
        raise
    declarations = [
        (function, decorator, kind)
        for function in module.definitions.values()
        if isinstance(function, Function)
        for decorator in function.decorator_list
        if (kind := get_decorator_name(decorator, module)) in DECORATOR_KINDS
    ]
    _report_unloaded_nodes(module, {decorator for _, decorator, _ in declarations}, load_context)
    nodes: list[Node] = []
    for function, decorator, kind in declarations:
        node_count = len(nodes)
        with load_context.diagnostics.collect_errors():
            siblings = [other for other, _, _ in declarations if other is not function]
            call = DecoratorCall(
                kind,
                module,
                function,
                require_decorator_call(decorator, kind, module),
                siblings,
                load_context.diagnostics,
            )
            nodes.append(NODE_KINDS[kind].read_decorator(call, load_context))
        if len(nodes) == node_count:
            texts = [n.value for n in ast.walk(decorator) if isinstance(n, ast.Constant)]
            load_context.invalid_node_ids.update(
                f"{kind}.{name!s}" for name in [function.name, *texts]
            )
    return nodes


def _report_unloaded_nodes(
    module: Module, node_decorators: set[ast.expr], load_context: LoadContext
) -> None:
    """Report nodes that are in a loop or function, are shadowed, or lack a known decorator."""
    loop_decorators = {
        decorator
        for loop in walk_scope(module.tree)
        if isinstance(loop, ast.For | ast.While)
        for node in walk_scope(loop)
        for decorator in getattr(node, "decorator_list", [])
    }
    for node in ast.walk(module.tree):
        if not isinstance(node, ast.Call):
            continue
        if (
            get_decorator_name(node, module) in DECORATOR_KINDS
            and node not in node_decorators - loop_decorators
        ):
            load_context.diagnostics.add_error(
                module.get_position(node),
                "This node is not a top-level function with a unique name.",
                "Use one `def` per node at the top level, outside loops and functions.",
                code=DiagnosticCode.NON_STATIC_VALUE,
            )
    for function in module.definitions.values():
        for decorator in function.decorator_list:
            decorator_name = get_decorator_name(decorator, module)
            if decorator_name not in ("", "materialize", *DECORATOR_KINDS):
                message = (
                    f"seeknal.pipeline has no decorator @{decorator_name}, so this is not a node."
                )
                load_context.diagnostics.add_warning(
                    module.get_position(decorator),
                    message,
                    suggest_name(decorator_name, DECORATOR_KINDS),
                    code=DiagnosticCode.UNKNOWN_REFERENCE,
                )
            name = getattr(getattr(decorator, "func", decorator), "id", "")
            if (
                name in DECORATOR_KINDS
                and not module.resolve_name(ast.Name(name))
                and name not in module.definitions
            ):
                hint = f"Add `from seeknal.pipeline import {name}`."
                load_context.diagnostics.add_error(
                    module.get_position(decorator),
                    f"@{name} is not imported.",
                    hint,
                    code=DiagnosticCode.UNKNOWN_REFERENCE,
                )
