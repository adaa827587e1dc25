"""Translation of the errors of DuckDB's CSV reader into messages with a hint."""

import re
from typing import Any

from seeknal_dagster.common.errors import NodeError
from seeknal_dagster.connectors.files.context import ReadContext
from seeknal_dagster.connectors.files.csv.layout import MAX_ROW_BYTES, create_open_quote_error
from seeknal_dagster.connectors.files.option_syntax import Setting


def create_row_error(
    read_context: ReadContext[Any], location: str, delimiter: str, line_text: str, message: str
) -> NodeError:
    """Return the error for the invalid row `line_text` at `location`, from DuckDB's `message`."""
    syntax = read_context.syntax
    if "Invalid unicode" in message:
        return read_context.create_encoding_error(location)
    if "Maximum line size" in message:
        return NodeError(f"{location} exceeds the limit of {MAX_ROW_BYTES >> 20} MiB for a row.")
    counts = re.search(r"Expected Number of Columns: (\d+) Found: (\d+)", message)
    if not counts:
        return create_open_quote_error(location, syntax)
    expected_count, actual_count = map(int, counts.groups())
    if actual_count > expected_count:
        cause = f"has more values than the table's {expected_count} columns"
        hint = f"Quote values that contain {delimiter!r}, or set `delimiter` or `skip`"
    elif line_text.startswith("#"):
        cause = "looks like a comment"
        setting = syntax.format_hint(Setting("comment", "#"))
        hint = f"Add {setting}, unless unquoted values contain a #"
    else:
        cause = f"has {actual_count} of the table's {expected_count} values"
        setting = syntax.format_hint(Setting("null_padding", True))
        hint = f"Correct it, or pad short rows with NULL by adding {setting}"
    return NodeError(f"{location} {cause}: {line_text[:120]!r}. {hint}.")


def create_read_error(read_context: ReadContext[Any], message: str) -> NodeError:
    """Return the error for a DuckDB `message` that identifies no row."""
    return NodeError(f"{read_context.display_name} cannot be read: {message.splitlines()[0]}")
