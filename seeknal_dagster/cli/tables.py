"""Renders rows as an aligned text table."""

import re
import sys
from collections.abc import Sequence

import click

from seeknal_dagster.cli.output import print_data
from seeknal_dagster.common import secrets

_MAX_CELL_WIDTH = 60
_CONTROL_CHARACTER = re.compile(r"[\x00-\x1f\x7f-\x9f]")
_NUMBER = re.compile(r"-?\d+(\.\d+)?(e[-+]?\d+)?")


def print_table(
    column_names: Sequence[str], rows: Sequence[Sequence[object]], is_masked: bool = False
) -> None:
    """Print `rows` with control characters escaped and, on a terminal, long cells truncated.

    With `is_masked`, secrets are masked in each cell, before escaping or truncation can split them.
    """
    from rich.cells import cell_len

    max_width = _MAX_CELL_WIDTH if sys.stdout.isatty() and len(column_names) > 1 else sys.maxsize
    header, *body = [
        [_format_cell(cell, max_width, is_masked) for cell in row] for row in [column_names, *rows]
    ]
    widths = [max(map(cell_len, column)) for column in zip(header, *body, strict=True)]
    is_numeric = [
        bool(body) and all(row[index] == "NULL" or _NUMBER.fullmatch(row[index]) for row in body)
        for index in range(len(header))
    ]

    def format_row(cells: Sequence[str]) -> str:
        padded_cells = []
        for cell, width, is_right_aligned in zip(cells, widths, is_numeric, strict=True):
            padding = " " * (width - cell_len(cell))
            padded_cells.append(padding + cell if is_right_aligned else cell + padding)
        return "  ".join(padded_cells).rstrip()

    separator = "  ".join("─" * width for width in widths)
    heading = click.style(format_row(header), bold=True)
    print_data("\n".join([heading, separator, *map(format_row, body)]))


def _format_cell(cell: object, max_width: int, is_masked: bool) -> str:
    if cell is None:
        return "NULL"
    text = secrets.mask_secrets(str(cell)) if is_masked else str(cell)
    text = _CONTROL_CHARACTER.sub(lambda match: repr(match[0])[1:-1], text)
    return text if len(text) <= max_width else text[: max_width - 1] + "…"
