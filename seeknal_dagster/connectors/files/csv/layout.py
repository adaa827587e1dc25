"""Detection of a CSV file's delimiter, header and preamble from its first lines.

DuckDB's sniffer accepts any dialect that parses, even one that drops rows as a preamble or as
comments, or merges all columns. This module skips a line only if it cannot be a row of the table.
"""

import io
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from typing import Any

from seeknal_dagster.common.errors import NodeError
from seeknal_dagster.connectors.files.context import EmptySourceError, ReadContext
from seeknal_dagster.connectors.files.csv.header import Record, RecordRole, classify_record
from seeknal_dagster.connectors.files.csv.records import (
    NO_DELIMITER,
    detect_escape,
    parse_records,
    score_delimiter,
)
from seeknal_dagster.connectors.files.csv.titles import (
    count_titles,
    create_title_error,
    find_known_header,
    get_modal_width,
    require_no_later_header,
)
from seeknal_dagster.connectors.files.listing import SourceFile
from seeknal_dagster.connectors.files.option_syntax import YAML_SYNTAX, OptionSyntax, Setting
from seeknal_dagster.graph.file_options import FileOptions

MAX_ROW_BYTES = 64 << 20
DEFAULT_ROW_BYTES = 2 << 20
_HEAD_CHARACTERS = 1 << 16
_DELIMITERS = ",;\t|"
_BLANK_CHARACTERS = f'{_DELIMITERS}" \r\n'

_HAS_HEADER, _HAS_NO_HEADER = Setting("header", True), Setting("header", False)
_EXCEL_HINT = re.compile(r'"?sep=(.)"?\s*', re.IGNORECASE)


@dataclass(frozen=True)
class CsvLayout:
    """The dialect and header of a CSV file. One reader call can read files of equal layouts."""

    delimiter: str
    escape: str
    newline: str
    header: tuple[str, ...]
    """The name of each column, or an empty string where it has none."""
    is_spaced: bool
    """Whether a space follows each delimiter."""
    preamble: str = field(compare=False)
    """The text before the first row."""
    skip: int = field(compare=False)
    """The number of lines before the table and its header."""
    sample: list[list[str]] = field(compare=False)
    warning: str | None = field(compare=False)
    role: RecordRole = field(compare=False)
    """The role of the table's first record."""

    @cached_property
    def preamble_line_count(self) -> int:
        return len(self.preamble.encode().splitlines())


def detect_layouts(read_context: ReadContext[Any]) -> list[tuple[SourceFile, CsvLayout]]:
    """Return each non-empty file with its layout. One file's header may disambiguate another's.

    Raises:
        EmptySourceError: All files are empty.
        NodeError: A layout is ambiguous, or only some files have a header.
    """
    detected = list(_detect_each_layout(read_context))
    if not detected:
        raise EmptySourceError(read_context.display_name)
    headers: dict[RecordRole, set[tuple[str, ...]]] = {role: set() for role in RecordRole}
    for _, layout in detected:
        if layout and layout.sample:
            headers[layout.role].add(layout.header)
    known_headers = headers[RecordRole.HEADER] or headers[RecordRole.ASSUMED_HEADER]
    is_headerless = bool(headers[RecordRole.DATA]) and not known_headers
    resolved = []
    for file, layout in detected:
        is_lone_row = is_headerless and layout and not layout.sample
        if not layout or is_lone_row or (known_headers and layout.header not in known_headers):
            options = read_context.options
            if is_headerless:
                options = options.model_copy(update={"header": False})
            head, is_complete = _read_head(read_context, file)
            layout = find_layout(
                file.name,
                head,
                is_complete,
                options,
                read_context.call_options.names,
                known_headers,
                read_context.syntax,
            )
        if layout.warning:
            read_context.warn(layout.warning)
        resolved.append((file, layout))
    names = {layout.role is RecordRole.DATA: file.name for file, layout in resolved}
    if len(names) > 1 and not read_context.call_options.names:
        syntax = read_context.syntax
        raise NodeError(
            f"{names[False]} seems to have a header, and {names[True]} none. If all files have "
            f"one, add {syntax.format_hint(_HAS_HEADER)}; if none has, "
            f"{syntax.format_setting(_HAS_NO_HEADER)}. Otherwise add a header to every file."
        )
    return resolved


