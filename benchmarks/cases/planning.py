"""Planning with nothing to run, on 500 and 5,000 stored hourly partitions in each store."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime, timedelta
from pathlib import Path

import yaml

from benchmarks.bench import Bench, Contender
from benchmarks.environments import PRODUCT, build_product_command_line
from benchmarks.measure import BenchmarkError, execute_command
from benchmarks.results import Result
from benchmarks.sides.project import write_files

_START_TIME = datetime(2020, 1, 1)
_EXPECTED_SUMMARY = "2 up to date."


def run(bench: Bench) -> Iterator[Result]:
    if not bench.is_selected(PRODUCT):
        return
    partition_counts = sorted({bench.scale_rows(500), bench.scale_rows(5_000)})
    for store in ("parquet", "duckdb"):
        roots = {count: bench.directory / f"{store}-{count}" for count in partition_counts}
        for partition_count, root in roots.items():
            _write_project(root, store, partition_count)
            execute_command(build_product_command_line(root, "run"))
        # Each partition count is a side, so that the runs are interleaved.
        contenders = [
            Contender(
                f"{partition_count:,} partitions",
                build_product_command_line(root, "plan"),
                verify=_check_nothing_to_run,
            )
            for partition_count, root in roots.items()
        ]
        yield from replace(bench, sides=()).time_contenders(f"plan, {store}", contenders)


def _write_project(root: Path, store: str, partition_count: int) -> None:
    end_time = _START_TIME + timedelta(hours=partition_count)
    documents = {
        "seeknal_project.yml": {"name": "bench", "store": store},
        "seeknal/sources/readings.yml": {
            "kind": "source",
            "name": "readings",
            "source": "csv",
            "table": "readings.csv",
        },
        "seeknal/transforms/hourly_totals.yml": {
            "kind": "transform",
            "name": "hourly_totals",
            "partitions": {
                "type": "hourly",
                "start": _START_TIME.isoformat(),
                "end": end_time.isoformat(),
                "column": "hour",
            },
            "inputs": [{"ref": "source.readings"}],
            "transform": "SELECT hour, sum(amount) AS total FROM input_0 GROUP BY hour",
        },
    }
    files = {path: yaml.safe_dump(document) for path, document in documents.items()}
    rows = (f"{_START_TIME + timedelta(hours=i)},{i}\n" for i in range(partition_count))
    write_files(root, {**files, "readings.csv": "hour,amount\n" + "".join(rows)})


def _check_nothing_to_run(output: str) -> None:
    if _EXPECTED_SUMMARY not in output.splitlines():
        raise BenchmarkError(f"`plan` did not print the line {_EXPECTED_SUMMARY!r}\n{output}")
