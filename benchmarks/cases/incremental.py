"""Little or nothing to do, on the wide workload's 200 nodes."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import count

from benchmarks import sides, workloads
from benchmarks.bench import Bench, Contender
from benchmarks.checks import check_tables, compute_expected_tables
from benchmarks.environments import PRODUCT
from benchmarks.measure import BenchmarkError, Command
from benchmarks.pipeline import Pipeline
from benchmarks.results import Result
from benchmarks.sides.project import Project
from benchmarks.sides.seeknal import write_node

_EDITED = 20  # a branch of the tree with 14 descendants


def run(bench: Bench) -> Iterator[Result]:
    pipeline = workloads.build_workload("wide", bench.scale)
    pipeline.write_data(bench.directory)
    expected = compute_expected_tables(pipeline, bench.directory)
    projects = [
        sides.write_project(s, pipeline, bench.directory)
        for s in (PRODUCT, "seeknal")
        if bench.is_selected(s)
    ]
    for project in projects:
        project.build_contender(expected).run_contender()
    yield from bench.time_contenders(
        "plan", [_build_idle_contender(project, "plan") for project in projects]
    )
    yield from bench.time_contenders(
        "run, nothing to do", [_build_idle_contender(project, "run") for project in projects]
    )
    yield from bench.time_contenders(
        "run, after one edit", [_build_edit_contender(project) for project in projects]
    )


def _build_idle_contender(project: Project, subcommand: str) -> Contender:
    before = _get_modification_times(project)
    command = _build_command(project, subcommand)
    return Contender(project.side, command, verify=lambda _: _check_ran(project, before, set()))


def _build_edit_contender(project: Project) -> Contender:
    root, surcharges = project.full_run.cwd, count(1)
    affected = set(project.pipeline.list_descendants(workloads.build_branch(_EDITED).name))
    nodes, before = list(project.pipeline.nodes), {}

    def edit_node() -> None:
        # A text never seen before, so that no side can answer from an earlier repeat.
        nodes[_EDITED] = workloads.build_branch(_EDITED, next(surcharges))
        write_node(nodes[_EDITED], project.pipeline, root)
        before.update(_get_modification_times(project))

    def verify(_output: str) -> None:
        _check_ran(project, before, affected)
        check_tables(
            project.side, project.read, compute_expected_tables(Pipeline(tuple(nodes)), root)
        )

    return Contender(project.side, _build_command(project, "run"), edit_node, verify)


def _build_command(project: Project, subcommand: str) -> Command:
    return replace(project.full_run, argv=[project.full_run.argv[0], subcommand])


def _get_modification_times(project: Project) -> dict[str, int]:
    files = project.tables.glob("*.parquet")
    return {file.stem.partition("_")[2]: file.stat().st_mtime_ns for file in files}


def _check_ran(project: Project, before: dict[str, int], nodes: set[str]) -> None:
    rewritten = {name for name, _ in _get_modification_times(project).items() ^ before.items()}
    if odd := rewritten ^ nodes:
        raise BenchmarkError(f"{project.side} wrongly ran or skipped {sorted(odd)[:10]}")
    if project.history:
        project.history.check_materializations(nodes)
