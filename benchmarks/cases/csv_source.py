"""One large CSV source, whose every value we check and Seeknal does not."""

from collections.abc import Iterator

from benchmarks import sides
from benchmarks.bench import Bench
from benchmarks.checks import compute_expected_tables
from benchmarks.environments import PRODUCT
from benchmarks.pipeline import Pipeline, Source, Sql
from benchmarks.results import Result


def run(bench: Bench) -> Iterator[Result]:
    rows = bench.scale_rows(10_000_000)
    sales = f"""
        SELECT i AS id, (hash(i, 1) % 100000)::BIGINT AS customer_id,
               hash(i, 2) % 50000 / 100 AS price,
               DATE '2024-01-01' + (hash(i, 3) % 900)::INT AS day,
               ['paid', 'open', 'refunded'][(1 + hash(i, 4) % 3)::INT] AS status
        FROM range({rows}) t(i)"""
    totals = "SELECT day, status, count(*) AS sales, max(price) AS top FROM {sales} GROUP BY ALL"
    pipeline = Pipeline((Source("sales", sales, "csv"), Sql("totals", totals)))
    pipeline.write_data(bench.directory)
    expected = compute_expected_tables(pipeline, bench.directory)
    selected_sides = filter(bench.is_selected, (PRODUCT, "seeknal"))
    projects = [sides.write_project(side, pipeline, bench.directory) for side in selected_sides]
    yield from bench.time_contenders(
        f"{rows:,} rows", [project.build_contender(expected) for project in projects]
    )
