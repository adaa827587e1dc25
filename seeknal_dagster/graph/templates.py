"""Parsed SQL templates: their parameters and blocks."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from seeknal_dagster.common.errors import Position
from seeknal_dagster.common.hashing import Record
from seeknal_dagster.sql.text import normalize_sql

TemplateKind = Literal["source", "transform", "export"]
Role = Literal["output", "test", "export"]

NAME = re.compile(r"[A-Za-z_]\w*")
PLACEHOLDER = re.compile(r"\{\{\s*([^{}]*?)\s*\}\}")

BOUND_TYPES = ("text", "number", "boolean", "choice", "date")
VALUE_LIST_TYPES = ("list<text>", "list<number>", "list<boolean>")
NAME_TYPES = ("keyword", "identifier", "column", "list<column>")
CODE_TYPES = ("expression", "expressions", "schema")
PATH_TYPES = ("file", "destination")
RESOURCE_TYPES = ("connection", *PATH_TYPES, "secret")
TYPES = (*BOUND_TYPES, *VALUE_LIST_TYPES, *NAME_TYPES, *CODE_TYPES, *RESOURCE_TYPES)
RUNTIME_TYPES = (*BOUND_TYPES, *VALUE_LIST_TYPES, *PATH_TYPES)
"""The types that a run may set. The others determine the SQL text or its connections."""

ORACLE_UNSUPPORTED_MESSAGE = (
    "Oracle connections are not supported. Exchange the rows through files, or use a Python "
    "transform that lists the client in its header."
)


@dataclass(frozen=True, kw_only=True)
class Parameter:
    """A template's `@param` declaration."""

    name: str
    type: str
    """One of TYPES."""
    argument: str = ""
    """The text in brackets after the type: options, a port or a connection parameter."""
    default: Any = None
    position: Position

    @property
    def options(self) -> list[str]:
        return self.argument.split("|")

    @property
    def full_type(self) -> str:
        return f"{self.type}({self.argument})" if self.argument else self.type

    def to_record(self) -> Record:
        """Return the fields that are hashed, under their stored names."""
        return Record(
            "Parameter",
            name=self.name,
            type=self.type,
            argument=self.argument,
            default=self.default,
        )


@dataclass(frozen=True, kw_only=True)
class Block:
    """One statement: an output's query, a test's query, or an export's COPY or INSERT."""

    role: Role
    name: str
    """Empty for an export."""
    sql: str
    """Without comments or a semicolon. Its first line is the line of `position`."""
    position: Position
    blocking: bool = True
    """Whether a test's violations fail the node."""

    def get_position(self, offset: int) -> Position:
        """Return the position in the template file of the character `offset` of `sql`."""
        return Position(self.position.file, self.position.line + self.sql.count("\n", 0, offset))

    def to_record(self) -> Record:
        """Return the fields that are hashed, under their stored names."""
        return Record("Block", role=self.role, name=self.name, sql=self.sql, blocking=self.blocking)


@dataclass(frozen=True, kw_only=True)
class Template:
    """A SQL file with declared inputs, parameters and outputs."""

    file: str
    label: str | None = None
    description: str | None = None
    kind: TemplateKind = "transform"
    inputs: tuple[str, ...] = ()
    parameters: Mapping[str, Parameter] = field(default_factory=dict)
    blocks: tuple[Block, ...] = ()

    @property
    def outputs(self) -> tuple[str, ...]:
        return tuple(block.name for block in self.get_blocks("output"))

    @property
    def normalized_code(self) -> tuple[object, ...]:
        """The parts that determine its results, without comments, whitespace or descriptions."""
        blocks = [(block.role, block.name, normalize_sql(block.sql)) for block in self.blocks]
        types = sorted((name, parameter.full_type) for name, parameter in self.parameters.items())
        return self.kind, blocks, types

    def get_blocks(self, role: Role) -> list[Block]:
        """Return the blocks that have `role`, in file order."""
        return [block for block in self.blocks if block.role == role]

    def to_record(self) -> Record:
        """Return the fields that are hashed, under their stored names."""
        return Record(
            "Template",
            file=self.file,
            label=self.label,
            description=self.description,
            kind=self.kind,
            inputs=self.inputs,
            parameters=self.parameters,
            blocks=self.blocks,
        )
