"""Incremental reads of a database source that stores its whole history.

A read starts `lookback` before the watermark, because a transaction may commit after a later one.
Rows that are already stored are then removed from it, so no row is added twice.
"""

from collections.abc import Sequence
from datetime import datetime
from decimal import Decimal
from typing import Any

from seeknal_dagster.common.hashing import compute_digest
from seeknal_dagster.connectors.base.bounds import Bound, ColumnCategory
from seeknal_dagster.connectors.base.change_detection import subtract_lookback
from seeknal_dagster.connectors.base.identifiers import require_column
from seeknal_dagster.engine.accumulation.guard import WATERMARK, has_accumulated_rows
from seeknal_dagster.engine.context.execution_context import ExecutionContext
from seeknal_dagster.engine.context.results import RunnerResult
from seeknal_dagster.engine.sources.source_locations import SourceLocation
from seeknal_dagster.graph.environments import LOCATION_SETTINGS
from seeknal_dagster.graph.tasks import DatabaseSourceTask
from seeknal_dagster.sql.data_types import parse_type
from seeknal_dagster.sql.text import format_literal, quote_identifier
from seeknal_dagster.storage.column_types import TEXT
from seeknal_dagster.storage.commits import Part
from seeknal_dagster.storage.part_layout import find_parts_since
from seeknal_dagster.storage.row_sets import (
    ROW_NUMBER,
    add_row_numbers,
    exclude_rows,
    find_duplicate_key,
    match_columns,
)
from seeknal_dagster.storage.tables import Column, Table, concatenate_tables
from seeknal_dagster.storage.unions import select_columns, unify_columns, union_all

_SOURCE_ROW = quote_identifier("\x1fsource row")


