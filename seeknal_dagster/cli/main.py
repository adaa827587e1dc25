"""The command's entry point. Subcommands are imported only when called."""

import gc
import io
import os
import sys
from importlib import import_module
from typing import Any

import click

from seeknal_dagster.cli.arguments import directory_option
from seeknal_dagster.cli.output import format_count, print_error
from seeknal_dagster.common.errors import (
    ProjectError,
    SeeknalDagsterError,
    UsageError,
    suggest_name,
)

# Command name -> its module in cli/commands/, and the command's name in that module.
_COMMANDS = {
    "apply": ("apply", "apply_command"),
    "clean": ("clean", "clean_command"),
    "compile": ("compile", "compile_command"),
    "dev": ("dev", "dev_command"),
    "diff": ("diff", "diff_command"),
    "draft": ("draft", "draft_command"),
    "dry-run": ("dry_run", "dry_run_command"),
    "env": ("env", "env_command"),
    "export": ("export", "export_command"),
    "flow": ("flow", "flow_command"),
    "history": ("history", "history_command"),
    "import": ("import_", "import_command"),
    "init": ("init", "init_command"),
    "inspect": ("inspect", "inspect_command"),
    "lineage": ("lineage", "lineage_command"),
    "plan": ("plan", "plan_command"),
    "repl": ("repl", "repl_command"),
    "restore": ("restore", "restore_command"),
    "run": ("run", "run_command"),
    "sandbox": ("sandbox", "sandbox_command"),
    "schema": ("schema", "schema_command"),
    "validate": ("validate", "validate_command"),
}


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in (known := self.list_commands(ctx)):
            if ctx.resilient_parsing:
                return None
            ctx.fail(f"There is no command '{cmd_name}'. {suggest_name(cmd_name, known)}")
        module_name, attribute = _COMMANDS[cmd_name]
        module = import_module(f"seeknal_dagster.cli.commands.{module_name}")
        command: click.Command = getattr(module, attribute)
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except ProjectError as error:
            count = sum(not diagnostic.is_warning for diagnostic in error.diagnostics)
            print_error(f"{error}\n{format_count(count, 'error')} to correct.")
            ctx.exit(2)
        except KeyboardInterrupt:
            print_error("Cancelled.")
            ctx.exit(130)
        except BrokenPipeError:
            raise
        except Exception as error:
            from seeknal_dagster.services.external_errors import describe_external_error

            cause = describe_external_error(error)
            if not (cause or isinstance(error, SeeknalDagsterError | OSError)):
                raise
            print_error(f"error: {cause or error}")
            ctx.exit(2 if isinstance(error, UsageError) else 1)


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@directory_option
@click.version_option(package_name="seeknal-dagster")
def cli() -> None:
    """Run a directory of YAML, decorated Python and SQL templates as Dagster assets."""


def _configure_encoding() -> None:
    """Ensure UTF-8, in which file names, arguments and SQL are passed to DuckDB and Dagster."""
    if sys.getfilesystemencoding() == "ascii" and "utf8" not in sys._xoptions:
        # The file system encoding is fixed when the interpreter starts.
        arguments = [sys.executable, "-X", "utf8", *sys.orig_argv[1:]]
        os.execve(sys.executable, arguments, os.environ | {"PYTHONUTF8": "1"})
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper) and stream.encoding.lower() != "utf-8":
            stream.reconfigure(errors="backslashreplace")


def main() -> None:
    """Run the command line in `sys.argv`, and exit with its status."""
    _configure_encoding()
    # Most allocations are modules and definitions, which no garbage collection can free.
    gc.set_threshold(100_000)
    try:
        cli(prog_name="seeknal-dagster")
    except SystemExit as exit_request:
        if "dagster" not in sys.modules or not isinstance(exit_request.code, int):
            raise
        # All resources are closed, and unloading Dagster would take a fifth of a short run.
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(exit_request.code)
