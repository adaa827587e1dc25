"""The `run` command."""

from contextlib import chdir
from typing import Any

import click

from seeknal_dagster.cli.arguments import (
    open_project,
    project_options,
)
from seeknal_dagster.cli.interrupts import exit_on_interrupt
from seeknal_dagster.cli.plan_display import print_plan
from seeknal_dagster.cli.run_display import RunDisplay
from seeknal_dagster.cli.run_options import execution_options, run_options
from seeknal_dagster.graph.project import Project
from seeknal_dagster.services.plan import find_orphans, plan_project
from seeknal_dagster.services.run import run_project
from seeknal_dagster.services.run_arguments import RunArguments


@click.command("run")
@run_options
@execution_options
@click.option(
    "--parallel", "--continue-on-error", is_flag=True, expose_value=False, help="Always in effect."
)
@project_options
@exit_on_interrupt()
def run_command(**flags: Any) -> None:
    """Compute what has changed, or what the flags select."""
    execute_run(open_project(), **flags)


def execute_run(
    project: Project, max_workers: int | None, dry_run: bool, verbose: bool, **flags: Any
) -> None:
    """Run `project` with `flags` as its `RunArguments`, and exit with the run's status."""
    arguments, display = RunArguments(**flags), RunDisplay()
    if dry_run:
        print_plan(
            plan_project(project, arguments, display, check_ancestors=True), find_orphans(project)
        )
        return
    # DuckDB resolves a relative path in user SQL against the working directory before its search
    # path, and has no setting to prevent that. Only a process's entry point may change directory.
    with chdir(project.root), display:
        result = run_project(project, arguments, display, max_workers=max_workers)
    display.print_summary(result, verbose)
    if result.is_cancelled:
        raise KeyboardInterrupt
    if result.has_failures:
        click.get_current_context().exit(1)
