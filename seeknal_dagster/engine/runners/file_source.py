"""The runner of sources that read local files or S3 objects."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from copy import copy

from seeknal_dagster.common.errors import NodeError, SourceChangedError
from seeknal_dagster.connectors.files.listing import READER_VERSION, SourceFile
from seeknal_dagster.engine.context import fingerprint_parts
from seeknal_dagster.engine.context.execution_context import ExecutionContext
from seeknal_dagster.engine.context.fingerprints import FingerprintInputs
from seeknal_dagster.engine.context.reasons import ReasonCode, RunReason
from seeknal_dagster.engine.context.request import NodeRequest
from seeknal_dagster.engine.context.results import RunnerResult
from seeknal_dagster.engine.context.runner import Runner
from seeknal_dagster.engine.sources.file_listing import get_file_signatures, require_source_files
from seeknal_dagster.engine.sources.shared_files import SharedFiles, find_shared_files
from seeknal_dagster.graph.project import Project
from seeknal_dagster.graph.tasks import FileSourceTask
from seeknal_dagster.storage.tables import Table

_MAX_READ_ATTEMPTS = 3


class FileSourceRunner(Runner[FileSourceTask]):
    """Reads the files that match the source's `table`."""

    def get_code(self, task: FileSourceTask, project: Project) -> object:
        """Return the task with the version of the file readers."""
        return task, READER_VERSION

    def get_fingerprint_inputs(
        self, task: FileSourceTask, request: NodeRequest
    ) -> FingerprintInputs:
        """Return the files' signatures, or the hash of a partition's rows in shared files.

        Raises:
            MissingFileError: No file matches.
        """
        name, previous = fingerprint_parts.SOURCE_FILE, request.previous_commit
        require_source_files(task, request)
        signatures, shared = get_file_signatures(task, request), find_shared_files(task, request)
        # A commit without a slice hash is current until one of the files changes.
        if shared is None or (previous and previous.fingerprint.get(name) == shared.files_digest):
            return FingerprintInputs({name: signatures})
        if (digest := shared.hash_slice(request)) is None:
            return FingerprintInputs(unresolved_parts=(name,))
        return FingerprintInputs({name: digest})

    def resolve_parts(
        self,
        task: FileSourceTask,
        request: NodeRequest,
        open_execution: Callable[[], AbstractContextManager[ExecutionContext]],
    ) -> None:
        """Read the files that all partitions share, if their rows have not been indexed."""
        if self.get_fingerprint_inputs(task, request).unresolved_parts:
            with open_execution() as execution:
                _read_shared_files(task, execution, find_shared_files(task, request))

    def list_unassigned_rows(self, task: FileSourceTask, request: NodeRequest) -> list[str]:
        """Describe the rows of shared files that are in no partition, once they are indexed."""
        shared = find_shared_files(task, request)
        return shared.describe_unassigned_rows(request) if shared else []

    def is_side_effect_free(self, task: FileSourceTask, request: NodeRequest) -> bool:
        """Return True: reading files changes nothing."""
        return True

    def compute(self, task: FileSourceTask, execution: ExecutionContext) -> RunnerResult:
        """Read the files, and read them again if they changed meanwhile."""
        request, result = execution.request, execution.create_result()
        shared = find_shared_files(task, request)
        # The types of a batch depend on the stored rows that it is added to.
        if shared and (execution.node.mode == "replace" or not request.previous_commit):
            table = _read_shared_files(task, execution, shared)
            result.tables[None] = execution.slice_output(table, is_shared=True)
            result.is_sliced = True
            return result
        result.tables[None], files = _read_stable_files(task, execution)
        if files != require_source_files(task, request):
            result.not_reusable = RunReason(ReasonCode.SOURCE_CHANGED_DURING_READ)
        return result


def _read_shared_files(
    task: FileSourceTask, execution: ExecutionContext, shared: SharedFiles | None
) -> Table:
    """Read and index the files once per run. A failure is also repeated without another read."""
    assert shared
    request, tables = (
        execution.request,
        execution.resources.shared_sources.setdefault(execution.node.id, {}),
    )
    if shared.version not in tables:
        try:
            table, files = _read_stable_files(task, execution)
        except NodeError as error:
            execution.raise_if_aborted()
            tables[shared.version] = copy(error)
            raise
        if files != require_source_files(task, request):
            raise SourceChangedError(f"{task.table} kept changing while it was read. Run again.")
        shared.save_index(execution, table)
        tables[shared.version] = table
    if isinstance(entry := tables[shared.version], Exception):
        raise copy(entry)
    return entry


def _read_stable_files(
    task: FileSourceTask, execution: ExecutionContext
) -> tuple[Table, list[SourceFile]]:
    """Return the rows, and the files that they were read from."""
    from seeknal_dagster.engine.sources.file_reads import read_source_files

    request = execution.request
    files = require_source_files(task, request)
    for _ in range(_MAX_READ_ATTEMPTS):
        try:
            table = read_source_files(task, execution, files)
        except Exception:
            execution.raise_if_aborted()
            if (current_files := require_source_files(task, request, is_cached=False)) == files:
                raise
        else:
            if (current_files := require_source_files(task, request, is_cached=False)) == files:
                return table, files
        files = current_files
    raise NodeError(
        f"{request.scope.render_text(task.table)} kept changing while it was read. Run again "
        "once it is complete, or have its writer use a temporary name and then rename it."
    )
