"""Buffers edits of a flow's files, and writes them only if the project stays valid."""

import copy
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

from filelock import lock_descriptor

from seeknal_dagster.common.errors import Diagnostic, Position, UsageError
from seeknal_dagster.editing.file_writes import write_files_atomically
from seeknal_dagster.editing.flows.json_format import format_json
from seeknal_dagster.editing.validation import select_blocking_errors, select_errors, validate_edit
from seeknal_dagster.formats.duckpad.definitions import Flow, FlowDefinition, FlowNode
from seeknal_dagster.formats.duckpad.library import FlowLibrary, NodeInterface
from seeknal_dagster.formats.files import DiskFiles
from seeknal_dagster.formats.loader import read_project
from seeknal_dagster.formats.syntax.documents import Document
from seeknal_dagster.formats.syntax.json_parser import read_json_document
from seeknal_dagster.graph.project import Project

JsonObject = dict[str, Any]
FLOW_FILE, DOCUMENTATION_FILE = "flow.json", "documentation.json"


def get_component_file(component: str) -> str:
    """Return the path of the component's JSON file, relative to the project root."""
    return f"components/{component}.json"


class FlowTransaction:
    """Pending changes to the flow files in `root`. Create one with `begin_transaction`."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.files = DiskFiles(root)
        self.library = FlowLibrary(self.files)
        """The files as they were before the edit."""
        self._original_json: dict[str, str] = {}
        self._data: dict[str, JsonObject] = {}
        self._contents: dict[str, bytes | None] = {}

    @cached_property
    def project(self) -> Project:
        """The project before the edit, which may have errors."""
        return read_project(self.files)

    def open_graph(self, component: str | None = None) -> JsonObject:
        """Return the JSON of `component`, or else of the root flow, to be mutated in place."""
        if component is not None:
            definition = self.library.load_component(component)
            return self._open_file(get_component_file(component), definition.document.data)
        if (self.root / FLOW_FILE).exists():
            return self._open_file(FLOW_FILE, self.library.load_flow().document.data)
        return self._open_file(FLOW_FILE, {"name": self.root.name, "nodes": [], "edges": []})

    def open_documentation(self, component: str | None = None) -> JsonObject:
        """Return the documentation of `component`, or else of the root flow, to be mutated.

        If there is none, the result is an empty object whose changes are not saved.
        """
        if component is not None:
            return self.open_graph(component).get("documentation") or {}
        if not (path := self.root / DOCUMENTATION_FILE).exists():
            return {}
        if DOCUMENTATION_FILE not in self._data:
            self.library.load_documentation()
            self._open_file(DOCUMENTATION_FILE, read_json_document(path, self.files).data)
        return self._data[DOCUMENTATION_FILE]

    def get_interface(self, node: JsonObject, component: str | None) -> NodeInterface:
        """Return the ports and parameters of `node` in `component`, or else in the root flow."""
        file = FLOW_FILE if component is None else get_component_file(component)
        owner = FlowDefinition(component, Flow(nodes=[]), Document(file, {}))
        return self.library.get_interface(FlowNode.model_validate(node), owner, Position(file))

    def create_file(self, file: str, content: bytes | JsonObject) -> None:
        """Add the new file `file`. Raise UsageError if it exists."""
        if (self.root / file).exists():
            raise UsageError(f"{file} exists already. Choose another id.")
        self._contents[file] = content if isinstance(content, bytes) else format_json(content)

    def move_file(self, old: str, new: str) -> None:
        """Rename the file `old` to `new`. Raise UsageError if `new` exists."""
        self.create_file(new, (self.root / old).read_bytes())
        self._contents[old] = None

    def commit(self) -> list[Diagnostic]:
        """Validate and write all changes, and return the errors that still prevent a run.

        Raises:
            UsageError: If the changes introduce an error. Existing errors may remain.
        """
        changed = {
            file: format_json(data)
            for file, data in self._data.items()
            if json.dumps(data) != self._original_json[file]
        }
        # Create first and delete last, so that a kill leaves no reference to a missing file.
        ordered = sorted((self._contents | changed).items(), key=lambda item: item[1] is None)
        changes = {self.root / file: content for file, content in ordered}
        result = validate_edit(self.files, changes)
        if errors := select_blocking_errors(result.new_diagnostics):
            details = "\n".join(map(str, errors))
            raise UsageError(f"Nothing was changed, since the result would be invalid.\n{details}")
        write_files_atomically(changes)
        return select_errors(result.project.warnings)

    def _open_file(self, file: str, data: JsonObject) -> JsonObject:
        if file not in self._data:
            self._data[file], self._original_json[file] = copy.deepcopy(data), json.dumps(data)
        return self._data[file]


@contextmanager
def begin_transaction(root: Path) -> Iterator[FlowTransaction]:
    """Lock the project in `root` against concurrent edits, and yield a transaction."""
    # Lock the directory itself: a lock file would be a change, even if the edit is rejected.
    descriptor = os.open(root, os.O_RDONLY)
    try:
        lock_descriptor(descriptor)
        yield FlowTransaction(root)
    finally:
        os.close(descriptor)
