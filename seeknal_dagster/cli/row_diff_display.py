"""Renders row diffs for a terminal, or as Markdown for a pull request."""

from collections.abc import Iterator, Sequence

from seeknal_dagster.cli.output import format_count, print_data, print_message
from seeknal_dagster.cli.tables import print_table
from seeknal_dagster.common.markdown import escape_markdown, format_markdown_table
from seeknal_dagster.services.row_diff import TableDiff, TextRow

_Section = tuple[str, Sequence[str], Sequence[Sequence[str | None]]]
"""A title, column names and rows."""
_SUMMARY_COLUMNS = ("table", "rows before", "rows after", "added", "removed", "changed", "key")


def print_row_diffs(diffs: Sequence[TableDiff], env: str, against: str) -> None:
    """Print a summary of the tables that differ, and the details of each."""
    if different := [diff for diff in diffs if diff.status != "equal"]:
        print_table(_SUMMARY_COLUMNS, list(map(_format_summary, different)))
    for diff in different:
        for title, columns, rows in _iter_sections(diff):
            print_data(f"\n{diff.id}: {title}")
            print_table(columns, rows, is_masked=True)
    print_message("\n" * bool(different) + _format_total(diffs, env, against))


def format_markdown(diffs: Sequence[TableDiff], env: str, against: str) -> str:
    """Return the same as `print_row_diffs`, with each table's details collapsed."""
    blocks = [f"**{escape_markdown(_format_total(diffs, env, against))}**"]
    if different := [diff for diff in diffs if diff.status != "equal"]:
        blocks.append(format_markdown_table(_SUMMARY_COLUMNS, [*map(_format_summary, different)]))
    for diff in different:
        if sections := list(_iter_sections(diff)):
            blocks += [f"#### {escape_markdown(diff.id)}", "<details><summary>Details</summary>"]
            for title, columns, rows in sections:
                blocks += [f"{title.capitalize()}:", format_markdown_table(columns, rows)]
            blocks.append("</details>")
    return "\n\n".join(blocks)


def _format_total(diffs: Sequence[TableDiff], env: str, against: str) -> str:
    count = sum(diff.status != "equal" for diff in diffs)
    verb = "differs" if count == 1 else "differ"
    return f"{count:,} of {format_count(len(diffs), 'table')} in {env} {verb} from {against}."


def _format_summary(diff: TableDiff) -> list[str]:
    counts = (diff.before_row_count, diff.after_row_count)
    changes = (diff.added_count, diff.removed_count, diff.changed_count)
    key = ", ".join(diff.keys) or "(none)" if diff.status == "changed" else f"(table {diff.status})"
    return [diff.id, *map(str, counts), *map(str, changes), key]


def _iter_sections(diff: TableDiff) -> Iterator[_Section]:
    if diff.schema_changes:
        rows = [[each.column, each.before or "", each.after or ""] for each in diff.schema_changes]
        yield "schema changes", ["column", "before", "after"], rows
    if diff.changed_cells:
        rows = [[column, str(count)] for column, count in diff.changed_cells.items()]
        yield "changed cells", ["column", "cells"], rows
    if diff.changed_rows:
        cells = [
            [*row.key.values(), column, row.before[column], row.after[column]]
            for row in diff.changed_rows
            for column in row.after
        ]
        title = _format_title("changed", len(diff.changed_rows), diff.changed_count)
        yield title, [*diff.keys, "column", "before", "after"], cells
    yield from _iter_sample("added", diff.added_rows, diff.added_count)
    yield from _iter_sample("removed", diff.removed_rows, diff.removed_count)


def _iter_sample(status: str, rows: Sequence[TextRow], count: int) -> Iterator[_Section]:
    if rows:
        cells = [list(row.values()) for row in rows]
        yield _format_title(status, len(rows), count), list(rows[0]), cells


def _format_title(status: str, sample_count: int, count: int) -> str:
    return f"{status} rows" + (f", {sample_count} of {count:,}" if sample_count < count else "")
