"""Parsing of a CSV file's first lines into records, and scoring of candidate delimiters."""

import csv
import re
from collections.abc import Sequence

from seeknal_dagster.connectors.files.csv.header import Record
from seeknal_dagster.connectors.files.csv.titles import get_modal_width
from seeknal_dagster.graph.file_options import FileOptions

NO_DELIMITER = "\x1f"
"""The delimiter of a file with one column: a character that text does not contain."""
_MAX_SAMPLE_RECORDS = 200


def detect_escape(head: str, options: FileOptions) -> str:
    """Return the `escape` option, or else the escape character that the text `head` uses."""
    if options.escape is not None:
        return options.escape
    # A backslash before a closing quote is just the end of a Windows path.
    is_escaped = options.quote == '"' and re.search(r'\\"[^,;\t|\r\n"]', head) and '""' not in head
    return "\\" if is_escaped else options.quote


def parse_records(
    lines: list[str],
    first_line: int,
    delimiter: str,
    escape: str,
    is_complete: bool,
    options: FileOptions,
) -> list[Record]:
    """Parse a sample of records from `lines[first_line:]`, omitting blanks and comments.

    Unless `is_complete`, the last record may be truncated, and is dropped.
    """
    reader = csv.reader(
        (line.replace(delimiter, NO_DELIMITER) for line in lines[first_line:]),
        delimiter=NO_DELIMITER,
        quotechar=options.quote[:1] or None,
        quoting=csv.QUOTE_MINIMAL if options.quote else csv.QUOTE_NONE,
        escapechar=escape[:1] if escape[:1] not in ("", options.quote[:1]) else None,
        skipinitialspace=True,
    )
    records, start = [], first_line
    try:
        for cells in reader:
            record = Record(
                [cell.replace(NO_DELIMITER, delimiter) for cell in cells],
                start,
                start := first_line + reader.line_num,
            )
            if "".join(cells).strip() and not (options.comment and cells[0][:1] == options.comment):
                records.append(record)
            if len(records) == _MAX_SAMPLE_RECORDS:
                return records
    except csv.Error:  # a field too long for this reader ends the sample
        return records
    return records if is_complete or len(records) == 1 else records[:-1]


def score_delimiter(records: Sequence[Record]) -> tuple[bool, float, int]:
    """Return a sort key that is highest for the `records` parsed with the correct delimiter.

    Decimal commas and commas in text split the rows, but not the header.
    """
    width = get_modal_width(records)
    regular = [record for record in records if len(record.cells) == width > 1]
    regular_ratio = len(regular) / max(len(records), 1)
    return regular_ratio >= 0.5 and regular[0].has_only_text, regular_ratio, width
