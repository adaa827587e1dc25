"""The JSON files of one read, and queries on their raw text."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from duckdb.sqltypes import DuckDBPyType

from seeknal_dagster.connectors.files.context import ReadContext, format_path_list
from seeknal_dagster.connectors.files.nested_types import ITEMS, LeafPath
from seeknal_dagster.sql.text import format_literal

Key = str | None
"""The object key of a value. None matches any key, as in a map."""

_STRING = r'"([^"\\]|\\.)*"'
_NUMBER = r"-?(?:[0-9][-+0-9.eE]*|NaN|Inf[a-z]*)"


@dataclass(frozen=True)
class JsonInput:
    """JSON files, and the options with which DuckDB reads them."""

    paths: Sequence[Path]
    """Uncompressed UTF-8 files, one for each of `ReadContext.files`."""
    format: str
    max_record_size: int
    ignores_errors: bool = False

    @property
    def arguments(self) -> str:
        """The SQL arguments that `read_json` and `read_json_objects` share."""
        # Buffers are sized for the largest record allowed, once for every file.
        max_file_size = max(path.stat().st_size for path in self.paths) + 4096
        return (
            f"{format_path_list(self.paths)}, format = {format_literal(self.format)}, "
            "hive_partitioning = false, compression = 'uncompressed', "
            f"ignore_errors = {format_literal(self.ignores_errors)}, "
            f"maximum_object_size = {min(max_file_size, self.max_record_size)}"
        )

    @property
    def raw_records(self) -> str:
        """A table with the raw text of pattern record in the column `json`."""
        return f"read_json_objects({self.arguments})"

    def create_reader(self, types: Mapping[str, DuckDBPyType | str], are_records: bool) -> str:
        """Return a `read_json` call with the column types `types`."""
        columns = {name: str(data_type) for name, data_type in types.items()}
        return (
            f"read_json({self.arguments}, records = {format_literal(are_records)}, "
            f"case_insensitive_keys = true, columns = {format_literal(columns)})"
        )


def build_key_pattern(key: Key, pattern: str) -> str:
    """Return a regular expression for a value under `key` that starts with `pattern`."""
    if key is None:
        return rf"(^|[:,\[]){pattern}"
    name = re.sub(r"[^ -~]+|[\"\\/<>&']", "\0", key)  # these may be escaped in the file
    name = '[^"]*'.join(re.sub(r"(\W)", r"\\\1", part) for part in name.split("\0"))
    return f'(?i:"{name}")\\s*:{pattern}'


def find_matching_patterns(
    read_context: ReadContext[Any], raw_records: str, patterns: Sequence[str]
) -> set[str]:
    """Return those of `patterns` that occur in any record of the table `raw_records`."""
    if not patterns:
        return set()
    tests = ", ".join(
        f"bool_or(regexp_matches(json, {format_literal(pattern)}))" for pattern in patterns
    )
    results = read_context.fetch_row(f"SELECT {tests} FROM {raw_records}")
    return {pattern for pattern, occurs in zip(patterns, results, strict=True) if occurs}


def select_numbers(raw_records: str, keys: Sequence[Key]) -> str:
    """Return a query whose column `number` has the source text of each number under `keys`."""
    values = f"regexp_replace(json, {format_literal(_STRING)}, '', 'g')"
    if None not in keys:
        value = rf"\s*({_NUMBER}|\[([^\"{{}}:]|{_STRING})*\])"
        pattern = "|".join(build_key_pattern(key, value) for key in keys)
        matches = f"array_to_string(regexp_extract_all(json, {format_literal(pattern)}), ' ')"
        values = f"regexp_replace({matches}, {format_literal(_STRING)}, '', 'g')"
    numbers = f"regexp_extract_all({values}, {format_literal(_NUMBER)})"
    return f"SELECT unnest({numbers}) AS number FROM {raw_records}"


def get_leaf_key(column_key: Key, path: LeafPath) -> Key:
    """Return the innermost object key above the leaf at `path` in the column `column_key`."""
    for segment in reversed(path):
        if segment != ITEMS:
            return segment[1:] if segment.startswith(".") else None
    return column_key
