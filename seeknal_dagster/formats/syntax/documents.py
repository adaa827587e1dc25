"""A parsed YAML or JSON document with the source range of every key."""

from dataclasses import dataclass, field
from typing import Any

from seeknal_dagster.common.errors import DiagnosticCode, Position, ProjectError

MAX_NESTING_DEPTH = 100

KeyPath = tuple[str | int, ...]

SourceRange = tuple[int, int | None, int | None, int | None]
"""The fields of a `Position` after `file`. A tuple is faster to create for every key."""


@dataclass(frozen=True)
class Document:
    """The data of one YAML or JSON document, and the position of each key."""

    file: str
    data: Any
    ranges: dict[KeyPath, SourceRange] = field(default_factory=dict)
    """Indexed by lowercase key path. A path that ends in "" locates the key's scalar value."""

    def get_value(self, *path: str | int) -> Any:
        """Return the value at `path`, in any letter case, or None if a key is missing."""
        value = self.data
        for part in path:
            value = value[part] if isinstance(part, int) else get_ignoring_case(value, part)
        return value

    def get_range(self, *path: str | int) -> SourceRange:
        """Return the range of the key at `path`, or of its nearest existing ancestor."""
        known_path: KeyPath = ()
        for part in path:
            child_path = (*known_path, part.lower() if isinstance(part, str) else part)
            known_path = child_path if child_path in self.ranges else known_path
        return self.ranges.get(known_path, (1, None, None, None))

    def get_position(self, *path: str | int) -> Position:
        """Return the result of `get_range` as a position in this document's file."""
        return Position(self.file, *self.get_range(*path))


def get_ignoring_case(mapping: Any, key: str) -> Any:
    """Return the value of `key` in any letter case, or None. `mapping` may have any type."""
    if not isinstance(mapping, dict):
        return None
    return next(
        (value for name, value in mapping.items() if str(name).lower() == key.lower()), None
    )


def format_key_path(path: KeyPath) -> str:
    """Return `path` as messages show it, such as `nodes[0].id`."""
    return "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in path).lstrip(
        "."
    )


def create_nesting_error(position: Position) -> ProjectError:
    """Return the error for a value that is deeper than `MAX_NESTING_DEPTH`."""
    message = f"Values nest past {MAX_NESTING_DEPTH} levels."
    return ProjectError.at_position(
        position, message, "Flatten them.", code=DiagnosticCode.LIMIT_EXCEEDED
    )


def create_duplicate_key_error(position: Position, key: str, first_line: int) -> ProjectError:
    """Return the error for a `key` that the same mapping already has on `first_line`."""
    message = f"Duplicate key '{key}': it is already on line {first_line}."
    return ProjectError.at_position(
        position, message, "Remove one of the two.", code=DiagnosticCode.DUPLICATE_KEY
    )
