"""The `env` command and its subcommands."""

import json
from datetime import UTC, datetime
from typing import Any

import click

from seeknal_dagster.cli.arguments import open_project, profile_options
from seeknal_dagster.cli.confirmation import confirm_if_attended
from seeknal_dagster.cli.interrupts import exit_on_interrupt
from seeknal_dagster.cli.output import format_count, print_data
from seeknal_dagster.cli.run_options import execution_options, promotion_options
from seeknal_dagster.cli.tables import print_table
from seeknal_dagster.graph.project import DEFAULT_ENV
from seeknal_dagster.services import environments


@click.group("env")
def env_command() -> None:
    """Try a change on production data in a fork, and promote it."""


@env_command.command("create")
@click.argument("name")
@click.option("--from", "parent", metavar="ENV", default=DEFAULT_ENV, help="The one to fork.")
@profile_options
def create_command(name: str, parent: str) -> None:
    """Create NAME with all tables, state and partitions of `default`, copying no data."""
    count = environments.create_environment(open_project(parent), name)
    print_data(
        f"Created {name} from {parent}, with {format_count(count, 'stored result')}. "
        f"Use it with `--env {name}`."
    )


@env_command.command("list")
@click.option("--json", "as_json", is_flag=True, help="Print a JSON list.")
@profile_options
def list_command(as_json: bool) -> None:
    """List the environments."""
    project = open_project()
    entries = [
        {
            "name": entry.name,
            "parent": next(iter(entry.ancestors), None),
            "created": entry.time_ns
            and datetime.fromtimestamp(entry.time_ns // 10**9, UTC).isoformat(),
            "complete": entry.is_complete,
            "active": entry.name == project.env,
        }
        for entry in environments.list_environments(project)
    ]
    if as_json:
        print_data(json.dumps(entries, indent=2))
        return
    rows = [
        [
            *(entry[field] or "" for field in ("name", "parent", "created")),
            "incomplete" if not entry["complete"] else "used without --env" * bool(entry["active"]),
        ]
        for entry in entries
    ]
    print_table(["name", "parent", "created", "note"], rows)


@env_command.command("delete")
@click.argument("name")
@click.option("-y", "--yes", is_flag=True, help="Do not ask for confirmation.")
@profile_options
def delete_command(name: str, yes: bool) -> None:
    """Delete the tables, run history and target/ directory of NAME."""
    project = open_project()
    if not yes:
        confirm_if_attended(f"Delete the environment {name}, with the rows that only it has?")
    environments.delete_environment(project, name)
    print_data(f"Deleted {name}.")


@env_command.command("promote")
@click.argument("name")
@click.option("--to", "target", metavar="ENV", default=DEFAULT_ENV, help="The one to run in.")
@promotion_options
@execution_options
@profile_options
@exit_on_interrupt()
def promote_command(name: str, target: str, **flags: Any) -> None:
    """Run in `default`, adopting each result of NAME that it would compute the same."""
    from seeknal_dagster.cli.commands.run import execute_run

    execute_run(open_project(target), promoted_env=name, **flags)
