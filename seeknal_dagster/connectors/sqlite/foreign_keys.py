"""A foreign key check at the end of a SQLite write, so that no ON DELETE action runs."""

import sqlite3
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress

from seeknal_dagster.common.errors import NodeError


class ForeignKeyCheck:
    """Detects new violations. Create it before the write, to exclude the existing ones."""

    def __init__(self, connection: sqlite3.Connection, table: str) -> None:
        self._connection, self._table = connection, table
        self._references = connection.execute(
            """SELECT child.name, coalesce(key."to", (
                SELECT name FROM pragma_table_info(key."table") WHERE pk = key.seq + 1
            ))
            FROM sqlite_master AS child, pragma_foreign_key_list(child.name) AS key
            WHERE child.type = 'table' AND key."table" = ? COLLATE NOCASE""",
            [table],
        ).fetchall()
        self._children = {child for child, _ in self._references}
        self._initial_counts = self._count_orphans()

    def require_stable_keys(self, names: Sequence[str]) -> None:
        """Raise NodeError if deleted rows are referenced by a key that `names` omits.

        Call it after the delete: SQLite may assign a regenerated key to a different row.
        """
        if any(
            column and column.lower() not in map(str.lower, names) for _, column in self._references
        ):
            self.require_no_new_orphans()

    def require_no_new_orphans(self) -> None:
        """Raise NodeError if more rows lack a parent than when the check was created."""
        for (child, parent), count in (self._count_orphans() - self._initial_counts).items():
            raise NodeError(
                f"The write would break a foreign key: {count} rows of {child} would have no row "
                f"in {parent}. Nothing was written. Keep the referenced rows and their keys in the "
                "output, or delete the rows that reference them."
            )

    def _count_orphans(self) -> Counter[tuple[str, str]]:
        counts: Counter[tuple[str, str]] = Counter()
        query = "SELECT parent, count(*) FROM pragma_foreign_key_check(?) GROUP BY parent"
        for child in self._children:
            # SQLite cannot check a key whose parent columns have no unique index.
            with suppress(sqlite3.OperationalError):
                for parent, count in self._connection.execute(query, [child]):
                    if parent.lower() == self._table.lower():
                        counts[child, parent] = count
        return counts
