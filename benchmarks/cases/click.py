"""From a click on Materialize to success, on the small workload."""

import sys
import time
from collections.abc import Iterator
from dataclasses import replace

import yaml

from benchmarks import sides, workloads
from benchmarks.bench import Bench
from benchmarks.checks import compute_expected_tables
from benchmarks.environments import PRODUCT, build_product_command_line, get_product_environment
from benchmarks.measure import Command
from benchmarks.results import Result
from benchmarks.sides import dagster
from benchmarks.sides.project import Project
from benchmarks.webserver import run_server

_QUEUE_POLL_SECONDS = 5  # Dagster's default


def run(bench: Bench) -> Iterator[Result]:
    pipeline = workloads.build_workload("small", bench.scale)
    pipeline.write_data(bench.directory)
    expected = compute_expected_tables(pipeline, bench.directory)
    # One server at a time, not interleaved: an idle one's daemon would take CPU from the other.
    for side in filter(bench.is_selected, (PRODUCT, "dagster")):
        project = sides.write_project(side, pipeline, bench.directory)
        environment = get_product_environment() if side == PRODUCT else dagster.create_environment()
        result = Result("click to success", side, versions=environment.format_versions())
        with run_server(_build_dev_command(project)) as server:
            project.delete_tables()
            server.materialize_all()
            for repeat in range(bench.repeats):
                project.check_results(expected)
                project.delete_tables()
                # Spread the clicks over the queue's period, or all would meet one phase of it.
                time.sleep(1 + _QUEUE_POLL_SECONDS * (repeat + 0.5) / bench.repeats)
                result.seconds.append(server.materialize_all())
                print(f"{result.row}, {side}, timed: {result.seconds[-1]:.2f} s", file=sys.stderr)
            project.check_results(expected)
        yield result


def _build_dev_command(project: Project) -> Command:
    root = project.full_run.cwd
    if project.side == PRODUCT:
        return build_product_command_line(root, "dev", "--no-open")
    (root / "home" / "dagster.yaml").write_text(yaml.safe_dump(dagster.DEFAULT_INSTANCE))
    program = dagster.create_environment().get_program_path("dagster")
    return replace(project.full_run, argv=[program, "dev", "-f", "definitions.py"])
