"""What a node computes. A task is plain data, and the runner for its `kind` executes it.

`to_record` gives a task's code version, so it omits the fields that cannot change a result.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, ClassVar, Literal

from seeknal_dagster.common.errors import Position
from seeknal_dagster.common.hashing import Record
from seeknal_dagster.graph.features import Entity
from seeknal_dagster.graph.scripts import CompletionStatus, DeclaredType, Language, Script
from seeknal_dagster.graph.templates import Template

Delivery = Literal["file", "api", "webhook", "slack", "database"]


class TaskKind(StrEnum):
    """Selects the runner of a task."""

    AGGREGATION = "aggregation"
    CODE = "code"
    DATABASE_SOURCE = "database_source"
    DECLARATION = "declaration"
    ENTITY = "entity"
    EXPOSURE = "exposure"
    FILE_SOURCE = "file_source"
    PROFILE = "profile"
    PYTHON = "python"
    PYTHON_AGGREGATION = "python_aggregation"
    SCRIPT = "script"
    SQL = "sql"
    TEMPLATE = "template"
    UNSUPPORTED = "unsupported"


@dataclass(frozen=True, kw_only=True)
class Task(ABC):
    """The base of all tasks. Each `as_*` accessor is the task itself if it has that type."""

    kind: ClassVar[TaskKind]
    is_feature_group: ClassVar[bool] = False
    has_status_ports: ClassVar[bool] = False
    """Whether the node's named ports describe one run, and so are never accumulated."""

    @abstractmethod
    def to_record(self) -> Record:
        """Return the fields that determine the task's result, under their stored names."""

    @property
    def asset_kinds(self) -> tuple[str, ...]:
        """The asset's kinds in Dagster."""
        return ()

    @property
    def is_source(self) -> bool:
        """Whether it reads from outside the project: a source node or a source template."""
        return False

    @property
    def is_export(self) -> bool:
        """Whether it writes outside the project: an exposure or an export template."""
        return False

    @property
    def sql_texts(self) -> tuple[str, ...]:
        """The unrendered SQL of a SQL task, or of each block of a template."""
        return ()

    @property
    def feature_entity(self) -> Entity | None:
        """The entity of a feature group that declares one."""
        return None

    @property
    def as_sql(self) -> "SqlTask | None":
        return None

    @property
    def as_python(self) -> "PythonTask | None":
        return None

    @property
    def as_code(self) -> "CodeTask | None":
        return None

    @property
    def as_script(self) -> "ScriptTask | None":
        return None

    @property
    def as_template(self) -> "TemplateTask | None":
        return None

    @property
    def as_source(self) -> "SourceTask | None":
        return None

    @property
    def as_file_source(self) -> "FileSourceTask | None":
        return None

    @property
    def as_database_source(self) -> "DatabaseSourceTask | None":
        return None

    @property
    def as_exposure(self) -> "ExposureTask | None":
        return None

    @property
    def as_profile(self) -> "ProfileTask | None":
        return None

    @property
    def as_semantic(self) -> "SemanticTask | None":
        return None

    @property
    def as_unsupported(self) -> "UnsupportedTask | None":
        return None


@dataclass(frozen=True, kw_only=True)
class SqlTask(Task):
    """DuckDB statements, of which the last query is the output."""

    kind: ClassVar[TaskKind] = TaskKind.SQL
    sql: str
    has_placeholders: bool = True
    position: Position | None = None
    """The position of the first line of `sql`."""

    def to_record(self) -> Record:
        return Record("SqlTask", sql=self.sql, has_placeholders=self.has_placeholders)

    @property
    def asset_kinds(self) -> tuple[str, ...]:
        return ("sql",)

    @property
    def sql_texts(self) -> tuple[str, ...]:
        return (self.sql,)

    @property
    def as_sql(self) -> "SqlTask":
        return self


@dataclass(frozen=True, kw_only=True)
class PythonTask(Task):
    """A decorated function, which is called with `ctx`."""

    kind: ClassVar[TaskKind] = TaskKind.PYTHON
    script: Script
    function: str

    def to_record(self) -> Record:
        return Record("PythonTask", script=self.script, function=self.function)

    @property
    def asset_kinds(self) -> tuple[str, ...]:
        return ("python",)

    @property
    def as_python(self) -> "PythonTask":
        return self


@dataclass(frozen=True, kw_only=True)
class CodeTask(Task):
    """A file's `run(input, *, options, contexts)`. The node's params are its options."""

    kind: ClassVar[TaskKind] = TaskKind.CODE
    script: Script
    option_names: tuple[str, ...] | None
    """The options that its source reads, or None if it may read any."""
    uses_contexts: bool

    def to_record(self) -> Record:
        return Record("CodeTask", script=self.script)

    @property
    def asset_kinds(self) -> tuple[str, ...]:
        return ("python", "polars")

    @property
    def as_code(self) -> "CodeTask":
        return self


