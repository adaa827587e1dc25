"""Running one edit in a new environment and promoting it, on the wide workload's 200 nodes."""

import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import count
from pathlib import Path

from benchmarks import sides, workloads
from benchmarks.bench import Bench, Contender
from benchmarks.checks import History, check_tables, compute_expected_tables
from benchmarks.environments import PRODUCT, Environment
from benchmarks.measure import BenchmarkError, Command, execute_command
from benchmarks.pipeline import Pipeline
from benchmarks.results import Result
from benchmarks.sides import seeknal, sqlmesh
from benchmarks.sides.project import Project

_EDITED_INDEX = 20  # a branch of the tree with 14 descendants
_ENVIRONMENT_NAME = "trial"
_PLAN_FLAGS = shlex.join(sqlmesh.PLAN_FLAGS)
# Shell command lines, in which {program} is the side's executable and {name} the environment.
_TIMED_STEPS = {
    PRODUCT: (
        "{program} env create {name}",
        "{program} run --env {name}",
        "{program} env promote {name}",
    ),
    "seeknal": (
        "{program} env plan {name}",
        "{program} env apply {name}",
        "echo y | {program} env promote {name}",  # it has no flag that skips the prompt
    ),
    sqlmesh.SIDE: ("{program} plan {name} " + _PLAN_FLAGS, "{program} plan " + _PLAN_FLAGS),
}
_DELETE_STEPS = {
    PRODUCT: "{program} env delete {name} --yes",
    "seeknal": "echo y | {program} env delete {name}",
    sqlmesh.SIDE: "{program} invalidate {name} --sync",
}


def run(bench: Bench) -> Iterator[Result]:
    pipeline = workloads.build_workload("wide", bench.scale)
    pipeline.write_data(bench.directory)
    expected = compute_expected_tables(pipeline, bench.directory)
    projects = {
        side: _write_project(side, pipeline, bench.directory)
        for side in filter(bench.is_selected, _TIMED_STEPS)
    }
    for project in projects.values():
        project.build_contender(expected).run_contender()
    contenders = [_build_promotion_contender(project) for project in projects.values()]
    for result in bench.time_contenders("create, run, promote", contenders):
        # The timed program is the shell, which does not identify the side's Python environment.
        program = Path(projects[result.side].full_run.argv[0])
        yield replace(result, versions=Environment(program.parent.parent).format_versions())


def _write_project(side: str, pipeline: Pipeline, directory: Path) -> Project:
    if side == sqlmesh.SIDE:
        root = sides.create_project_root(side, pipeline, directory)
        return sqlmesh.write_sqlmesh_project(pipeline, root)
    return sides.write_project(side, pipeline, directory)


def _build_promotion_contender(project: Project) -> Contender:
    root, surcharges = project.full_run.cwd, count(1)
    nodes = list(project.pipeline.nodes)
    affected = set(project.pipeline.list_descendants(nodes[_EDITED_INDEX].name))

    def prepare_repeat() -> None:
        surcharge = next(surcharges)
        if surcharge > 1:
            execute_command(_build_shell_command(project, [_DELETE_STEPS[project.side]]))
        # A text never seen before, so that no side can reuse the result of an earlier repeat.
        node = nodes[_EDITED_INDEX] = workloads.build_branch(_EDITED_INDEX, surcharge)
        if project.side == sqlmesh.SIDE:
            sqlmesh.write_model(node, root)
        else:
            seeknal.write_node(node, project.pipeline, root)

    def verify_production(output: str) -> None:
        expected = compute_expected_tables(Pipeline(tuple(nodes)), root)
        check_tables(project.side, project.read, expected)
        if project.side == PRODUCT:
            _check_adoption(root, output, affected)

    command = _build_shell_command(project, _TIMED_STEPS[project.side])
    return Contender(project.side, command, prepare_repeat, verify_production)


def _build_shell_command(project: Project, steps: Sequence[str]) -> Command:
    program = shlex.quote(str(project.full_run.argv[0]))
    script = " && ".join(step.format(program=program, name=_ENVIRONMENT_NAME) for step in steps)
    return replace(project.full_run, argv=["/bin/sh", "-c", script])


def _check_adoption(root: Path, output: str, affected: set[str]) -> None:
    """Each affected node must be computed once and adopted once, and be in both run histories."""
    for status in ("SUCCESS", "ADOPTED"):
        names = sorted(re.findall(rf"^\w+\.(\w+): {status}\b", output, re.MULTILINE))
        if names != sorted(affected):
            raise BenchmarkError(f"{PRODUCT}: {status} for {names}, expected {sorted(affected)}")
    for name in (_ENVIRONMENT_NAME, "default"):
        History(root / ".seeknal-dagster" / "dagster" / name).check_materializations(affected)
