"""Evaluates the possible values of a Python expression without executing any project code."""

import ast
import itertools
import operator
import posixpath
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from datetime import date, datetime
from pathlib import PurePosixPath
from typing import Any

from seeknal_dagster.formats.python.bindings import find_bindings, map_enclosing_functions
from seeknal_dagster.formats.python.modules import Function, Module

_MAX_VALUE_COUNT = 1000
_MAX_REPR_LENGTH = 100_000
_OPERATORS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.BitOr: operator.or_,
}
_BUILTINS: dict[str, Callable[..., Any]] = {"dict": dict, "list": list, "tuple": list, "str": str}
_BUILTINS |= {"int": int, "float": float, "sorted": sorted}
_IMPORTED_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "datetime.date": date,
    "datetime.datetime": datetime,
    "os.path.join": lambda *parts: str(PurePosixPath(*parts)),
    "os.path.dirname": posixpath.dirname,
    "os.path.abspath": posixpath.normpath,
    "os.path.realpath": posixpath.normpath,
    "pathlib.Path": PurePosixPath,
}
_METHODS = (
    *("items", "keys", "values", "get", "lower", "upper", "strip", "split", "join"),
    *("as_posix", "joinpath"),
)
_ENV_PLACEHOLDER_PREFIX = "{{ env:"
_UNKNOWN_TEXT = "<unknown item>"


class UnknownValueError(Exception):
    """An expression cannot be evaluated statically."""


class _UnknownItem:
    """A sentinel for an unknown item in a collection whose other items are known."""

    def __repr__(self) -> str:
        return _UNKNOWN_TEXT

    def __str__(self) -> str:
        raise UnknownValueError


UNKNOWN_ITEM = _UnknownItem()


