"""Finds the expressions that are assigned to each name of a Python scope."""

import ast

from seeknal_dagster.formats.python.modules import Function, Module, cache_per_module, walk_scope

_MUTATING_METHODS = (
    *("append", "extend", "insert", "update", "add", "pop", "remove", "setdefault", "clear"),
    *("sort", "reverse", "discard", "popitem"),
)
Binding = tuple[ast.expr | None, bool, tuple[int, ...]]
"""The expression (None if unknown), whether it is iterated, and the tuple-unpacking indices."""


@cache_per_module
def map_enclosing_functions(module: Module) -> dict[ast.AST, Function]:
    """Return the enclosing function of each nested function in `module`."""
    functions = (node for node in ast.walk(module.tree) if isinstance(node, Function))
    return {n: outer for outer in functions for n in walk_scope(outer) if isinstance(n, Function)}


@cache_per_module
def find_bindings(module: Module, scope: ast.AST) -> dict[str, list[Binding]]:
    """Return the bindings of each name in `scope`.

    A mutation adds a binding with an unknown value.
    """
    bindings: dict[str, list[Binding]] = {}
    bound_targets: set[ast.AST] = set()

    def bind_target(
        target: ast.expr, source: ast.expr, is_loop: bool, indices: tuple[int, ...]
    ) -> None:
        if isinstance(target, ast.Name):
            bound_targets.add(target)
            bindings.setdefault(target.id, []).append((source, is_loop, indices))
        elif isinstance(target, ast.Tuple | ast.List):
            for index, part in enumerate(target.elts):
                bind_target(part, source, is_loop, (*indices, index))

    def mark_mutated(owner: ast.expr) -> None:
        while isinstance(owner, ast.Subscript):
            owner = owner.value
        if isinstance(owner, ast.Name):
            bindings.setdefault(owner.id, []).append((None, False, ()))

    for node in walk_scope(scope):
        match node:
            case ast.Assign(targets, value):
                for target in targets:
                    bind_target(target, value, False, ())
            case ast.AnnAssign(target=target, value=ast.expr() as value) | ast.NamedExpr(
                target, value
            ):
                bind_target(target, value, False, ())
            case ast.For(target=target, iter=items) | ast.comprehension(target=target, iter=items):
                bind_target(target, items, True, ())
            case ast.Name(name, ast.Store()) if node not in bound_targets:
                bindings.setdefault(name, []).append((None, False, ()))
            case ast.Subscript(owner, _, ast.Store() | ast.Del()):
                mark_mutated(owner)
            case ast.Call(ast.Attribute(owner, method)) if method in _MUTATING_METHODS:
                mark_mutated(owner)
            case ast.FunctionDef() if scope is module.tree:
                for name in (n for s in node.body if isinstance(s, ast.Global) for n in s.names):
                    mark_mutated(ast.Name(name))
    return bindings
