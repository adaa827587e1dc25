"""The `dev` command."""

import signal
import threading
import webbrowser
from contextlib import suppress

import click

from seeknal_dagster.cli.arguments import get_profile_path, open_project, project_options
from seeknal_dagster.cli.desktop import has_desktop
from seeknal_dagster.cli.output import print_data, print_error
from seeknal_dagster.services.dev import get_graph_page_path, start_dev_server


@click.command("dev")
@click.option("-p", "--port", type=click.IntRange(0, 65535), help="By default 3000, if it is free.")
@click.option("--no-open", is_flag=True, help="Do not open a browser.")
@project_options
def dev_command(port: int | None, no_open: bool) -> None:
    """Open the Dagster UI, and run the project's schedules and sensors."""
    project = open_project()
    with start_dev_server(project, get_profile_path(), port) as server:
        print_data(f"Dagster UI: {server.url}")
        if not no_open and has_desktop():
            page_url = server.url + get_graph_page_path(project)
            threading.Thread(target=webbrowser.open, args=(page_url,), daemon=True).start()
        for signal_number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(signal_number, signal.default_int_handler)
        try:
            server.wait_for_exit()
        except KeyboardInterrupt:
            with suppress(KeyboardInterrupt):  # a second Ctrl-C skips the orderly shutdown
                server.shut_down()
            return
    print_error("error: The Dagster server exited unexpectedly.")
    click.get_current_context().exit(1)
