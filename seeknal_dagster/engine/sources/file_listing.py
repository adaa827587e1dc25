"""List a file source's files. A planning pass lists each path, or S3 prefix, once."""

import os
from collections import Counter

from seeknal_dagster.common.errors import MissingFileError
from seeknal_dagster.connectors.files.listing import (
    SourceFile,
    compute_signatures,
    create_no_match_error,
    list_files,
)
from seeknal_dagster.connectors.s3.client import S3Client, is_s3_url
from seeknal_dagster.engine.context.request import NodeRequest
from seeknal_dagster.engine.context.run_params import uses_partition_values
from seeknal_dagster.graph.tasks import FileSourceTask

_MAX_SEPARATE_LISTINGS = 4  # a listing of the whole prefix is too costly for a few partitions


def list_source_files(
    task: FileSourceTask, request: NodeRequest, is_cached: bool = True
) -> list[SourceFile]:
    """Return the files that match the source's `table` for the request's partition."""
    path = request.scope.render_text(task.table)

    def list_matches() -> list[SourceFile]:
        if not is_s3_url(path):
            return list_files(request.project.root, path, task.type)
        from seeknal_dagster.connectors.files.s3_files import list_s3_files

        return list_s3_files(_get_s3_client(task, request, path, is_cached), path, task.type)

    if not is_cached:
        return list_matches()
    return request.cache.get_or_compute(("files", request.node.id, path), list_matches)


def require_source_files(
    task: FileSourceTask, request: NodeRequest, is_cached: bool = True
) -> list[SourceFile]:
    """Like `list_source_files`, but raise MissingFileError if there are none."""
    if files := list_source_files(task, request, is_cached):
        return files
    path = request.scope.render_text(task.table)
    if uses_partition_values(request):  # a hint would search the directory for each partition
        raise MissingFileError(f"No file matches {path}.")
    raise create_no_match_error(request.project.root, path)


def get_file_signatures(task: FileSourceTask, request: NodeRequest) -> dict[str, str]:
    """Return, by file name, a value that changes with the file. Empty if no file matches."""
    return request.cache.get_or_compute(
        ("signatures", request.node.id, request.scope.render_text(task.table)),
        lambda: compute_signatures(list_source_files(task, request)),
    )


def _get_s3_client(
    task: FileSourceTask, request: NodeRequest, url: str, is_cached: bool
) -> S3Client:
    from seeknal_dagster.engine.sources.source_locations import get_source_s3_location

    scheme, node_id = request.node.partitions, request.node.id
    client = request.cache.get_or_compute(
        ("s3", node_id, is_cached, request.params.get("connection")),
        lambda: get_source_s3_location(request, url).client,
    )
    counts: Counter[S3Client] = request.cache.get_or_compute("s3 listings", Counter)
    counts[client] += 1
    if scheme and is_cached and counts[client] == _MAX_SEPARATE_LISTINGS + 1:
        others = (
            NodeRequest(request.warehouse, request.node, request.options, each, request.overrides)
            for each in scheme.list_partitions()
        )
        urls = [other.scope.render_text(task.table) for other in others]
        client.prefetch_listing(
            os.path.commonprefix(urls)  # noqa: RUF071 (an S3 prefix is not a path)
        )
    return client
