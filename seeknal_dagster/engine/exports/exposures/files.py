"""Exposures of the type `file`."""

import os
from functools import partial
from pathlib import Path

from seeknal_dagster.common.errors import NodeError
from seeknal_dagster.connectors.files.listing import get_format_suffix
from seeknal_dagster.connectors.s3.client import is_s3_url
from seeknal_dagster.engine.context.connection_settings import get_choice_param
from seeknal_dagster.engine.context.execution_context import ExecutionContext
from seeknal_dagster.engine.context.request import NodeRequest
from seeknal_dagster.engine.context.results import RunnerResult
from seeknal_dagster.engine.exports.files.delivery import (
    deliver_file,
    require_unshared_path,
    resolve_file_destination,
)
from seeknal_dagster.engine.exports.files.formulas import build_escaped_columns
from seeknal_dagster.engine.exports.files.serialization import stage_csv, stage_json, stage_parquet
from seeknal_dagster.engine.templates.locations import (
    FileLocation,
    LocalLocation,
    S3Location,
    resolve_location,
)
from seeknal_dagster.graph.project import Project
from seeknal_dagster.storage.tables import Table

_FORMATS = {".parquet": "parquet", ".json": "json", ".jsonl": "jsonl", ".ndjson": "jsonl"}
_ESCAPE_HINT = "add `escape_formulas: false` under `params:`"


def resolve_exposure_file(request: NodeRequest) -> FileLocation:
    """Return the location that the exposure writes in the current environment."""
    return resolve_file_destination(request, partial(_get_declared_location, request))


def export_file(execution: ExecutionContext, result: RunnerResult, table: Table) -> None:
    """Write `table` to the exposure's `path`, in its `format` or that of the path's suffix."""
    request = execution.request
    location = resolve_exposure_file(request)
    require_unshared_path(
        request, lambda other: _get_declared_location(other, other.project).address
    )
    deliver_file(execution, result, _stage_file(execution, table, location.address), location)


def _get_declared_location(request: NodeRequest, project: Project) -> FileLocation:
    path, declared = str(request.params["path"]), str(request.node.params["path"])
    if path.split("/").count("..") > declared.split("/").count(".."):
        raise NodeError(
            f"A value set at run time leads the path {path} out of its directory. Remove the `..`."
        )
    name = request.params.get("connection")
    connection = project.get_connection(str(name)) if name else {}
    if name and (connection_type := connection.get("type")) not in ("s3", "local"):
        raise NodeError(
            f"The connection '{name}' is of type {connection_type}. Use one of type local or s3."
        )
    if path.endswith("/"):
        raise NodeError(f"{path} is a directory path. End `path` with a file name.")
    if is_s3_url(path):
        return S3Location(path, connection, project.environ)
    if "://" in path:
        raise NodeError(f"{path} cannot be written. A path must be local, or start with s3://.")
    if name and not path.startswith(("/", "~")):
        return resolve_location(path, declared, connection, project)
    return LocalLocation(project.root, os.path.normpath(Path(path).expanduser()))


def _stage_file(execution: ExecutionContext, table: Table, file_name: str) -> Path:
    params, suffix = execution.request.params, get_format_suffix(file_name)
    file_format = get_choice_param(execution.request, "format", ("csv", "parquet", "json", "jsonl"))
    if not file_format and suffix in (".xlsx", ".xls"):
        raise NodeError("Excel exports are not supported. End `path` with .csv, which Excel opens.")
    file_format = file_format or _FORMATS.get(suffix, "csv")
    if file_format == "parquet":
        return stage_parquet(execution, table)
    if file_format != "csv":
        return stage_json(execution, table, file_name, is_array=file_format == "json")
    query = table.sql
    if params.get("escape_formulas", True):
        query = f"SELECT {build_escaped_columns(execution, table, _ESCAPE_HINT)} FROM ({query})"
    delimiter = params.get("delimiter") or ("\t" if suffix == ".tsv" else ",")
    return stage_csv(execution, query, file_name, delimiter)
