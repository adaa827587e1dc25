"""Listing of source files on S3, and their download for the local readers."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from seeknal_dagster.connectors.files.listing import (
    SUFFIXES,
    SourceFile,
    get_format_suffix,
    is_data_name,
)
from seeknal_dagster.connectors.s3.client import S3Client, S3Object

_MAX_CONCURRENT_DOWNLOADS = 8


def list_s3_files(s3: S3Client, table: str, source_type: str) -> list[SourceFile]:
    """Return the object `table`, the matches of that glob, or the data files under that prefix."""
    objects = [] if table.endswith("/") else s3.glob_objects(table)
    if not objects:
        directory = f"{table.rstrip('/')}/"
        objects = [
            item
            for item in s3.list_objects(directory)
            if get_format_suffix(item.url) in SUFFIXES[source_type]
            and all(map(is_data_name, item.url.split("/")[directory.count("/") :]))
        ]
    return [
        SourceFile(item.url, Path(), item.size, (item.version,), is_local=False) for item in objects
    ]


def download_files(
    s3: S3Client,
    files: Sequence[SourceFile],
    create_scratch_path: Callable[[str], Path],
    check_cancelled: Callable[[], None],
) -> list[SourceFile]:
    """Download `files` concurrently, and return them with their local paths."""

    def download_file(file: SourceFile) -> SourceFile:
        check_cancelled()
        path = create_scratch_path(get_format_suffix(file.name))
        s3.download_object(
            S3Object(file.name, str(file.change_token[0]), file.size), path, check_cancelled
        )
        return replace(file, path=path)

    with ThreadPoolExecutor(_MAX_CONCURRENT_DOWNLOADS) as pool:
        return list(pool.map(download_file, files))
