"""A million rows from and to PostgreSQL, against bare ADBC."""

import json
import sys
from collections.abc import Iterator
from pathlib import Path

import duckdb

from benchmarks.bench import Bench, Contender
from benchmarks.environments import PRODUCT, build_product_command_line
from benchmarks.measure import BenchmarkError, Command
from benchmarks.results import Result
from tests.servers import Postgres, run_postgres

_PEER = "bare ADBC"
_ROWS = """SELECT i::bigint AS id, i % 1000 AS shop, i / 7::float8 AS amount, 'item ' || i AS label,
    timestamp '2026-01-01' + i * interval '1 second' AS sold FROM generate_series(1, {}) i"""
_SUMMARY = "SELECT count(*), sum(id)::bigint, max(label), max(sold) FROM {}"
# The least that does the same job: between the table and a parquet file, streamed.
_BARE = """
import sys
import pyarrow as pa, pyarrow.parquet as pq
from adbc_driver_postgresql import dbapi

with dbapi.connect(sys.argv[1]) as connection, connection.cursor() as cursor:
    if sys.argv[2] == "read":
        reader = cursor.execute("SELECT * FROM sales").fetch_record_batch()
        with pq.ParquetWriter("bare.parquet", reader.schema) as writer:
            for batch in reader:
                writer.write_batch(batch)
    else:
        file = pq.ParquetFile("bare.parquet")
        reader = pa.RecordBatchReader.from_batches(file.schema_arrow, file.iter_batches())
        cursor.adbc_ingest("copy", reader, mode="replace")
        connection.commit()
"""


def run(bench: Bench) -> Iterator[Result]:
    with run_postgres() as server:
        yield from _time_transfers(bench, server, bench.scale_rows(1_000_000))


def _time_transfers(bench: Bench, server: Postgres, rows: int) -> list[Result]:
    directory = bench.directory
    _write_project(directory, server)
    server.execute(
        "DROP TABLE IF EXISTS sales", f"CREATE TABLE sales AS {_ROWS.format(rows)}", "VACUUM sales"
    )
    expected = server.read_rows(_SUMMARY.format("sales"))

    def require_expected(actual: object) -> None:
        if actual != expected:
            raise BenchmarkError(f"expected {expected}, found {actual}")

    def build_reader(side: str, command: Command, file: str) -> Contender:
        query = _SUMMARY.format("read_parquet(?)")
        return Contender(
            side,
            command,
            prepare=lambda: (directory / file).unlink(missing_ok=True),
            verify=lambda _: require_expected(
                duckdb.execute(query, [str(directory / file)]).fetchall()
            ),
        )

    def build_writer(side: str, command: Command) -> Contender:
        return Contender(
            side,
            command,
            prepare=lambda: server.execute("DROP TABLE IF EXISTS copy", "CHECKPOINT"),
            verify=lambda _: require_expected(server.read_rows(_SUMMARY.format("copy"))),
        )

    def build_adbc_command(action: str) -> Command:
        return Command([sys.executable, "-c", _BARE, server.conninfo, action], directory)

    def build_product_command(node: str) -> Command:
        return build_product_command_line(directory, "run", "--nodes", node)

    readers = [
        build_reader(
            PRODUCT,
            build_product_command("source.sales"),
            "target/intermediate/source_sales.parquet",
        ),
        build_reader(_PEER, build_adbc_command("read"), "bare.parquet"),
    ]
    readers[1].run_contender()  # both writers start from its file, whichever sides are asked for
    writers = [
        build_writer(PRODUCT, build_product_command("source.copy")),
        build_writer(_PEER, build_adbc_command("write")),
    ]
    return [
        *bench.time_contenders(f"read {rows:,}", readers),
        *bench.time_contenders(f"write {rows:,}", writers),
    ]


def _write_project(directory: Path, server: Postgres) -> None:
    database = {"connection": "db"}
    files = {
        "seeknal_project.yml": {"name": "postgresql"},
        "profiles.yml": {"connections": {"db": server.settings}},
        "seeknal/sources/sales.yml": {"source": "postgresql", "table": "sales", "params": database},
        "seeknal/sources/copy.yml": {
            "source": "parquet",
            "table": "bare.parquet",
            "materialization": {"type": "postgresql", "table": "copy", **database},
        },
    }
    (directory / "seeknal" / "sources").mkdir(parents=True)
    for name, content in files.items():
        node = {"kind": "source", "name": Path(name).stem} if "/" in name else {}
        (directory / name).write_text(json.dumps(node | content))
