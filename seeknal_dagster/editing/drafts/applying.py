"""Plans the file changes that move a draft into the project."""

import re
from os.path import relpath
from pathlib import Path

from seeknal_dagster.common.errors import UsageError
from seeknal_dagster.editing.drafts.validation import (
    create_load_context,
    read_draft_nodes,
)
from seeknal_dagster.editing.validation import FileChanges
from seeknal_dagster.formats.files import format_path
from seeknal_dagster.formats.json_schemas import build_schema_header
from seeknal_dagster.formats.node_files import read_node_file
from seeknal_dagster.graph.names import sanitize_name
from seeknal_dagster.graph.project import Project

_SCHEMA_HEADER = re.compile(r"\A# yaml-language-server: \$schema=.*node\.json\r?\n")


def plan_draft_move(draft: Path, project: Project, may_replace: bool) -> FileChanges:
    """Return the changes that apply `draft` to `project`. The node's own file is first.

    Raises:
        UsageError: If `draft` is under `seeknal/`, would replace a file that defines other nodes
            too, or would replace any file while `may_replace` is false.
    """
    root, nodes = project.root, read_draft_nodes(draft, project)
    if draft.is_relative_to(root / "seeknal"):
        raise UsageError(f"{format_path(draft, root)} is in the project already.")
    first, is_python = nodes[0], draft.suffix == ".py"
    is_mixed = any(node.kind != first.kind for node in nodes)
    directory = root / "seeknal" / ("pipelines" if is_mixed else f"{first.kind}s")
    # The loader skips Python files whose names start with an underscore.
    stem = sanitize_name(first.name, "-").lstrip("_") or first.kind
    path = directory / f"{stem}{'.py' if is_python else '.yml'}"
    text = draft.read_bytes().decode("utf-8-sig")
    changes: dict[Path, bytes | None] = {path: b""}
    if not is_python:
        text = build_schema_header("node", root, directory) + _SCHEMA_HEADER.sub("", text)
    for node in nodes:
        if task := node.task.as_code:
            code = root / task.script.file
            moved = code
            if code.name.startswith("draft_"):
                moved = directory / f"{sanitize_name(node.name, '-')}.py"
                changes |= {moved: code.read_bytes(), code: None}
            # `code` is relative to the YAML file, so it changes even if the Python file stays.
            old_path, new_path = relpath(code, draft.parent), relpath(moved, directory)
            text = _replace_code_path(text, old_path, new_path)
    changes[path] = text.encode()

    ids = {node.id for node in nodes}
    replaced = {path for path, content in changes.items() if content is not None and path.exists()}
    replaced |= {root / file for file in _find_defining_files(ids, project)}
    for old in sorted(replaced):
        name = format_path(old, root)
        load_context = create_load_context(project)
        other_ids = {node.id for node in read_node_file(old, load_context)} - ids
        # Invalid nodes must not be overwritten either. Match by name: the kind may be invalid.
        own_names = {"*", "None", *(node.name for node in nodes)}
        other_ids |= {
            node_id
            for node_id in load_context.invalid_node_ids
            if node_id.partition(".")[2] not in own_names
        }
        if other_ids:
            names = ", ".join(sorted(other_ids)[:5])
            raise UsageError(f"{name} also defines {names}. Edit it in place instead.")
        if not may_replace:
            raise UsageError(f"The draft would replace {name}. Pass --force to replace it.")
        changes.setdefault(old, None)
    return {**changes, draft: None}


def _find_defining_files(ids: set[str], project: Project) -> set[str]:
    nodes = project.graph.nodes.values()
    checks = (check for node in nodes for check in node.checks if check.origin in ids)
    node_files = {node.position.file for node in nodes if node.id in ids}
    return node_files | {check.position.file for check in checks}


def _replace_code_path(text: str, old_path: str, new_path: str) -> str:
    pattern = rf"(?i)(\bcode[\"']?:\s*[\"']?)(\./)?{re.escape(old_path)}"
    return re.sub(pattern, lambda match: match[1] + new_path, text)
