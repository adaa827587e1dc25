"""The `compile` command."""

from collections.abc import Iterator
from typing import Any

import click

from seeknal_dagster.cli.arguments import open_project, project_options
from seeknal_dagster.cli.output import print_message
from seeknal_dagster.cli.run_options import single_node_options
from seeknal_dagster.services.compile import CompiledNode, compile_nodes


@click.command("compile")
@click.argument("node")
@single_node_options
@project_options
def compile_command(
    node: str, params: dict[str, Any], date: str | None, partition: str | None
) -> None:
    """Print a node's SQL without running it. For a component instance, print every node's."""
    compiled = compile_nodes(
        open_project(), node, params=params, date=date, partition_key=partition
    )
    print_message("\n\n".join(section for each in compiled for section in _format_sections(each)))


def _format_sections(compiled: CompiledNode) -> Iterator[str]:
    header = [compiled.node.id, *(f"{table} is {ref}" for table, ref in compiled.inputs)]
    yield "\n".join(f"-- {' '.join(line.splitlines())}" for line in header)
    for statement in compiled.statements:
        yield f"-- {statement.origin}\n{statement.sql}" if statement.origin else statement.sql