class WatermarkHistory:
    """The stored rows and the saved watermark of one source, during one execution."""

    def __init__(
        self, execution: ExecutionContext, task: DatabaseSourceTask, location: SourceLocation
    ) -> None:
        assert location.watermark
        request, previous = execution.request, execution.request.previous_commit
        self._execution, self._column, self._table = execution, location.watermark, location.table
        self._keys = execution.node.keys
        self._is_mysql = task.type in ("mysql", "starrocks")
        self._saved_state: dict[str, Any] = previous.state.get(WATERMARK, {}) if previous else {}
        # The saved watermark applies only while all of these are unchanged.
        self._identity = {
            "place": compute_digest([location.settings.get(key) for key in LOCATION_SETTINGS]),
            "table": location.table,
            "column": location.watermark,
            "keys": list(self._keys),
        }
        self._is_same_source = all(
            self._saved_state.get(key) == value for key, value in self._identity.items()
        )
        self._start: datetime | Decimal | None = None
        if (
            self._is_same_source
            and (value := self._saved_state["value"])
            and not request.options.full
        ):
            self._start = subtract_lookback(value, self._get_bound_type(), task.lookback)

    @property
    def bounds(self) -> list[Bound]:
        """The lower bound of this read. Empty if all rows must be read."""
        if self._start is None:
            return []
        return [Bound(self._column, ">=", self._start, or_null=True, is_watermark=True)]

    def add_rows(self, result: RunnerResult, fetched: Table) -> None:
        """Put the rows of `fetched` that the history lacks, and the new watermark, in `result`."""
        node, previous = self._execution.node, self._execution.request.previous_commit
        self._column = require_column(fetched.column_names, self._column, "`time_column`")
        if (saved_table := self._saved_state.get("table", self._table)) != self._table:
            self._execution.log.log_warning(
                f"The rows of {self._table} are added to the history of {saved_table}. To delete "
                f"that history, run `seeknal-dagster clean --nodes {node.id}`."
            )
        if self._keys:
            fetched = self._select_newest_per_key(fetched)
        stored = None
        if previous and (has_accumulated_rows(node, previous) or node.mode != "replace"):
            stored = previous.tables.get(node.get_output().table_name)
        added = fetched
        if stored and stored.row_count and fetched.row_count:
            added = self._exclude_stored([part for part in stored.parts if part.row_count], fetched)

        watermark = self._compute_watermark(fetched)
        result.state[WATERMARK] = self._identity | watermark
        result.metadata |= {"new rows": added.row_count, "watermark": watermark["value"] or ""}
        result.tables[None], result.is_increment = added, True
        if previous and not stored:
            result.mode = "replace"
        else:
            result.mode = "merge" if self._keys else "append"

    def _get_bound_type(self) -> ColumnCategory:
        if not self._saved_state["is_time"]:
            return "number"
        previous = self._execution.request.previous_commit
        table = previous and previous.tables.get(self._execution.node.get_output().table_name)
        types = {name.lower(): type_name for name, type_name in table.columns} if table else {}
        return "date" if types.get(self._column.lower()) == "DATE" else "naive"

    def _filter_overlap(self, query: str, columns: tuple[Column, ...]) -> str:
        """Restrict `query` to the rows since the start. The database treats bounds only as
        hints.
        """
        if self._start is None or not self._is_comparable(columns):
            return query
        column = quote_identifier(self._column)
        return f"FROM ({query}) WHERE {column} >= {_format_bound(self._start)} OR {column} IS NULL"

    def _is_comparable(self, columns: tuple[Column, ...]) -> bool:
        is_supported = _is_time_type if self._saved_state["is_time"] else _is_number_type
        return any(
            name.lower() == self._column.lower() and is_supported(type_name)
            for name, type_name in columns
        )

    def _select_newest_per_key(self, fetched: Table) -> Table:
        names = (require_column(fetched.column_names, key, "key") for key in self._keys)
        keys, column = ", ".join(map(quote_identifier, names)), quote_identifier(self._column)
        return self._execution.write_table(
            f"SELECT * EXCLUDE ({ROW_NUMBER}) FROM ({add_row_numbers(fetched.sql)}) "
            f"QUALIFY rank() OVER (PARTITION BY {keys} ORDER BY {column} DESC NULLS LAST) = 1 "
            f"ORDER BY {ROW_NUMBER}"
        )

    def _fetch_parts(self, parts: Sequence[Part]) -> list[Table]:
        request = self._execution.request
        keyed_parts = [(request.commit_key, part) for part in parts]
        return request.warehouse.fetch_parts(request.node_store, keyed_parts)

    def _select_overlapping_parts(self, parts: Sequence[Part], fetched: Table) -> Sequence[Part]:
        column = fetched.find_column(self._column)
        if self._start is None or not (column and self._is_comparable(fetched.columns)):
            return parts
        start = _format_bound(self._start)
        return find_parts_since(self._execution.cursor, parts, column, start) or parts[-1:]

    def _exclude_stored(self, all_parts: Sequence[Part], fetched: Table) -> Table:
        execution = self._execution
        stored_names = {column.name.lower() for part in all_parts for column in part.columns}
        has_new_column = not stored_names.issuperset(map(str.lower, fetched.column_names))
        if self._keys and (has_new_column or not self._is_same_source):
            return fetched
        parts = self._fetch_parts(self._select_overlapping_parts(all_parts, fetched))
        columns = unify_columns(execution.cursor, [*parts, fetched], is_checked=False)

        def align_rows(table: Table) -> str:
            query = select_columns(f"({table.sql})", table.columns, columns)
            return _round_floats(query, columns) if self._is_mysql and not self._keys else query

        # The result is selected from `fetched` itself, so that the write checks its types.
        numbered = f"SELECT *, row_number() OVER () AS {_SOURCE_ROW} FROM ({align_rows(fetched)})"
        new = added = self._filter_overlap(numbered, columns)
        groups: dict[tuple[Column, ...], list[Table]] = {}
        for part in parts:
            groups.setdefault(part.columns, []).append(part)
        missing = []
        # A row that was stored before the source gained a column is compared without that column.
        tables = map(concatenate_tables, groups.values())
        for group in sorted(tables, key=lambda table: -len(table.columns)):
            if shared := [name for name in fetched.column_names if group.find_column(name)]:
                old = self._filter_overlap(align_rows(group), columns)
                added = execution.write_table(exclude_rows(added, old, shared)).sql
                missing.append(exclude_rows(old, new, shared))
        if not self._keys and missing:
            added = self._handle_edits(added, union_all(missing), all_parts, columns)
        return execution.write_table(
            f"SELECT * EXCLUDE ({ROW_NUMBER}) FROM ({add_row_numbers(fetched.sql)}) "
            f"WHERE {ROW_NUMBER} IN (SELECT {_SOURCE_ROW} FROM ({added})) ORDER BY {ROW_NUMBER}"
        )

    def _handle_edits(
        self, added: str, missing: str, stored: Sequence[Part], columns: tuple[Column, ...]
    ) -> str:
        """Return `added` without the new versions of rows that only the lookback reads again.

        `missing` selects the stored rows in the overlap that the source no longer has.
        """
        execution = self._execution
        if not self._count_rows(added):
            return added
        missing = execution.write_table(missing).sql
        same_time = match_columns([self._column], "missing", "added")

        def count_edits(query: str) -> int:
            return self._count_rows(
                f"FROM ({missing}) AS missing SEMI JOIN ({query}) AS added ON {same_time}"
            )

        if not (edit_count := count_edits(added)):
            return added
        if self._start is not None and self._is_unique_column(columns[0], stored, columns):
            names = list(dict.fromkeys([self._column, columns[0].name]))
            cast = "::TIMESTAMP" if self._saved_state["is_time"] else ""
            watermark = format_literal(self._saved_state["value"]) + cast
            edited = f"""
                FROM (
                    SELECT {", ".join(map(quote_identifier, names))} FROM ({added})
                    GROUP BY ALL HAVING count(*) = 1
                ) AS added SEMI JOIN ({missing}) AS missing
                ON {match_columns(names, "added", "missing")}
                WHERE {quote_identifier(self._column)} < {watermark}
            """
            is_edit = match_columns(names, "added", "edited")
            added = f"FROM ({added}) AS added ANTI JOIN ({edited}) AS edited ON {is_edit}"
        effect = "now has both versions" if count_edits(added) else "keeps their first version"
        execution.log.log_warning(
            f"{edit_count} stored rows seem to have been edited in the source, and the history "
            f"{effect}. To store only the newest, set `keys: [column]` and reload the source "
            f"after `seeknal-dagster clean --nodes {execution.node.id}`."
        )
        return added

    def _is_unique_column(
        self, column: Column, stored: Sequence[Part], columns: tuple[Column, ...]
    ) -> bool:
        """Return whether each value of `column` occurs in only one of the `stored` rows."""
        if column.type == "DATE" or not self._is_comparable(columns):
            return False
        tables, text_column = self._fetch_parts(stored), Column(column.name, TEXT)
        values = [select_columns(f"({each.sql})", each.columns, [text_column]) for each in tables]
        return find_duplicate_key(self._execution.cursor, union_all(values), [column.name]) is None

    def _count_rows(self, query: str) -> int:
        return int(
            self._execution.cursor.execute(f"SELECT count(*) FROM ({query})").fetchall()[0][0]
        )

    def _compute_watermark(self, fetched: Table) -> dict[str, object]:
        """Return the new state. Text and floats give no watermark: databases order them
        differently.
        """
        column = fetched.find_column(self._column)
        assert column
        saved = None if self._start is None else self._saved_state["value"]
        if saved and not fetched.row_count:
            return {"value": saved, "is_time": self._saved_state["is_time"]}
        name, is_time = quote_identifier(column.name), _is_time_type(column.type)
        if not (is_time or _is_number_type(column.type)):
            return {"value": None, "is_time": False}
        maximum = f"max({name})"
        if is_time:
            # One row dated far ahead would otherwise hide all rows before that date.
            now = f"TIMESTAMPTZ {format_literal(self._execution.clock.now().isoformat())}"
            maximum += f" FILTER ({name} BETWEEN '0001-01-02' AND {now})::TIMESTAMP"
        query = f"SELECT {maximum}::VARCHAR FROM ({fetched.sql})"
        rows = self._execution.cursor.execute(query).fetchall()
        values = [rows[0][0], saved if saved and self._saved_state["is_time"] == is_time else None]
        # ISO times sort as text.
        value = max(filter(None, values), key=None if is_time else Decimal, default=None)
        return {"value": value, "is_time": is_time}


def _round_floats(query: str, columns: tuple[Column, ...]) -> str:
    """Round FLOAT columns to the six digits that a stored MySQL value may have, for comparison."""
    names = [quote_identifier(name) for name, type_name in columns if type_name == "FLOAT"]
    rounded = ", ".join(f"printf('%.6g', {name}::DOUBLE) AS {name}" for name in names)
    return f"SELECT * REPLACE ({rounded}) FROM ({query})" if names else query


def _format_bound(value: datetime | Decimal) -> str:
    if isinstance(value, datetime):
        return format_literal(value.replace(tzinfo=None))
    return f"{value:f}"


def _is_time_type(type_name: str) -> bool:
    return type_name in ("DATE", "TIMESTAMP", "TIMESTAMP WITH TIME ZONE")


def _is_number_type(type_name: str) -> bool:
    data_type = parse_type(type_name)
    return data_type.is_exact_number and not data_type.is_huge_integer