def _detect_each_layout(
    read_context: ReadContext[Any],
) -> Iterator[tuple[SourceFile, CsvLayout | None]]:
    """Yield None for a file whose layout cannot be detected from that file alone."""
    previous = None
    for file in read_context.files:
        # Of many files with the same header, only the first is parsed.
        if previous:
            with read_context.open_text(file) as text:
                has_same_preamble = text.read(len(previous.preamble)) == previous.preamble
            if has_same_preamble:
                yield file, previous
                continue
        head, is_complete = _read_head(read_context, file)
        try:
            layout = find_layout(
                file.name,
                head,
                is_complete,
                read_context.options,
                read_context.call_options.names,
                syntax=read_context.syntax,
            )
        except EmptySourceError:
            continue
        except NodeError:
            yield file, None
            continue
        # A file with fewer rows may have a title that was classified as its header.
        is_reliable = layout.role is RecordRole.HEADER or len(layout.sample) > 1
        if is_reliable and any(layout.header) and layout.preamble.endswith("\n"):
            previous = layout
        yield file, layout


def _read_head(read_context: ReadContext[Any], file: SourceFile) -> tuple[str, bool]:
    """Return the first lines of `file`, and whether they are all of it."""
    with read_context.open_text(file) as text:
        head = text.read(_HEAD_CHARACTERS)
        # A file counts as empty only if all of it is.
        while not head.strip(_BLANK_CHARACTERS) and (more := text.read(len(head))):
            head += more
        head += text.readline(MAX_ROW_BYTES)
        lines = iter(lambda: text.readline(DEFAULT_ROW_BYTES), "")
        head += "".join(islice(lines, 20 + (read_context.options.skip or 0)))
        if "\0" in head.partition("\n")[0]:
            raise read_context.create_encoding_error(file.name)
        return head, not text.read(1)


def create_open_quote_error(location: str, syntax: OptionSyntax) -> NodeError:
    """Return the error for an unterminated quoted value at `location`."""
    return NodeError(
        f"{location} has a quote that does not close where its value ends. Double the quotes "
        f"inside a value, or add {syntax.format_hint(Setting('quote', ''))}."
    )


def find_layout(
    name: str,
    head: str,
    is_complete: bool,
    options: FileOptions,
    names: Sequence[str] = (),
    known_headers: Collection[tuple[str, ...]] = (),
    syntax: OptionSyntax = YAML_SYNTAX,
) -> CsvLayout:
    """Detect the layout of one file.

    Args:
        name: The file's name, for messages.
        head: The first lines of the file.
        is_complete: Whether `head` is the entire file.
        options: The explicit options, which override detection.
        names: The user's names for the first columns.
        known_headers: The headers of the source's other files.
        syntax: The syntax in which messages suggest options.

    Raises:
        EmptySourceError: The file has no content.
        NodeError: The layout is ambiguous or invalid.
    """
    lines = io.StringIO(head, newline="").readlines()
    first_line, delimiters = options.skip or 0, options.delimiter or _DELIMITERS
    if lines and (hint := _EXCEL_HINT.fullmatch(lines[0])):
        first_line, delimiters = max(first_line, 1), options.delimiter or hint[1]
    prefixes = (options.comment,) if options.comment else ()
    content = (
        line for line in lines if not (line.startswith(prefixes) or _EXCEL_HINT.fullmatch(line))
    )
    if is_complete and not any(line.strip(_BLANK_CHARACTERS).strip() for line in content):
        raise EmptySourceError(name)
    escape = detect_escape(head, options)
    records_by_delimiter = {
        delimiter: parse_records(lines, first_line, delimiter, escape, is_complete, options)
        for delimiter in ([delimiters] if options.delimiter else delimiters)
        if delimiter in head or len(delimiters) == 1 or delimiter == options.delimiter
    }
    delimiter = max(
        records_by_delimiter,
        key=lambda candidate: score_delimiter(records_by_delimiter[candidate]),
        default=NO_DELIMITER,
    )
    records = records_by_delimiter.get(delimiter, [])
    start_index = count_titles(records, options) if options.skip is None else 0
    is_narrow = not records or (len(records[0].cells) == 1 and not start_index)
    if is_narrow and not options.delimiter and get_modal_width(records, minimum=1) == 1:
        delimiter, start_index = NO_DELIMITER, 0
        records = parse_records(lines, first_line, delimiter, escape, is_complete, options)
    if not records:
        raise NodeError(
            f"{name} has no table in its first lines. Check `skip`, `comment` and `quote`."
        )
    if options.skip is None and (index := find_known_header(records, known_headers)) is not None:
        start_index = index
    if start_index is None:
        raise create_title_error(name, records, syntax)
    is_known = records[start_index].names in known_headers
    role = (
        RecordRole.HEADER
        if is_known
        else _get_role(name, records[start_index:], options, names, syntax)
    )
    if delimiter in (options.quote, options.comment):
        raise NodeError(
            f"{delimiter!r} is the delimiter of {name}, so it cannot also be `quote` or `comment`."
        )
    return _create_layout(
        name, lines, records, start_index, delimiter, escape, options, role, names, syntax
    )


