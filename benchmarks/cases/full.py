"""A full run of each workload."""

from collections.abc import Iterator

from benchmarks import sides, workloads
from benchmarks.bench import Bench
from benchmarks.checks import compute_expected_tables
from benchmarks.results import Result


def run(bench: Bench) -> Iterator[Result]:
    for name in bench.workloads:
        pipeline, directory = workloads.build_workload(name, bench.scale), bench.directory / name
        pipeline.write_data(directory)
        expected = compute_expected_tables(pipeline, directory)
        projects = [
            sides.write_project(s, pipeline, directory)
            for s in sides.WRITERS
            if bench.is_selected(s)
        ]
        yield from bench.time_contenders(
            name, [project.build_contender(expected) for project in projects]
        )
