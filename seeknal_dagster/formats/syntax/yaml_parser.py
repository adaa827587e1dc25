"""Parses YAML into documents, with limits on size and nesting."""

import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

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
from seeknal_dagster.formats.syntax.exact_numbers import ExactFloat

MAX_VALUE_COUNT = 1_000_000


_Parser = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_INTEGER = re.compile(r"[-+]?(0|[1-9][0-9]{0,100}|[1-9][0-9]{0,2}(_[0-9]{3}){1,30})")
_FLOAT = re.compile(r"[-+]?((0|[1-9][0-9]*)(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?")
# Text copied from a web page can contain no-break spaces, which look like ordinary spaces.
_NO_BREAK_INDENT = re.compile(r"[ -]*(\w+:)?\xa0")
_KEYWORD_VALUES = {"": None, "~": None, "null": None, "true": True, "false": False}


def read_yaml_mapping(path: Path, files: ProjectFiles) -> Document:
    """Read a YAML file that contains one mapping. An empty file yields an empty mapping.

    Raises:
        ProjectError: If the file is unreadable, is invalid, or contains anything else.
    """
    file = format_path(path, files.root)
    first, *others = parse_yaml(files.read_text(path), file) or [Document(file, {})]
    if others or not isinstance(first.data, dict):
        raise ProjectError.at_position(
            (others or [first])[0].get_position(),
            "The file must contain one mapping.",
            "Write `key: value` lines.",
            code=DiagnosticCode.INVALID_VALUE,
        )
    return first


def parse_yaml(text: str, file: str) -> list[Document]:
    """Return the non-empty documents in `text`, with positions in `file`.

    Plain scalars follow YAML 1.2, so `no`, `007` and dates remain strings.

    Raises:
        ProjectError: If `text` is invalid, has a duplicate key, or exceeds a limit.
    """
    try:
        return list(_DocumentBuilder(file, yaml.parse(text, Loader=_Parser)).build_documents())
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        context = f" {error.context}" if error.context else ""
        if error.context_mark and mark and error.context_mark.line != mark.line:
            context += f" that starts on line {error.context_mark.line + 1}"
        line = min(mark.line + 1 if mark else 1, len(text.splitlines()))
        for line_number, text_line in enumerate(text.split("\n")[:line], 1):
            if match := _NO_BREAK_INDENT.match(text_line):
                raise _create_no_break_error(Position(file, line_number, match.end())) from None
        # An error at the end of the file is reported on its last line, where it has no column.
        column = mark.column + 1 if mark and mark.line + 1 == line else None
        raise ProjectError.at_position(
            Position(file, line, column),
            f"Invalid YAML: {error.problem}{context}.",
            "Indent with spaces, close brackets and quotes, and quote any text that has `: ` in "
            "it or starts with `{{`, `*` or `@`.",
            code=DiagnosticCode.SYNTAX_ERROR,
        ) from None
    except (yaml.YAMLError, UnicodeError) as error:
        message = f"Invalid YAML: {str(error).splitlines()[0]}."
        raise ProjectError.at_position(
            Position(file), message, "Remove that character.", code=DiagnosticCode.SYNTAX_ERROR
        ) from None


