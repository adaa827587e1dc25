"""The DuckDB store: one database file, with a view for each output over tables of parts."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from seeknal_dagster.common.errors import StorageError
from seeknal_dagster.common.hashing import compute_digest
from seeknal_dagster.graph.project import DEFAULT_ENV
from seeknal_dagster.graph.retention import Retention
from seeknal_dagster.sql.text import quote_identifier
from seeknal_dagster.storage.commit_records import (
    DamagedRecordError,
    is_deletion_record,
    parse_commit,
)
from seeknal_dagster.storage.commits import Commit, CommitKey, Part
from seeknal_dagster.storage.duckdb_catalog import Catalog, get_part_table_name
from seeknal_dagster.storage.store import MissingPartError, Store, format_missing_data_message
from seeknal_dagster.storage.tables import Table, write_table
from seeknal_dagster.storage.unions import build_view_query, has_schema

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection


class DuckDBStore(Store):
    """Stores each part as a table named by its content, and each commit as a row of a log."""

    def __init__(
        self, catalog: Catalog, env: str, get_retention: Callable[[str], Retention]
    ) -> None:
        super().__init__(env, get_retention)
        self._catalog = catalog
        self._schema = "main" if env == DEFAULT_ENV else f"env_{env}"
        if env != env.lower():  # DuckDB ignores case in names
            self._schema += f"_{compute_digest(env)[:6]}"
        self._views_to_define: dict[CommitKey, set[str]] = {}

    def get_head(self, commit_key: CommitKey) -> Commit | None:
        """Return the newest commit. Raises StorageError if its record is damaged."""
        with self._open_records(commit_key.node) as records:
            record = records.get(commit_key)
        try:
            return None if record is None else parse_commit(record)
        except DamagedRecordError:
            raise StorageError(
                f"The commit record of {commit_key.node} in {self._catalog.path} is damaged. "
                "Restore the file from a backup, or recompute the node after "
                f"`seeknal-dagster clean --nodes {commit_key.node}`."
            ) from None

    def read_commit(self, commit_key: CommitKey, sequence: int) -> Commit | None:
        """Return the commit in the log's row `sequence`."""
        return _parse_if_valid(self._catalog.read_record(self.env, commit_key, sequence))

    def list_commit_keys(self, node: str, include_deleted: bool = False) -> list[CommitKey]:
        """Return the keys that have a row in the log."""
        with self._open_records(node) as records:
            return [
                commit_key
                for commit_key, record in records.items()
                if include_deleted or not is_deletion_record(record)
            ]

    def list_nodes(self, excluded: Collection[str], include_deleted: bool = False) -> list[str]:
        """Return the other ids in the log."""
        rows = self._catalog.fetch_rows(
            "SELECT DISTINCT node FROM seeknal.log WHERE env = ?", self.env
        )
        nodes = sorted({row[0] for row in rows} - set(excluded))
        return [node for node in nodes if self.list_commit_keys(node, include_deleted)]

    def write_commit(
        self, commit_key: CommitKey, commit: Commit, new_parts: Mapping[str, Table], durable: bool
    ) -> Commit:
        """Write the parts, record and views in one transaction, which is always durable."""
        with self._catalog.open_transaction():
            head = self.get_head(commit_key)
            commit = self._link_commit(commit_key, head, commit).map_parts(
                lambda part: part._replace(file=part.version) if part.name in new_parts else part
            )
            for part in commit.all_parts:
                if part.name in new_parts:
                    self._catalog.insert_part(part.file, new_parts[part.name])
                elif part.file not in self._catalog.get_arrow_schemas():
                    raise MissingPartError(format_missing_data_message(commit_key.node))
            self._catalog.insert_commit(self.env, commit_key, commit)
            self.refresh_views(commit_key, {*commit.tables, *(head or commit).tables})
        return commit

    def fetch_part(self, commit_key: CommitKey, part: Part, destination: Path) -> None:
        """Export the part's table to a Parquet file, with its Arrow schema."""
        with self._catalog.file.attach_database() as database:
            if part.file not in (schemas := self._catalog.get_arrow_schemas()):
                raise MissingPartError(format_missing_data_message(commit_key.node))
            query, schema = f"FROM {get_part_table_name(part.file)}", schemas[part.file]
            write_table(database, query, destination, None, part.columns, arrow_schema=schema)

    def delete_commits(self, commit_keys: Sequence[CommitKey]) -> None:
        """Delete the records and views in one transaction. Closing the file drops the parts."""
        if not (commit_keys and self._catalog.path.exists()):
            return
        with self._catalog.open_transaction():
            for commit_key in commit_keys:
                if record := self._catalog.get_head_records(self.env, commit_key.node).get(
                    commit_key
                ):
                    head = _parse_if_valid(record)
                    self._catalog.delete_records(self.env, commit_key, kept_sequences=[])
                    self.refresh_views(commit_key, set(head.tables if head else ()))

    def get_location(self, commit_key: CommitKey, table: str, part: Part) -> str:
        """Return the path of the database file, followed by `#` and the view's name."""
        view = table if self.env == DEFAULT_ENV else f"{self._schema}.{table}"
        return f"{self._catalog.path}#{view}"

    @contextmanager
    def batch_reads(self) -> Iterator[None]:
        """Keep the file attached during the block."""
        with self._catalog.attach_if_present():
            yield

    @contextmanager
    def batch_writes(self) -> Iterator[None]:
        """Commit the writes in the block together."""
        with self._catalog.open_transaction():
            yield

    def refresh_views(self, commit_key: CommitKey, tables: set[str]) -> None:
        """Redefine the views of `tables`, or drop them until `define_pending_views` is called."""
        with self._catalog.open_transaction() as database:
            if not commit_key.scheme:
                self._define_views(database, commit_key, tables)
                return
            # A view over every partition is costly, so it is defined once, at the end of a run.
            self._drop_views(database, tables)
        self._views_to_define.setdefault(commit_key._replace(partition=""), set()).update(tables)

    def define_pending_views(self) -> None:
        """Define the views over the partitions that were written."""
        if not self._views_to_define:
            return
        import duckdb

        try:
            with self._catalog.open_transaction() as database:
                for commit_key, tables in self._views_to_define.items():
                    self._define_views(database, commit_key, tables)
        except duckdb.Error as error:
            raise StorageError(
                f"The tables are stored, but their views in {self._catalog.path} are not: {error}"
            ) from None
        self._views_to_define.clear()

    def drop_view_schema(self) -> None:
        """Drop the schema of the views of a deleted environment."""
        self._views_to_define.clear()
        if self._catalog.path.exists():
            with self._catalog.open_transaction() as database:
                database.execute(f"DROP SCHEMA IF EXISTS {quote_identifier(self._schema)} CASCADE")

    def _define_views(
        self, database: "DuckDBPyConnection", commit_key: CommitKey, tables: set[str]
    ) -> None:
        """Define views for users who open the file directly. This package reads the parts."""
        records = sorted(self._catalog.get_head_records(self.env, commit_key.node).items())
        commits = [
            _parse_if_valid(record) for key, record in records if key.scheme == commit_key.scheme
        ]
        self._drop_views(database, tables)
        for table in tables:
            stored = [each.tables[table] for each in commits if each and table in each.tables]
            parts = [part for each in stored for part in each.parts]
            parts = [part for part in parts if has_schema(part.columns, part.row_count)] or parts
            if parts:
                sources = [(get_part_table_name(part.file), part.columns) for part in parts]
                union = build_view_query(database, sources)
                if self.env != DEFAULT_ENV:
                    database.execute(
                        f"CREATE SCHEMA IF NOT EXISTS {quote_identifier(self._schema)}"
                    )
                database.execute(f"CREATE VIEW {self._get_view_name(table)} AS {union}")
                self._catalog.absent_views.discard((self.env, table))

    def _drop_views(self, database: "DuckDBPyConnection", tables: Iterable[str]) -> None:
        for table in tables:
            if (self.env, table) not in self._catalog.absent_views:
                database.execute(f"DROP VIEW IF EXISTS {self._get_view_name(table)}")
                self._catalog.absent_views.add((self.env, table))

    def _get_view_name(self, table: str) -> str:
        return f"{quote_identifier(self._schema)}.{quote_identifier(table)}"

    @contextmanager
    def _open_records(self, node: str) -> Iterator[Mapping[CommitKey, str]]:
        if not self._catalog.path.exists():
            yield {}
            return
        with self._catalog.file.attach_database():
            yield self._catalog.get_head_records(self.env, node)


def _parse_if_valid(record: str | None) -> Commit | None:
    with suppress(DamagedRecordError):
        return None if record is None else parse_commit(record)
    return None
