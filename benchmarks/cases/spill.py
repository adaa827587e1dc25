"""SQL over data three times the memory limit."""

from collections.abc import Iterator

from benchmarks.bench import Bench
from benchmarks.checks import compute_expected_tables
from benchmarks.environments import PRODUCT
from benchmarks.pipeline import Pipeline, Source, Sql
from benchmarks.results import Result
from benchmarks.sides import seeknal

_NOISE_COLUMNS = 8  # of hashes, which no encoding shrinks: the file is as large as the data


def run(bench: Bench) -> Iterator[Result]:
    if not bench.is_selected(PRODUCT):
        return
    megabytes = max(200, bench.scale_rows(400))  # DuckDB itself needs some room to sort and write
    pipeline = _build_pipeline(rows=3 * megabytes * 10**6 // (8 * _NOISE_COLUMNS))
    pipeline.write_data(bench.directory)
    project = seeknal.write_product_project(
        pipeline, bench.directory, memory_limit=f"{megabytes}MB"
    )
    contender = project.build_contender(compute_expected_tables(pipeline, bench.directory))
    [result] = bench.time_contenders(f"memory_limit: {megabytes}MB", [contender])
    size = (bench.directory / pipeline.sources["events"].path).stat().st_size
    result.note = f"a sort, a join and an aggregate over {size / 1e6:,.0f} MB of parquet"
    yield result


def _build_pipeline(rows: int) -> Pipeline:
    noise = ", ".join(f"hash(i, {n}) AS h{n}" for n in range(_NOISE_COLUMNS))
    return Pipeline((
        Source("events", f"SELECT i AS id, {noise} FROM range({rows}) t(i)"),
        Sql("ordered", "SELECT * FROM {events} ORDER BY h0"),
        Sql("paired", "SELECT a.id, a.h1, b.h2 FROM {ordered} a JOIN {events} b"
                      " ON b.id = a.id + 1"),
        Sql("buckets", f"SELECT h1 % {rows // 2} AS bucket, count(*) AS n, max(h2) AS top"
                       " FROM {paired} GROUP BY ALL"),
    ))  # fmt: skip
