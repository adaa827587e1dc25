"""Detection of the record at which a table starts, after any title lines."""

from collections import Counter
from collections.abc import Collection, Sequence
from itertools import pairwise

from seeknal_dagster.common.errors import NodeError
from seeknal_dagster.connectors.files.csv.header import Record, RecordRole, classify_record
from seeknal_dagster.connectors.files.option_syntax import OptionSyntax, Setting
from seeknal_dagster.graph.file_options import FileOptions

_MAX_TITLE_COUNT = 10
_MAX_PREAMBLE_COUNT = 60


def get_modal_width(records: Sequence[Record], minimum: int = 2) -> int:
    """Return the most common cell count that is at least `minimum`, or 1 if there is none."""
    widths = Counter(len(record.cells) for record in records if len(record.cells) >= minimum)
    return max(widths, key=lambda width: (widths[width], width), default=1)


def count_titles(records: Sequence[Record], options: FileOptions) -> int | None:
    """Return the number of title records before the table, or None if that is ambiguous."""
    if not records or (records[0].value_count > 2 and not records[0].cells[0].startswith("#")):
        return 0
    width = get_modal_width(records)
    if options.header is False and len(records[0].cells) == width:
        return 0
    # Spreadsheets pad every line to the width of the sheet, which may exceed the table's.
    used_width = min(width, max(2, *(record.value_count for record in records)))
    index = _find_first_wide_record(records, width, used_width)
    if not index:
        return 0
    record, titles, below = records[index], records[:index], records[index + 1 :]
    role = classify_record(record, below, options.null_values)
    is_separated = record.start > titles[-1].end
    is_ragged = len(records[0].cells) < width == get_modal_width(records, minimum=1)
    is_single_value = used_width > 2 and records[0].value_count == 1
    # A sparse table has rows with no more values than a title.
    sparse_count = sum(row.value_count <= titles[-1].value_count for row in below)
    is_sparse = index > 1 and 2 * sparse_count > len(below)
    if role is RecordRole.HEADER:
        may_be_rows = is_sparse or all(
            classify_record(title, below, options.null_values) is RecordRole.DATA
            for title in titles
        )
        return None if may_be_rows and not (is_separated or is_ragged) else index
    if role is RecordRole.ASSUMED_HEADER and is_separated:
        return index
    is_ambiguous = is_single_value or (is_ragged and role is not RecordRole.DATA)
    return None if is_ambiguous and record.value_count > records[0].value_count else 0


def _find_first_wide_record(records: Sequence[Record], width: int, used_width: int) -> int:
    title_count = 0
    for index, record in enumerate(records):
        if record.cells[0].startswith("#") and len(record.cells) != width:
            continue
        is_short = record.value_count < min(used_width, 3)
        if not (is_short and (record.cells[0].strip() or record.value_count == 1)):
            return index
        if (title_count := title_count + 1) > _MAX_TITLE_COUNT:
            break
    return 0


def find_known_header(
    records: Sequence[Record], known_headers: Collection[tuple[str, ...]]
) -> int | None:
    """Return the index of a record in `known_headers`, if only titles precede it."""
    index = next((n for n, record in enumerate(records) if record.names in known_headers), None)
    if index is None:
        return None
    width = len(records[index].cells)
    has_only_titles = all(
        record.value_count == 1 or (record.value_count == 2 and len(record.cells) != width)
        for record in records[:index]
    )
    return index if has_only_titles else None


def create_title_error(name: str, records: Sequence[Record], syntax: OptionSyntax) -> NodeError:
    """Return the error for `records` of the file `name` for which `count_titles` returns None."""
    title_width = max(2, records[0].value_count) if get_modal_width(records) > 2 else 1
    header = next((record for record in records if record.value_count > title_width), records[1])
    hint = syntax.format_hint(Setting("skip", header.start))
    return NodeError(
        f"Line {records[0].start + 1} of {name} has fewer values than line {header.start + 1}. "
        f"If the table starts on the latter, add {hint}. Otherwise name every column, or set "
        "the correct `delimiter`."
    )


def require_no_later_header(
    name: str, records: Sequence[Record], options: FileOptions, syntax: OptionSyntax
) -> None:
    """Raise NodeError if `records[0]` may start a preamble above the real header."""
    gaps = [after.start > before.end for before, after in pairwise(records)]
    max_value_count = records[0].value_count
    for index, record in enumerate(records[1:_MAX_PREAMBLE_COUNT], 1):
        is_separated = gaps[index - 1] and (index == 1 or not all(gaps))
        is_candidate = record.value_count > max_value_count or (
            is_separated and record.value_count == max_value_count
        )
        max_value_count = max(max_value_count, record.value_count)
        below = records[index + 1 :]
        if not (is_candidate and below and record.names != records[0].names):
            continue
        if classify_record(record, below, options.null_values) is RecordRole.HEADER:
            skip_preamble = syntax.format_hint(Setting("skip", record.start))
            keep_preamble = syntax.format_setting(Setting("skip", records[0].start))
            raise NodeError(
                f"Line {record.start + 1} of {name} looks like a header, but other lines precede "
                f"it. If the table starts there, add {skip_preamble}. If it starts on line "
                f"{records[0].start + 1}, add {keep_preamble}."
            )
