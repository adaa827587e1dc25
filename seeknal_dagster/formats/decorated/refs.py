"""Finds the `ctx` calls that read other nodes, in a function and in its helpers."""

import ast
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from seeknal_dagster.common.errors import Position
from seeknal_dagster.formats.python.constants import EvaluationScope, UnknownValueError
from seeknal_dagster.formats.python.modules import Function, Module, walk_scope
from seeknal_dagster.graph.nodes import Input

_MAX_VISITS = 2000


@dataclass
class ContextRefs:
    """The inputs that a function reads, and the positions of the refs that cannot be evaluated."""

    inputs: list[Input] = field(default_factory=list)
    unresolved: list[Position] = field(default_factory=list)
    formats: set[str] = field(default_factory=set)
    """The requested formats: pandas, polars, arrow or duckdb."""


def find_refs(module: Module, function: Function) -> ContextRefs:
    """Return the refs in `function` and in every project function that it can reach."""
    refs = ContextRefs()
    for scope, call in _find_context_calls(module, function):
        assert isinstance(call.func, ast.Attribute)
        if call.func.attr == "ref":
            prefix, names = "", _evaluate_argument(scope, call, 0, "node_id")
            refs.formats.update(
                map(str, _evaluate_argument(scope, call, 1, "format") or ["pandas"])
            )
        elif call.func.attr in ("features", "entity") and _is_context(call.func.value, function):
            prefix, names = "entity.", _evaluate_argument(scope, call, 0, "entity_name")
            refs.formats.add("pandas")
        else:
            continue
        position = scope.module.get_position(call)
        if names and all(isinstance(name, str) for name in names):
            refs.inputs += [Input(prefix + name, None, position) for name in names]
        else:
            refs.unresolved.append(position)
    return refs


def _is_context(owner: ast.expr, node: Function) -> bool:
    """Return whether `owner` is named like the context.

    Other objects, such as models, also have `features`.
    """
    name = getattr(owner, "id", None) or getattr(owner, "attr", "")
    context_names = [argument.arg for argument in (*node.args.posonlyargs, *node.args.args)][:1]
    return name in context_names or name.lower().endswith(("ctx", "context"))


def _evaluate_argument(
    scope: EvaluationScope, call: ast.Call, index: int, name: str
) -> list[Any] | None:
    candidates = [*call.args[index : index + 1], *(k.value for k in call.keywords if k.arg == name)]
    with suppress(UnknownValueError):
        return scope.evaluate_all(candidates[0]) if candidates else None
    return None


def _find_context_calls(
    module: Module, function: Function
) -> Iterator[tuple[EvaluationScope, ast.Call]]:
    """Yield each reachable method call, except calls on imported modules."""
    pending = [_enter_function(module, function, None, None)]
    visited: set[tuple[ast.AST | None, str]] = set()
    while pending and len(visited) < _MAX_VISITS:
        scope = pending.pop(0)
        assert scope.function
        if (visit := (scope.function, repr(scope.arguments))) in visited:
            continue
        visited.add(visit)
        nodes = list(walk_scope(scope.function))
        calls = {node.func: node for node in nodes if isinstance(node, ast.Call)}
        local_definitions = {
            node.name: node for node in nodes if isinstance(node, Function | ast.ClassDef)
        }
        for node in nodes:
            if not isinstance(node, ast.Name | ast.Attribute):
                continue
            is_method = isinstance(node, ast.Attribute) and not scope.module.resolve_name(node)
            if is_method and node in calls:
                yield scope, calls[node]
            for defining_module, target in _resolve_functions(
                node, scope.module, local_definitions
            ):
                pending.append(_enter_function(defining_module, target, calls.get(node), scope))


def _resolve_functions(
    node: ast.Name | ast.Attribute,
    module: Module,
    local_definitions: dict[str, Function | ast.ClassDef],
) -> Iterator[tuple[Module, Function]]:
    definition = None
    if isinstance(node, ast.Name):
        definition = local_definitions.get(node.id) or module.definitions.get(node.id)
        if (
            node.id not in local_definitions
            and _is_node(definition, module)
            and _is_shadowed(node, module)
        ):
            return
    if definition is None and (member := module.resolve_member(module.resolve_name(node) or "")):
        module, definition = member[0], member[0].definitions.get(member[1])
    if isinstance(definition, ast.ClassDef):
        yield from ((module, item) for item in definition.body if isinstance(item, Function))
    elif definition:
        yield module, definition


def _is_node(definition: Function | ast.ClassDef | None, module: Module) -> bool:
    decorators = definition.decorator_list if definition else []
    paths = (
        module.resolve_name(d.func if isinstance(d, ast.Call) else d) or "" for d in decorators
    )
    return any(path.startswith("seeknal.pipeline.") for path in paths)


def _is_shadowed(name: ast.Name, module: Module) -> bool:
    """Return whether `name` is a variable, as in `orders = ctx.ref(...)`.

    Only a call refers to the node function `orders`.
    """
    return not any(isinstance(n, ast.Call) and n.func is name for n in ast.walk(module.tree))


def _enter_function(
    module: Module, function: Function, call: ast.Call | None, caller: EvaluationScope | None
) -> EvaluationScope:
    def try_evaluate(scope: EvaluationScope, node: ast.expr) -> list[Any] | None:
        with suppress(UnknownValueError):
            return scope.evaluate_all(node)
        return None

    signature = function.args
    positional = [argument.arg for argument in (*signature.posonlyargs, *signature.args)]
    names = [a.arg for a in ast.walk(signature) if isinstance(a, ast.arg)]
    arguments: dict[str, list[Any] | None] = dict.fromkeys(names)
    has_no_star_arguments = call and not any(
        isinstance(argument, ast.Starred) for argument in call.args
    )
    if call and caller and has_no_star_arguments and positional[:1] != ["self"]:
        defaults = [
            *zip(reversed(positional), reversed(signature.defaults), strict=False),
            *zip((a.arg for a in signature.kwonlyargs), signature.kw_defaults, strict=True),
        ]
        arguments |= {
            name: try_evaluate(EvaluationScope(module), node) for name, node in defaults if node
        }
        passed = [
            *zip(positional, call.args, strict=False),
            *((k.arg, k.value) for k in call.keywords),
        ]
        arguments |= {name: try_evaluate(caller, node) for name, node in passed if name}
    return EvaluationScope(module, function, arguments)