@dataclass(frozen=True, kw_only=True)
class ScriptTask(Task):
    """A snippet that runs in a sandbox, over the rows of its one input."""

    kind: ClassVar[TaskKind] = TaskKind.SCRIPT
    has_status_ports: ClassVar[bool] = True
    language: Language
    text: str = field(repr=False)
    position: Position
    """The position of the first line of `text`."""
    code_digest: str
    """A digest of `text` without its comments."""
    impurity: str | None
    schema: Mapping[str, DeclaredType]
    libraries: tuple[str, ...]
    """Requirements, as the project's allowlist pins them."""
    modules: tuple[str, ...]
    """The import names of `libraries`."""
    timeout_ms: int
    max_output_rows: int | None
    memory_mb: int
    notify_when: tuple[CompletionStatus, ...]
    notify_url: str | None = field(repr=False)

    def to_record(self) -> Record:
        return Record(
            "ScriptTask",
            language=self.language,
            code=self.code_digest,
            schema=self.schema,
            libraries=self.libraries,
            modules=self.modules,
            timeout_ms=self.timeout_ms,
            max_output_rows=self.max_output_rows,
            memory_mb=self.memory_mb,
            notify_when=self.notify_when,
        )

    @property
    def asset_kinds(self) -> tuple[str, ...]:
        return (self.language,)

    @property
    def as_script(self) -> "ScriptTask":
        return self

    def get_position(self, line: int) -> Position:
        """Return the position in the project of the 1-based `line` of `text`."""
        return Position(self.position.file, self.position.line + line - 1)


@dataclass(frozen=True, kw_only=True)
class TemplateTask(Task):
    """A SQL template with its values. The node's input aliases are the template's input names."""

    kind: ClassVar[TaskKind] = TaskKind.TEMPLATE
    template: Template
    values: Mapping[str, Any]
    """Every parameter's value, as the project's files give it."""
    ports: Mapping[str, str | None]
    """The node's port for each of the template's outputs."""

    def to_record(self) -> Record:
        return Record("TemplateTask", template=self.template, values=self.values, ports=self.ports)

    @property
    def asset_kinds(self) -> tuple[str, ...]:
        return ("sql",)

    @property
    def is_source(self) -> bool:
        return self.template.kind == "source"

    @property
    def is_export(self) -> bool:
        return self.template.kind == "export"

    @property
    def sql_texts(self) -> tuple[str, ...]:
        return tuple(block.sql for block in self.template.blocks)

    @property
    def as_template(self) -> "TemplateTask":
        return self


@dataclass(frozen=True, kw_only=True)
class SourceTask(Task):
    """Reads a table from outside the project. The node's params hold the reader's settings."""

    type: str
    table: str
    """A path, glob or table name, which may contain placeholders."""

    @property
    def asset_kinds(self) -> tuple[str, ...]:
        return (self.type,)

    @property
    def is_source(self) -> bool:
        return True

    @property
    def as_source(self) -> "SourceTask":
        return self


@dataclass(frozen=True, kw_only=True)
class FileSourceTask(SourceTask):
    """Reads local or S3 files."""

    kind: ClassVar[TaskKind] = TaskKind.FILE_SOURCE

    def to_record(self) -> Record:
        return Record("FileSourceTask", type=self.type, table=self.table)

    @property
    def as_file_source(self) -> "FileSourceTask":
        return self


@dataclass(frozen=True, kw_only=True)
class DatabaseSourceTask(SourceTask):
    """Reads a table or a query of a database."""

    kind: ClassVar[TaskKind] = TaskKind.DATABASE_SOURCE
    watermark: str | None = None
    """The column whose maximum is stored, so that the next read starts there."""
    lookback: float | None = None
    """How far before the watermark a read starts: seconds, or a count. None is the default."""

    def to_record(self) -> Record:
        return Record(
            "DatabaseSourceTask", type=self.type, table=self.table, watermark=self.watermark
        )

    @property
    def as_database_source(self) -> "DatabaseSourceTask":
        return self


@dataclass(frozen=True, kw_only=True)
class ExposureTask(Task):
    """Delivers a table to a destination outside the project, which the node's params name."""

    kind: ClassVar[TaskKind] = TaskKind.EXPOSURE
    delivery: Delivery

    def to_record(self) -> Record:
        return Record("ExposureTask", delivery=self.delivery)

    @property
    def asset_kinds(self) -> tuple[str, ...]:
        return (self.delivery,)

    @property
    def is_export(self) -> bool:
        return True

    @property
    def as_exposure(self) -> "ExposureTask":
        return self


@dataclass(frozen=True, kw_only=True)
class ProfileTask(Task):
    """Computes statistics of the columns of its input."""

    kind: ClassVar[TaskKind] = TaskKind.PROFILE
    columns: tuple[str, ...]
    """Empty for all columns."""
    top_values: int

    def to_record(self) -> Record:
        return Record("ProfileTask", columns=self.columns, top_values=self.top_values)

    @property
    def asset_kinds(self) -> tuple[str, ...]:
        return ("sql",)

    @property
    def as_profile(self) -> "ProfileTask":
        return self


@dataclass(frozen=True, kw_only=True)
class DeclarationTask(Task):
    """Computes nothing: the node exists for lineage, or to carry checks."""

    kind: ClassVar[TaskKind] = TaskKind.DECLARATION

    def to_record(self) -> Record:
        return Record("DeclarationTask")


@dataclass(frozen=True, kw_only=True)
class SemanticTask(DeclarationTask):
    """A semantic model or a metric."""

    defines: tuple[str, ...] = ()
    """The names of the measures and metrics that it defines."""
    uses: tuple[str, ...] = ()
    """The names of the measures and metrics that it refers to."""

    def to_record(self) -> Record:
        return Record("SemanticTask")

    @property
    def as_semantic(self) -> "SemanticTask":
        return self


@dataclass(frozen=True, kw_only=True)
class UnsupportedTask(Task):
    """A valid node that cannot be run. It fails without invalidating the project."""

    kind: ClassVar[TaskKind] = TaskKind.UNSUPPORTED
    reason: str

    def to_record(self) -> Record:
        return Record("UnsupportedTask", reason=self.reason)

    @property
    def as_unsupported(self) -> "UnsupportedTask":
        return self
