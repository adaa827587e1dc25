"""Binds parameter values to a template, validates its SQL with them, and completes the node."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from seeknal_dagster.common import secrets
from seeknal_dagster.common.errors import DiagnosticCode, Position, ProjectError
from seeknal_dagster.compiler.placeholders import PARTITION_VALUES
from seeknal_dagster.compiler.template_access import analyze_access
from seeknal_dagster.compiler.template_sql import compile_template
from seeknal_dagster.compiler.template_values import ParameterValueError, validate_value
from seeknal_dagster.formats.duckpad.flatten import LocatedValue
from seeknal_dagster.formats.duckpad.template_parser import find_placeholders
from seeknal_dagster.formats.duckpad.unsupported_features import create_unsupported_error
from seeknal_dagster.formats.load_context import LoadContext
from seeknal_dagster.graph import templates
from seeknal_dagster.graph.nodes import Check, Node, Port
from seeknal_dagster.graph.tasks import TemplateTask, UnsupportedTask
from seeknal_dagster.graph.templates import Block, Parameter, Template
from seeknal_dagster.sql.tokens import SqlValidationError

_LAUNCHPAD_TYPES: dict[str, type] = {"number": float, "boolean": bool}
_LAUNCHPAD_TYPES |= dict.fromkeys(("text", "choice", "date"), str)
_LAUNCHPAD_TYPES |= dict.fromkeys(templates.VALUE_LIST_TYPES, list)
_COPY_TARGET = re.compile(r"\s*copy\b.*\bto\s*\{\{\s*(\w+)", re.IGNORECASE | re.DOTALL)
_ORACLE_CALL = re.compile(r"\boracle_\w+\s*\(", re.IGNORECASE)


def apply_template(
    node: Node, template: Template, settings: Mapping[str, LocatedValue], load_context: LoadContext
) -> Node:
    """Return `node` with the task, ports and checks of `template`.

    `node` must already have its inputs. `settings` contains the parameter values that it sets.
    Placeholders in the values of a YAML node are rendered at run time.
    """
    is_flow = node.kind == "flow"
    values, validated = {}, {}
    for name, parameter in template.parameters.items():
        setting = settings.get(name, LocatedValue(parameter.default, parameter.position))
        values[name] = setting.value
        if setting.value is None:
            position = setting.position if name in settings else node.position
            message = f"The parameter '{name}' of '{node.name}' has no value."
            load_context.diagnostics.add_error(
                position,
                message,
                "Set it under `params`, or declare a default.",
                code=DiagnosticCode.MISSING_PARAMETER_VALUE,
            )
        elif (
            name in settings and not is_flow and _is_resolved_at_run_time(parameter, setting.value)
        ):
            validated[name] = ""
        else:
            with load_context.diagnostics.collect_errors():
                validated[name] = _validate_value(parameter, setting)
    secrets.register_secret(values, "params")

    has_named_ports = is_flow or len(template.outputs) > 1
    ports = {name: name if has_named_ports else None for name in template.outputs}
    launchpad_types = {
        name: _get_launchpad_type(parameter, values[name])
        for name, parameter in template.parameters.items()
        if parameter.type in _LAUNCHPAD_TYPES
    }
    node = replace(
        node,
        task=TemplateTask(template=template, values=values, ports=ports),
        ports=_build_ports(template, ports),
        params={
            name: value
            for name, value in values.items()
            if template.parameters[name].type in templates.RUNTIME_TYPES
            and ("{{" not in repr(value) or (name in settings and not is_flow))
        },
        param_types=launchpad_types,
        description=node.description or template.description,
    )
    if _uses_oracle(template, values, load_context):
        return replace(node, task=UnsupportedTask(reason=templates.ORACLE_UNSUPPORTED_MESSAGE))
    if len(validated) == len(values):
        _validate_sql(node, template, validated, load_context)
    tests = [_build_check(block, ports) for block in template.get_blocks("test")]
    for check in node.checks:
        if any(test.name.lower() == check.name.lower() for test in tests):
            message = f"{template.file} already has a test '{check.name}'."
            load_context.diagnostics.add_error(
                check.position,
                message,
                "Rename one of the two.",
                code=DiagnosticCode.DUPLICATE_NAME,
            )
    return replace(node, checks=(*tests, *node.checks))


def get_overwritten_file(node: Node) -> tuple[str, str] | None:
    """Return the connection and path that an export node replaces.

    The result is None if the node is not an export, or only adds files to a directory.
    """
    task = node.task.as_template
    if task is None or not task.is_export:
        return None
    sql = task.template.get_blocks("export")[0].sql
    target = _COPY_TARGET.match(sql)
    parameter = task.template.parameters.get(target[1]) if target else None
    if parameter is None or re.search(r"\b(append|overwrite_or_ignore)\b", sql, re.IGNORECASE):
        return None
    path = task.values[parameter.name]
    return (str(task.values.get(parameter.argument, "local")), str(path)) if path else None


def _is_resolved_at_run_time(parameter: Parameter, value: object) -> bool:
    accepts_placeholders = parameter.type in (*templates.BOUND_TYPES, *templates.PATH_TYPES)
    return accepts_placeholders and isinstance(value, str) and "{{" in value


def _validate_value(parameter: Parameter, setting: LocatedValue) -> Any:
    value = setting.value
    is_inlined = parameter.type in (*templates.CODE_TYPES, *templates.PATH_TYPES)
    if (isinstance(value, dict) and "$var" in value) or (
        is_inlined and re.search(r"\{\{\s*var\.", repr(value))
    ):
        raise create_unsupported_error("variables", setting.position)
    if parameter.type == "connection" and value == "":
        raise create_unsupported_error('the connection ""', setting.position)
    try:
        return validate_value(parameter, value)
    except ParameterValueError as error:
        raise ProjectError.at_position(
            setting.position, error.message, error.hint, code=error.code
        ) from None


def _get_launchpad_type(parameter: Parameter, value: object) -> type:
    if parameter.type in ("text", "choice") and not isinstance(value, str):
        return type(value)
    return _LAUNCHPAD_TYPES[parameter.type]


def _list_referenced_outputs(block: Block, ports: Mapping[str, str | None]) -> list[str]:
    return list(dict.fromkeys(name for _, name, _ in find_placeholders(block.sql) if name in ports))


def _build_ports(template: Template, ports: Mapping[str, str | None]) -> tuple[Port, ...]:
    return tuple(
        Port(name=ports[block.name], reads_ports=tuple(_list_referenced_outputs(block, ports)))
        for block in template.get_blocks("output")
    ) or (Port(has_table=False),)


def _build_check(block: Block, ports: Mapping[str, str | None]) -> Check:
    """Return the test's check, on the first output that it reads or else the node's first."""
    output = next(iter([*_list_referenced_outputs(block, ports), *ports]), "")
    return Check(
        name=block.name, port=ports.get(output), blocking=block.blocking, position=block.position
    )


def _uses_oracle(template: Template, values: Mapping[str, Any], load_context: LoadContext) -> bool:
    types = [
        load_context.profile.connections.get(str(values[name]), {}).get("type", values[name])
        for name, parameter in template.parameters.items()
        if parameter.type == "connection"
    ]
    is_called = any(_ORACLE_CALL.search(block.sql) for block in template.blocks)
    return bool(types) and (is_called or "oracle" in (str(kind).lower() for kind in types))


def _validate_sql(
    node: Node, template: Template, values: dict[str, Any], load_context: LoadContext
) -> None:
    declared = {*template.inputs, *template.outputs, *template.parameters}
    partition_values: tuple[str, ...] = PARTITION_VALUES if node.partitions else ()
    if node.partitions and node.partitions.type == "static":
        partition_values = PARTITION_VALUES[:1]
    for block in template.blocks:
        for offset, name, _ in find_placeholders(block.sql):
            if name not in declared and name not in partition_values:
                requirement = "`partitions:`" if name == "partition" else "time partitions"
                message = f"{{{{ {name} }}}} is not set for {node.id}."
                hint = f"Use the template from a YAML transform with {requirement}."
                load_context.diagnostics.add_error(
                    block.get_position(offset),
                    message,
                    hint,
                    code=DiagnosticCode.UNKNOWN_PLACEHOLDER,
                )
    position = Position(template.file)
    try:
        statements = compile_template(template, dict.fromkeys(PARTITION_VALUES, "") | values)
    except SqlValidationError as error:
        load_context.diagnostics.add_error(position, error.message, error.hint, code=error.code)
        return
    for statement in statements:
        try:
            analyze_access(statement, template)
        except SqlValidationError as error:
            load_context.diagnostics.add_error(
                statement.get_position(error.offset), error.message, error.hint, code=error.code
            )
