"""Terminal output. This is the command line's masking boundary: no command masks secrets itself."""

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from seeknal_dagster.common import secrets

if TYPE_CHECKING:
    from rich.status import Status


def print_message(text: str = "") -> None:
    """Write `text` to standard output, with secrets masked."""
    click.echo(secrets.mask_secrets(text))


def print_error(text: str, line_prefix: str = "") -> None:
    """Write `text` to standard error with secrets masked, and `line_prefix` before each line."""
    click.echo(_format_error(text, line_prefix), err=True)


def print_warning(text: str) -> None:
    """Write `text` to standard error after a `warning:` prefix, with secrets masked."""
    print_error(f"warning: {text}")


def print_data(text: str, newline: bool = True) -> None:
    """Write `text` to standard output verbatim.

    Use it only for output that masking would corrupt: rows that the user queried, file contents,
    and status lines that scripts parse by node id.
    """
    click.echo(text, nl=newline)


def format_count(count: int, noun: str) -> str:
    """Return `count` followed by `noun`, pluralized as needed: "1 row", "1,200 rows"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


class LiveOutput:
    """Output for a long operation: it prints above a spinner, and survives a closed stream."""

    def __init__(self) -> None:
        self._spinner: Status | None = None

    def start_spinner(self, text: str) -> None:
        """Show a spinner with `text` on standard error."""
        from rich.console import Console

        self._spinner = Console(stderr=True).status(text)
        self._spinner.start()

    def update_spinner(self, text: str) -> None:
        """Replace the text of the spinner, if there is one."""
        if self._spinner:
            from rich.text import Text

            self._spinner.update(Text(text, overflow="ellipsis", no_wrap=True))

    def stop_spinner(self) -> None:
        """Remove the spinner, if there is one."""
        if self._spinner:
            self._spinner.stop()
            self._spinner = None

    def print_data(self, text: str) -> None:
        """Write `text` like the module's `print_data`."""
        self._write_line(text, is_error=False)

    def print_error(self, text: str, line_prefix: str = "") -> None:
        """Write `text` like the module's `print_error`."""
        self._write_line(_format_error(text, line_prefix), is_error=True)

    def _write_line(self, text: str, is_error: bool) -> None:
        if self._spinner:
            from rich.text import Text

            self._spinner.console.print(Text.from_ansi(text), soft_wrap=True)
            return
        try:
            click.echo(text, err=is_error)
        except OSError:  # as in `run | head`: the operation continues without output
            with Path(os.devnull).open("w") as null_device:
                os.dup2(null_device.fileno(), (sys.stderr if is_error else sys.stdout).fileno())


def _format_error(text: str, line_prefix: str) -> str:
    masked = secrets.mask_secrets(text)  # before it is split, since a secret may span lines
    return "\n".join(line_prefix + line for line in masked.splitlines()) if line_prefix else masked
