"""The `plan` command."""

from typing import Any

import click

from seeknal_dagster.cli.arguments import open_project, project_options
from seeknal_dagster.cli.listener import TerminalListener
from seeknal_dagster.cli.plan_display import print_plan
from seeknal_dagster.cli.run_options import run_options
from seeknal_dagster.services.plan import find_orphans, plan_project
from seeknal_dagster.services.run_arguments import RunArguments


@click.command("plan")
@click.argument("environment", required=False)
@run_options
@project_options
def plan_command(environment: str | None, **flags: Any) -> None:
    """Show what `run` would compute, and why."""
    project = open_project(env=environment)
    print_plan(
        plan_project(project, RunArguments(**flags), TerminalListener()), find_orphans(project)
    )
