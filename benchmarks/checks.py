"""Proof that a timed run did the work: the right tables, and a history of making them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

import duckdb

from benchmarks.measure import BenchmarkError
from benchmarks.pipeline import Pipeline, Source, Sql

TableReader = Callable[[duckdb.DuckDBPyConnection, str], duckdb.DuckDBPyRelation]


@dataclass(frozen=True)
class Digest:
    """A table's column names, types and values, whatever the order of its rows."""

    columns: tuple[str, ...]
    rows: int
    checksum: int

    @classmethod
    def from_table(cls, table: duckdb.DuckDBPyRelation) -> "Digest":
        pairs = zip(table.columns, table.types, strict=True)
        [(rows, checksum)] = table.aggregate("count(*), sum(hash(*COLUMNS(*)))").fetchall()
        return cls(tuple(f"{name} {kind}" for name, kind in pairs), rows, checksum)


def compute_expected_tables(pipeline: Pipeline, directory: Path) -> dict[str, Digest]:
    """Evaluate the description directly, so that a side run alone is still held to something."""
    with duckdb.connect(config={"temp_directory": str(directory / "spill")}) as connection:
        for node in pipeline.nodes:
            if isinstance(node, Source):
                read = connection.read_csv if node.format == "csv" else connection.read_parquet
                read(str(directory / node.path)).create_view(node.name)
            elif isinstance(node, Sql):
                connection.sql(node.render_sql(str)).create(node.name)
            else:
                frames = {name: connection.table(name).df() for name in node.inputs}
                connection.from_df(eval(node.expression, frames)).create(node.name)
        return {
            node.name: Digest.from_table(connection.table(node.name))
            for node in pipeline.transforms
        }


def check_tables(side: str, read: TableReader, expected: Mapping[str, Digest]) -> None:
    with duckdb.connect() as connection:
        for name, expected_digest in expected.items():
            try:
                actual_digest = Digest.from_table(read(connection, name))
            except duckdb.Error as error:
                raise BenchmarkError(
                    f"exited with 0 but left a table out\n{side}: {error}"
                ) from None
            if actual_digest != expected_digest:
                raise BenchmarkError(
                    f"gave a wrong table\n{side}, {name}: {actual_digest}, not {expected_digest}"
                )


class History:
    """The Dagster instance under a directory, read through Dagster's own API."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._seen: str | None = None

    def list_new_materializations(self) -> set[str]:
        """The nodes of the newest run, or none if no run has begun since the last call."""
        from dagster import DagsterEventType, DagsterInstance

        for settings in self._directory.rglob("dagster.yaml"):
            with DagsterInstance.from_config(str(settings.parent)) as instance:
                runs = instance.get_runs(limit=1)
                if not runs or runs[0].run_id == self._seen:
                    continue
                self._seen = runs[0].run_id
                if not runs[0].is_success:
                    raise BenchmarkError(f"recorded a run as {runs[0].status.value}")
                events = instance.all_logs(self._seen, DagsterEventType.ASSET_MATERIALIZATION)
                made = filter(None, (event.asset_materialization for event in events))
                return {materialization.asset_key.path[-1] for materialization in made}
        return set()

    def check_materializations(self, nodes: set[str]) -> None:
        if odd := nodes ^ self.list_new_materializations():
            raise BenchmarkError(f"history in {self._directory} is wrong about {sorted(odd)[:10]}")
