"""The options that `run`, `plan`, `compile` and `dry-run` share, and their parsers."""

import json
import math
from collections.abc import Callable
from typing import Any

import click

from seeknal_dagster.cli.arguments import (
    CommandFunction,
    changed_option,
    combine_options,
    node_list_option,
    parse_name_list,
    select_option,
)
from seeknal_dagster.formats.syntax.exact_numbers import parse_json


def _parse_params(_: click.Context, __: click.Parameter, texts: tuple[str, ...]) -> dict[str, Any]:
    params: dict[str, Any] = {}
    for text in texts:
        name, equals, value = text.partition("=")
        try:
            if equals and name.replace(".", "_").isidentifier():
                params[name] = _parse_value(value)
            elif isinstance(parsed := parse_json(text), dict):
                params |= parsed
            else:
                raise ValueError("it is not an object")
            json.dumps(params, ensure_ascii=False).encode()
        except UnicodeError:
            raise click.BadParameter("it is not UTF-8 text. Check the shell's encoding.") from None
        except (ValueError, RecursionError) as error:
            example = """'{"limit": 10}' or limit=10"""
            raise click.BadParameter(f"{error}. Write it as {example}.") from None
    return params


def _parse_value(text: str) -> object:
    """Parse `text` as JSON, unless that would change it, as with `007`, `1.10` or `NaN`."""
    try:
        value = parse_json(text)
    except ValueError:
        return text
    is_finite = not isinstance(value, float) or math.isfinite(value)
    is_canonical = isinstance(value, list | dict) or (is_finite and json.dumps(value) == text)
    return value if is_canonical else text


def _require_utf8(_: click.Context, __: click.Parameter, text: str | None) -> str | None:
    try:
        (text or "").encode()
    except UnicodeError:
        raise click.BadParameter("it is not UTF-8 text. Check the shell's encoding.") from None
    return text


def _parse_date(_: click.Context, __: click.Parameter, text: str | None) -> str | None:
    # Imported here, so that `env create` does not import the planner.
    from seeknal_dagster.services.run_arguments import normalize_date

    try:
        return normalize_date(text) if text else None
    except ValueError:
        raise click.BadParameter(f"'{text}' is not a date. Write it as 2026-01-31.") from None


_NAME_LIST: dict[str, Any] = {"multiple": True, "callback": parse_name_list, "metavar": "NAME"}
_DATE: dict[str, Any] = {"callback": _parse_date, "metavar": "DATE"}


def single_node_options(command: CommandFunction) -> CommandFunction:
    """Add --params, --date and --partition, which every command that renders a node takes."""
    apply_options: Callable[[CommandFunction], CommandFunction] = combine_options(
        click.option(
            "--params",
            multiple=True,
            callback=_parse_params,
            metavar="JSON",
            help="Values for params, as a JSON object or NAME=VALUE.",
        ),
        click.option("--date", **_DATE, help="The date to use instead of today."),
        click.option("--partition", metavar="KEY", help="Only this partition."),
    )
    return apply_options(command)


def run_options(command: CommandFunction) -> CommandFunction:
    """Add the options of `run` and `plan`, each named after a field of `RunArguments`."""
    apply_options: Callable[[CommandFunction], CommandFunction] = combine_options(
        click.option("-f", "--full", is_flag=True, help="Compute everything, changed or not."),
        promotion_options,
        click.option(
            "--restate",
            is_flag=True,
            help="Compute the range again, even if it is current, frozen or retained.",
        ),
    )
    return apply_options(command)


def promotion_options(command: CommandFunction) -> CommandFunction:
    """Add those of `run_options` that `env promote` takes too."""
    apply_options: Callable[[CommandFunction], CommandFunction] = combine_options(
        node_list_option("Compute this node and its descendants."),
        select_option,
        changed_option,
        click.option("--tags", **_NAME_LIST, help="Compute the tagged nodes and their ancestors."),
        click.option("-t", "--types", **_NAME_LIST, help="Only nodes of this kind."),
        click.option("--exclude-tags", **_NAME_LIST, help="Exclude the tagged nodes."),
        single_node_options,
        click.option("--start-date", **_DATE, help="Sets {{ start_date }}."),
        click.option("--end-date", **_DATE, help="Sets {{ end_date }}."),
        click.option("--run-id", callback=_require_utf8, help="Sets {{ run_id }}."),
        click.option("--start", **_DATE, help="The first partition of a range."),
        click.option("--end", **_DATE, help="The last partition of a range."),
        click.option("--latest", is_flag=True, help="Only the newest partition."),
        click.option("--backfill", is_flag=True, help="Every missing or stale partition in range."),
        click.option("--materialize/--no-materialize", default=True, help="Write to targets too."),
    )
    return apply_options(command)


def execution_options(command: CommandFunction) -> CommandFunction:
    """Add the options of `run` and `env promote` that `plan` does not take."""
    apply_options: Callable[[CommandFunction], CommandFunction] = combine_options(
        click.option(
            "-r", "--retry", type=click.IntRange(0), default=0, help="Retries for a failed node."
        ),
        click.option("--max-workers", type=click.IntRange(1), help="How many nodes run at once."),
        click.option(
            "--dry-run", "-p", "--show-plan", is_flag=True, help="Show the plan, and stop."
        ),
        click.option(
            "-v", "--verbose", is_flag=True, help="Also list the nodes that are up to date."
        ),
    )
    return apply_options(command)
