"""Reads the arguments of one node decorator as a document."""

import ast
import inspect
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import PurePath
from typing import Any

from seeknal_dagster.common.errors import (
    Diagnostic,
    DiagnosticCode,
    DiagnosticCollector,
    ProjectError,
)
from seeknal_dagster.formats.config.models import ConfigModel, get_known_keys
from seeknal_dagster.formats.decorated.packages import infer_packages
from seeknal_dagster.formats.decorated.params import (
    encode_param,
    encode_source_param,
    get_setting_hint,
    is_known,
)
from seeknal_dagster.formats.decorated.refs import find_refs
from seeknal_dagster.formats.python.constants import (
    UNKNOWN_ITEM,
    EvaluationScope,
    UnknownValueError,
)
from seeknal_dagster.formats.python.modules import Function, Module, list_project_modules
from seeknal_dagster.formats.python.scripts import read_script
from seeknal_dagster.formats.syntax.documents import Document, KeyPath, SourceRange
from seeknal_dagster.graph.nodes import Input
from seeknal_dagster.graph.tasks import PythonTask

_MATERIALIZE_ARGUMENTS = (
    *("type", "connection", "table", "mode", "time_column", "lookback", "unique_keys"),
    *("partition_by", "create_table", "max_batch_bytes"),
)
_PARAMS_ALIAS = re.compile(r"\b(\w+)\s*=\s*(?:dict\()?\w+\.params\b(?!\[|\.get)")


