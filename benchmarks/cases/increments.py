"""Adding 1,000 rows to a large table, and forking it, on each store."""

import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

import duckdb
import yaml

from benchmarks.bench import Bench, Contender
from benchmarks.environments import PRODUCT, build_product_command_line
from benchmarks.measure import BenchmarkError, Command, execute_command
from benchmarks.results import Result
from benchmarks.sides.project import write_files

_BATCH_ROW_COUNT = 1_000
_FORK_NAME = "trial"
_PARQUET_SOURCE = {"source": "parquet", "table": "batch.parquet"}
_SQLITE_SOURCE = {
    "source": "sqlite",
    "table": "orders",
    "params": {"path": "orders.sqlite"},
    "freshness": {"time_column": "updated_at"},
    "keys": ["id"],
}
_PARQUET_ROWS = """
    SELECT i AS id, i * 7919 % 50000 AS cents, {batch_index} AS batch_index,
           TIMESTAMP '2024-01-01' + to_seconds(i) AS updated_at
    FROM range({start_id}, {stop_id}) t(i)"""
_SQLITE_TABLE = """
    CREATE TABLE IF NOT EXISTS orders
    (id INTEGER PRIMARY KEY, cents INTEGER, batch_index INTEGER, updated_at DATETIME)"""
_SQLITE_INSERT = """
    WITH RECURSIVE t(i) AS (SELECT :start_id UNION ALL SELECT i + 1 FROM t WHERE i + 1 < :stop_id)
    INSERT INTO orders
    SELECT i, i * 7919 % 50000, :batch_index, datetime(1704067200 + i, 'unixepoch') FROM t"""


@dataclass
class _Table:
    """A project with one source, and the counts that its stored table is expected to have."""

    root: Path
    is_sqlite: bool
    row_count: int = 0
    batch_index: int = 0
    batch_row_count: int = 0

    def write_batch(self, row_count: int, update_count: int = 0) -> None:
        """Write `row_count` source rows, of which `update_count` have the newest existing ids."""
        start_id = max(0, self.row_count - update_count)
        self.row_count = start_id + row_count
        self.batch_index += 1
        self.batch_row_count = row_count
        values = {"start_id": start_id, "stop_id": self.row_count, "batch_index": self.batch_index}
        if self.is_sqlite:
            with closing(sqlite3.connect(self.root / "orders.sqlite")) as database, database:
                database.execute(_SQLITE_TABLE)
                database.execute(_SQLITE_INSERT, values)
                database.execute("CREATE INDEX IF NOT EXISTS by_time ON orders (updated_at)")
        else:
            with duckdb.connect() as connection:
                rows = connection.sql(_PARQUET_ROWS.format_map(values))
                rows.write_parquet(str(self.root / "batch.parquet"))

    def check_row_counts(self, environment_name: str = "default") -> None:
        """Count the latest batch too, because an update does not change the total."""
        from seeknal_dagster import connect

        query = "SELECT count(*), count(*) FILTER (batch_index = ?) FROM source_orders"
        try:
            with connect(self.root, env=environment_name) as connection:
                actual = connection.execute(query, [self.batch_index]).fetchone()
        except duckdb.Error as error:
            raise BenchmarkError(f"cannot read the table in {self.root}: {error}") from None
        if actual != (expected := (self.row_count, self.batch_row_count)):
            raise BenchmarkError(
                f"{self.root}, environment {environment_name}: the row counts of the table and of"
                f" batch {self.batch_index} are {actual}, expected {expected}"
            )

    def build_command(self, *arguments: str) -> Command:
        return build_product_command_line(self.root, *arguments)


def run(bench: Bench) -> Iterator[Result]:
    if not bench.is_selected(PRODUCT):
        return
    row_counts = sorted({bench.scale_rows(1_000_000), bench.scale_rows(10_000_000)})
    for store in ("parquet", "duckdb"):
        by_size = (_build_contenders(bench.directory, store, count) for count in row_counts)
        for entries in zip(*by_size, strict=True):
            # The sizes are the sides, so that their runs are interleaved.
            contenders = [
                replace(contender, side=f"{count:,} rows")
                for count, (_, contender) in zip(row_counts, entries, strict=True)
            ]
            label = f"{entries[0][0]}, {store}"
            yield from replace(bench, sides=()).time_contenders(label, contenders)


def _build_contenders(
    directory: Path, store: str, row_count: int
) -> Iterator[tuple[str, Contender]]:
    """Each table is created just before its first contender is timed."""

    def create_table(name: str, source: Mapping[str, object]) -> _Table:
        return _create_table(directory / f"{name}-{row_count}-{store}", store, source, row_count)

    appended = create_table("append", {**_PARQUET_SOURCE, "mode": "append"})
    yield "append", _build_batch_contender(appended)
    merged = create_table("merge", {**_PARQUET_SOURCE, "mode": "merge", "keys": ["id"]})
    yield "merge", _build_batch_contender(merged, update_count=_BATCH_ROW_COUNT // 2)
    watermarked = create_table("watermark", _SQLITE_SOURCE)
    yield "watermark", _build_batch_contender(watermarked)
    yield "watermark, nothing new", _build_idle_contender(watermarked)
    yield "env create", _build_fork_contender(merged)


def _create_table(root: Path, store: str, source: Mapping[str, object], row_count: int) -> _Table:
    documents = {
        "seeknal_project.yml": {"name": "bench", "store": store},
        "seeknal/sources/orders.yml": {"kind": "source", "name": "orders", **source},
    }
    write_files(root, {path: yaml.safe_dump(document) for path, document in documents.items()})
    table = _Table(root, is_sqlite=source["source"] == "sqlite")
    table.write_batch(row_count)
    execute_command(table.build_command("run"))
    return table


def _build_batch_contender(table: _Table, update_count: int = 0) -> Contender:
    return Contender(
        PRODUCT,
        table.build_command("run"),
        prepare=lambda: table.write_batch(_BATCH_ROW_COUNT, update_count),
        verify=lambda _: table.check_row_counts(),
    )


def _build_idle_contender(table: _Table) -> Contender:
    return Contender(PRODUCT, table.build_command("run"), verify=lambda _: table.check_row_counts())


def _build_fork_contender(table: _Table) -> Contender:
    def check_and_delete_fork(_output: str) -> None:
        table.check_row_counts(_FORK_NAME)
        execute_command(table.build_command("env", "delete", _FORK_NAME, "--yes"))

    command = table.build_command("env", "create", _FORK_NAME)
    return Contender(PRODUCT, command, verify=check_and_delete_fork)
