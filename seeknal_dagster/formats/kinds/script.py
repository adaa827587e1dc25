"""`kind: script`: a snippet of SQL, JavaScript or Python that runs in a sandbox."""

import re
from typing import Annotated, Any, ClassVar

from pydantic import BeforeValidator, Field

from seeknal_dagster.common import secrets
from seeknal_dagster.common.errors import DiagnosticCode, ProjectError
from seeknal_dagster.common.hashing import compute_digest
from seeknal_dagster.formats.config.field_types import CaseInsensitive, Text, TextList
from seeknal_dagster.formats.config.models import ConfigModel
from seeknal_dagster.formats.config.node import NodeConfig
from seeknal_dagster.formats.config.requirements import index_requirements, is_requirement
from seeknal_dagster.formats.hazards import ScanResult
from seeknal_dagster.formats.load_context import LoadContext
from seeknal_dagster.formats.python.scripts import get_package_name
from seeknal_dagster.formats.syntax.documents import Document
from seeknal_dagster.graph import scripts
from seeknal_dagster.graph.nodes import Node, Port
from seeknal_dagster.graph.scripts import CompletionStatus, DeclaredType, Language
from seeknal_dagster.graph.tasks import ScriptTask

_HAZARD_CODES = {
    "syntax": DiagnosticCode.SYNTAX_ERROR,
    "unlisted-import": DiagnosticCode.INVALID_DEPENDENCY,
}
_IMPORT_NAMES = {"beautifulsoup4": "bs4", "pillow": "PIL", "scikit-learn": "sklearn"}
_IMPORT_NAMES |= {"pyyaml": "yaml", "attrs": "attr", "pyjwt": "jwt"}


def _to_lowercase_list(value: Any) -> Any:
    return [str(item).lower() for item in (value if isinstance(value, list) else [value])]


class ColumnConfig(ConfigModel):
    """One entry of `schema`."""

    name: Annotated[Text, Field(min_length=1)]
    type: Annotated[DeclaredType, CaseInsensitive]
    description: Text | None = None


class NotifyConfig(ConfigModel):
    """The `notify` block."""

    when: Annotated[
        list[CompletionStatus],
        BeforeValidator(
            _to_lowercase_list, json_schema_input_type=list[CompletionStatus] | CompletionStatus
        ),
    ] = ["failure"]
    url: Text | None = Field(None, description="A webhook that gets a JSON message")


