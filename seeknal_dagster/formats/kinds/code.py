"""`kind: code`: a Python file whose `run` takes Polars frames."""

import os
import re
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

from packaging.requirements import Requirement
from pydantic import Field

from seeknal_dagster.common import secrets
from seeknal_dagster.common.errors import DiagnosticCode, Position, ProjectError, suggest_name
from seeknal_dagster.formats.config.field_types import Text
from seeknal_dagster.formats.config.node import NodeConfig
from seeknal_dagster.formats.config.requirements import RequirementList, index_requirements
from seeknal_dagster.formats.files import format_path
from seeknal_dagster.formats.load_context import LoadContext
from seeknal_dagster.formats.python.modules import Module, list_project_modules
from seeknal_dagster.formats.python.run_function import RunFunction
from seeknal_dagster.formats.python.scripts import (
    get_package_name,
    list_imported_libraries,
    read_script,
    read_script_header,
)
from seeknal_dagster.formats.syntax.documents import Document
from seeknal_dagster.graph.nodes import Input, Node
from seeknal_dagster.graph.tasks import CodeTask

# Shapely is a dependency of geopandas, so files written for these libraries also import it.
PROVIDED_PACKAGES = frozenset(
    {"polars", "pandas", "pyarrow", "numpy", "geopandas", "h3", "pyproj", "rdflib", "shapely"}
)
_CONVERSION = re.compile(r"\.to_(pandas|numpy)\b")


class CodeConfig(NodeConfig):
    """The keys of a code node."""

    forbids_extra_keys: ClassVar[bool] = True
    ignored_keys: ClassVar[tuple[str, ...]] = ()

    code: Text = Field(description="A Python file beside this one, which defines run()")
    options: dict[str, Any] = {}
    packages: RequirementList = []

    def build_node(self, document: Document, load_context: LoadContext) -> Node:
        """Return the node, after validating the `run` function and the packages."""
        module = load_context.modules.load_module(self._resolve_code_path(document, load_context))
        function, inputs = RunFunction(module), _add_default_aliases(self.get_edges(document))
        function.validate_inputs(inputs)
        self._validate_packages(module, document, load_context)
        options = self.params | self.options
        secrets.register_secret(options, "params")
        task = CodeTask(
            script=read_script(module, [*_list_provided_packages(module), *self.packages]),
            option_names=None if function.may_read_any_option else tuple(function.option_keys),
            uses_contexts=function.uses_contexts,
        )
        types = dict.fromkeys(function.option_keys, object) | {
            name: float if type(value) is int or isinstance(value, float) else type(value)
            for name, value in options.items()
        }
        return self.assemble_node(
            document, load_context, task, inputs=inputs, params=options, param_types=types
        )

    def _resolve_code_path(self, document: Document, load_context: LoadContext) -> Path:
        directory = (load_context.root / document.file).parent
        if "\n" in self.code or not self.code.endswith(".py"):
            message, hint = "`code` must name a .py file.", "Save the code beside this file."
            raise ProjectError.at_position(
                document.get_position("code"), message, hint, code=DiagnosticCode.INVALID_VALUE
            )
        path = Path(os.path.normpath(directory / self.code))
        if not load_context.files.is_file(path):
            sibling_names = [file.name for file in load_context.files.glob(directory, "*.py")]
            raise ProjectError.at_position(
                document.get_position("code"),
                f"There is no file {format_path(path, load_context.root)}.",
                suggest_name(
                    self.code, sibling_names, "Use a path relative to this file's directory."
                ),
                code=DiagnosticCode.MISSING_FILE,
            )
        return path

    def _validate_packages(
        self, module: Module, document: Document, load_context: LoadContext
    ) -> None:
        if load_context.settings.allowed_packages is None:
            return
        allowed = index_requirements(load_context.settings.allowed_packages)
        header = read_script_header(module) or {}
        requested = [
            (text, document.get_position("packages", n)) for n, text in enumerate(self.packages)
        ]
        requested += [(text, Position(module.file)) for text in header.get("dependencies", [])]
        for text, position in requested:
            name = get_package_name(text)
            # A URL could install arbitrary code under an allowed name.
            is_allowed = name in allowed or name in PROVIDED_PACKAGES
            if not is_allowed or (Requirement(text).url and allowed.get(name) != text):
                load_context.diagnostics.add_error(
                    position,
                    f'The package "{text}" is not allowed in this project.',
                    "Remove it, or add it to `code.allowed_packages` in seeknal_project.yml.",
                    code=DiagnosticCode.INVALID_DEPENDENCY,
                )
        if "tool" in header:
            load_context.diagnostics.add_error(
                Position(module.file),
                "With `code.allowed_packages`, a header cannot choose where packages come from.",
                "Move its [tool.uv] settings to the project's uv.toml.",
                code=DiagnosticCode.INVALID_DEPENDENCY,
            )


def _add_default_aliases(inputs: tuple[Input, ...]) -> tuple[Input, ...]:
    """Alias each of several inputs by its name by default: `source.orders` becomes `orders`."""
    if len(inputs) < 2:
        return inputs
    return tuple(replace(e, alias=e.alias or re.split(r"[.:/]", e.ref)[-1]) for e in inputs)


def _list_provided_packages(module: Module) -> list[str]:
    # Polars imports pandas and NumPy itself, when a frame is converted.
    texts = (imported.text for imported in list_project_modules(module))
    converted = {name for text in texts for name in _CONVERSION.findall(text)}
    return sorted(PROVIDED_PACKAGES & {"polars", *list_imported_libraries(module), *converted})
