"""Parses JSON into a document."""

import json
import re
from pathlib import Path

from seeknal_dagster.common.errors import DiagnosticCode, Position, ProjectError
from seeknal_dagster.formats.files import ProjectFiles, format_path
from seeknal_dagster.formats.syntax.documents import (
    MAX_NESTING_DEPTH,
    Document,
    KeyPath,
    SourceRange,
    create_duplicate_key_error,
    create_nesting_error,
)
from seeknal_dagster.formats.syntax.exact_numbers import parse_decimal

_TOKEN = re.compile(r'"(?:[^"\\]++|\\.)*+"|[\[\]{},\n]|[^\s\[\]{},:"]+')


def read_json_document(path: Path, files: ProjectFiles) -> Document:
    """Read the JSON file `path`. Raise ProjectError if it is unreadable or invalid."""
    return parse_json_document(files.read_text(path), format_path(path, files.root))


def parse_json_document(text: str, file: str) -> Document:
    """Parse `text`, which must contain one object, with positions in `file`.

    Raises:
        ProjectError: If `text` is invalid, has a duplicate key, or is nested too deeply.
    """
    try:
        data = json.loads(text, parse_float=parse_decimal)
    except json.JSONDecodeError as error:
        hint = "Close brackets and quotes, and put commas between values only."
        if re.search("^<{7} ", text, re.MULTILINE):
            hint = "Resolve the merge conflict, and remove its markers."
        message = f"Invalid JSON: {error.msg} (column {error.colno})."
        raise ProjectError.at_position(
            Position(file, error.lineno, error.colno),
            message,
            hint,
            code=DiagnosticCode.SYNTAX_ERROR,
        ) from None
    except ValueError:
        message = "A number exceeds the limit on the digits of an integer."
        raise ProjectError.at_position(
            Position(file), message, "Put it in quotes.", code=DiagnosticCode.LIMIT_EXCEEDED
        ) from None
    except RecursionError:
        raise create_nesting_error(Position(file)) from None
    if not isinstance(data, dict):
        raise ProjectError.at_position(
            Position(file),
            "The file must contain one object.",
            "Start with `{`.",
            code=DiagnosticCode.INVALID_VALUE,
        )

    return Document(file, data, _find_ranges(text, file))


def _find_ranges(text: str, file: str) -> dict[KeyPath, SourceRange]:
    """Locate each key and item of the valid JSON `text`, and reject what `json.loads` allows."""
    ranges: dict[KeyPath, SourceRange] = {(): (1, 1, None, None)}
    # For each open bracket: its path, and either its keys so far or one None per item.
    open_containers: list[tuple[KeyPath, dict[str, int] | list[None]]] = []
    path: KeyPath = ()
    line, line_offset, starts_entry = 1, 0, False
    for match in _TOKEN.finditer(text):
        if (token := match[0]) == "\n":
            line, line_offset = line + 1, match.end()
            continue
        column = match.start() - line_offset + 1
        token_range = line, column, line, column + len(token)
        if "\\u" in token and re.search("[\ud800-\udfff]", json.loads(token)):
            raise ProjectError.at_position(
                Position(file, *token_range),
                "A \\u escape encodes only half of a surrogate pair.",
                "Write the character itself.",
                code=DiagnosticCode.SYNTAX_ERROR,
            )
        if token in ("]", "}"):
            open_containers.pop()
        elif starts_entry:
            parent, entries = open_containers[-1]
            if isinstance(entries, list):
                path = (*parent, len(entries))
                entries.append(None)
            elif (key := json.loads(token) if "\\" in token else token[1:-1]) in entries:
                raise create_duplicate_key_error(Position(file, *token_range), key, entries[key])
            else:
                path, entries[key] = (*parent, key.lower()), line
            ranges[path] = token_range
        if token in ("[", "{"):
            open_containers.append((path, [] if token == "[" else {}))
            if len(open_containers) > MAX_NESTING_DEPTH:
                raise create_nesting_error(Position(file, *token_range))
        starts_entry = token in ("[", "{", ",")
    return ranges