class ScriptConfig(NodeConfig):
    """The keys of a script node."""

    forbids_extra_keys: ClassVar[bool] = True
    ignored_keys: ClassVar[tuple[str, ...]] = ()

    language: Annotated[Language, CaseInsensitive]
    script: str
    declared: list[ColumnConfig] = Field([], alias="schema", description="The output's columns")
    libraries: TextList = Field([], description="From scripts.allowed_libraries; for Python only")
    timeout_ms: int = Field(30_000, alias="timeoutMs", gt=0, lt=10**12)
    max_output_rows: int | None = Field(None, alias="maxOutputRows", ge=0, lt=2**53)
    memory_mb: int = Field(2048, alias="memoryMb", ge=256, le=1 << 20)
    notify: NotifyConfig | None = None

    def build_node(self, document: Document, load_context: LoadContext) -> Node:
        """Return the node, and report each hazard in the script as an error."""
        self._validate_structure(document, load_context)
        libraries, modules = self._resolve_libraries(document, load_context)
        scan = scan_script(self.language, self.script, modules, load_context)
        notify = self.notify or NotifyConfig.model_validate({})
        if notify.url and "$" not in notify.url:
            secrets.register_secret(notify.url, "webhook")
        task = ScriptTask(
            language=self.language,
            text=self.script,
            position=document.get_position("script", ""),
            code_digest=compute_digest(scan.normalized_code or self.script),
            impurity=scan.impurity,
            schema={column.name: column.type for column in self.declared},
            libraries=libraries,
            modules=modules,
            timeout_ms=self.timeout_ms,
            max_output_rows=self.max_output_rows,
            memory_mb=self.memory_mb,
            notify_when=tuple(notify.when),
            notify_url=notify.url,
        )
        for line, rule, message, hint in scan.hazards:
            location = f"line {line} of the script"
            load_context.diagnostics.add_error(
                task.get_position(line),
                f"{message} (rule {rule}, {location})",
                hint,
                code=_HAZARD_CODES.get(rule, DiagnosticCode.UNSAFE_CODE),
            )
        return self.assemble_node(document, load_context, task, ports=self._build_ports(task))

    def _build_ports(self, task: ScriptTask) -> tuple[Port, ...]:
        descriptions = {c.name: c.description for c in self.declared if c.description}
        return (
            Port(column_types=task.schema, column_descriptions=descriptions),
            Port(
                name=scripts.ERROR_PORT,
                description="Why the script failed. Its readers run only then.",
                column_types=scripts.ERROR_COLUMNS,
            ),
            Port(
                name=scripts.NOTIFY_PORT,
                description=f"Its readers run on the script's {' or '.join(task.notify_when)}.",
                column_types=scripts.NOTIFY_COLUMNS,
            ),
        )

    def _validate_structure(self, document: Document, load_context: LoadContext) -> None:
        if len(self.get_edges(document)) > 1:
            load_context.diagnostics.add_error(
                document.get_position("inputs"),
                "A script has one input, which it reads as `rows`.",
                "Join the inputs in a transform first.",
                code=DiagnosticCode.INVALID_VALUE,
            )
        if self.language != "sql" and "emit" not in self.script:
            call = "ctx.emit(row)" if self.language == "python" else "emit(row)"
            message = "The script never emits, so its output is empty."
            load_context.diagnostics.add_warning(
                document.get_position("script"),
                message,
                f"Call {call} for each row.",
                code=DiagnosticCode.INVALID_VALUE,
            )
        names = [column.name.lower() for column in self.declared]
        for index, name in enumerate(names):
            if name in names[:index]:
                message = f"The schema has two columns named '{name}' (ignoring letter case)."
                load_context.diagnostics.add_error(
                    document.get_position("schema", index),
                    message,
                    "Remove one of the two.",
                    code=DiagnosticCode.DUPLICATE_NAME,
                )

    def _resolve_libraries(
        self, document: Document, load_context: LoadContext
    ) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """Return the requirements to install, and the modules that the script may import."""
        if self.libraries and self.language != "python":
            message = "Only a Python script has `libraries`."
            raise ProjectError.at_position(
                document.get_position("libraries"),
                message,
                "Remove the key.",
                code=DiagnosticCode.CONFLICTING_SETTINGS,
            )
        allowed = index_requirements(load_context.settings.allowed_script_libraries)
        requirements, modules = set(), set()
        for index, entry in enumerate(self.libraries):
            name, _, module = (part.strip() for part in entry.partition(" as "))
            position = document.get_position("libraries", index)
            if not (re.fullmatch(r"[\w.-]+", name) and is_requirement(name)):
                hint = (
                    "Write only the package name. A version belongs in `scripts.allowed_libraries`."
                )
                raise ProjectError.at_position(
                    position,
                    f"'{entry}' is not a library's name.",
                    hint,
                    code=DiagnosticCode.INVALID_DEPENDENCY,
                )
            modules |= {module} if module else _infer_module_names(name)
            if get_package_name(name) in allowed:
                requirements.add(allowed[get_package_name(name)])
            else:
                load_context.diagnostics.add_error(
                    position,
                    f'Python library "{name}" is not on the project\'s allowlist.',
                    "Add it to `scripts.allowed_libraries` in seeknal_project.yml.",
                    code=DiagnosticCode.INVALID_DEPENDENCY,
                )
        return tuple(sorted(requirements)), tuple(sorted(modules))


def _infer_module_names(library: str) -> set[str]:
    name = get_package_name(library)
    candidates = {library, name, name.removeprefix("python-"), _IMPORT_NAMES.get(name, name)}
    return {candidate.replace("-", "_") for candidate in candidates}


def scan_script(
    language: Language, text: str, modules: tuple[str, ...], load_context: LoadContext
) -> ScanResult:
    """Scan `text`, importing only the parser for `language`.

    A Python script may import `modules`.
    """
    if language == "sql":
        from seeknal_dagster.formats.hazards import sql

        return sql.scan_sql(text)
    if language == "javascript":
        from seeknal_dagster.formats.hazards import javascript

        return javascript.scan_javascript(text)
    from seeknal_dagster.formats.hazards import python

    return python.scan_python(text, modules, load_context.modules)
