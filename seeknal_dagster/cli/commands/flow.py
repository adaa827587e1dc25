"""The `flow` commands."""

from collections.abc import Sequence
from pathlib import Path

import click

from seeknal_dagster.cli.arguments import (
    directory_option,
    get_profile_path,
    get_project_directory,
    get_shared_option,
    project_options,
    resolve_path_argument,
)
from seeknal_dagster.cli.output import format_count, print_error, print_message
from seeknal_dagster.cli.sharing import not_secret_option, print_project_errors
from seeknal_dagster.common.errors import UsageError
from seeknal_dagster.editing.flows.nodes import Connection
from seeknal_dagster.services.flow.add import NewFlowNode, add_flow_node
from seeknal_dagster.services.flow.connect import connect_flow_nodes
from seeknal_dagster.services.flow.group import group_flow_nodes
from seeknal_dagster.services.flow.import_ import import_component
from seeknal_dagster.services.flow.merge import install_flow_merge_driver, merge_flow_file

_owner_option = click.option(
    "--in", "owner", metavar="COMPONENT", help="Edit this component instead of flow.json."
)
_label_option = click.option("--label", help="A readable name.")
_VERSION_PATH = click.Path(exists=True, dir_okay=False, path_type=Path)


@click.group("flow")
@directory_option
def flow_command() -> None:
    """Edit flow.json and its components. An edit that would be invalid changes nothing."""


@flow_command.command("add")
@click.argument("node_id", metavar="ID")
@click.option("--template", metavar="ID", help="Run templates/ID.sql.")
@click.option("--component", metavar="ID", help="Run components/ID.json.")
@click.option("--ref", metavar="OUTPUT", help="Reference an output such as source.orders.")
@click.option("--param", "params", multiple=True, metavar="NAME=VALUE", help="May be repeated.")
@click.option(
    "--input",
    "inputs",
    multiple=True,
    metavar="[PORT=]SOURCE",
    help="Connect an input, as `flow connect` does. May be repeated.",
)
@_label_option
@_owner_option
@directory_option
def add_command(
    node_id: str,
    params: tuple[str, ...],
    inputs: tuple[str, ...],
    label: str | None,
    owner: str | None,
    template: str | None,
    component: str | None,
    ref: str | None,
) -> None:
    """Add a node. Without --template, --component or --ref, it runs nodes/ID.sql."""
    node = NewFlowNode(
        id=node_id,
        template=template,
        component=component,
        ref=ref,
        label=label,
        params=_parse_params(params),
        inputs=[(port, source) for port, _, source in (text.rpartition("=") for text in inputs)],
    )
    result = add_flow_node(get_project_directory(), node, owner)
    print_project_errors(result.errors)
    print_message(f"Added {node_id}.")
    for connection in result.connections:
        _print_connection(connection)


@flow_command.command("connect")
@click.argument("source")
@click.argument("target")
@_owner_option
@directory_option
def connect_command(source: str, target: str, owner: str | None) -> None:
    """Connect an output to an input, replacing the input's existing edge.

    Each is NODE:PORT, or NODE if it has only one. SOURCE may also be an output from outside
    the flow, such as source.orders.
    """
    result = connect_flow_nodes(get_project_directory(), source, target, owner)
    print_project_errors(result.errors)
    _print_connection(result.connection)


@flow_command.command("group")
@click.argument("names", metavar="NODE...", nargs=-1, required=True)
@click.option("--as", "component", metavar="ID", required=True, help="The new component's id.")
@_label_option
@_owner_option
@directory_option
def group_command(
    names: tuple[str, ...], component: str, label: str | None, owner: str | None
) -> None:
    """Move nodes into a new component, keeping their edges and documentation."""
    result = group_flow_nodes(get_project_directory(), names, component, label, owner)
    print_project_errors(result.errors)
    print_message(f"Grouped {format_count(result.node_count, 'node')} into {result.file}.")
    for direction, ports in (("input", result.inputs), ("output", result.outputs)):
        for name, inner_port in ports.items():
            print_message(f"  {direction} {component}:{name} is {inner_port}")