class _DocumentBuilder:
    def __init__(self, file: str, events: Iterator[Any]) -> None:
        self._file = file
        self._events = events
        self._ranges: dict[KeyPath, SourceRange] = {}
        self._anchors: dict[str, tuple[Any, int]] = {}
        self._size = 0

    def build_documents(self) -> Iterator[Document]:
        for event in self._events:
            if isinstance(event, yaml.NodeEvent):
                self._ranges = {(): _get_range(event)}
                if (data := self._build_value(event, ())) is not None:
                    yield Document(self._file, data, self._ranges)

    def _build_value(self, event: Any, path: KeyPath) -> Any:
        size_before = self._size
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                message = "This value starts with `*`, but is not a known YAML alias."
                raise self._create_syntax_error(event, message, "Quote it if it is text.")
            value, size = self._anchors[event.anchor]
            self._add_size(event, size)
            return value
        self._add_size(event, 1)
        if event.tag and not event.tag.startswith("tag:yaml.org,2002:"):
            message = "This value starts with `!`, which marks a YAML tag."
            raise self._create_syntax_error(event, message, "Quote it if it is text.")
        if len(path) > MAX_NESTING_DEPTH:
            raise create_nesting_error(self._get_position(event))
        if isinstance(event, yaml.ScalarEvent):
            self._size += len(event.value) // 64  # weights the aliases of a long scalar
            self._ranges[*path, ""] = _get_scalar_range(event)
            value = event.value if event.style or event.tag else _parse_plain_scalar(event.value)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = self._build_sequence(path)
        else:
            value = self._build_mapping(path)
        if event.anchor:
            self._anchors[event.anchor] = value, self._size - size_before
        return value

    def _build_sequence(self, path: KeyPath) -> list[Any]:
        items: list[Any] = []
        while not isinstance(event := next(self._events), yaml.SequenceEndEvent):
            self._ranges[*path, len(items)] = _get_range(event)
            items.append(self._build_value(event, (*path, len(items))))
        return items

    def _build_mapping(self, path: KeyPath) -> dict[str, Any]:
        entries: dict[str, Any] = {}
        inherited: dict[str, Any] = {}
        while not isinstance(event := next(self._events), yaml.MappingEndEvent):
            if not isinstance(event, yaml.ScalarEvent):
                hint = 'If this is a placeholder, quote it: "{{ name }}".'
                raise self._create_syntax_error(event, "A key must be plain text.", hint)
            key, key_path = event.value, (*path, event.value.lower())
            if key.startswith("\xa0") and not event.style:
                raise _create_no_break_error(self._get_position(event))
            if key in entries:
                first_line = self._ranges[key_path][0]
                raise create_duplicate_key_error(self._get_position(event), key, first_line)
            self._ranges[key_path] = _get_range(event)
            value = self._build_value(next(self._events), key_path)
            bases = value if isinstance(value, list) else [value]
            if key == "<<" and all(isinstance(base, dict) for base in bases):
                for base in bases:
                    inherited = {**base, **inherited}
            else:
                entries[key] = value
        return inherited | entries

    def _add_size(self, event: Any, size: int) -> None:
        self._size += size
        if self._size > MAX_VALUE_COUNT:
            message = (
                f"With its aliases expanded, the file has more than {MAX_VALUE_COUNT:,} values."
            )
            raise ProjectError.at_position(
                self._get_position(event),
                message,
                "Use fewer aliases, or split the file.",
                code=DiagnosticCode.LIMIT_EXCEEDED,
            )

    def _get_position(self, event: Any) -> Position:
        return Position(self._file, *_get_range(event))

    def _create_syntax_error(self, event: Any, message: str, hint: str) -> ProjectError:
        position = self._get_position(event)
        return ProjectError.at_position(position, message, hint, code=DiagnosticCode.SYNTAX_ERROR)


def _get_range(event: Any) -> SourceRange:
    start, end = event.start_mark, event.end_mark
    return start.line + 1, start.column + 1, end.line + 1, end.column + 1


def _get_scalar_range(event: Any) -> SourceRange:
    if event.style in ("|", ">"):
        # The text starts below the indicator, at an indentation that the parser does not report.
        return event.start_mark.line + 2, None, None, None
    return _get_range(event)


def _create_no_break_error(position: Position) -> ProjectError:
    return ProjectError.at_position(
        position,
        "This line has a no-break space (U+00A0) where YAML needs a space.",
        "Replace it with an ordinary space.",
        code=DiagnosticCode.SYNTAX_ERROR,
    )


def _parse_plain_scalar(text: str) -> Any:
    if text.lower() in _KEYWORD_VALUES:
        return _KEYWORD_VALUES[text.lower()]
    if _INTEGER.fullmatch(text):
        return text if text.startswith("+") else int(text)
    if _FLOAT.fullmatch(text) and math.isfinite(number := ExactFloat(text)):
        number.text = text
        return number
    return text
