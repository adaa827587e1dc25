"""Reject an export that would overwrite or add to a source upstream of it."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from seeknal_dagster.common.errors import NodeError
from seeknal_dagster.connectors.files.listing import (
    SUFFIXES,
    get_format_suffix,
    is_data_name,
    list_files,
)
from seeknal_dagster.connectors.s3.client import is_s3_url, split_url
from seeknal_dagster.engine.context.request import NodeRequest
from seeknal_dagster.engine.exports.destinations.addresses import (
    Address,
    get_bucket_address,
    get_table_address,
    is_same_address,
)
from seeknal_dagster.engine.sources.source_locations import (
    get_source_s3_location,
    resolve_source_location,
)
from seeknal_dagster.engine.templates.compiled import CompiledTemplate
from seeknal_dagster.engine.templates.locations import FileLocation, LocalLocation, S3Location
from seeknal_dagster.graph.nodes import Node
from seeknal_dagster.graph.partitions import Partition
from seeknal_dagster.sql.text import quote_identifier

_WILDCARD = re.compile(r"[*?[]")
_HINT = "Choose a destination that no upstream source reads."


def require_unread_files(
    request: NodeRequest,
    destination: FileLocation,
    names: Sequence[str],
    replaces_directory: bool = False,
) -> None:
    """Raise NodeError if an upstream source reads a file that the export writes or removes.

    Args:
        request: The exporting node and partition.
        destination: The exported file or directory.
        names: The paths of the new files relative to `destination`, or `[""]` for itself.
        replaces_directory: Whether the export removes the other files under `destination`.
    """
    for source in _iter_sources(request):
        for location, file_type in _iter_locations(source):
            name = None
            with suppress(NodeError):  # the source reports an invalid pattern itself
                name = _find_conflict(location, file_type, destination, names, replaces_directory)
            if name:
                raise NodeError(
                    f"The export would write {name}, which {source.node.id} reads upstream of it. "
                    f"{_HINT}"
                )


def require_unread_table(request: NodeRequest, settings: Mapping[str, Any], name: str) -> None:
    """Raise NodeError if an upstream source reads the table `name` in the database `settings`."""
    address = get_table_address(request.project, settings, name)
    for source in _iter_sources(request):
        for source_address in _iter_table_addresses(source):
            if is_same_address(address, source_address, if_unresolved=False):
                raise NodeError(
                    f"The export would write the table {name}, which {source.node.id} reads "
                    f"upstream of it. {_HINT} To append only new rows, set `keys` on the export."
                )


def _iter_sources(request: NodeRequest) -> Iterator[NodeRequest]:
    """Yield a request for each relevant partition of each upstream source."""
    graph = request.project.graph
    for node_id in sorted(graph.get_ancestors([request.node.id])):
        node = graph.nodes[node_id]
        if node.task.is_source:
            for partition in _list_source_partitions(node, request.partition):
                yield NodeRequest(
                    request.warehouse, node, request.options, partition, clock=request.clock
                )


def _list_source_partitions(node: Node, exported: Partition | None) -> Sequence[Partition | None]:
    if not node.partitions:
        return [None]
    if exported and exported.start and exported.end and node.partitions.type != "static":
        margin = exported.end - exported.start  # comparing all pairs would take quadratic time
        return node.partitions.list_overlapping(exported.start - margin, exported.end + margin)
    return node.partitions.list_partitions()


def _iter_locations(source: NodeRequest) -> Iterator[tuple[FileLocation, str]]:
    """Yield each path or pattern that `source` reads, with its file type."""
    project = source.project
    with suppress(NodeError):  # a location may need a param that only the source's run is given
        if file_task := source.node.task.as_file_source:
            path = source.scope.render_text(file_task.table)
            if is_s3_url(path):
                yield get_source_s3_location(source, path), file_task.type
            else:
                yield LocalLocation(project.root, str(Path(path).expanduser())), file_task.type
        elif template_task := source.node.task.as_template:
            compiled = CompiledTemplate(template_task, source)
            for parameter, file_type in compiled.list_file_parameters():
                yield compiled.get_location(parameter), file_type


def _find_conflict(
    location: FileLocation,
    file_type: str,
    destination: FileLocation,
    names: Sequence[str],
    replaces_directory: bool,
) -> str | None:
    """Return a file that the export writes or removes, and that `location` matches."""
    if isinstance(location, S3Location) and isinstance(destination, S3Location):
        pattern, key = (split_url(item.address)[1] for item in (location, destination))
        if not _is_match(key.split("/"), pattern.rstrip("/").split("/"), file_type, True):
            return None
        first, second = (
            get_bucket_address(item.address, item.settings, item.environ)
            for item in (location, destination)
        )
        return destination.address if is_same_address(first, second, False) else None
    if not (isinstance(location, LocalLocation) and isinstance(destination, LocalLocation)):
        return None
    path, patterns = Path(destination.address).resolve(), _resolve_pattern(location)
    for name in names:
        if _is_match((path / name).parts, patterns, file_type, False):
            return str(path / name)
    if path.exists():  # the source may reach it through a link
        written_paths = {path / name for name in names}
        for file in list_files(location.base, location.relative_path, file_type):
            real_path = file.path.resolve()
            if real_path in written_paths or (
                replaces_directory and real_path.is_relative_to(path)
            ):
                return file.name
    return None


def _resolve_pattern(location: LocalLocation) -> list[str]:
    """Return the segments of `location`, with symbolic links resolved up to the first wildcard."""
    parts = Path(location.relative_path).parts
    count = next((index for index, part in enumerate(parts) if _WILDCARD.search(part)), len(parts))
    if os.path.lexists(location.address):
        count = len(parts)
    prefix = location.base.joinpath(*parts[:count]).resolve()
    return [*(_WILDCARD.sub(r"[\g<0>]", part) for part in prefix.parts), *parts[count:]]


def _is_match(
    parts: Sequence[str], patterns: Sequence[str], file_type: str, matches_hidden: bool
) -> bool:
    """Return whether `patterns` match the file `parts`, or a directory whose data includes it."""
    if not patterns or patterns == [""]:
        is_data = all(map(is_data_name, parts))
        return not parts or (is_data and get_format_suffix(parts[-1]) in SUFFIXES[file_type])
    if not parts:
        return list(patterns) == ["**"]
    pattern, remaining = patterns[0], patterns[1:]
    is_visible = matches_hidden or pattern.startswith(".") or not parts[0].startswith(".")
    if pattern == "**":
        return _is_match(parts, remaining, file_type, matches_hidden) or (
            is_visible and _is_match(parts[1:], patterns, file_type, matches_hidden)
        )
    is_equal = parts[0] == pattern or (is_visible and fnmatchcase(parts[0], pattern))
    return is_equal and _is_match(parts[1:], remaining, file_type, matches_hidden)


def _iter_table_addresses(source: NodeRequest) -> Iterator[Address]:
    project = source.project
    with suppress(NodeError):  # a location may need a param that only the source's run is given
        if database_task := source.node.task.as_database_source:
            location = resolve_source_location(database_task, source)
            for name in location.list_table_names():
                yield get_table_address(project, location.settings, name)
        elif template_task := source.node.task.as_template:
            compiled = CompiledTemplate(template_task, source)
            for _, access in compiled.statements:
                for token, *parts in (table.name for table in access.tables):
                    name = ".".join(quote_identifier(part.text) for part in parts)
                    yield get_table_address(project, compiled.get_connection(token.text), name)
