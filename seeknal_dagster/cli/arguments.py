"""The options that locate a project, which every command shares."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from seeknal_dagster.cli.output import print_error
from seeknal_dagster.common.errors import UsageError

if TYPE_CHECKING:
    from seeknal_dagster.graph.project import Project
    from seeknal_dagster.services.validate import ValidationResult

CommandFunction = TypeVar("CommandFunction", bound=Callable[..., Any])


def _store_option(context: click.Context, parameter: click.Parameter, value: object) -> None:
    if value is not None:
        context.meta[f"seeknal.{parameter.name}"] = value


def _define_shared_option(
    *names: str, **settings: Any
) -> Callable[[CommandFunction], CommandFunction]:
    return click.option(*names, expose_value=False, callback=_store_option, **settings)


def combine_options(
    *decorators: Callable[[CommandFunction], CommandFunction],
) -> Callable[[CommandFunction], CommandFunction]:
    """Combine click decorators into one. The options are listed in the given order."""

    def apply_options(command: CommandFunction) -> CommandFunction:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return apply_options


def directory_option(command: CommandFunction) -> CommandFunction:
    """Add -C DIR, whose value `get_project_directory` returns."""
    option: Callable[[CommandFunction], CommandFunction] = _define_shared_option(
        *("-C", "--project-path", "directory"),
        type=click.Path(path_type=Path),
        help="The project directory, if it is not the current one.",
    )
    return option(command)


def profile_options(command: CommandFunction) -> CommandFunction:
    """Add -C and --profile, for a command that takes its environment in another way."""
    option: Callable[[CommandFunction], CommandFunction] = _define_shared_option(
        "--profile", type=click.Path(path_type=Path), help="Another profiles.yml."
    )
    return directory_option(option(command))


def project_options(command: CommandFunction) -> CommandFunction:
    """Add -C, --profile and --env, which `open_project` reads."""
    option: Callable[[CommandFunction], CommandFunction] = _define_shared_option(
        "--env", metavar="NAME", help="An environment with separate outputs."
    )
    return profile_options(option(command))


def node_list_option(help_text: str) -> Callable[[CommandFunction], CommandFunction]:
    """Return the --nodes option."""
    return click.option(
        "-n", "--nodes", multiple=True, callback=parse_name_list, metavar="NAME", help=help_text
    )


def select_option(command: CommandFunction) -> CommandFunction:
    """Add --select, which may be repeated."""
    help_text = "Nodes in Dagster's selection syntax, as in 'tag:daily or +key:transform/paid'."
    return click.option("--select", multiple=True, metavar="SELECTION", help=help_text)(command)


def changed_option(command: CommandFunction) -> CommandFunction:
    """Add --changed."""
    help_text = "Only the nodes that changed since this git revision, and their descendants."
    return click.option("--changed", metavar="REV", help=help_text)(command)


def get_shared_option(name: str) -> Any:
    """Return the value of the shared option `name`, passed before or after the command, or None."""
    return click.get_current_context().meta.get(f"seeknal.{name}")


def set_project_directory(path: Path) -> None:
    """Use `path` as if -C had named it."""
    click.get_current_context().meta["seeknal.directory"] = path


def get_project_directory() -> Path:
    """Return the directory that -C names, or else the working directory."""
    return get_shared_option("directory") or Path.cwd()


def resolve_path_argument(path: Path) -> Path:
    """Make `path` absolute, against the working directory unless it exists only under -C."""
    return (
        path
        if path.exists() or not (get_project_directory() / path).exists()
        else get_project_directory() / path
    ).absolute()


def get_profile_path() -> Path | None:
    """Return the absolute path that --profile names, if it was passed."""
    profile: Path | None = get_shared_option("profile")
    return profile and resolve_path_argument(profile)


def validate_current_project(env: str | None = None) -> "ValidationResult":
    """Load the project that the shared options name, and print its warnings.

    `env` is an environment that the command takes as a positional argument.
    """
    from seeknal_dagster.services.validate import validate_project

    env_option = get_shared_option("env")
    if env is not None and env_option not in (None, env):
        raise UsageError(f"The environment is both '{env}' and --env '{env_option}'. Pass one.")
    result = validate_project(
        get_project_directory(), env_option if env is None else env, get_profile_path()
    )
    for warning in result.warnings:
        print_error(str(warning))
    return result


def open_project(env: str | None = None) -> "Project":
    """Return the project of `validate_current_project`."""
    return validate_current_project(env).project


def parse_name_list(
    _: click.Context, __: click.Parameter, values: Sequence[str]
) -> tuple[str, ...]:
    """Parse an option that may be repeated and may hold comma-separated names."""
    names = tuple(part.strip() for value in values for part in value.split(",") if part.strip())
    if values and not names:
        raise click.BadParameter("it is empty. Pass a name, or omit the option.")
    return names