@dataclass(frozen=True)
class EvaluationScope:
    """The module or function in which expressions are evaluated."""

    module: Module
    function: ast.AST | None = None
    arguments: Mapping[str, list[Any] | None] = field(default_factory=dict)
    """The possible values of each argument of `function`, or None if they are unknown."""
    pending: frozenset[str] = frozenset()
    reads_environment: bool = False
    """Whether `os.getenv("NAME")` evaluates to the placeholder `{{ env:NAME }}`."""
    allows_unknown_items: bool = False
    """Whether an item of a dict or list that cannot be evaluated becomes `UNKNOWN_ITEM`."""

    def evaluate_single(self, node: ast.expr) -> Any:
        """Return the only possible value of `node`, or raise UnknownValueError."""
        first, *others = self.evaluate_all(node)
        if others:
            raise UnknownValueError
        return first

    def evaluate_all(self, node: ast.expr) -> list[Any]:
        """Return every possible value of `node`, or raise UnknownValueError.

        A loop or a conditional expression produces several values.
        """
        try:
            results = list(itertools.islice(self._generate_values(node), _MAX_VALUE_COUNT + 1))
            is_too_large = any(len(repr(value)) > _MAX_REPR_LENGTH for value in results)
        except (TypeError, ValueError, LookupError, ArithmeticError, RecursionError):
            raise UnknownValueError from None
        if not 0 < len(results) <= _MAX_VALUE_COUNT or is_too_large:
            raise UnknownValueError
        if any(isinstance(value, str) and _UNKNOWN_TEXT in value for value in results):
            raise UnknownValueError  # a collection with such an item was converted to text
        return results

    def _evaluate_combinations(self, nodes: list[Any]) -> Iterator[tuple[Any, ...]]:
        return itertools.product(*map(self.evaluate_all, nodes))

    def _evaluate_item(self, node: ast.expr) -> list[Any]:
        if not self.allows_unknown_items:
            return self.evaluate_all(node)
        try:
            return [self.evaluate_single(node)]
        except UnknownValueError:
            return [UNKNOWN_ITEM]

    def _generate_values(self, node: ast.expr) -> Iterator[Any]:
        match node:
            case ast.Constant(value):
                yield value
            case ast.Name("__file__"):
                yield str(self.module.path)
            case ast.Attribute(value, "parent" | "parents" as name):
                yield from (getattr(path, name) for path in self._evaluate_paths(value))
            case ast.Subscript(value, index) if self.module.resolve_name(value) == "os.environ":
                yield self._format_env_placeholder(self.evaluate_single(index))
            case ast.Name(name):
                yield from self._evaluate_name(name, node)
            case ast.Attribute() if dotted := self.module.resolve_name(node):
                yield from self._evaluate_import(dotted)
            case ast.Attribute(ast.Name(owner), name) if owner in self.module.definitions:
                yield from self._evaluate_class_attribute(self.module.definitions[owner], name)
            case ast.List(items) | ast.Tuple(items) | ast.Set(items):
                parts = [i.value if isinstance(i, ast.Starred) else ast.List([i]) for i in items]
                if any(isinstance(item, ast.Starred) for item in items):
                    yield from (
                        [*itertools.chain(*lists)] for lists in self._evaluate_combinations(parts)
                    )
                else:
                    yield from map(list, itertools.product(*map(self._evaluate_item, items)))
            case ast.Dict(keys, values):
                for entries in itertools.product(*map(self._evaluate_item, values)):
                    result: dict[Any, Any] = {}
                    for key, entry in zip(keys, entries, strict=True):
                        result.update({self.evaluate_single(key): entry} if key else entry)
                    yield result
            case ast.JoinedStr(parts):
                yield from (
                    "".join(map(str, texts)) for texts in self._evaluate_combinations(parts)
                )
            case ast.FormattedValue(value, -1, None):
                yield from self.evaluate_all(value)
            case ast.IfExp(_, body, orelse):
                yield from self.evaluate_all(body) + self.evaluate_all(orelse)
            case ast.UnaryOp(ast.USub(), operand):
                yield from map(operator.neg, self.evaluate_all(operand))
            case ast.BinOp(left, op, right):
                for pair in self._evaluate_combinations([left, right]):
                    if isinstance(op, ast.Mult) and not all(
                        isinstance(v, int | float) for v in pair
                    ):
                        raise UnknownValueError
                    yield _OPERATORS[type(op)](*pair)
            case ast.Subscript(value, index):
                yield from (
                    _require_resolved(container)[key]
                    for container, key in self._evaluate_combinations([value, index])
                )
            case ast.Call():
                yield from self._evaluate_call(node)
            case _:
                raise UnknownValueError

    def _evaluate_paths(self, node: ast.expr) -> list[PurePosixPath]:
        paths = [_require_resolved(path) for path in self.evaluate_all(node)]
        if not all(isinstance(path, PurePosixPath) and path.is_absolute() for path in paths):
            raise UnknownValueError
        return paths

    def _format_env_placeholder(self, name: str, default: object = None) -> str:
        if not self.reads_environment or _ENV_PLACEHOLDER_PREFIX in str(default):
            raise UnknownValueError
        return f"{_ENV_PLACEHOLDER_PREFIX}{name}{'' if default is None else f'|{default}'} }}}}"

    def _evaluate_class_attribute(
        self, definition: Function | ast.ClassDef, name: str
    ) -> list[Any]:
        """Evaluate a constant of a class that has no base.

        A base such as Enum may change its type.
        """
        if not isinstance(definition, ast.ClassDef) or definition.bases:
            raise UnknownValueError
        if name not in find_bindings(self.module, definition):
            raise UnknownValueError
        return replace(self, function=definition, arguments={}).evaluate_all(ast.Name(name))

    def _evaluate_name(self, name: str, node: ast.expr) -> list[Any]:
        key = f"{self.module.file}:{id(self.function)}:{name}"
        if key in self.pending:
            raise UnknownValueError
        inner = replace(self, pending=self.pending | {key})
        bindings = find_bindings(self.module, self.function or self.module.tree).get(name, [])
        results: list[Any] = []
        if name in self.arguments:
            if (argument_values := self.arguments[name]) is None:
                raise UnknownValueError
            results += argument_values
        elif not bindings and self.function:
            outer = map_enclosing_functions(self.module).get(self.function)
            signature = ast.walk(outer.args) if outer else ()
            unknown = {part.arg: None for part in signature if isinstance(part, ast.arg)}
            return replace(inner, function=outer, arguments=unknown)._evaluate_name(name, node)
        elif not bindings:
            return inner._evaluate_import(self.module.resolve_name(node) or "")
        for source, is_loop, indices in bindings:
            if source is None:
                raise UnknownValueError
            values = inner.evaluate_all(source)
            values = [item for value in values for item in value] if is_loop else values
            for index in indices:
                values = [value[index] for value in values]
            results += values
        return results

    def _evaluate_import(self, dotted: str) -> list[Any]:
        if member := self.module.resolve_member(dotted):
            module_scope = replace(self, module=member[0], function=None, arguments={})
            return module_scope.evaluate_all(ast.Name(member[1]))
        raise UnknownValueError

    def _evaluate_call(self, call: ast.Call) -> Iterator[Any]:
        dotted = self.module.resolve_name(call.func) or ""
        keywords: dict[str, Any] = {}
        for keyword in call.keywords:
            value, *alternatives = self._evaluate_item(keyword.value)
            if alternatives:
                raise UnknownValueError
            keywords.update({keyword.arg: value} if keyword.arg else value)
        for arguments in self._evaluate_combinations(call.args):
            needs_keywords = dotted.endswith("MaterializationConfig")
            if dotted.startswith("seeknal.pipeline.") and not (arguments and needs_keywords):
                yield keywords  # one of the configuration classes
            elif dotted in ("os.getenv", "os.environ.get"):
                yield self._format_env_placeholder(*arguments, **keywords)
            elif dotted in _IMPORTED_FUNCTIONS:
                is_path_join = dotted in ("os.path.join", "pathlib.Path")
                argument_values = arguments if is_path_join else map(_require_resolved, arguments)
                yield _IMPORTED_FUNCTIONS[dotted](*argument_values, **keywords)
            elif isinstance(call.func, ast.Name):
                if call.func.id == "int" and str(arguments[0]).startswith(_ENV_PLACEHOLDER_PREFIX):
                    yield arguments[0]  # such as a port number, which its reader converts
                else:
                    yield _BUILTINS[call.func.id](*arguments, **keywords)
            elif isinstance(call.func, ast.Attribute) and call.func.attr in ("resolve", "absolute"):
                paths = self._evaluate_paths(call.func.value)
                yield from (PurePosixPath(posixpath.normpath(path)) for path in paths)
            elif isinstance(call.func, ast.Attribute) and call.func.attr in _METHODS:
                for owner in self.evaluate_all(call.func.value):
                    if not hasattr(owner, call.func.attr):
                        raise UnknownValueError
                    yield getattr(_require_resolved(owner), call.func.attr)(*arguments, **keywords)
            else:
                raise UnknownValueError


def _require_resolved(value: Any) -> Any:
    """Reject text with an environment placeholder, which can be concatenated but not inspected."""
    if isinstance(value, str | PurePosixPath) and _ENV_PLACEHOLDER_PREFIX in str(value):
        raise UnknownValueError
    return value
