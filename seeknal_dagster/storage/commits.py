"""The record of what a node published. `commit_records` defines its stored form."""

import json
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from seeknal_dagster.common.hashing import compute_digest
from seeknal_dagster.storage.tables import Column, find_column


class CommitKey(NamedTuple):
    """The unit of a commit: one partition of one node, in one store's environment."""

    node: str
    scheme: str = ""
    partition: str = ""


class ColumnBounds(NamedTuple):
    """The range of a column's values in one part, as text. It is None if all values are NULL."""

    column: str
    """The name, in lower case."""
    minimum: str | None
    maximum: str | None
    has_null: bool


class Part(NamedTuple):
    """Immutable rows that were written together. Only an accumulated table has more than one."""

    name: str
    """Unique, even among parts with equal rows. It starts with the number of its batch."""
    version: str
    """The hash of its content."""
    row_count: int
    columns: tuple[Column, ...]
    size: int = 0
    reformatted_columns: tuple[str, ...] | None = None
    """See `Table.reformatted_columns`."""
    file: str = ""
    """The store's name for the rows, which equal parts share. `Store.write_commit` sets it."""
    bounds: tuple[ColumnBounds, ...] = ()
    """For key and watermark columns, so that a write reads only the parts that it may affect."""


class Version(NamedTuple):
    """The identity of one content of a commit key. Consecutive commits may share it."""

    number: int = 0
    """From 1. `Store.write_commit` replaces 0 with the next number."""
    time_ns: int = 0
    run_id: str = ""
    """The Dagster run that produced it."""
    command_id: str = ""
    """The same for all Dagster runs that one command starts."""
    restored_number: int | None = None
    """The version that `restore` copied, or 0 if it returned to before the first one."""


@dataclass(frozen=True, kw_only=True)
class StoredTable:
    """The record of one table in a commit."""

    parts: tuple[Part, ...]
    preview: tuple[tuple[str | None, ...], ...] = ()
    """The first cells of the latest batch, as text."""
    unified_columns: tuple[Column, ...] = ()
    """The columns of all parts together, if they differ from those of the last part."""

    @property
    def columns(self) -> tuple[Column, ...]:
        return self.unified_columns or self.parts[-1].columns

    @property
    def latest_part(self) -> Part:
        """The most recently written part. Compacted and rewritten parts have batch number 0."""
        return max(self.parts, key=lambda part: part.name)

    @property
    def row_count(self) -> int:
        return sum(part.row_count for part in self.parts)

    @property
    def data_version(self) -> str:
        if len(self.parts) == 1:
            return self.parts[0].version
        return compute_digest(*(part.version for part in self.parts))

    def find_column(self, name: str) -> Column | None:
        """Return the column `name`, ignoring case, or None."""
        return find_column(self.columns, name)

    def has_columns(self, columns: Iterable[Column]) -> bool:
        """Return whether rows with these `columns` can be added without changing any type."""
        return self.parts[-1].row_count > 0 and set(columns) <= set(self.columns)


@dataclass(frozen=True, kw_only=True)
class BatchOrigin:
    """Hashes of what the latest batch of an accumulated table was computed from."""

    inputs: str = ""
    """Input rows, source files and saved state. Empty if the batch cannot be recomputed."""
    declared_values: Mapping[str, str] = field(default_factory=dict)
    """By name, the params that the node's file declares."""
    runtime_values: Mapping[str, str] = field(default_factory=dict)
    """By name, the dates, variables and params that the run supplied."""
    is_separate_part: bool = False
    """Whether `latest_part` holds exactly the batch. False after a write by key or watermark."""


class InputState(NamedTuple):
    """What a commit's inputs were like, which decides whether a later run may replace it."""

    has_rows: Mapping[str, bool] | None = None
    """By `Input.key`, whether the partition read any row. None if that was not recorded."""
    is_window_open: bool = False
    """Whether the partition's window had not closed when its inputs were read."""
    is_retained: bool = False
    """Whether the inputs gave no rows, so that the tables are those of an earlier commit."""
    is_untracked: bool = False
    """Whether the node read something that no fingerprint covers, as `not_reusable` says."""


