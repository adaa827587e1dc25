"""Columns derived from a file's path: its `key=value` directories and its name."""

from collections.abc import Collection, Sequence
from typing import Any
from urllib.parse import unquote

from seeknal_dagster.connectors.files.columns import InferredColumn, create_column
from seeknal_dagster.connectors.files.context import ReadContext
from seeknal_dagster.connectors.files.listing import SourceFile
from seeknal_dagster.connectors.files.text_formats import TEXT
from seeknal_dagster.sql.text import format_literal, quote_identifier

_NULL_VALUES = ("", "NULL", "__HIVE_DEFAULT_PARTITION__")


class PathColumns:
    """The path columns of one read.

    A column in the files' content takes precedence. Directories above the project root are ignored.
    """

    def __init__(self, read_context: ReadContext[Any], content_columns: Collection[str]) -> None:
        self._values = {
            file.name: _get_path_values(read_context, file) for file in read_context.files
        }
        used_names = {name.lower() for name in content_columns}
        names = dict.fromkeys(name for values in self._values.values() for name in values)
        self.columns: list[InferredColumn] = [
            create_column(
                read_context,
                name,
                [value for values in self._values.values() if (value := values.get(name))],
                [TEXT] if name == "filename" else None,
            )
            for name in sorted(names, key=lambda name: (name == "filename", name))
            if name.lower() not in used_names
        ]

    def build_select_list(self, files: Sequence[SourceFile]) -> list[str]:
        """Return the SELECT expressions for a DuckDB reader of `files`, in that order."""
        return [
            f"{format_literal([self._values[file.name].get(column.name) for file in files])}"
            f"[file_index::BIGINT + 1]::VARCHAR AS {quote_identifier(column.name)}"
            for column in self.columns
        ]


def _get_path_values(read_context: ReadContext[Any], file: SourceFile) -> dict[str, str | None]:
    directories = file.name.removeprefix(f"{read_context.root}/").split("/")[:-1]
    values = {
        unquote(key): None if value in _NULL_VALUES else unquote(value)
        for key, equals, value in (directory.partition("=") for directory in directories)
        if key and equals
    }
    name = str(file.path) if read_context.call_options.has_full_filename else file.name
    return values | {"filename": name} if read_context.options.filename else values
