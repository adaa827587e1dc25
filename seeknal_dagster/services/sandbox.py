"""Downloads the runtime of script nodes ahead of their first run."""

from dataclasses import dataclass
from pathlib import Path

from seeknal_dagster.engine.sandbox.toolchain import Toolchain
from seeknal_dagster.graph.project import Project


@dataclass(frozen=True)
class SandboxComponent:
    """An installed runtime, or a set of libraries that were resolved together."""

    name: str
    path: Path


class SandboxListener:
    """Receives the progress of `build_sandbox`. The default methods ignore it."""

    def on_download(self, message: str) -> None:
        """Handle the notice that a download is starting."""

    def on_installed(self, component: SandboxComponent) -> None:
        """Handle a component that is ready, whether it was downloaded or cached."""


def build_sandbox(
    project: Project, listener: SandboxListener | None = None
) -> list[SandboxComponent]:
    """Install what the scripts of `project` need, and its allowed libraries.

    Returns:
        The components, which is an empty list if the project needs none.

    Raises:
        NodeError: If a download fails.
    """
    tasks = [task for node in project.graph if (task := node.task.as_script)]
    languages = {task.language for task in tasks}
    allowed_libraries = project.settings.allowed_script_libraries
    if languages <= {"sql"} and not allowed_libraries:
        return []
    listener = listener or SandboxListener()
    toolchain = Toolchain(project, listener.on_download)
    components = []

    def add_component(name: str, path: Path) -> None:
        components.append(SandboxComponent(name, path))
        listener.on_installed(components[-1])

    add_component("Deno", toolchain.install_deno())
    if "python" in languages or allowed_libraries:
        add_component("Pyodide", toolchain.install_pyodide())
    # Libraries that one script uses together are resolved together.
    library_sets = {task.libraries for task in tasks if task.libraries}
    for libraries in sorted(library_sets | {(library,) for library in allowed_libraries}):
        add_component(", ".join(libraries), toolchain.install_libraries(libraries))
    return components
