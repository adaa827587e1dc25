"""The code location that `dev` serves, which command-line runs also record as their origin.

Stored runs name this module and its `definitions` function, so neither may be renamed.
"""

import json
import os
import sys
from pathlib import Path
from typing import Any

import dagster as dg

from seeknal_dagster.common import secrets
from seeknal_dagster.common.errors import SeeknalDagsterError
from seeknal_dagster.graph.names import sanitize_name
from seeknal_dagster.graph.project import DEFAULT_ENV, Project
from seeknal_dagster.orchestration import dagster_internals
from seeknal_dagster.orchestration.definitions import load_definitions

LOAD_ARGUMENTS_VARIABLE = "SEEKNAL_DAGSTER_DEV"
"""The environment variable that holds the arguments of `load_definitions`, as JSON."""


def definitions() -> dg.Definitions:
    """Load the project. Dagster calls this in its code server and in each run's process."""
    arguments = json.loads(os.environ[LOAD_ARGUMENTS_VARIABLE])
    # This is the entry point of `dev`'s child processes. DuckDB resolves relative paths in user SQL
    # against the working directory, which Dagster sets to the location directory.
    os.chdir(arguments["path"])
    try:
        return load_definitions(**arguments)
    except SeeknalDagsterError as error:
        details = secrets.mask_secrets(str(error))
    raise dg.DagsterInvalidDefinitionError(f"The project is not valid.\n{details}")


def get_location_directory(project: Project) -> Path:
    """Return the location's working directory. Dagster imports from it, so it has no user files."""
    return project.state_directory / "dagster" / project.env


def build_location_origin(
    project: Project,
) -> dagster_internals.ManagedGrpcPythonEnvCodeLocationOrigin:
    """Return the origin by which Dagster identifies and loads the project's code location."""
    name = project.settings.name
    target = dagster_internals.LoadableTargetOrigin(
        executable_path=sys.executable,
        module_name=__name__,
        attribute=definitions.__name__,
        working_directory=str(get_location_directory(project)),
    )
    return dagster_internals.ManagedGrpcPythonEnvCodeLocationOrigin(
        target, sanitize_name(name if project.env == DEFAULT_ENV else f"{name}_{project.env}")
    )


def build_job_origin(project: Project, job_name: str) -> Any:
    """Return the origin that lets the UI re-execute a command-line run of `job_name`."""
    repository = dagster_internals.RemoteRepositoryOrigin(
        build_location_origin(project), dagster_internals.SINGLETON_REPOSITORY_NAME
    )
    return repository.get_job_origin(job_name)
