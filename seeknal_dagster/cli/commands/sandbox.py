"""The `sandbox` commands."""

import click

from seeknal_dagster.cli.arguments import directory_option, open_project, project_options
from seeknal_dagster.cli.output import print_error, print_message
from seeknal_dagster.services.sandbox import SandboxComponent, SandboxListener, build_sandbox


class _SandboxDisplay(SandboxListener):
    def on_download(self, message: str) -> None:
        print_error(message)

    def on_installed(self, component: SandboxComponent) -> None:
        print_message(f"{component.name}: {component.path}")


@click.group("sandbox")
@directory_option
def sandbox_command() -> None:
    """Manage the runtime of script nodes."""


@sandbox_command.command("build")
@project_options
def build_command() -> None:
    """Fetch the runtime and the allowed libraries now, instead of on first use."""
    if not build_sandbox(open_project(), _SandboxDisplay()):
        print_message("Nothing to fetch: the project has no JavaScript or Python script.")
