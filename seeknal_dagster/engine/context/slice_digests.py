"""Hash each partition's slice of a table in one scan, and count the rows in no partition."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from seeknal_dagster.common.errors import NodeError
from seeknal_dagster.common.hashing import compute_digest
from seeknal_dagster.engine.context.slices import (
    NO_PARTITION,
    build_group_sql,
    format_group_key,
    require_comparable_keys,
)
from seeknal_dagster.graph.partitions import Partitions
from seeknal_dagster.storage.row_sets import format_row_set_hash
from seeknal_dagster.storage.session import is_duckdb_error
from seeknal_dagster.storage.slice_indexes import SliceIndex
from seeknal_dagster.storage.store import Store
from seeknal_dagster.storage.tables import Table
from seeknal_dagster.storage.warehouse import StoredCommit, Warehouse

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection


def scan_slices(session: "DuckDBPyConnection", table: Table, scheme: Partitions) -> SliceIndex:
    """Return the index of `table`. Raises NodeError if `scheme.column` has an unusable type."""
    column = table.find_column(scheme.column or "")
    if not (column and table.row_count):
        return {NO_PARTITION: (table.row_count, 0)} if table.row_count else {}
    try:
        rows = session.execute(
            f"SELECT {build_group_sql(column, scheme)}, count(*), "
            f"{format_row_set_hash(table.columns)} FROM ({table.sql}) GROUP BY 1"
        ).fetchall()
    except Exception as error:
        if not is_duckdb_error(error, "ConversionException"):
            raise
        cause = str(error).splitlines()[0].partition(", expected format")[0]
        raise NodeError(
            f"The partition column {column.name} has a value that is not a date or a timestamp "
            f"({cause}). Correct it, or convert the column in an earlier node."
        ) from None
    index: dict[str, tuple[int, int]] = {}
    for group, row_count, row_hash in rows:
        key = format_group_key(group, column, scheme)
        earlier_count, earlier_hash = index.get(key, (0, 0))
        index[key] = earlier_count + row_count, earlier_hash + row_hash
    if NO_PARTITION in index:
        require_comparable_keys(column, scheme)
    return index


def get_index_subject(scheme: Partitions, *table_identity: object) -> str:
    """Return the name under which a table's indexes for `scheme` are stored."""
    weekday = scheme.start.weekday() if scheme.start and scheme.type == "weekly" else None
    return compute_digest(table_identity, scheme.scheme_id, weekday, scheme.values, scheme.column)


def load_indexes(
    warehouse: Warehouse, store: Store, stored: StoredCommit, table_name: str, scheme: Partitions
) -> list[SliceIndex]:
    """Return an index for each part of a stored table. Only the parts without one are read."""
    commit_key, commit = stored
    subject, parts = (
        get_index_subject(scheme, *commit_key, table_name),
        commit.tables[table_name].parts,
    )
    indexes = []
    for part in parts:
        index = warehouse.slice_indexes.find_index(commit_key.node, subject, part.version)
        if index is None:
            with warehouse.open_cursor() as cursor:
                index = scan_slices(
                    cursor, warehouse.read_parts(store, [(commit_key, part)]), scheme
                )
            versions = {each.version for each in parts}
            warehouse.slice_indexes.save_index(
                commit_key.node, subject, part.version, index, versions
            )
        indexes.append(index)
    return indexes


def sum_slices(indexes: Sequence[SliceIndex], keys: Iterable[str]) -> tuple[int, int]:
    """Return the row count and the hash of the rows in the partitions `keys`."""
    entries = [index[key] for key in keys for index in indexes if key in index]
    return sum(entry[0] for entry in entries), sum(entry[1] for entry in entries)


def describe_unassigned_rows(
    indexes: Sequence[SliceIndex], scheme: Partitions, subject: str
) -> list[str]:
    """Return a sentence for each reason why rows of the table `subject` are in no partition."""
    counts: Counter[str] = Counter()
    first_key = scheme.format_containing_key(scheme.get_first_start()) if scheme.start else ""
    existing = {partition.key for partition in scheme.list_partitions()}
    for index in indexes:
        for key in index.keys() - existing:
            if key == NO_PARTITION:
                cause = "NULL" + " or not listed in `partitions.values`" * (scheme.type == "static")
            else:
                cause = "before `start`" if key < first_key else "after the newest partition"
            counts[cause] += index[key][0]
    return [
        f"{row_count:,} rows of {subject} are in no partition and are left out, because their "
        f"{scheme.column} is {cause}."
        for cause, row_count in sorted((+counts).items())
    ]
