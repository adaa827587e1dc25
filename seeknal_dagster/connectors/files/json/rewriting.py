"""Rewriting of JSON files that DuckDB cannot read exactly. It is slow, so it is a fallback.

DuckDB rejects an object whose keys differ only in case, and converts a number to text through a
DOUBLE.
"""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from decimal import Decimal
from itertools import groupby
from operator import itemgetter
from typing import Any

from duckdb.sqltypes import DuckDBPyType

from seeknal_dagster.common.errors import NodeError
from seeknal_dagster.connectors.files.context import ReadContext
from seeknal_dagster.connectors.files.json.input import JsonInput
from seeknal_dagster.connectors.files.nested_types import ITEMS, VALUES, LeafPath, get_children

_TOKEN = re.compile(r'"(?:[^"\\]++|\\.)*+"|[][{}]|[^][{}\s,:"]+')
_LONG_FRACTION = re.compile(r"(?=.{16}|.*[eE])-?[0-9]+[.eE].*")
_FETCH_SIZE = 1000


def rename_colliding_keys(
    read_context: ReadContext[Any], source: JsonInput, record_type: DuckDBPyType
) -> JsonInput | None:
    """Return copies in which `B` is renamed `B_1` where an object also has `b`.

    Return None if no keys collide.
    """
    rewriter = _Rewriter(read_context, record_type, is_typed=False)
    for _, text in _fetch_records(read_context, source):
        rewriter.rewrite_record(text)
    for path, folded_keys in rewriter.collisions.items():
        keys = rewriter.keys[path]
        used_names = {key.lower() for key in keys}
        for folded in sorted(folded_keys):
            # Sorted, so that the names do not depend on the order of the keys or of the records.
            for key in sorted((key for key in keys if key.lower() == folded), reverse=True)[1:]:
                suffix = 1
                while f"{folded}_{suffix}" in used_names:
                    suffix += 1
                used_names.add(f"{folded}_{suffix}")
                rewriter.new_names[path, key] = name = f"{key}_{suffix}"
                read_context.warn(
                    f"The key '{key}' of {read_context.display_name} differs from another only in "
                    f"case, so it is named '{name}'."
                )
    return _write_files(read_context, source, rewriter) if rewriter.new_names else None


def quote_numbers(
    read_context: ReadContext[Any], source: JsonInput, record_type: DuckDBPyType
) -> JsonInput:
    """Return copies in which each value that `record_type` reads as VARCHAR is a JSON string.

    Raises:
        NodeError: A leaf of the type JSON would round a number.
    """
    return _write_files(read_context, source, _Rewriter(read_context, record_type, is_typed=True))


class _Rewriter:
    def __init__(
        self, read_context: ReadContext[Any], record_type: DuckDBPyType, *, is_typed: bool
    ) -> None:
        self._read_context, self._is_typed = read_context, is_typed
        self._type_names = dict(_list_type_names(record_type, ()))
        self.keys: dict[LeafPath, set[str]] = defaultdict(set)
        self.collisions: dict[LeafPath, set[str]] = defaultdict(set)
        self.new_names: dict[tuple[LeafPath, str], str] = {}

    def rewrite_record(self, text: str) -> str:
        tokens = iter(_TOKEN.findall(text))
        return self._rewrite_value(next(tokens), tokens, ())

    def _rewrite_value(self, token: str, tokens: Iterator[str], path: LeafPath) -> str:
        type_name = self._type_names.get(path)
        if token == "null" or token[0] == '"':
            return token
        if type_name not in ("struct", "list", "map"):
            parts = list(_take_value(token, tokens))
            if self._is_typed and type_name == "JSON":
                self._require_unrounded(parts)
            text = _join_tokens(parts[0], iter(parts[1:]))
            return json.dumps(text) if self._is_typed and type_name == "VARCHAR" else text
        if token == "[":
            items = iter(tokens.__next__, "]")
            return f"[{','.join(self._rewrite_value(t, tokens, (*path, ITEMS)) for t in items)}]"
        if token != "{":
            return token
        members, first_keys = [], dict[str, str]()
        for key_token in iter(tokens.__next__, "}"):
            segment, new_name = VALUES, None
            if type_name == "struct":
                key = json.loads(key_token) if "\\" in key_token else key_token[1:-1]
                self.keys[path].add(key)
                if first_keys.setdefault(key.lower(), key) != key:
                    self.collisions[path].add(key.lower())
                segment, new_name = f".{key.lower()}", self.new_names.get((path, key))
            value = self._rewrite_value(next(tokens), tokens, (*path, segment))
            members.append(f"{json.dumps(new_name) if new_name else key_token}:{value}")
        return f"{{{','.join(members)}}}"

    def _require_unrounded(self, tokens: list[str]) -> None:
        for token in filter(_LONG_FRACTION.fullmatch, tokens):
            number = Decimal(token)
            digit_count = len("".join(map(str, number.as_tuple().digits)).rstrip("0")) or 1
            if number not in (
                Decimal(repr(float(token))),
                Decimal(f"{float(token):.{digit_count - 1}e}"),
            ):
                types_option = self._read_context.syntax.format_path("types")
                raise NodeError(
                    f"{token[:80]} in {self._read_context.display_name} has more digits than the "
                    f"type JSON keeps. Give its column the type text in {types_option}."
                )


def _take_value(token: str, tokens: Iterator[str]) -> Iterator[str]:
    """Yield the tokens of the value that starts with `token`."""
    depth = 0
    while True:
        yield token
        depth += (token in ("[", "{")) - (token in ("]", "}"))
        if not depth:
            return
        token = next(tokens)


def _join_tokens(token: str, tokens: Iterator[str]) -> str:
    if token == "[":
        return f"[{','.join(_join_tokens(item, tokens) for item in iter(tokens.__next__, ']'))}]"
    if token == "{":
        keys = iter(tokens.__next__, "}")
        return f"{{{','.join(f'{key}:{_join_tokens(next(tokens), tokens)}' for key in keys)}}}"
    return token


def _list_type_names(data_type: DuckDBPyType, path: LeafPath) -> Iterator[tuple[LeafPath, str]]:
    children = get_children(data_type)
    yield path, data_type.id if children else str(data_type)
    for segment, child in children.items():
        yield from _list_type_names(child, (*path, segment.lower()))


def _fetch_records(read_context: ReadContext[Any], source: JsonInput) -> Iterator[tuple[int, str]]:
    result = read_context.session.execute(f"SELECT file_index, json FROM {source.raw_records}")
    while records := result.fetchmany(_FETCH_SIZE):
        yield from records


def _write_files(
    read_context: ReadContext[Any], source: JsonInput, rewriter: _Rewriter
) -> JsonInput:
    paths = [read_context.create_scratch_path(".jsonl") for _ in source.paths]
    for path in paths:
        path.touch()
    for file_index, records in groupby(_fetch_records(read_context, source), itemgetter(0)):
        with paths[file_index].open("a", encoding="utf-8") as file:
            file.writelines(f"{rewriter.rewrite_record(text)}\n" for _, text in records)
    return replace(source, paths=paths, format="newline_delimited")
