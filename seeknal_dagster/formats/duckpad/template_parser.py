"""Parses a template: `-- @directive` lines, and the blocks of SQL between them."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import cast, get_args

from seeknal_dagster.common.errors import (
    DiagnosticCode,
    DiagnosticCollector,
    Position,
    ProjectError,
    suggest_name,
)
from seeknal_dagster.compiler.placeholders import PARTITION_VALUES
from seeknal_dagster.formats.duckpad.parameter_parser import parse_parameter
from seeknal_dagster.formats.duckpad.unsupported_features import create_unsupported_error
from seeknal_dagster.graph import templates
from seeknal_dagster.graph.templates import Block, Parameter, Role, Template, TemplateKind
from seeknal_dagster.sql.text import blank_comments, split_spans

_DIRECTIVE = re.compile(r"\s*--\s*@(\w+)(.*)")
_DIRECTIVES = ("label", "description", "kind", "input", "param", "output", "test")


def parse_template(text: str, file: str) -> Template:
    """Parse the template `text`, or raise ProjectError with every error.

    The SQL itself is validated later, with the parameter values of each node.
    """
    parser = _TemplateParser(file)
    for line_number, line in enumerate(re.split(r"\r\n|\r|\n", text), start=1):
        with parser.diagnostics.collect_errors():
            parser.parse_line(line, Position(file, line_number))
    template = parser.build_template()
    parser.diagnostics.raise_errors()
    return template


@dataclass
class _OpenBlock:
    role: Role
    name: str
    position: Position
    blocking: bool = True
    lines: list[str] = field(default_factory=list)


class _TemplateParser:
    def __init__(self, file: str) -> None:
        self.diagnostics = DiagnosticCollector()
        self._template = Template(file=file)
        self._names: dict[str, Position] = {}
        self._inputs: list[str] = []
        self._parameters: dict[str, Parameter] = {}
        self._blocks = [_OpenBlock("export", "", Position(file))]

    def parse_line(self, line: str, position: Position) -> None:
        directive = _DIRECTIVE.fullmatch(line)
        try:
            if directive:
                self._parse_directive(directive[1], directive[2].strip(), position)
        finally:
            self._blocks[-1].lines.append("" if directive else line)

    def build_template(self) -> Template:
        blocks = tuple(filter(None, map(self._close_block, self._blocks)))
        template = replace(
            self._template, inputs=tuple(self._inputs), parameters=self._parameters, blocks=blocks
        )
        self._check_kind(template)
        readable_tables = set(self._inputs)
        for block in sorted(blocks, key=lambda block: block.role != "output"):
            for offset, name, is_quoted in find_placeholders(block.sql):
                with self.diagnostics.collect_errors():
                    self._check_placeholder(
                        name, is_quoted, block.get_position(offset), readable_tables
                    )
            if block.role == "output":
                readable_tables.add(block.name)
        return template

    def _parse_directive(self, directive_name: str, value: str, position: Position) -> None:
        if directive_name == "label":
            self._template = replace(self._template, label=value or None)
        elif directive_name == "description":
            self._template = replace(self._template, description=value or None)
        elif directive_name == "kind":
            if value not in (kinds := get_args(TemplateKind)):
                raise ProjectError.at_position(
                    position,
                    f"Unknown kind '{value}'.",
                    suggest_name(value, kinds),
                    code=DiagnosticCode.INVALID_VALUE,
                )
            self._template = replace(self._template, kind=cast(TemplateKind, value))
        elif directive_name == "input":
            self._inputs.append(self._declare_name(value, position))
        elif directive_name == "param":
            name, _, rest = value.partition(":")
            name = self._declare_name(name.strip(), position)
            self._parameters[name] = parse_parameter(name, rest, position)
        elif directive_name == "output":
            self._blocks.append(_OpenBlock("output", value, position))
            self._declare_name(value, position)
        elif directive_name == "test":
            self._open_test(value, position)
        elif directive_name == "message":
            self._blocks.append(_OpenBlock("test", "@message", position))
            raise create_unsupported_error("@message", position)
        else:
            message = f"Unknown directive @{directive_name}."
            raise ProjectError.at_position(
                position,
                message,
                suggest_name(directive_name, _DIRECTIVES),
                code=DiagnosticCode.UNKNOWN_KEY,
            )

    def _open_test(self, value: str, position: Position) -> None:
        name, _, level = (part.strip() for part in value.partition(":"))
        self._blocks.append(_OpenBlock("test", name, position, blocking=level != "warning"))
        if level not in ("", "warning", "error"):
            message = f"A test's level cannot be '{level}'."
            raise ProjectError.at_position(
                position,
                message,
                suggest_name(level, ["warning", "error"]),
                code=DiagnosticCode.INVALID_VALUE,
            )
        self._declare_name(name, position, namespace="@test ")

    def _declare_name(self, name: str, position: Position, namespace: str = "") -> str:
        if not templates.NAME.fullmatch(name):
            hint = "Use one name of letters, digits and _ that does not start with a digit."
            raise ProjectError.at_position(
                position, f"'{name}' is not a name.", hint, code=DiagnosticCode.INVALID_NAME
            )
        first_position = self._names.setdefault(namespace + name.lower(), position)
        if first_position != position:
            raise ProjectError.at_position(
                position,
                f"The name '{name}' is already declared on line {first_position.line}.",
                "Rename one of the two. Names must differ in more than letter case.",
                code=DiagnosticCode.DUPLICATE_NAME,
            )
        return name

    def _close_block(self, block: _OpenBlock) -> Block | None:
        sql = re.sub(r"\A[\s;]*", "", blank_comments("\n".join(block.lines))[::-1])[::-1]
        if not sql:
            if block.role != "export":
                message = f"The {block.role} '{block.name}' has no query."
                self.diagnostics.add_error(
                    block.position,
                    message,
                    "Write a SELECT under this line.",
                    code=DiagnosticCode.INVALID_SQL,
                )
            return None
        blank_lines = sql[: len(sql) - len(sql.lstrip())].count("\n")
        closed = Block(
            role=block.role,
            name=block.name,
            sql=sql.split("\n", blank_lines)[-1],
            position=replace(block.position, line=block.position.line + blank_lines),
            blocking=block.blocking,
        )
        code = "".join(
            text if kind == "code" else " " * len(text) for kind, text in split_spans(sql)
        )
        if ";" in code:
            self.diagnostics.add_error(
                closed.get_position(code.index(";") - (len(sql) - len(closed.sql))),
                "A block must contain one statement, and a second starts after this semicolon.",
                "Combine them using WITH, or add a separate `-- @output` for the second.",
                code=DiagnosticCode.INVALID_SQL,
            )
        return closed

    def _check_kind(self, template: Template) -> None:
        unnamed, file_start = template.get_blocks("export"), Position(template.file)
        outputs = [block.position for block in self._blocks if block.role == "output"]
        if template.kind == "export" and outputs:
            self.diagnostics.add_error(
                outputs[0],
                "An export has no output.",
                "Remove this line.",
                code=DiagnosticCode.CONFLICTING_SETTINGS,
            )
        elif template.kind == "export" and not unnamed:
            hint = "Write a COPY ... TO or an INSERT, above any `-- @test`."
            self.diagnostics.add_error(
                file_start, "The export has no statement.", hint, code=DiagnosticCode.INVALID_SQL
            )
        elif template.kind != "export" and (unnamed or not outputs):
            self.diagnostics.add_error(
                unnamed[0].position if unnamed else file_start,
                "This SQL belongs to no output." if unnamed else "The template has no output.",
                "Put `-- @output name` above each query, or declare `-- @kind export`.",
                code=DiagnosticCode.INVALID_SQL,
            )
        connections = [p.name for p in self._parameters.values() if p.type == "connection"]
        for parameter in self._parameters.values():
            is_resource = parameter.type in (*templates.PATH_TYPES, "secret")
            if is_resource and parameter.argument and parameter.argument not in connections:
                self.diagnostics.add_error(
                    parameter.position,
                    f"'{parameter.argument}' is not a connection parameter.",
                    f"Add `-- @param {parameter.argument}: connection`.",
                    code=DiagnosticCode.UNKNOWN_REFERENCE,
                )

    def _check_placeholder(
        self, name: str, is_quoted: bool, position: Position, tables: set[str]
    ) -> None:
        placeholder = f"{{{{ {name} }}}}"
        parameter = self._parameters.get(name)
        if name.startswith("var."):
            raise create_unsupported_error("variables", position)
        if not templates.NAME.fullmatch(name):
            hint = "Write one name between the braces. There are no filters or conditions."
            raise ProjectError.at_position(
                position,
                f"{placeholder} is not a placeholder.",
                hint,
                code=DiagnosticCode.SYNTAX_ERROR,
            )
        if not (parameter or name in tables or name in PARTITION_VALUES):
            if any(block.role == "output" and block.name == name for block in self._blocks):
                message = f"{placeholder} is this block's own output, or a later one."
                raise ProjectError.at_position(
                    position,
                    message,
                    "Move that output above the blocks that read it.",
                    code=DiagnosticCode.CYCLE,
                )
            if (declared := self._names.get(name.lower())) and any(
                diagnostic.position == declared for diagnostic in self.diagnostics.diagnostics
            ):
                return
            hint = suggest_name(
                name, [*tables, *self._parameters], "Add an @input or @param for it."
            )
            raise ProjectError.at_position(
                position,
                f"{placeholder} is not declared.",
                hint,
                code=DiagnosticCode.UNKNOWN_PLACEHOLDER,
            )
        may_be_quoted = (*templates.NAME_TYPES, *templates.CODE_TYPES, "list<number>")
        if is_quoted and not (parameter and parameter.type in may_be_quoted):
            raise ProjectError.at_position(
                position,
                f"{placeholder} is inside quotes, where its value cannot be substituted.",
                f"Remove the quotes. To build a longer text, write '%' || {placeholder} || '%'.",
                code=DiagnosticCode.INVALID_SQL,
            )


def find_placeholders(sql: str) -> Iterator[tuple[int, str, bool]]:
    """Yield the offset and name of each placeholder, and whether it is inside quotes."""
    offset = 0
    for kind, text in split_spans(sql):
        for match in templates.PLACEHOLDER.finditer(text):
            # Braces around anything else are ordinary text in a string, as in '{{1,2},{3}}'.
            if kind == "code" or re.fullmatch(r"(var\.)?[A-Za-z_]\w*", match[1]):
                yield offset + match.start(), match[1], kind != "code"
        offset += len(text)