def _create_layout(
    name: str,
    lines: list[str],
    records: list[Record],
    start_index: int,
    delimiter: str,
    escape: str,
    options: FileOptions,
    role: RecordRole,
    names: Sequence[str],
    syntax: OptionSyntax,
) -> CsvLayout:
    first, below = records[start_index], records[start_index + 1 :]
    location, record_lines = f"Line {first.start + 1} of {name}", lines[first.start : first.end]
    if not below and len(record_lines) > 1 and "".join(record_lines).count(options.quote) % 2:
        raise create_open_quote_error(location, syntax)
    has_header, warning = role is not RecordRole.DATA, None
    if not (has_header or names or options.header is False):
        warning = (
            f"{location} looks like the rows below it, so it is read as data. If it names the "
            f"columns, add {syntax.format_hint(_HAS_HEADER)}."
        )
    if start_index:
        warning = (
            f"The table in {name} starts on line {first.start + 1}, and the text above it is left "
            f"out. Confirm that with {syntax.format_hint(Setting('skip', first.start))}."
        )
    ending = lines[first.end - 1]
    after_delimiters = lines[first.start].split(delimiter)[1:]
    return CsvLayout(
        delimiter=delimiter,
        escape=escape,
        newline=ending[len(ending.rstrip("\r\n")) :] or "\n",
        header=tuple(cell.strip() if has_header else "" for cell in first.cells),
        is_spaced=bool(after_delimiters) and all(text[:1] == " " for text in after_delimiters),
        preamble="".join(lines[: first.end if has_header else first.start]),
        skip=first.start,
        sample=[record.cells for record in (below if has_header else [first, *below])],
        warning=warning,
        role=role,
    )


def _get_role(
    name: str,
    records: Sequence[Record],
    options: FileOptions,
    names: Sequence[str],
    syntax: OptionSyntax,
) -> RecordRole:
    """Return the role of `records[0]`. Raise NodeError if it is ambiguous."""
    if options.header is False:
        return RecordRole.DATA
    first = records[0]
    role = classify_record(first, records[1:], options.null_values)
    has_wider_row = any(len(record.cells) > len(first.cells) for record in records)
    if (has_wider_row or role is not RecordRole.HEADER) and options.skip is None:
        require_no_later_header(name, records, options, syntax)
    is_named = set(map(str.lower, names)) & set(map(str.lower, first.names))
    if options.header or (is_named and role is not RecordRole.DATA):
        return RecordRole.HEADER
    if role is RecordRole.AMBIGUOUS or (names and role is RecordRole.ASSUMED_HEADER):
        raise NodeError(
            f"Line {first.start + 1} of {name} could be a header or a row. Add "
            f"{syntax.format_hint(_HAS_HEADER)}, or else {syntax.format_setting(_HAS_NO_HEADER)}."
        )
    return role
