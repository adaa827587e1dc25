"""Drafts of `kind: common-...`, which become entries of the files in `seeknal/common/`."""

import textwrap
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from seeknal_dagster.common.errors import (
    DiagnosticCode,
    DiagnosticCollector,
    ProjectError,
    UsageError,
)
from seeknal_dagster.formats.config.validation import read_config
from seeknal_dagster.formats.files import ProjectFiles, format_path
from seeknal_dagster.formats.settings import CommonConfig, SnippetConfig
from seeknal_dagster.formats.syntax.documents import Document, get_ignoring_case
from seeknal_dagster.formats.syntax.yaml_parser import parse_yaml, read_yaml_mapping

_SECTIONS = {
    "common-source": ("sources", "params"),
    "common-rule": ("rules", "value"),
    "common-transformation": ("transformations", "sql"),
}


@dataclass(frozen=True)
class SnippetDraft:
    """A validated entry for one section of the common files."""

    section: str
    entry: dict[str, Any]

    def get_path(self, files: ProjectFiles) -> Path:
        """Return the common file for `section`, whether or not it exists."""
        path = files.root / "seeknal" / "common" / f"{self.section}.yml"
        return files.find_yaml_file(path) or path

    def render_common_file(self, files: ProjectFiles, may_replace: bool) -> str:
        """Return the common file's text with `entry`, keeping other entries and comments.

        Raises:
            UsageError: If the file has an entry with the same id and `may_replace` is false.
        """
        path = self.get_path(files)
        text = files.read_text(path) if files.exists(path) else ""
        config = (
            read_config(CommonConfig, read_yaml_mapping(path, files), DiagnosticCollector())
            if text
            else None
        )
        ids = [snippet.id for snippet in getattr(config, self.section, ())]
        if self.entry["id"] in ids and not may_replace:
            message = f"{format_path(path, files.root)} already has '{self.entry['id']}'."
            raise UsageError(f"{message} Pass --force to replace it.")
        block = yaml.safe_dump([self.entry], sort_keys=False, allow_unicode=True)
        if not ids:
            comments = [line for line in text.splitlines(True) if line.startswith("#")]
            return f"{''.join(comments)}{self.section}:\n{textwrap.indent(block, '  ')}"
        root_node = yaml.compose(text, yaml.BaseLoader)
        assert root_node is not None
        sequence = next(
            value for key, value in root_node.value if key.value.lower() == self.section
        )
        if self.entry["id"] in ids:
            old = sequence.value[ids.index(self.entry["id"])]
            return (
                text[: old.start_mark.index]
                + self._format_inline()
                + text[_find_end_offset(old, text) :]
            )
        end = _find_end_offset(sequence.value[-1], text)
        if sequence.flow_style:
            return f"{text[:end]}, {self._format_inline()}{text[end:]}"
        line, _, rest = text[end:].partition("\n")
        return (
            f"{text[:end]}{line}\n{textwrap.indent(block, ' ' * sequence.start_mark.column)}{rest}"
        )

    def _format_inline(self) -> str:
        options: dict[str, Any] = {"sort_keys": False, "allow_unicode": True, "width": 1 << 30}
        return str(yaml.safe_dump(self.entry, default_flow_style=True, **options)).strip()


def read_snippet_draft(path: Path, files: ProjectFiles) -> SnippetDraft | None:
    """Read the draft `path`, or return None if it is not of a `common-` kind.

    Raises:
        ProjectError: If it is invalid, or has more than one entry.
    """
    file = format_path(path, files.root)
    documents = [] if path.suffix == ".py" else parse_yaml(files.read_text(path), file)
    kind = str(documents and get_ignoring_case(documents[0].data, "kind")).lower().replace("_", "-")
    if kind not in _SECTIONS:
        return None
    (section, required_key), first = _SECTIONS[kind], documents[0]
    if len(documents) > 1:
        message, hint = "A common draft holds one entry.", "Write each entry in a separate file."
        raise ProjectError.at_position(
            documents[1].get_position(), message, hint, code=DiagnosticCode.INVALID_VALUE
        )
    data = {key: value for key, value in first.data.items() if key.lower() != "kind"}
    if (name := get_ignoring_case(data, "name") or get_ignoring_case(data, "id")) is None:
        raise ProjectError.at_position(
            first.get_position(),
            "`name` is missing.",
            "Add `name:` with a value.",
            code=DiagnosticCode.MISSING_KEY,
        )
    data = {key: _preserve_float_text(value) for key, value in (data | {"id": name}).items()}
    snippet = read_config(SnippetConfig, Document(file, data, first.ranges), DiagnosticCollector())
    if getattr(snippet, required_key) in (None, {}) and not (section == "sources" and snippet.ref):
        raise ProjectError.at_position(
            first.get_position(),
            f"`{required_key}` is missing.",
            f"Add `{required_key}:`.",
            code=DiagnosticCode.MISSING_KEY,
        )
    entry = snippet.model_dump(mode="json", exclude_unset=True, exclude={"name"})
    return SnippetDraft(section, entry)


def _preserve_float_text(value: Any) -> Any:
    """Convert floats to their source text: a snippet is substituted as text, so `1.10` != `1.1`."""
    if isinstance(value, dict):
        return {key: _preserve_float_text(item) for key, item in value.items()}
    return str(value) if isinstance(value, float) else value


def _find_end_offset(node: yaml.Node, text: str) -> int:
    """Return the offset at which the last value of `node` ends, before any trailing comment."""
    while isinstance(node, yaml.CollectionNode) and not node.flow_style:
        node = node.value[-1][1] if isinstance(node, yaml.MappingNode) else node.value[-1]
    return len(text[: node.end_mark.index].rstrip())
