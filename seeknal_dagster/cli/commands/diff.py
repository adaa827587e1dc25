"""The `diff` command."""

import json
from collections.abc import Iterator
from typing import Any

import click

from seeknal_dagster.analysis.definition_diff import Difference
from seeknal_dagster.cli.arguments import (
    changed_option,
    get_project_directory,
    get_shared_option,
    node_list_option,
    open_project,
    parse_name_list,
    project_options,
    select_option,
)
from seeknal_dagster.cli.output import format_count, print_data, print_error
from seeknal_dagster.cli.sharing import print_project_errors
from seeknal_dagster.common.errors import UsageError
from seeknal_dagster.graph.project import DEFAULT_ENV
from seeknal_dagster.services.diff import DiffResult, diff_project
from seeknal_dagster.services.selection import select_nodes

_SIGNS = {"added": ("+", "green"), "removed": ("-", "red"), "changed": ("~", "yellow")}


@click.command("diff")
@click.argument("revision", metavar="[REV]", required=False)
@click.option("--rows", is_flag=True, help="Compare the stored tables of two environments.")
@click.option(
    "--against", metavar="ENV", help="The environment with the old rows.  [default: default]"
)
@node_list_option("Compare only the rows of these nodes.")
@select_option
@changed_option
@click.option(
    "--key", multiple=True, callback=parse_name_list, metavar="COLUMN", help="Match rows on these."
)
@click.option(
    "--markdown", is_flag=True, help="Print the row diff as Markdown, for a pull request."
)
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
@click.option("--exit-code", is_flag=True, help="Exit with 1 if anything changed.")
@project_options
def diff_command(
    revision: str | None, rows: bool, as_json: bool, exit_code: bool, **row_flags: Any
) -> None:
    """Show the definitions changed since REV (by default HEAD), or with --rows the data."""
    if rows and revision is not None:
        raise UsageError("--rows compares environments, not commits. Write `--changed REV`.")
    if rows:
        has_changes = _show_row_diff(as_json, **row_flags)
    elif names := [n for n, v in {**row_flags, "env": get_shared_option("env")}.items() if v]:
        raise UsageError(f"--{names[0]} applies to stored tables. Add --rows.")
    else:
        has_changes = _show_definition_diff(revision or "HEAD", as_json)
    if exit_code and has_changes:
        raise click.exceptions.Exit(1)


def _show_row_diff(
    as_json: bool,
    against: str | None,
    nodes: tuple[str, ...],
    select: tuple[str, ...],
    changed: str | None,
    key: tuple[str, ...],
    markdown: bool,
) -> bool:
    from seeknal_dagster.cli.row_diff_display import format_markdown, print_row_diffs
    from seeknal_dagster.services.row_diff import diff_rows

    if as_json and markdown:
        raise UsageError("--json and --markdown are two formats. Pass one.")
    project, against = open_project(), DEFAULT_ENV if against is None else against
    selected = select_nodes(project, nodes, select, changed)
    diffs = diff_rows(project, against, selected, key, includes_orphans=not (nodes or select))
    if as_json:
        tables = [diff.to_json() for diff in diffs]
        print_data(json.dumps({"env": project.env, "against": against, "tables": tables}, indent=2))
    elif markdown:
        print_data(format_markdown(diffs, project.env, against))
    else:
        print_row_diffs(diffs, project.env, against)
    return any(diff.status != "equal" for diff in diffs)


def _show_definition_diff(revision: str, as_json: bool) -> bool:
    result = diff_project(get_project_directory(), revision)
    if result.commit_errors:
        heading = f"{revision} has errors, so the nodes in these files count as added:"
        print_error("\n".join([heading, *map(str, result.commit_errors)]))
    print_project_errors(result.errors)
    # The values in a difference are already masked.
    if as_json:
        print_data(json.dumps(result.to_json(), indent=2))
    else:
        print_data("\n".join(_render_lines(result, revision)))
    return result.has_changes


def _render_lines(result: DiffResult, revision: str) -> Iterator[str]:
    for heading, changes in (("Nodes", result.nodes), ("Interfaces", result.interfaces)):
        if changes:
            yield f"{heading}:"
        for change in changes:
            shows_label = change.label and not change.id.endswith(change.label.replace(" / ", "::"))
            label = f" ({change.label})" if shows_label else ""
            yield f"  {_format_sign(change.status)} {change.id}{label}"
            for difference in change.differences:
                yield f"      {_format_sign(difference.status)} {_format_difference(difference)}"
    if result.downstream_ids:
        yield "Downstream:"
        yield from (f"    {node_id}" for node_id in result.downstream_ids)
    if result.has_changes:
        nodes = format_count(len(result.nodes), "node")
        interfaces = format_count(len(result.interfaces), "interface")
        downstream = f"{len(result.downstream_ids):,} downstream"
        yield f"{nodes} and {interfaces} changed since {revision}, with {downstream}."
    else:
        yield f"No node or interface changed since {revision}."


def _format_sign(status: str) -> str:
    sign, color = _SIGNS[status]
    return click.style(sign, fg=color)


def _format_difference(difference: Difference) -> str:
    def format_value(value: Any) -> str:
        is_id = isinstance(value, str) and difference.aspect in ("edge", "input", "output")
        return value if is_id else json.dumps(value, ensure_ascii=False)

    subject = " ".join(filter(None, [difference.aspect, difference.name]))
    values = {
        "added": [difference.after],
        "removed": [difference.before],
        "changed": [difference.before, difference.after],
    }[difference.status]
    if all(value is None for value in values):
        return subject
    return f"{subject}: {' -> '.join(map(format_value, values))}"
