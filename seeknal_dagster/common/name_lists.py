"""Reads the text files that list pure names."""

from pathlib import Path


def read_name_lists(path: Path) -> dict[str, frozenset[str]]:
    """Return the whitespace-separated names under each `[section]` line of `path`."""
    _, *sections = path.read_text(encoding="utf-8").split("\n[")
    pairs = (section.partition("]") for section in sections)
    return {title: frozenset(names.split()) for title, _, names in pairs}
