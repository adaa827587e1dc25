"""Compare the rows of two versions of a table. Parts that both have are not read."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from seeknal_dagster.common import secrets
from seeknal_dagster.sql.text import quote_identifier
from seeknal_dagster.storage.column_types import TEXT, TypeConflictError
from seeknal_dagster.storage.commits import CommitKey, Part
from seeknal_dagster.storage.row_sets import match_columns
from seeknal_dagster.storage.store import Store
from seeknal_dagster.storage.tables import Column, Table
from seeknal_dagster.storage.unions import has_schema, select_columns, unify_columns
from seeknal_dagster.storage.warehouse import Warehouse

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

SAMPLE_SIZE = 5
_MAX_CELL_LENGTH = 200
TextRow = dict[str, str | None]


class TableVersion(NamedTuple):
    """The parts of one side of a comparison. It has none if the table is not stored."""

    store: Store
    parts: Sequence[tuple[CommitKey, Part]]

    @property
    def row_count(self) -> int:
        return sum(part.row_count for _, part in self.parts)


class SchemaChange(NamedTuple):
    """A column's types, of which None means that the side lacks it."""

    column: str
    before: str | None
    after: str | None


class ChangedRow(NamedTuple):
    """The key of a row, and its cells that differ."""

    key: TextRow
    before: TextRow
    after: TextRow


@dataclass(kw_only=True)
class TableDiff:
    """How a table differs between two versions. Sampled cells are text, with secrets masked."""

    id: str
    status: Literal["equal", "changed", "added", "removed"]
    before_row_count: int
    after_row_count: int
    keys: Sequence[str] = ()
    """The columns that rows were matched on. Without any, no row counts as changed."""
    added_count: int = 0
    removed_count: int = 0
    changed_count: int = 0
    changed_cells: Mapping[str, int] = field(default_factory=dict)
    schema_changes: Sequence[SchemaChange] = ()
    added_rows: Sequence[TextRow] = ()
    removed_rows: Sequence[TextRow] = ()
    changed_rows: Sequence[ChangedRow] = ()

    def to_json(self) -> dict[str, Any]:
        """Serialize for `diff --rows --json`. The keys are a public format."""
        return {
            "id": self.id,
            "status": self.status,
            "added": self.added_count,
            "removed": self.removed_count,
            "changed": self.changed_count,
            "row_count": {"before": self.before_row_count, "after": self.after_row_count},
            "key": list(self.keys),
            "changed_cells": self.changed_cells,
            "schema_changes": [
                {"column": change.column, "before": change.before, "after": change.after}
                for change in self.schema_changes
            ],
            "samples": {
                "added": self.added_rows,
                "removed": self.removed_rows,
                "changed": [
                    {"key": row.key, "before": row.before, "after": row.after}
                    for row in self.changed_rows
                ],
            },
        }


def compare_tables(
    warehouse: Warehouse,
    table_id: str,
    before: TableVersion,
    after: TableVersion,
    key_choices: Sequence[Sequence[str]],
) -> TableDiff:
    """Compare the rows in the columns that both versions have, in any row order.

    Equal rows are matched first. The remaining rows with one key, in which NULL equals NULL, are
    then paired as changed rows, and any surplus is added or removed.

    Args:
        warehouse: Reads the parts.
        table_id: The id of the result.
        before: The old version.
        after: The new version.
        key_choices: The first of these whose columns both versions have is the key.
    """
    diff = TableDiff(
        id=table_id,
        status="equal",
        before_row_count=before.row_count,
        after_row_count=after.row_count,
    )
    if not (before.parts and after.parts):
        status: Literal["added", "removed"] = "added" if after.parts else "removed"
        return replace(
            diff, status=status, added_count=after.row_count, removed_count=before.row_count
        )
    old_parts, new_parts = _exclude_parts(before, after), _exclude_parts(after, before)
    if not (old_parts or new_parts):
        return diff
    with warehouse.open_cursor() as cursor:
        old_columns, new_columns = (_get_columns(warehouse, cursor, v) for v in (before, after))
        diff.schema_changes = _compare_schemas(old_columns, new_columns)
        old = _read_rows(warehouse, before.store, old_parts, old_columns)
        new = _read_rows(warehouse, after.store, new_parts, new_columns)
        shared = [column.name for column in new_columns if old.find_column(column.name)]
        lower_names = [name.lower() for name in shared]
        key = next((k for k in key_choices if k and {*map(str.lower, k)} <= {*lower_names}), ())
        diff.keys = [shared[lower_names.index(name.lower())] for name in key]
        if shared:
            _RowComparison(warehouse, cursor, diff, shared).compare_rows(old, new)
        else:
            diff.added_count, diff.removed_count = new.row_count, old.row_count
    if diff.schema_changes or diff.added_count or diff.removed_count or diff.changed_count:
        diff.status = "changed"
    return diff


def _exclude_parts(version: TableVersion, other: TableVersion) -> list[tuple[CommitKey, Part]]:
    unmatched = Counter(part.version for _, part in other.parts)
    remaining = []
    for commit_key, part in version.parts:
        unmatched[part.version] -= 1
        if unmatched[part.version] < 0:
            remaining.append((commit_key, part))
    return remaining


def _get_columns(
    warehouse: Warehouse, cursor: "DuckDBPyConnection", version: TableVersion
) -> tuple[Column, ...]:
    parts = [each for each in version.parts if has_schema(each[1].columns, each[1].row_count)]
    if len({part.columns for _, part in parts}) <= 1:
        return (parts or version.parts)[0][1].columns
    return unify_columns(cursor, warehouse.fetch_parts(version.store, parts), is_checked=False)


