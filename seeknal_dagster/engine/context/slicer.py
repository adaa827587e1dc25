"""Cut the slices that a run needs from a table, with one scan for all of a node's partitions."""

import threading
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from seeknal_dagster.engine.context.slices import (
    NO_PARTITION,
    build_group_sql,
    build_slice_condition,
    format_group_key,
    get_span,
)
from seeknal_dagster.graph.partitions import Partition, Partitions
from seeknal_dagster.storage.scratch import ScratchDirectory
from seeknal_dagster.storage.table_groups import write_groups
from seeknal_dagster.storage.tables import Table, concatenate_tables, write_table

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

_MAX_LISTED_SLICES = 32  # with more, cutting the slices between them is cheaper than testing each


class Slicer:
    """Caches the slices of tables for the length of a run."""

    def __init__(self) -> None:
        self._slices: dict[tuple[tuple[Path, ...], Partitions], dict[str, Table | None]] = {}
        self._lock = threading.Lock()

    def read_slices(
        self,
        session: "DuckDBPyConnection",
        scratch: ScratchDirectory,
        table: Table,
        scheme: Partitions,
        partitions: Sequence[Partition],
        upcoming: Iterable[Partition],
    ) -> Table:
        """Return the rows of `table` in `partitions`. The table must have `scheme.column`.

        A scan also cuts the slices `upcoming`, for later calls.
        """
        with self._lock:
            slices = self._slices.setdefault((table.files, scheme), {})
            if any(partition.key not in slices for partition in partitions):
                absent = {p.key: p for p in (*partitions, *upcoming) if p.key not in slices}
                groups = _cut_slices(session, scratch, table, scheme, list(absent.values()))
                slices |= {key: groups.get(key) for key in absent}
        pieces = [piece for partition in partitions if (piece := slices[partition.key])]
        if not pieces:
            query = f"FROM ({table.sql}) LIMIT 0"
            empty = slices.get(NO_PARTITION) or write_table(session, query, scratch.create_path())
            pieces, slices[NO_PARTITION] = [empty], empty
        return replace(concatenate_tables(pieces), reformatted_columns=table.reformatted_columns)


def _cut_slices(
    session: "DuckDBPyConnection",
    scratch: ScratchDirectory,
    table: Table,
    scheme: Partitions,
    partitions: list[Partition],
) -> dict[str, Table]:
    column = table.find_column(scheme.column or "")
    assert column
    group_sql = build_group_sql(column, scheme)
    partitions.sort(key=lambda partition: scheme.get_index(partition.key) or 0)
    if span := get_span(partitions):
        # Unlike the group, a range lets DuckDB skip row groups.
        condition = build_slice_condition(table, scheme, Partition("", *span))
        if len(partitions) <= _MAX_LISTED_SLICES:
            tests = (build_slice_condition(table, scheme, each) for each in partitions)
            condition = f"{condition} AND ({' OR '.join(map(str, tests))})"
    else:
        numbers = (str(scheme.values.index(each.key) + 1) for each in partitions)
        condition = f"{group_sql} IN ({', '.join(numbers)})"
    groups = write_groups(session, table, group_sql, str(condition), scratch.create_path(""))
    pieces: dict[str, list[Table]] = {}
    for group in sorted(groups):
        pieces.setdefault(format_group_key(group, column, scheme), []).append(groups[group])
    return {key: concatenate_tables(tables) for key, tables in pieces.items()}