@flow_command.command("import")
@click.argument("source", type=click.Path(path_type=Path))
@click.argument("component")
@click.option("--as", "new_id", metavar="ID", help="Its id here. By default, SOURCE_COMPONENT.")
@click.option("--rev", metavar="REV", help="A branch, tag or commit, instead of main.")
@not_secret_option
@directory_option
def import_command(
    source: Path, component: str, new_id: str | None, rev: str | None, not_secret: tuple[str, ...]
) -> None:
    """Copy a component from another project's main branch or ZIP file, under new ids."""
    result = import_component(
        get_project_directory(),
        resolve_path_argument(source),
        component,
        new_id=new_id,
        revision=rev,
        not_secret=not_secret,
    )
    print_project_errors(result.errors)
    for file in result.created_files:
        print_message(f"Created {file}.")
    print_message(f"Use it with `seeknal-dagster flow add ID --component {result.component_id}`.")


@flow_command.command("prune")
@click.option("--dry-run", is_flag=True, help="List the columns, and change nothing.")
@project_options
def prune_command(dry_run: bool) -> None:
    """Drop the documentation of columns that the current outputs do not have."""
    # Only this subcommand needs the engine and a store, which are slow to import.
    from seeknal_dagster.services.flow.prune import prune_flow

    result = prune_flow(
        get_project_directory(),
        dry_run=dry_run,
        env=get_shared_option("env"),
        profile=get_profile_path(),
    )
    for warning in result.warnings:
        print_error(str(warning))
    for output_id in result.unconfirmed_ids:
        print_error(f"Skipped {output_id}: it has not run with its current definition and inputs.")
    for file, key, column in result.dropped:
        print_message(f"{file}: {key}: {column}")
    verb = "Would drop" if dry_run else "Dropped"
    print_message(f"{verb} the documentation of {format_count(len(result.dropped), 'column')}.")


@flow_command.command("install-merge-driver")
@directory_option
def install_merge_driver_command() -> None:
    """Have git merge flow.json, components and documentation.json by id."""
    install_flow_merge_driver(get_project_directory())
    print_message("Installed. Commit .gitattributes, and run this command once in every clone.")


@flow_command.command("merge")
@click.argument("base", type=_VERSION_PATH)
@click.argument("ours", type=_VERSION_PATH)
@click.argument("theirs", type=_VERSION_PATH)
@click.argument("path", type=click.Path(path_type=Path))
@click.option(
    "--marker-size", type=click.IntRange(1, 100), default=7, help="Conflict marker length."
)
def merge_command(base: Path, ours: Path, theirs: Path, path: Path, marker_size: int) -> None:
    """Merge three versions of the file PATH into OURS. Git calls this as its merge driver."""
    result = merge_flow_file(base, ours, theirs, path, marker_size)
    lines = [*map(str, result.conflicts), *map(str, result.errors)]
    if result.parse_error:
        lines += [
            "One version cannot be parsed, so it was merged line by line.",
            str(result.parse_error),
        ]
    if result.errors:
        lines += [
            "The edits do not overlap, but are invalid together. Correct the file and add it."
        ]
    if lines:
        print_error("\n".join([f"{path} needs manual resolution:", *lines]))
        raise click.exceptions.Exit(1)


def _parse_params(assignments: Sequence[str]) -> dict[str, str]:
    params: dict[str, str] = {}
    for name, separator, value in (assignment.partition("=") for assignment in assignments):
        if not separator or name in params:
            raise UsageError(f"Give the parameter '{name}' one value, as --param {name}=VALUE.")
        params[name] = value
    return params


def _print_connection(connection: Connection) -> None:
    suffix = f", in place of {connection.replaced_source}" if connection.replaced_source else ""
    print_message(f"Connected {connection.source} to {connection.target}{suffix}.")
