"""Copies a component and its dependencies from another project, under new ids."""

import copy
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from seeknal_dagster.common.errors import DiagnosticCode, ProjectError, UsageError, suggest_name
from seeknal_dagster.editing import git
from seeknal_dagster.editing.archives import read_archive
from seeknal_dagster.editing.definition_files import FileContents, list_definition_files
from seeknal_dagster.editing.flows.instance_paths import (
    DOCUMENTATION_SECTIONS,
    resolve_instance_path,
)
from seeknal_dagster.editing.flows.json_format import format_json
from seeknal_dagster.editing.flows.nodes import generate_unique_id, require_new_id
from seeknal_dagster.editing.flows.transaction import (
    FlowTransaction,
    JsonObject,
    get_component_file,
)
from seeknal_dagster.editing.inline_secrets import register_project_secrets
from seeknal_dagster.editing.snapshots import create_snapshot
from seeknal_dagster.formats.duckpad.library import FlowLibrary, get_node_sql_path
from seeknal_dagster.formats.loader import find_project_root, read_project
from seeknal_dagster.graph.names import sanitize_name


@dataclass(frozen=True)
class ImportSource:
    """The definitions of the project to import from."""

    name: str
    files: FileContents
    commit: str | None = None


def read_import_source(source: Path, revision: str | None) -> ImportSource:
    """Read a ZIP file, a project in git, or a plain project directory.

    A project in git is read at `revision`, by default its main branch.

    Raises:
        UsageError: If `source` cannot be read, or has no such revision.
    """
    if not source.is_dir():
        if revision:
            raise UsageError("--rev needs a project directory, not a ZIP file.")
        return ImportSource(source.stem, read_archive(source).files)
    register_project_secrets(root := source.resolve())
    if not (revision or git.is_tracked(root)):
        root = find_project_root(root)
        names = list_definition_files(read_project(root))
        return ImportSource(root.name, {name: (root / name).read_bytes() for name in names})
    if revision:
        commit = git.require_commit(root, revision)
    else:
        commits = (git.find_commit(root, name) for name in ("main", "origin/main", "master"))
        if not (commit := next(filter(None, commits), "")):
            raise UsageError(f"{source} has no branch main or master. Name one with --rev.")
    return ImportSource(root.name, git.read_definitions(root, commit), commit)


class ComponentImporter:
    """Adds the files of a component in `source` to `transaction`."""

    def __init__(self, transaction: FlowTransaction, source: ImportSource) -> None:
        self._transaction, self._source = transaction, source
        self._source_library = FlowLibrary(create_snapshot(transaction.root, source.files))
        self._existing_ids = {
            "component": list(transaction.library.component_ids),
            "template": list(transaction.library.template_ids),
        }
        self._new_ids: dict[tuple[str, str], str] = {}
        self.copied_files: dict[str, bytes] = {}
        """The copied files, by their paths in the source."""
        self.created_files: list[str] = []

    def import_component(self, component: str, new_id: str | None) -> str:
        """Copy `component` with its templates and nested components, and return its new id.

        Raises:
            UsageError: If `component` does not exist, or `new_id` is invalid or in use.
            ProjectError: If the component is invalid, or has a `ref` node.
        """
        known = self._source_library.component_ids
        if component not in known:
            hint = suggest_name(component, known)
            location = f"{self._source.name}{' at that commit' if self._source.commit else ''}"
            raise UsageError(f"There is no component '{component}' in {location}. {hint}")
        if new_id is not None:
            require_new_id("component", new_id, self._existing_ids["component"])
        pending = [component]
        self._assign_id("component", component, new_id)
        for component_id in pending:
            pending += self._copy_component(component_id, is_top=component_id == component)
        return self._new_ids["component", component]

    def _assign_id(self, kind: str, old: str, requested_id: str | None = None) -> str:
        prefixed = sanitize_name(f"{self._source.name}_{old}", "-", max_length=100)
        self._new_ids[kind, old] = new = requested_id or generate_unique_id(
            prefixed, self._existing_ids[kind]
        )
        self._existing_ids[kind].append(new)
        return new

    def _copy_component(self, component: str, is_top: bool) -> list[str]:
        """Copy one component, and return the nested components that remain to be copied."""
        definition, nested = self._source_library.load_component(component), []
        new_id = self._new_ids["component", component]
        data = copy.deepcopy(definition.document.data)
        for index, node in enumerate(definition.flow.nodes):
            self._source_library.get_interface(
                node, definition, definition.get_position("nodes", index)
            )
            if node.ref:
                raise ProjectError.at_position(
                    definition.get_position("nodes", index),
                    f"'{node.id}' reads {node.ref}, which is not part of the component.",
                    "Give the component an input for it.",
                    code=DiagnosticCode.UNSUPPORTED_FEATURE,
                )
            if node.component:
                if ("component", node.component) not in self._new_ids:
                    self._assign_id("component", node.component)
                    nested.append(node.component)
                data["nodes"][index]["component"] = self._new_ids["component", node.component]
            elif node.template:
                if ("template", node.template) not in self._new_ids:
                    new_template = self._assign_id("template", node.template)
                    self._copy_file(
                        f"templates/{node.template}.sql", f"templates/{new_template}.sql"
                    )
                data["nodes"][index]["template"] = self._new_ids["template", node.template]
            else:
                self._copy_file(
                    get_node_sql_path(node.id, component), get_node_sql_path(node.id, new_id)
                )
        data |= {"id": new_id, "origin": {"project": self._source.name}}
        if self._source.commit:
            data["origin"]["commit"] = self._source.commit
        if is_top:
            self._add_outer_documentation(component, data)
        self._copy_file(
            get_component_file(component), get_component_file(new_id), format_json(data)
        )
        return nested

    def _copy_file(self, old: str, new: str, content: bytes | None = None) -> None:
        self.copied_files[old] = self._source.files[old]
        self._transaction.create_file(new, content or self.copied_files[old])
        self.created_files.append(new)

    def _add_outer_documentation(self, component: str, data: JsonObject) -> None:
        """Fill in missing descriptions from the source's documentation of its instances."""
        for section, key, text in self._iter_outer_descriptions(component):
            documentation = data["documentation"] = data.get("documentation") or {}
            descriptions = documentation.setdefault(section, {})
            descriptions[key] = (
                text | descriptions.get(key, {})
                if section == "columns"
                else descriptions.get(key, text)
            )

    def _iter_outer_descriptions(self, component: str) -> Iterator[tuple[str, str, Any]]:
        outputs = self._source_library.load_component(component).flow.outputs
        documentation = self._source_library.load_documentation()
        for section in DOCUMENTATION_SECTIONS:
            for key, text in getattr(documentation, section).items():
                with suppress(ProjectError):  # the rest of the source need not be valid
                    for segment in resolve_instance_path(self._source_library, None, key):
                        port_suffix = segment.key.removeprefix(segment.node.id)
                        if segment.owner == component:
                            yield section, segment.key, text
                        elif segment.node.component == component and (
                            port := outputs.get(port_suffix[1:])
                        ):
                            yield section, f"{port.node}:{port.port}", text
