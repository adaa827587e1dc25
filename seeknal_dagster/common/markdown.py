"""Markdown in which users' text stays text."""

import re
from collections.abc import Sequence

from seeknal_dagster.common import secrets

_MARKDOWN_SPECIAL_CHARACTERS = re.compile(r"([\\`*_\[\]<>|~&$])")


def format_markdown_table(columns: Sequence[str], rows: Sequence[Sequence[str | None]]) -> str:
    """Return a Markdown table in which no cell can become a link, markup or another cell."""

    def format_row(cells: Sequence[str | None]) -> str:
        texts = ("*null*" if cell is None else escape_markdown(cell) for cell in cells)
        return f"| {' | '.join(texts)} |"

    return "\n".join([format_row(columns), "|" + "---|" * len(columns), *map(format_row, rows)])


def escape_markdown(text: str) -> str:
    """Return `text` as one line of literal Markdown. Secrets are masked before it is escaped."""
    one_line = " ".join(secrets.mask_secrets(text).splitlines())
    if "://" in one_line or "www." in one_line.lower() or "@" in one_line:
        # Escaping does not prevent autolinking of URLs and email addresses. A code span does.
        fence = "`" * (max(map(len, re.findall("`+", one_line)), default=0) + 1)
        return f"{fence} {one_line} {fence}".replace("\\|", "\\ |").replace("|", "\\|")
    return _MARKDOWN_SPECIAL_CHARACTERS.sub(r"\\\1", one_line)