@dataclass(frozen=True, kw_only=True)
class Commit:
    """One atomic version of the tables, state and check results of a node's partition."""

    sequence: int
    """One more than that of the commit it replaces."""
    time_ns: int
    tables: Mapping[str, StoredTable]
    """By table name."""
    fingerprint: Mapping[str, str] = field(default_factory=dict)
    not_reusable: str | None = None
    """Why an equal fingerprint does not make this commit current."""
    is_accumulated: bool = False
    """Whether its node appended or merged, so that its rows may not be computable again."""
    skipped_outputs: tuple[str, ...] = ()
    """The ids of the outputs that were not emitted, so that their readers are skipped."""
    state: Mapping[str, Any] = field(default_factory=dict)
    contexts: Mapping[str, Any] = field(default_factory=dict)
    checks: tuple[Mapping[str, Any], ...] = ()
    run_id: str = ""
    """The run that appended or merged the latest batch."""
    batch_origin: BatchOrigin | None = None
    internal_tables: Mapping[str, StoredTable] = field(default_factory=dict)
    """Tables that the node stores for its own next run. They are not outputs."""
    version: Version = field(default_factory=Version)
    earlier_versions: Mapping[int, Version] = field(default_factory=dict)
    """The other retained versions, by the sequence of their last commit."""
    node_id: str = ""
    is_deleted: bool = False
    """Whether it records that the commit key has no data."""
    is_inherited: bool = False
    """Whether `env create` copied it from the parent environment."""
    base_digest: str = ""
    """The `successor_digest` of the commit that its rows were added to."""
    targets_digest: str = ""
    """The hash of the node's targets as declared, which is the same in every environment."""
    input_state: InputState = field(default_factory=InputState)

    @property
    def has_rows(self) -> bool:
        return any(table.row_count for table in self.tables.values())

    @property
    def is_irreplaceable(self) -> bool:
        """Whether it has rows or state that computing the node again would not produce."""
        return bool(self.state or self.is_accumulated or self.internal_tables)

    @property
    def extends_base(self) -> bool:
        """Whether its tables depend on those of the commit before it."""
        return self.is_accumulated or bool(self.skipped_outputs)

    @property
    def successor_digest(self) -> str:
        """A hash of all that decides the result of adding a batch to this commit."""
        origin = self.batch_origin or BatchOrigin()
        values: list[object] = [origin.inputs, origin.declared_values, origin.runtime_values]
        values += [origin.is_separate_part, self.fingerprint]
        return compute_digest(json.dumps([self._get_content(), values]))

    def has_same_content(self, other: "Commit") -> bool:
        """Return whether both commits have the same tables and state."""
        return json.dumps(self._get_content()) == json.dumps(other._get_content())

    @property
    def all_parts(self) -> list[Part]:
        tables = (*self.tables.values(), *self.internal_tables.values())
        return [part for table in tables for part in table.parts]

    def get_data_version(self, table: str) -> str:
        """Return an output's data version. Without a table, it is a hash of the fingerprint."""
        stored = self.tables.get(table)
        return stored.data_version if stored else compute_digest(sorted(self.fingerprint.items()))

    def map_parts(self, convert: Callable[[Part], Part]) -> "Commit":
        """Return a copy in which each part is replaced by `convert(part)`."""

        def map_tables(tables: Mapping[str, StoredTable]) -> dict[str, StoredTable]:
            return {
                name: replace(table, parts=tuple(map(convert, table.parts)))
                for name, table in tables.items()
            }

        return replace(
            self, tables=map_tables(self.tables), internal_tables=map_tables(self.internal_tables)
        )

    def _get_content(self) -> list[object]:
        versions = sorted((name, table.data_version) for name, table in self.tables.items())
        content = versions or sorted(self.fingerprint.items())
        return [content, self.state, self.contexts, self.skipped_outputs, self.is_deleted]
