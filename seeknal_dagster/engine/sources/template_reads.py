"""List, fingerprint and download the files that a source template's reader calls open."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from seeknal_dagster.common.errors import NodeError
from seeknal_dagster.common.hashing import Record
from seeknal_dagster.compiler.template_access import FileRead
from seeknal_dagster.compiler.template_sql import Statement, inline_bindings
from seeknal_dagster.connectors.files.listing import SourceFile, compute_signatures
from seeknal_dagster.connectors.s3.client import split_url
from seeknal_dagster.engine.context.execution_context import ExecutionContext
from seeknal_dagster.engine.templates.compiled import CompiledTemplate
from seeknal_dagster.engine.templates.locations import FileLocation, LocalLocation
from seeknal_dagster.engine.templates.restricted_session import RestrictedSession
from seeknal_dagster.sql.tokens import get_key_at
from seeknal_dagster.storage.tables import Table


class _S3ObjectVersion(NamedTuple):
    """An S3 object in a fingerprint."""

    url: str
    version: str
    size: int

    def to_record(self) -> Record:
        """Return the form that is hashed, which must not change."""
        return Record("S3Object", url=self.url, version=self.version, size=self.size)


class _LocalFiles(NamedTuple):
    base: Path
    """The directory that the declared path is relative to."""
    files: list[SourceFile]
    is_downloaded: bool


def get_file_versions(compiled: CompiledTemplate) -> list[object]:
    """Return a value for each path parameter that changes when one of its files does."""
    versions: list[object] = []
    for parameter, file_type in dict(compiled.list_file_parameters()).items():
        location = compiled.get_read_location(parameter, file_type)
        if isinstance(location, LocalLocation):
            versions.append((location.address, compute_signatures(location.list_files(file_type))))
        else:
            objects = location.list_objects()
            versions.append(
                [_S3ObjectVersion(item.url, item.version, item.size) for item in objects]
            )
    return versions


class TemplateFileReader:
    """The files of one execution of a template. Those on S3 are downloaded on construction."""

    def __init__(self, compiled: CompiledTemplate, execution: ExecutionContext) -> None:
        self._compiled, self._execution = compiled, execution
        self._files = {
            parameter: _get_local_files(
                compiled.get_read_location(parameter, file_type), file_type, execution
            )
            for parameter, file_type in dict(compiled.list_file_parameters()).items()
        }

    @property
    def paths(self) -> list[Path]:
        """The local paths that the template's session must be allowed to read."""
        return [file.path for group in self._files.values() for file in group.files]

    def read_call(
        self, statement: Statement, read: FileRead, session: RestrictedSession
    ) -> Table | str:
        """Return the rows of the call `read`, or else the SQL call to run in its place."""
        from seeknal_dagster.engine.sources.reader_calls.preparation import (
            create_call,
            prepare_call,
        )

        groups = [self._files[token.text] for token in read.paths]
        files = [file for group in groups for file in group.files]
        option_sql = dict(self._iter_options(statement, read))
        call = create_call(read.call.dotted_name, files, option_sql, session, self._execution)
        if "filename" in call.options and any(group.is_downloaded for group in groups):
            raise NodeError(
                "`filename` is not supported for files on S3, which are read from a copy."
            )
        has_partition_columns = any(
            "=" in str(file.path.relative_to(group.base).parent)
            for group in groups
            for file in group.files
        )
        return prepare_call(
            call,
            statement.sql,
            has_partition_columns=has_partition_columns,
            has_partitioned_base=any("=" in str(group.base) for group in groups),
        )

    def _iter_options(self, statement: Statement, read: FileRead) -> Iterator[tuple[str, str]]:
        for name, *tokens in read.arguments[1:]:
            value = tokens[2:] if get_key_at(tokens, 1) == ">" else tokens[1:]  # =, := or =>
            if not (name.is_name and value):
                raise NodeError(f"Write each option of {read.call.dotted_name} as name = value.")
            sql = statement.render_range(self._compiled.resources, value[0].start, value[-1].end)
            yield name.text.lower(), inline_bindings(sql, statement.bindings)


def _get_local_files(
    location: FileLocation, file_type: str, execution: ExecutionContext
) -> _LocalFiles:
    if isinstance(location, LocalLocation):
        return _LocalFiles(location.base, location.list_files(file_type), is_downloaded=False)
    base, files = execution.create_scratch_path(".s3"), []
    for index, s3_object in enumerate(location.list_objects()):
        # The directories in the key are kept, since they may be partition columns.
        parts = [part for part in split_url(s3_object.url)[1].split("/") if part.strip(".")]
        path = base.joinpath(str(index), *parts)
        path.parent.mkdir(parents=True)
        location.client.download_object(s3_object, path, execution.raise_if_aborted)
        files.append(SourceFile(s3_object.url, path, path.stat().st_size, ()))
    return _LocalFiles(base, files, is_downloaded=True)
