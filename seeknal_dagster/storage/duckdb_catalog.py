"""The tables in which the DuckDB store keeps the commits and parts of all environments."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from seeknal_dagster.sql.text import quote_identifier
from seeknal_dagster.storage.commit_records import serialize_commit
from seeknal_dagster.storage.commits import Commit, CommitKey
from seeknal_dagster.storage.duckdb_file import DatabaseFile
from seeknal_dagster.storage.tables import Table, read_arrow_schema

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

DATABASE_FILE_NAME = "tables.duckdb"
_TABLE_NAMES = ("seeknal.log", "seeknal.parts")
_SCHEMA_SQL = """
CREATE SCHEMA IF NOT EXISTS seeknal;
CREATE TABLE IF NOT EXISTS seeknal.log (
    env TEXT, node TEXT, scheme TEXT, key TEXT, sequence BIGINT, parts TEXT[], record TEXT
);
CREATE TABLE IF NOT EXISTS seeknal.parts (name TEXT, arrow_schema TEXT);
"""
_IS_KEY = "env = ? AND node = ? AND scheme = ? AND key = ?"
_MIN_DELETED_ROW_COUNT = 100


def get_part_table_name(file: str) -> str:
    """Return the qualified name of the table that holds the part with this `Part.file`."""
    return f"seeknal.{quote_identifier(file)}"


class Catalog:
    """A store's database file. Metadata is cached while it stays attached: a query takes 1 ms."""

    def __init__(self, path: Path, open_session: Callable[[], "DuckDBPyConnection"]) -> None:
        self.path = path
        self.file = DatabaseFile(path, open_session, on_detach=self._clear_cache)
        self._is_in_transaction = False
        self._has_garbage = False
        self._has_tables = False
        self._head_records: dict[tuple[str, str], dict[CommitKey, str]] = {}
        self._arrow_schemas: dict[str, str | None] | None = None
        self.absent_views: set[tuple[str, str]] = set()
        """The environments and names of the views that are known to be dropped."""

    def attach_if_present(self) -> AbstractContextManager[object]:
        """Keep the file attached during the block, without creating it."""
        return self.file.attach_database() if self.path.exists() else nullcontext()

    @contextmanager
    def open_transaction(self) -> Iterator["DuckDBPyConnection"]:
        """Yield a session in a transaction. A nested call joins the outer transaction."""
        import duckdb

        with self.file.attach_database(is_write=True) as database:
            if self._is_in_transaction:
                yield database
                return
            database.begin()
            self._is_in_transaction = True
            try:
                if not self._has_tables:
                    database.execute(_SCHEMA_SQL)
                    self._has_tables = True
                yield database
                database.commit()
            except BaseException:
                self._clear_cache()
                with suppress(duckdb.Error):  # a failed commit has rolled back already
                    database.rollback()
                raise
            finally:
                self._is_in_transaction = False

    def get_head_records(self, env: str, node: str) -> dict[CommitKey, str]:
        """Return the newest record of each key of `node`. Use it while the file is attached."""
        if (env, node) not in self._head_records:
            query = (
                "SELECT scheme, key, arg_max(record, sequence) FROM seeknal.log "
                "WHERE env = ? AND node = ? GROUP BY ALL"
            )
            rows = self.fetch_rows(query, env, node)
            self._head_records[env, node] = {CommitKey(node, *row[:2]): row[2] for row in rows}
        return self._head_records[env, node]

    def read_record(self, env: str, commit_key: CommitKey, sequence: int) -> str | None:
        """Return the record `sequence`, or None if it has expired."""
        query = f"SELECT record FROM seeknal.log WHERE {_IS_KEY} AND sequence = ?"
        return next((row[0] for row in self.fetch_rows(query, env, *commit_key, sequence)), None)

    def get_arrow_schemas(self) -> dict[str, str | None]:
        """Return the Arrow schema of each stored part. Use it while the file is attached."""
        if self._arrow_schemas is None:
            rows = self.fetch_rows("FROM seeknal.parts")
            self._arrow_schemas = {row[0]: row[1] for row in rows}
        return self._arrow_schemas

    def fetch_rows(self, query: str, *parameters: object) -> list[tuple[str, ...]]:
        """Return the rows of `query`, or none if nothing has been committed to the file."""
        if not self.path.exists():
            return []
        import duckdb

        with self.file.attach_database() as database:
            try:
                return database.execute(query, parameters).fetchall()
            except duckdb.CatalogException:
                return []  # the first commit never finished

    def insert_part(self, file: str, table: Table) -> None:
        """Store `table` as the part `file`, unless that exists."""
        with self.open_transaction() as database:
            if file not in (schemas := self.get_arrow_schemas()):
                database.execute(f"CREATE TABLE {get_part_table_name(file)} AS {table.sql}")
                schemas[file] = read_arrow_schema(database, table.files[0])
                database.execute("INSERT INTO seeknal.parts VALUES (?, ?)", [file, schemas[file]])

    def insert_commit(self, env: str, commit_key: CommitKey, commit: Commit) -> None:
        """Add the record of `commit`, and delete the records that it does not retain."""
        with self.open_transaction():
            if commit_key in self.get_head_records(env, commit_key.node):
                self.delete_records(env, commit_key, list(commit.earlier_versions))
            files = [part.file for part in commit.all_parts]
            self.insert_record(env, commit_key, commit.sequence, files, serialize_commit(commit))

    def insert_record(
        self, env: str, commit_key: CommitKey, sequence: int, files: list[str], record: str
    ) -> None:
        """Add `record`, which refers to the parts `files`, as the newest of `commit_key`."""
        with self.open_transaction() as database:
            self.get_head_records(env, commit_key.node)[commit_key] = record
            values = [env, *commit_key, sequence, files, record]
            database.execute("INSERT INTO seeknal.log VALUES (?, ?, ?, ?, ?, ?, ?)", values)

    def delete_records(self, env: str, commit_key: CommitKey, kept_sequences: list[int]) -> None:
        """Delete the records of `commit_key` except `kept_sequences`, which exclude its newest."""
        with self.open_transaction() as database:
            self.get_head_records(env, commit_key.node).pop(commit_key, None)
            database.execute(
                f"DELETE FROM seeknal.log WHERE {_IS_KEY} AND NOT list_contains(?, sequence)",
                [env, *commit_key, kept_sequences],
            )
            self._has_garbage = True

    def collect_garbage(self) -> None:
        """Drop the parts that no record refers to, if this process has deleted any record."""
        if self._has_garbage:
            import duckdb

            with suppress(duckdb.Error):  # as on a full disk: the next collection finds it again
                self._drop_unused_parts()
                self._rewrite_sparse_tables()
            self._has_garbage = False

    def _drop_unused_parts(self) -> None:
        with self.open_transaction() as database:
            unused = database.execute(
                "DELETE FROM seeknal.parts "
                "WHERE name NOT IN (SELECT unnest(parts) FROM seeknal.log) RETURNING name"
            ).fetchall()
            for (file,) in unused:
                database.execute(f"DROP TABLE IF EXISTS {get_part_table_name(file)}")
            self._arrow_schemas = None

    def _rewrite_sparse_tables(self) -> None:
        """DuckDB frees deleted rows only by whole row groups, so a small table keeps growing."""
        with self.open_transaction() as database:
            for table in _TABLE_NAMES:
                limit = f"2 * count(*) + {_MIN_DELETED_ROW_COUNT}"
                if self.fetch_rows(f"SELECT max(rowid) > {limit} FROM {table}")[0][0]:
                    database.execute(f"CREATE OR REPLACE TABLE {table} AS FROM {table}")

    def _clear_cache(self) -> None:
        self._has_tables, self._head_records, self._arrow_schemas = False, {}, None
        self.absent_views = set()