def _compare_schemas(before: Sequence[Column], after: Sequence[Column]) -> list[SchemaChange]:
    old, new = ({column.name.lower(): column for column in side} for side in (before, after))
    return [
        SchemaChange(
            column.name, *(side[name].type if name in side else None for side in (old, new))
        )
        for name, column in {**old, **new}.items()
        if name not in old or name not in new or old[name].type != new[name].type
    ]


def _read_rows(
    warehouse: Warehouse,
    store: Store,
    parts: Sequence[tuple[CommitKey, Part]],
    columns: tuple[Column, ...],
) -> Table:
    if populated := [each for each in parts if each[1].row_count]:
        return warehouse.cast_tables(warehouse.fetch_parts(store, populated), columns)
    return warehouse.write_table(select_columns("range(0)", (), columns))


class _RowComparison:
    """Fills in a `TableDiff`. Its queries name columns by index, so that no name can collide."""

    def __init__(
        self, warehouse: Warehouse, cursor: "DuckDBPyConnection", diff: TableDiff, names: list[str]
    ) -> None:
        self._warehouse, self._cursor, self._diff = warehouse, cursor, diff
        self._aliases = {name: f"c{index}" for index, name in enumerate(names)}

    def compare_rows(self, old: Table, new: Table) -> None:
        diff, aliases = self._diff, self._aliases
        pairs = self._pair_rows(self._write_unmatched_rows(old, new))
        tests = {
            name: f"old.{alias} IS DISTINCT FROM new.{alias}"
            for name, alias in aliases.items()
            if diff.keys and name not in diff.keys
        }
        conditions = ["old.n IS NULL", "new.n IS NULL", "old.n = new.n"]
        conditions += [f"old.n = new.n AND {test}" for test in tests.values()]
        counts = ", ".join(f"count(*) FILTER ({condition})" for condition in conditions)
        (results,) = self._cursor.execute(f"SELECT {counts} FROM {pairs}").fetchall()
        diff.added_count, diff.removed_count, diff.changed_count, *cell_counts = results
        diff.changed_cells = {
            name: count for name, count in zip(tests, cell_counts, strict=True) if count
        }
        diff.added_rows = [new for _, new in self._sample_pairs(pairs, conditions[0], "new")]
        diff.removed_rows = [old for old, _ in self._sample_pairs(pairs, conditions[1], "old")]
        diff.changed_rows = [
            ChangedRow(
                {name: new_row[name] for name in diff.keys},
                *(
                    {name: row[name] for name in tests if old_row[name] != new_row[name]}
                    for row in (old_row, new_row)
                ),
            )
            for old_row, new_row in self._sample_pairs(pairs, conditions[2], "new")
        ]

    def _write_unmatched_rows(self, old: Table, new: Table) -> Table:
        """Return each distinct row with `surplus`, its count in `new` minus that in `old`."""
        select_list = ", ".join(
            f"CAST({quote_identifier(name)} AS {self._find_common_type(name, old, new)}) AS {alias}"
            for name, alias in self._aliases.items()
        )
        union = " UNION ALL ".join(
            f"SELECT {select_list}, {sign} AS sign FROM ({table.sql})"
            for sign, table in ((-1, old), (1, new))
        )
        return self._warehouse.write_table(
            f"SELECT * EXCLUDE (sign), sum(sign)::BIGINT AS surplus FROM ({union}) "
            "GROUP BY ALL HAVING surplus <> 0"
        )

    def _find_common_type(self, name: str, old: Table, new: Table) -> str:
        tables = [
            replace(table, columns=(column,), reformatted_columns=())
            for table in (old, new)
            if (column := table.find_column(name))
        ]
        try:
            return unify_columns(self._cursor, tables)[0].type
        except TypeConflictError:
            return TEXT

    def _pair_rows(self, unmatched: Table) -> str:
        """Return a join of the sides `old` and `new`. `n` numbers the rows of one key."""
        columns = ", ".join(self._aliases.values())
        # Without a key, the whole row is the key, and no unmatched row has a partner.
        keys = [self._aliases[name] for name in self._diff.keys] or [*self._aliases.values()]
        window = f"PARTITION BY {', '.join(keys)} ORDER BY {columns}"
        old, new = (
            f"SELECT {columns}, row_number() OVER ({window}) AS n FROM "
            f"(SELECT {columns}, unnest(range({sign}surplus)) FROM ({unmatched.sql}))"
            for sign in "-+"
        )
        match = match_columns([*keys, "n"], "old", "new")
        return f"({old}) AS old FULL JOIN ({new}) AS new ON {match}"

    def _sample_pairs(self, pairs: str, condition: str, side: str) -> list[tuple[TextRow, TextRow]]:
        aliases = self._aliases
        cells = (
            f"{each}.{alias}::VARCHAR" for each in ("old", "new") for alias in aliases.values()
        )
        order = (f"{side}.{aliases[name]}" for name in (*self._diff.keys, *aliases))
        rows = self._cursor.execute(
            f"SELECT {', '.join(cells)} FROM {pairs} WHERE {condition} "
            f"ORDER BY {', '.join(order)} LIMIT {SAMPLE_SIZE}"
        ).fetchall()
        texts = [[cell and _shorten_cell(cell) for cell in row] for row in rows]
        return [
            (
                dict(zip(aliases, row, strict=False)),
                dict(zip(aliases, row[len(aliases) :], strict=True)),
            )
            for row in texts
        ]


def _shorten_cell(text: str) -> str:
    masked = secrets.mask_secrets(text)
    return masked if len(masked) <= _MAX_CELL_LENGTH else masked[:_MAX_CELL_LENGTH] + "…"
