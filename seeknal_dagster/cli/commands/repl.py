"""The `repl` command."""

import shutil
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import get_args

import click

from seeknal_dagster.cli.arguments import open_project, project_options
from seeknal_dagster.cli.output import print_data, print_error
from seeknal_dagster.cli.tables import print_table
from seeknal_dagster.common.errors import SeeknalDagsterError, UsageError
from seeknal_dagster.graph.project import Project
from seeknal_dagster.services.query import ExportFormat, QuerySession, open_query_session
from seeknal_dagster.sql.text import normalize_sql

_HELP = "End a query with `;`. Also: .tables, .schema TABLE, .help and .quit."
_EXPORT_FORMATS: dict[str | None, ExportFormat] = {name: name for name in get_args(ExportFormat)}
_MAX_TERMINAL_ROWS = 200
_UNLIMITED_ROWS = sys.maxsize >> 2


@click.command("repl")
@click.option("-e", "--exec", "sql", help="Run this SQL and exit. `-` reads standard input.")
@click.option(
    "-f",
    "--format",
    "output_format",
    type=click.Choice(["table", *get_args(ExportFormat)], case_sensitive=False),
)
@click.option("-o", "--output", type=click.Path(dir_okay=False, path_type=Path), help="Save rows.")
@click.option("--limit", type=click.IntRange(0), help="The maximum number of rows per query.")
@project_options
def repl_command(
    sql: str | None, output_format: str | None, output: Path | None, limit: int | None
) -> None:
    """Query the stored tables, read-only."""
    export_format = _EXPORT_FORMATS.get(output_format)
    if output and export_format is None:
        export_format = "json" if output.suffix.lower() == ".json" else "csv"
    project = open_project()
    with open_query_session(project) as session:
        shell = _Shell(session, export_format, output, limit)
        if sql is None and sys.stdin.isatty():
            for entry in _prompt_entries(project, session):
                shell.execute_entry(entry)
            return
        entries = _split_entries(sys.stdin) if sql in (None, "-") else [sql or ""]
        successes = [shell.execute_entry(entry) for entry in entries]
    if not all(successes):
        click.get_current_context().exit(1)


@dataclass
class _Shell:
    session: QuerySession
    export_format: ExportFormat | None
    """None prints a table."""
    output_path: Path | None
    limit: int | None

    def execute_entry(self, entry: str) -> bool:
        """Run SQL or a dot command, and print its result or error. Return whether it succeeded."""
        try:
            if entry.lstrip().startswith("."):
                self._run_dot_command(*entry.strip().rstrip(";").split())
            elif self.export_format:
                self._export_rows(entry, self.export_format)
            else:
                self._print_rows(entry)
        except (SeeknalDagsterError, KeyboardInterrupt) as error:
            print_error(f"error: {error if isinstance(error, Exception) else 'Interrupted.'}")
            return False
        finally:
            sys.stdout.flush()
        return True

    def _run_dot_command(self, name: str, *arguments: str) -> None:
        if name == ".tables":
            print_data("\n".join(self.session.list_tables()))
        elif name == ".schema" and len(arguments) == 1:
            print_table(["column", "type"], self.session.get_columns(arguments[0]))
        elif name == ".help":
            print_data(_HELP)
        else:
            raise UsageError(f"Invalid command {' '.join([name, *arguments])!r}. {_HELP}")

    def _print_rows(self, sql: str) -> None:
        default_limit = _MAX_TERMINAL_ROWS if sys.stdout.isatty() else _UNLIMITED_ROWS
        limit = default_limit if self.limit is None else self.limit
        for result in self.session.run_queries(sql, limit):
            print_table(result.column_names, result.rows)
            if self.limit is None and len(result.rows) == limit:
                print_error(f"Stopped at {limit} rows. Pass --limit for more.")

    def _export_rows(self, sql: str, export_format: ExportFormat) -> None:
        for path in self.session.export_queries(sql, export_format, self.limit):
            if self.output_path:
                shutil.move(path, self.output_path)
                continue
            sys.stdout.flush()
            with path.open("rb") as rows_file:  # CSV and JSON are UTF-8 in every locale
                shutil.copyfileobj(rows_file, sys.stdout.buffer)
            path.unlink()


def _is_complete(entry: str) -> bool:
    return entry.lstrip().startswith(".") or "".join(normalize_sql(entry)[-1:]).endswith(";")


def _is_quit_command(line: str) -> bool:
    return line.strip().rstrip(";") in (".quit", ".exit")


def _split_entries(lines: Iterable[str]) -> Iterator[str]:
    entry = ""
    for line in lines:
        if not entry.strip() and _is_quit_command(line):
            return
        if _is_complete(entry := entry + line):
            yield entry
            entry = ""
    if entry.strip():
        yield entry


def _prompt_entries(project: Project, session: QuerySession) -> Iterator[str]:
    from prompt_toolkit import PromptSession
    from prompt_toolkit.completion import WordCompleter
    from prompt_toolkit.history import FileHistory

    words = {".tables", ".schema", ".help", ".quit", *session.get_completions()}
    prompt: PromptSession[str] = PromptSession(
        history=FileHistory(project.state_directory / "repl_history"),
        completer=WordCompleter(sorted(words), ignore_case=True),
        complete_while_typing=False,
    )
    print_data(f"{project.settings.name}, read-only. {_HELP}")
    entry = ""
    while True:
        try:
            line = prompt.prompt("... " if entry else "sql> ")
        except KeyboardInterrupt:
            entry = ""
            continue
        except EOFError:
            return
        if not entry and _is_quit_command(line):
            return
        if _is_complete(entry := f"{entry}{line}\n".lstrip()):
            yield entry
            entry = ""