@dataclass
class DecoratorCall:
    """One node decorator on one function."""

    kind: str
    module: Module
    function: Function
    decorator: ast.Call
    siblings: Sequence[Function]
    """The file's other nodes."""
    diagnostics: DiagnosticCollector
    keywords: list[str] = field(default_factory=list)
    """The decorator's keyword names. `build_document` fills the list."""

    def build_document(
        self, config_class: type[ConfigModel], positional: Sequence[str], is_called: bool = True
    ) -> Document:
        """Return the decorator's arguments as the equivalent YAML document.

        Args:
            config_class: Defines which keywords are settings. Any other keyword becomes a param.
            positional: The names of the decorator's positional parameters, in order.
            is_called: Whether the function runs. If it does not, every param needs a JSON form.

        Raises:
            ProjectError: If a required value cannot be evaluated statically.
        """
        data: dict[str, Any] = {"kind": self.kind, "name": self.function.name, "params": {}}
        ranges: dict[KeyPath, SourceRange] = {(): self.module.get_range(self.decorator)}
        errors = []
        for name, node, value in self._evaluate_arguments(self.decorator, positional):
            ranges[(name.lower(),)] = self.module.get_range(node)
            self.keywords += [] if name in positional else [name]
            is_setting = name in get_known_keys(config_class).values() and name != "kind"
            # Seeknal has fewer settings, so its projects may use a setting's name for a param.
            if is_setting and name not in positional and self._reads_param(name):
                is_setting = False
            if is_setting and name != "params":
                if not is_known(value):
                    errors.append(self._build_not_static_error(name, node))
                elif value is not None:
                    data[name] = value
            elif name not in positional:
                self._warn_if_misspelled_setting(name, node, config_class)
                try:
                    data["params"] |= self._read_params(name, node, value, is_called)
                except UnknownValueError:
                    errors.append(self._build_not_static_error(name, node))
        if errors:
            raise ProjectError(errors)
        data.setdefault(
            "description", inspect.cleandoc(ast.get_docstring(self.function) or "") or None
        )
        if targets := list(self._read_materialize_decorators(ranges)):
            data["materializations"] = targets
        return Document(self.module.file, data, ranges)

    def _warn_if_misspelled_setting(
        self, name: str, node: ast.expr, config_class: type[ConfigModel]
    ) -> None:
        hint = get_setting_hint(name, config_class)
        is_placeholder = hint and re.search(rf"\{{\{{\s*{re.escape(name)}\b", self.module.text)
        if hint and not is_placeholder and not self._reads_param(name):
            message = f"Unknown key `{name}` is only a param, which the code does not read."
            self.diagnostics.add_warning(
                self.module.get_position(node), message, hint, code=DiagnosticCode.UNKNOWN_KEY
            )

    def _read_params(
        self, name: str, node: ast.expr, value: Any, is_called: bool
    ) -> dict[str, Any]:
        """Return the JSON params that the keyword `name` declares. `params=` declares several."""
        if name == "params" and value is UNKNOWN_ITEM:
            raise UnknownValueError
        is_group = name == "params" and (value is None or isinstance(value, dict))
        declared = (value or {}) if is_group else {name: value}
        if not is_called:
            return dict(encode_source_param(declared, self.module.modules.root))
        if not is_group and self._depends_on_environment(node, value):
            return {}  # the file reads the variable itself when it runs, even an unset one
        params = {}
        for key, item in declared.items():
            if isinstance(key, str):
                self.keywords += [key] if is_group else []
                with suppress(UnknownValueError):
                    params[key] = encode_param(item)
        return params

    def build_task_and_inputs(
        self, declared: Sequence[Input]
    ) -> tuple[PythonTask, tuple[Input, ...]]:
        """Return the function's task, and `declared` followed by the other inputs that it reads.

        Call `build_document` first, because it collects the keywords.

        Raises:
            ProjectError: If the signature or script header is invalid, or if a ref cannot be
                evaluated and `declared` is empty.
        """
        self._require_context_parameter()
        refs = find_refs(self.module, self.function)
        if refs.unresolved and not declared:
            message = "The input of this ctx call cannot be determined without running the code."
            hint = 'List the possible inputs on the decorator: inputs=["source.a", "transform.b"].'
            raise ProjectError(
                Diagnostic(position, message, hint, code=DiagnosticCode.NON_STATIC_VALUE)
                for position in refs.unresolved
            )
        inputs = list(declared)
        for edge in refs.inputs:
            equivalent_refs = (edge.ref, f"asset:{edge.ref}")
            if not any(
                existing.ref in equivalent_refs or existing.alias == edge.ref for existing in inputs
            ):
                inputs.append(edge)
        packages = infer_packages(self.module, refs.formats, has_declared_inputs=bool(declared))
        script = read_script(self.module, packages, self.siblings)
        script = replace(script, keywords=tuple(self.keywords))
        return PythonTask(script=script, function=self.function.name), tuple(inputs)

    def _evaluate_arguments(
        self, call: ast.Call, positional: Sequence[str]
    ) -> Iterator[tuple[str, ast.expr, Any]]:
        """Yield the name, expression and value of each argument.

        An unknown value is, or contains, `UNKNOWN_ITEM`.
        """
        if len(call.args) > len(positional):
            message = "The decorator has too many positional arguments."
            raise ProjectError.at_position(
                self.module.get_position(call),
                message,
                "Write them as name=value.",
                code=DiagnosticCode.INVALID_VALUE,
            )
        arguments = [
            *zip(positional, call.args, strict=False),
            *((k.arg, k.value) for k in call.keywords),
        ]
        for name, node in arguments:
            value = self._evaluate_argument(node)
            if name is not None:
                yield name, node, value
            elif isinstance(value, dict):
                yield from ((str(key), node, item) for key, item in value.items())
            else:
                raise ProjectError([self._build_not_static_error("**", node)])

    def _evaluate_argument(self, node: ast.expr) -> Any:
        scope = EvaluationScope(self.module, reads_environment=True, allows_unknown_items=True)
        try:
            value = scope.evaluate_single(node)
        except UnknownValueError:
            return UNKNOWN_ITEM
        if isinstance(value, str | PurePath) and self.kind == "source":
            return str(value).removeprefix(f"{self.module.modules.root}/")
        return value

    def _depends_on_environment(self, node: ast.expr, value: object) -> bool:
        if "{{ env:" not in repr(value):
            return False
        try:
            EvaluationScope(self.module).evaluate_single(node)
        except UnknownValueError:
            return True
        return False

    def _read_materialize_decorators(
        self, ranges: dict[KeyPath, SourceRange]
    ) -> Iterator[dict[str, Any]]:
        decorators = self.function.decorator_list
        materialize_decorators = [
            d for d in decorators if get_decorator_name(d, self.module) == "materialize"
        ]
        for index, decorator in enumerate(materialize_decorators):
            call = require_decorator_call(decorator, "materialize", self.module)
            ranges.setdefault(("materializations",), self.module.get_range(call))
            ranges["materializations", index] = self.module.get_range(call)
            target = {}
            for name, node, value in self._evaluate_arguments(call, _MATERIALIZE_ARGUMENTS):
                if not is_known(value):
                    raise ProjectError([self._build_not_static_error(name, node)])
                target[name] = value
            yield target

    def _reads_param(self, name: str) -> bool:
        quoted = rf"""["']{re.escape(name)}["']"""
        for module in list_project_modules(self.module):
            if re.search(quoted, module.text):
                variable_names = "|".join([r"param\w*", *_PARAMS_ALIAS.findall(module.text)])
                pattern = rf"(?:\b|_)(?:{variable_names})(?:\.get|\.pop)?\s*[\[(]\s*{quoted}"
                if re.search(pattern, module.text):
                    return True
        return False

    def _require_context_parameter(self) -> None:
        signature = self.function.args
        parameters = [*signature.posonlyargs, *signature.args]
        required = len(parameters) - len(signature.defaults)
        is_wrapped = any(
            not get_decorator_name(d, self.module) for d in self.function.decorator_list
        )
        if not is_wrapped and (required > 1 or not (parameters or signature.vararg)):
            raise ProjectError.at_position(
                self.module.get_position(self.function),
                f"{self.function.name}() must take one parameter, ctx.",
                f"Write `def {self.function.name}(ctx):`.",
                code=DiagnosticCode.INVALID_VALUE,
            )

    def _build_not_static_error(self, name: str, node: ast.expr) -> Diagnostic:
        return Diagnostic(
            self.module.get_position(node),
            f"The value of `{name}` cannot be determined without running the file.",
            'Use a literal, a constant, or "{{ env:NAME }}" for an environment variable.',
            code=DiagnosticCode.NON_STATIC_VALUE,
        )


def get_decorator_name(decorator: ast.expr, module: Module) -> str:
    """Return the name of `decorator` in `seeknal.pipeline`, or "" if it is from another module."""
    dotted = (
        module.resolve_name(decorator.func if isinstance(decorator, ast.Call) else decorator) or ""
    )
    # A project module may re-export the decorators.
    if (member := module.resolve_member(dotted)) and member[1] in member[0].imports:
        dotted = member[0].imports[member[1]]
    return dotted.rpartition(".")[2] if dotted.startswith("seeknal.pipeline.") else ""


def require_decorator_call(decorator: ast.expr, name: str, module: Module) -> ast.Call:
    """Return `decorator` as a call, or raise ProjectError if it has no parentheses."""
    if not isinstance(decorator, ast.Call):
        raise ProjectError.at_position(
            module.get_position(decorator),
            f"@{name} has no parentheses.",
            f"Write @{name}().",
            code=DiagnosticCode.SYNTAX_ERROR,
        )
    return decorator
