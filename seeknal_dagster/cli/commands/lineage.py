"""The `lineage` command."""

import sys
import webbrowser
from collections.abc import Iterator
from pathlib import Path

import click

from seeknal_dagster.analysis.lineage.chart import ChartTable
from seeknal_dagster.cli.arguments import (
    open_project,
    parse_name_list,
    project_options,
    select_option,
    set_project_directory,
)
from seeknal_dagster.cli.desktop import has_desktop
from seeknal_dagster.cli.lineage import tree
from seeknal_dagster.cli.lineage.page import render_page
from seeknal_dagster.cli.output import print_data, print_message
from seeknal_dagster.common import secrets
from seeknal_dagster.common.errors import UsageError
from seeknal_dagster.services.lineage import LineageResult, trace_lineage


@click.command("lineage")
@click.argument("node", required=False)
@click.option("-c", "--column", metavar="NAME", help="Follow one column of NODE.")
@click.option("--ascii", "as_text", is_flag=True, help="Print a tree, and write no page.")
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Where to write, if not to target/lineage.html or, with --ascii, the terminal.",
)
@click.option("--no-open", is_flag=True, help="Do not open the page in a browser.")
@click.option(
    "--tags", multiple=True, callback=parse_name_list, help="Only these, with their ancestors."
)
@click.option(
    "--exclude-tags", multiple=True, callback=parse_name_list, help="Hide nodes with these tags."
)
@select_option
@click.option("--path", type=click.Path(path_type=Path), help="The same as -C.")
@click.option("-p", "--project", "title", metavar="NAME", help="The page's title.")
@project_options
def lineage_command(
    node: str | None,
    column: str | None,
    as_text: bool,
    output: Path | None,
    no_open: bool,
    tags: tuple[str, ...],
    exclude_tags: tuple[str, ...],
    select: tuple[str, ...],
    path: Path | None,
    title: str | None,
) -> None:
    """Show where tables and columns come from, and what they feed."""
    if column is not None and node is None:
        raise UsageError("--column needs a node, as in `lineage transform.paid --column total`.")
    if path:
        set_project_directory(path)
    project = open_project()
    result = trace_lineage(
        project, node, column, tags=tags, select=select, exclude_tags=exclude_tags
    )
    if as_text:
        # Mask before escaping, which could change the text of a secret.
        text = "".join(
            f"{_escape_line(secrets.mask_secrets(line))}\n" for line in _render_trees(result)
        )
        if output:
            _write_output(output, text)
        else:
            print_data(text, newline=False)
        return
    output = output or project.target_directory / "lineage.html"
    title, focus = title or project.settings.name, next(iter(result.focus), None)
    _write_output(output, render_page(title, result.description, result.tables, focus))
    if not no_open and sys.stdout.isatty() and has_desktop():
        webbrowser.open(output.absolute().as_uri())


def _render_trees(result: LineageResult) -> Iterator[str]:
    if not result.focus:
        yield from tree.render_project_tree(result.tables)
    for index, item in enumerate(result.focus):
        if index:
            yield ""
        yield from (
            tree.render_table_tree(item)
            if isinstance(item, ChartTable)
            else tree.render_column_tree(item)
        )


def _escape_line(text: str) -> str:
    """Escape control characters, so that a name cannot add a line or a terminal command."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def _write_output(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")
    print_message(str(path.absolute()))
