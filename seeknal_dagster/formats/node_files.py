"""Finds the node files under seeknal/, and dispatches each node to the reader of its kind."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from seeknal_dagster.common.errors import (
    DiagnosticCode,
    Position,
    ProjectError,
    find_closest_match,
    suggest_name,
)
from seeknal_dagster.formats.config.node import NodeConfig
from seeknal_dagster.formats.config.validation import read_config
from seeknal_dagster.formats.files import ProjectFiles, format_path
from seeknal_dagster.formats.load_context import LoadContext
from seeknal_dagster.formats.registry import NODE_KINDS
from seeknal_dagster.formats.syntax.documents import Document
from seeknal_dagster.formats.syntax.yaml_parser import parse_yaml
from seeknal_dagster.graph.names import sanitize_name
from seeknal_dagster.graph.nodes import Node
from seeknal_dagster.graph.tasks import UnsupportedTask

YAML_SUFFIXES = (".yml", ".yaml")

_KIND_KEY = re.compile(r"""(^|[{,])\s*["']?kind["']?\s*:""", re.IGNORECASE | re.MULTILINE)
_TOP_LEVEL_KIND_KEY = re.compile(
    r"""^["']?kind["']?\s*:|\A(\s*#.*\n)*+\s*(\{|kind\s*:)""", re.IGNORECASE | re.MULTILINE
)
_NODE_KEYS = ("transform", "inputs", "depends_on", "table")
_NODE_KEY = re.compile(rf"^({'|'.join(_NODE_KEYS)}):", re.IGNORECASE | re.MULTILINE)
_NAME_LINE = re.compile(r"""^(kind|name):\s*["']?([^\s"'#]+)""", re.IGNORECASE | re.MULTILINE)
_KIND_SIMILARITY_CUTOFF = 0.75


def list_node_files(files: ProjectFiles) -> Iterator[Path]:
    """Yield the YAML files and then the Python files that may define nodes, each sorted by path."""
    base = files.root / "seeknal"
    paths = sorted(_walk_files(files, base, base / "common", set()), key=str)
    yield from (path for path in paths if path.suffix.lower() in YAML_SUFFIXES)
    for path in paths:
        is_template = path.is_relative_to(base / "templates")
        if path.suffix == ".py" and not (path.name.startswith("_") or is_template):
            yield path


def read_node_file(path: Path, load_context: LoadContext) -> list[Node]:
    """Return the nodes in the YAML or Python file `path`.

    An invalid node is reported and omitted.
    """
    nodes: list[Node] = []
    with load_context.diagnostics.collect_errors():
        if path.suffix == ".py":
            from seeknal_dagster.formats.python_nodes import read_python_file

            return read_python_file(path, load_context)
        for document in _read_node_documents(path, load_context):
            with load_context.diagnostics.collect_errors():
                nodes.append(_read_yaml_node(document, load_context))
    return nodes


def _walk_files(
    files: ProjectFiles, directory: Path, excluded: Path, visited: set[Path]
) -> Iterator[Path]:
    """Yield the files under `directory` except hidden ones, following each directory link once."""
    if directory == excluded or not files.is_directory(directory) or directory.resolve() in visited:
        return
    visited.add(directory.resolve())
    for path in files.list_directory(directory):
        if path.name.startswith(".") or path.name == "__pycache__":
            continue
        if files.is_directory(path):
            yield from _walk_files(files, path, excluded, visited)
        else:
            yield path


def _read_node_documents(path: Path, load_context: LoadContext) -> list[Document]:
    file, text = format_path(path, load_context.root), load_context.files.read_text(path)
    if not _KIND_KEY.search(text):
        if _NODE_KEY.search(text) and _NAME_LINE.search(text):
            load_context.diagnostics.add_warning(
                Position(file),
                "This looks like a node, but has no `kind`, so it is not loaded.",
                "Add a line such as `kind: transform`.",
                code=DiagnosticCode.MISSING_KEY,
            )
        return []
    header_values = {key.lower(): value for key, value in _NAME_LINE.findall(text)}
    node_id = f"{header_values.get('kind', '').lower()}.{header_values.get('name')}"
    load_context.invalid_node_ids.add(node_id)
    try:
        documents = parse_yaml(text, file)
    except ProjectError as error:
        if _TOP_LEVEL_KIND_KEY.search(text):
            raise
        # `kind` is not a top-level key, so the file probably belongs to another tool.
        load_context.invalid_node_ids.discard(node_id)
        load_context.diagnostics.diagnostics += [
            replace(diagnostic, is_warning=True) for diagnostic in error.diagnostics
        ]
        return []
    load_context.invalid_node_ids.discard(node_id)
    return [document for document in documents if _is_node(document, load_context)]


def _is_node(document: Document, load_context: LoadContext) -> bool:
    if (kind := document.get_value("kind")) is None:
        return False
    if find_closest_match(str(kind).replace("-", "_"), NODE_KINDS, _KIND_SIMILARITY_CUTOFF):
        return True
    if document.get_value("name") is not None and _has_node_keys(document):
        return True
    message = f"This is not loaded: '{kind}' is not a kind of node."
    load_context.diagnostics.add_warning(
        document.get_position("kind"),
        message,
        "If it is not a node, move it out of seeknal/.",
        code=DiagnosticCode.UNUSED_DEFINITION,
    )
    return False


def _has_node_keys(document: Document) -> bool:
    return any(document.get_value(key) for key in _NODE_KEYS)


class _UnknownKindConfig(NodeConfig):
    """A node that fails when it runs. As in Seeknal, the rest of the project still runs."""

    def build_node(self, document: Document, load_context: LoadContext) -> Node:
        message, hint = f"Unknown kind '{self.kind}'.", suggest_name(self.kind, NODE_KINDS)
        load_context.diagnostics.add_warning(
            document.get_position("kind"),
            f"{message} This node will fail.",
            hint,
            code=DiagnosticCode.UNSUPPORTED_FEATURE,
        )
        task = UnsupportedTask(reason=f"{message} {hint}")
        return Node(
            kind=sanitize_name(self.kind),
            name=self.name,
            position=document.get_position(),
            task=task,
        )


def _read_yaml_node(document: Document, load_context: LoadContext) -> Node:
    raw_kind = str(document.get_value("kind"))
    kind = raw_kind.strip().lower().replace("-", "_")
    name = document.get_value("name")
    try:
        if not find_closest_match(kind, NODE_KINDS, _KIND_SIMILARITY_CUTOFF):
            minimal_document = replace(document, data={"kind": kind, "name": name})
            unknown = read_config(_UnknownKindConfig, minimal_document, load_context.diagnostics)
            return unknown.build_node(document, load_context)
        if kind not in NODE_KINDS:
            load_context.invalid_node_ids.update(f"{other}.{name}" for other in NODE_KINDS)
            message = f"Unknown kind '{raw_kind}'."
            raise ProjectError.at_position(
                document.get_position("kind"),
                message,
                suggest_name(kind, NODE_KINDS),
                code=DiagnosticCode.INVALID_VALUE,
            )
        config_class = NODE_KINDS[kind].load_config_class(document.data)
        config: NodeConfig = read_config(config_class, document, load_context.diagnostics)
        config.kind = kind
        return config.build_node(document, load_context)
    except ProjectError:
        load_context.invalid_node_ids.add(f"{kind}.{name}")
        raise
