"""Caches each output's latest trace on disk, so that a repeated run parses no SQL."""

import json
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from seeknal_dagster.analysis.lineage.relations import ColumnTrace, Origin, Relation, Wildcard
from seeknal_dagster.common import secrets
from seeknal_dagster.common.atomic_files import write_atomically
from seeknal_dagster.common.hashing import compute_digest
from seeknal_dagster.graph.project import Project


def get_or_trace(
    project: Project, entry_key: object, inputs: object, trace: Callable[[], Relation]
) -> Relation:
    """Return the cached relation for `entry_key` if `inputs` are unchanged, else call `trace`.

    Each `entry_key` has one file, which holds only its latest result. A corrupt or unwritable file
    is treated as a cache miss.
    """
    path = project.state_directory / "lineage" / compute_digest(project.env, entry_key)
    key = compute_digest(_get_tracer_version(), inputs)
    with suppress(OSError, ValueError, TypeError):
        saved_key, columns, wildcards = json.loads(path.read_bytes())
        if saved_key == key:
            return _deserialize_relation(columns, wildcards)
    relation = trace()
    columns = [(name, sorted(column.origins), column.is_copy) for name, column in relation.columns]
    wildcards = [
        (item.output, sorted(item.origins), sorted(item.excluded_names), item.suffix)
        for item in relation.wildcards
    ]
    text = json.dumps([key, columns, wildcards], ensure_ascii=False)
    if secrets.mask_secrets(text) == text:  # an unaliased column's name contains its literals
        with suppress(OSError, UnicodeError):  # the state directory is absent before a run
            path.parent.mkdir(exist_ok=True)
            write_atomically(path, text)
    return _deserialize_relation(columns, wildcards)


def _deserialize_relation(columns: list[Any], wildcards: list[Any]) -> Relation:
    def parse_origins(pairs: list[Any]) -> frozenset[Origin]:
        return frozenset(Origin(*pair) for pair in pairs)

    return Relation(
        tuple(
            (name, ColumnTrace(parse_origins(pairs), is_copy)) for name, pairs, is_copy in columns
        ),
        tuple(
            Wildcard(output, parse_origins(pairs), frozenset(excluded), suffix)
            for output, pairs, excluded, suffix in wildcards
        ),
    )


@cache
def _get_tracer_version() -> str:
    return compute_digest(
        [path.read_bytes() for path in sorted(Path(__file__).parent.rglob("*.py"))]
    )
