"""Loads a project's templates, components and flow on demand, each at most once."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from seeknal_dagster.common.errors import DiagnosticCode, Position, ProjectError, suggest_name
from seeknal_dagster.formats.duckpad.definitions import (
    Documentation,
    Flow,
    FlowDefinition,
    FlowNode,
    read_flow_model,
)
from seeknal_dagster.formats.duckpad.template_parser import parse_template
from seeknal_dagster.formats.duckpad.unsupported_features import create_unsupported_error
from seeknal_dagster.formats.files import ProjectFiles
from seeknal_dagster.formats.syntax.json_parser import read_json_document
from seeknal_dagster.graph.templates import Template

FILE_ID = re.compile(r"[A-Za-z0-9_-]{1,200}")
REF_PORT = "result"
T = TypeVar("T")


@dataclass(frozen=True)
class NodeInterface:
    """The ports and parameters of a flow node, whether it is a template, a component or a ref."""

    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    parameters: tuple[str, ...]


class FlowLibrary:
    """The flow files of one project.

    Every method raises ProjectError for a missing or invalid file.
    """

    def __init__(self, files: ProjectFiles) -> None:
        self.files = files
        self.root = files.root
        self._cache: dict[str, Any] = {}

    @cached_property
    def template_ids(self) -> list[str]:
        return self._list_ids("templates", ".sql")

    @cached_property
    def component_ids(self) -> list[str]:
        return self._list_ids("components", ".json")

    def load_flow(self) -> FlowDefinition:
        """Return the root flow, from flow.json."""
        return self._read_definition("flow.json", None)

    def load_documentation(self) -> Documentation:
        """Return the content of documentation.json, which is empty if the file does not exist."""
        path = self.root / "documentation.json"
        if not self.files.exists(path):
            return Documentation()
        return read_flow_model(Documentation, read_json_document(path, self.files))

    def load_component(
        self, component_id: str, referenced_at: Position | None = None
    ) -> FlowDefinition:
        """Return the component `component_id`. An unknown id is reported at `referenced_at`."""
        file = f"components/{component_id}.json"
        _require_known_id("component", component_id, self.component_ids, file, referenced_at)
        return self._read_definition(file, component_id)

    def load_template(self, template_id: str, referenced_at: Position | None = None) -> Template:
        """Return the template `template_id`. An unknown id is reported at `referenced_at`."""
        file = f"templates/{template_id}.sql"
        if not (FILE_ID.fullmatch(template_id) and self.files.is_file(self.root / file)):
            _require_known_id("template", template_id, self.template_ids, file, referenced_at)
        return self._read_template(file)

    def load_node_template(
        self, node: FlowNode, owner: FlowDefinition, position: Position
    ) -> Template:
        """Return the template of `node`, which is in `owner` and is not an instance or ref."""
        if node.template:
            return self.load_template(node.template, position)
        file = get_node_sql_path(node.id, owner.component)
        if FILE_ID.fullmatch(node.id):
            if self.files.is_file(self.root / file):
                return self._read_template(file)
            if self.files.is_file((self.root / file).with_suffix(".py")):
                raise create_unsupported_error("Python flow nodes", position)
        hint = f'Set its "template", "component" or "ref", or write its SQL in {file}.'
        raise ProjectError.at_position(
            position, f"The node '{node.id}' has no code.", hint, code=DiagnosticCode.MISSING_FILE
        )

    def get_interface(
        self, node: FlowNode, owner: FlowDefinition, position: Position
    ) -> NodeInterface:
        """Return the ports and parameters of `node`, defined in `owner` at `position`."""
        if node.ref:
            return NodeInterface((), (REF_PORT,), ())
        if node.component:
            flow = self.load_component(node.component, position).flow
            return NodeInterface(tuple(flow.inputs), tuple(flow.outputs), tuple(flow.parameters))
        template = self.load_node_template(node, owner, position)
        return NodeInterface(template.inputs, template.outputs, tuple(template.parameters))

    def _list_ids(self, directory: str, suffix: str) -> list[str]:
        paths = self.files.glob(self.root / directory, f"*{suffix}")
        return sorted(
            p.stem for p in paths if FILE_ID.fullmatch(p.stem) and not self.files.is_directory(p)
        )

    def _read_template(self, file: str) -> Template:
        return self._read_cached(
            file, lambda path: parse_template(self.files.read_text(path), file)
        )

    def _read_definition(self, file: str, component: str | None) -> FlowDefinition:
        def parse_definition(path: Path) -> FlowDefinition:
            document = read_json_document(path, self.files)
            return FlowDefinition(component, read_flow_model(Flow, document), document)

        return self._read_cached(file, parse_definition)

    def _read_cached(self, file: str, read_file: Callable[[Path], T]) -> T:
        if file not in self._cache:
            try:
                self._cache[file] = read_file(self.root / file)
            except ProjectError as error:
                self._cache[file] = error
        if isinstance(self._cache[file], ProjectError):
            raise ProjectError(self._cache[file].diagnostics)
        result: T = self._cache[file]
        return result


def get_node_sql_path(node_id: str, component: str | None) -> str:
    """Return the relative path of the SQL file of a node that names no template."""
    return f"components/{component}/{node_id}.sql" if component else f"nodes/{node_id}.sql"


def _require_known_id(
    noun: str, name: str, known_ids: list[str], file: str, referenced_at: Position | None
) -> None:
    if name not in known_ids:
        hint = suggest_name(
            name, known_ids, f"Create {file}. An id contains only letters, digits, _ and -."
        )
        raise ProjectError.at_position(
            referenced_at or Position(file),
            f"There is no {noun} '{name}'.",
            hint,
            code=DiagnosticCode.MISSING_FILE,
        )
