"""Ten times the nodes."""

from collections.abc import Iterator
from pathlib import Path

from benchmarks import sides, workloads
from benchmarks.bench import Bench
from benchmarks.checks import compute_expected_tables
from benchmarks.environments import PRODUCT, get_product_environment
from benchmarks.measure import BenchmarkError, Command, execute_command
from benchmarks.results import Result

_ROWS = 1000  # few, so that the cost of a node is the product's and not DuckDB's
_FLOOR = 2  # nodes in the project whose run stands for start-up
# Imports cost the same at any size and would flatter the ratio, so the clock starts after them.
_LOAD = """\
import time, dagster
from seeknal_dagster import load_definitions
began = time.perf_counter()
repository = load_definitions(".").get_repository_def()
repository.load_all_definitions()
print(len(repository.asset_graph.get_all_asset_keys()), time.perf_counter() - began)
"""


def run(bench: Bench) -> Iterator[Result]:
    if not bench.is_selected(PRODUCT):
        return
    few = max(10, bench.scale_rows(200))
    many = few * 10
    runs = {nodes: _time_run(bench, nodes) for nodes in (_FLOOR, few, many)}
    loads = {nodes: Result(f"load {nodes:,} nodes", PRODUCT) for nodes in (few, many)}
    for _ in range(bench.repeats):
        for nodes, result in loads.items():
            result.seconds.append(_time_loading(bench.directory / str(nodes) / PRODUCT, nodes))
    loads[many].note = f"{loads[many].median / loads[few].median:.1f} times the load of {few:,}"
    for nodes in (few, many):
        extra = runs[nodes].median - runs[_FLOOR].median
        whole, net = runs[nodes].median / nodes, extra / (nodes - _FLOOR)
        runs[nodes].note = f"{whole * 1000:.1f} ms a node; {net * 1000:.1f} ms without start-up"
    yield from (*loads.values(), *runs.values())


def _time_run(bench: Bench, nodes: int) -> Result:
    pipeline, directory = workloads.wide(_ROWS, nodes), bench.directory / str(nodes)
    pipeline.write_data(directory)
    contender = sides.write_project(PRODUCT, pipeline, directory).build_contender(
        compute_expected_tables(pipeline, directory)
    )
    return bench.time_contenders(f"run {nodes:,} nodes", [contender])[0]


def _time_loading(root: Path, nodes: int) -> float:
    output = execute_command(
        Command([get_product_environment().get_program_path("python"), "-c", _LOAD], root)
    ).output
    assets, seconds = output.split()[-2:]
    if int(assets) != nodes:
        raise BenchmarkError(f"{nodes} nodes loaded as {assets} assets")
    return float(seconds)
