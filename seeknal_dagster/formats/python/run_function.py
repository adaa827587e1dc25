"""Static analysis of the `run` function of a code node."""

import ast
from collections.abc import Sequence

from seeknal_dagster.common.errors import DiagnosticCode, Position, ProjectError
from seeknal_dagster.formats.python.modules import Function, Module, walk_scope
from seeknal_dagster.graph.nodes import Input

_RESERVED_PARAMETERS = ("options", "contexts")


class RunFunction:
    """The `run` function of a module. The constructor raises ProjectError if there is none."""

    def __init__(self, module: Module) -> None:
        self._module = module
        definition = module.definitions.get("run")
        is_assigned = any(_is_name(node, "run", ast.Store) for node in walk_scope(module.tree))
        if not (
            definition
            or is_assigned
            or "run" in module.imports
            or module.resolve_name(ast.Name("run"))
        ):
            raise ProjectError.at_position(
                Position(module.file),
                "The file defines no function `run`.",
                "Add `def run(input, *, options=None, contexts=None):`.",
                code=DiagnosticCode.UNKNOWN_REFERENCE,
            )
        # The signature of an imported, assigned or decorated function is unknown until it runs.
        is_static = (
            isinstance(definition, Function) and not definition.decorator_list and not is_assigned
        )
        self._definition = definition if is_static and isinstance(definition, Function) else None

    def validate_inputs(self, inputs: Sequence[Input]) -> None:
        """Raise ProjectError unless `inputs` match the function's parameters."""
        for edge in inputs:
            if len(inputs) > 1 and edge.alias in _RESERVED_PARAMETERS:
                message = (
                    f"The input {edge.ref} cannot be passed as `{edge.alias}`, which is reserved."
                )
                position = edge.position or Position(self._module.file)
                raise ProjectError.at_position(
                    position, message, "Set a different `alias`.", code=DiagnosticCode.INVALID_NAME
                )
        if self._definition is None:
            return
        arguments = self._definition.args
        positional = [*arguments.posonlyargs, *arguments.args]
        keywords = zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True)
        required = positional[: len(positional) - len(arguments.defaults)]
        required += [argument for argument, default in keywords if default is None]
        names = [
            a.arg for a in (*positional, *arguments.kwonlyargs) if a.arg not in _RESERVED_PARAMETERS
        ]
        if len(inputs) > 1:
            supplied = [str(edge.alias) for edge in inputs]
            unmatched_inputs = (
                [] if arguments.kwarg else [alias for alias in supplied if alias not in names]
            )
        else:
            supplied = names[:1]
            unmatched_inputs = ["input"] if inputs and not (names or arguments.vararg) else []
        unbound_parameters = [
            a.arg for a in required if a.arg not in (*supplied, *_RESERVED_PARAMETERS)
        ]
        if unmatched_inputs or unbound_parameters:
            expected = ", ".join(supplied if len(inputs) > 1 else ["input"])
            raise ProjectError.at_position(
                self._module.get_position(self._definition),
                f"run() has no parameter for the input '{unmatched_inputs[0]}'."
                if unmatched_inputs
                else f"No input matches the parameter '{unbound_parameters[0]}' of run().",
                f"Write `def run({expected}, *, options=None, contexts=None):`, or list the node's "
                "`inputs`, each with the `alias` that is its parameter's name.",
                code=DiagnosticCode.MISSING_INPUT,
            )

    @property
    def uses_contexts(self) -> bool:
        return self._is_opaque or any(_is_name(node, "contexts") for node in self._nodes)

    @property
    def option_keys(self) -> list[str]:
        """The literal keys, as in `options.get("limit")` and `options["limit"]`."""
        return [key for node in self._nodes if (key := _get_option_key(node)) is not None]

    @property
    def may_read_any_option(self) -> bool:
        uses = sum(_is_name(node, "options") for node in self._nodes)
        return self._is_opaque or uses > len(self.option_keys)

    @property
    def _is_opaque(self) -> bool:
        return self._definition is None or self._definition.args.kwarg is not None

    @property
    def _nodes(self) -> list[ast.AST]:
        return list(ast.walk(self._module.tree))


def _is_name(node: ast.AST, name: str, context_type: type[ast.expr_context] = ast.Load) -> bool:
    return isinstance(node, ast.Name) and node.id == name and isinstance(node.ctx, context_type)


def _get_option_key(node: ast.AST) -> str | None:
    match node:
        case ast.Subscript(ast.Name("options"), ast.Constant(str(key))) | ast.Call(
            ast.Attribute(ast.Name("options"), "get"), [ast.Constant(str(key)), *_]
        ):
            return key
    return None
