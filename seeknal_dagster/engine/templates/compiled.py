"""A template bound to the parameter values of one run."""

import json
from contextlib import suppress
from dataclasses import replace
from decimal import Decimal
from functools import cached_property
from typing import Any

from seeknal_dagster.common.errors import NodeError
from seeknal_dagster.compiler.template_access import StatementAccess, analyze_access
from seeknal_dagster.compiler.template_sql import Statement, compile_template
from seeknal_dagster.compiler.template_values import format_scalar, validate_value
from seeknal_dagster.engine.context.request import NodeRequest
from seeknal_dagster.engine.templates.locations import FileLocation, LocalLocation, resolve_location
from seeknal_dagster.graph import templates
from seeknal_dagster.graph.project import Project
from seeknal_dagster.graph.tasks import TemplateTask
from seeknal_dagster.graph.templates import Parameter
from seeknal_dagster.sql.text import format_literal, quote_identifier
from seeknal_dagster.sql.tokens import SqlValidationError


class CompiledTemplate:
    """Resolves a template's values, statements and locations, without opening any resource.

    The constructor raises NodeError for a value that is invalid for its parameter.
    """

    def __init__(self, task: TemplateTask, request: NodeRequest) -> None:
        self.task = task
        self.request = request
        self.template = task.template
        self.values = {
            name: validate_value(parameter, self._resolve_value(parameter))
            for name, parameter in self.template.parameters.items()
        }

    @cached_property
    def statements(self) -> list[tuple[Statement, StatementAccess]]:
        """The statements with what each accesses, in execution order: outputs, tests, the
        export.
        """
        order = ("output", "test", "export")
        rendered = compile_template(self.template, self.request.partition_values | self.values)
        statements = []
        for statement in sorted(rendered, key=lambda item: order.index(item.block.role)):
            try:
                statements.append((statement, analyze_access(statement, self.template)))
            except SqlValidationError as error:
                raise NodeError(str(error), statement.get_position(error.offset)) from None
        return statements

    @cached_property
    def resources(self) -> dict[str, str]:
        """The SQL fragment of each connection, secret and path parameter."""
        fragments = {}
        for name, parameter in self.template.parameters.items():
            if parameter.type == "connection":
                fragments[name] = quote_identifier(f"@{self.values[name]}")
            elif parameter.type == "secret":
                fragments[name] = format_literal(self.values[parameter.argument])
            elif parameter.type in templates.PATH_TYPES:
                fragments[name] = format_literal(self.get_location(name).address)
        return fragments

    def get_connection(self, parameter: str, project: Project | None = None) -> dict[str, Any]:
        """Return the settings of the connection `parameter`, or of `local` if it is empty.

        `project` selects another environment than the request's.
        """
        project = project or self.request.project
        settings = project.get_connection(self.values[parameter] if parameter else "local")
        settings["type"] = str(settings.get("type", "")).lower()
        if settings["type"] == "oracle":
            raise NodeError(templates.ORACLE_UNSUPPORTED_MESSAGE)
        return settings

    def get_location(self, parameter: str, project: Project | None = None) -> FileLocation:
        """Return the location of the path `parameter`. `project` selects another environment."""
        project = project or self.request.project
        settings = self.get_connection(self.template.parameters[parameter].argument, project)
        return resolve_location(
            self.values[parameter], self.task.values[parameter], settings, project
        )

    def get_read_location(self, parameter: str, file_type: str) -> FileLocation:
        """Return `get_location`, or an ancestor's if a fork has no such file.

        They differ for a `local` connection without a `root`, which is under target/.
        """
        location, project = self.get_location(parameter), self.request.project
        if isinstance(location, LocalLocation) and (entry := self.request.warehouse.environment):
            for env in (project.env, *entry.ancestors) if entry.ancestors else ():
                candidate = self.get_location(parameter, replace(project, env=env))
                with suppress(NodeError):
                    if isinstance(candidate, LocalLocation) and candidate.list_files(file_type):
                        return candidate
        return location

    def list_file_parameters(self) -> list[tuple[str, str]]:
        """Return each path parameter that a reader call opens, with the reader's file type."""
        return [
            (token.text, get_reader_file_type(read.call.dotted_name))
            for _, access in self.statements
            for read in access.files
            for token in read.paths
        ]

    def _resolve_value(self, parameter: Parameter) -> Any:
        request, name = self.request, parameter.name
        declared = self.task.values[name]
        runtime_values = {**request.options.params, **request.overrides}
        if parameter.type not in templates.RUNTIME_TYPES:
            if runtime_values.get(name, declared) != declared:
                raise NodeError(
                    f"The {parameter.type} parameter '{name}' becomes part of the SQL text, so it "
                    "cannot be set at run time. Edit it in the project, or move the part that "
                    "changes to a value parameter."
                )
            return declared
        is_bound = parameter.type in templates.BOUND_TYPES
        if name in (request.runtime_params if is_bound else runtime_values):
            value = request.runtime_params[name]
            # The command line parses 12 and true as a number and a boolean.
            is_text = isinstance(declared, str) and parameter.type not in ("number", "boolean")
            if is_text and isinstance(value, int | float):
                return format_scalar(value)
        else:
            value = request.params.get(name, declared)
        if parameter.type in ("number", "boolean") and isinstance(value, str):
            with suppress(ValueError):  # a rendered placeholder is text, and so is `rate=1.10`
                return json.loads(value, parse_float=Decimal)
        return value


def get_reader_file_type(function_name: str) -> str:
    """Return the type of the files that a DuckDB reader opens: parquet, json, or else csv."""
    return next((name for name in ("parquet", "json") if name in function_name), "csv")
