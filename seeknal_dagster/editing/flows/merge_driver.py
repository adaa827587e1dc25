"""A git merge driver that merges a flow's JSON files by id, and validates the result."""

import os
import shlex
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from seeknal_dagster.common.errors import Diagnostic, ProjectError, UsageError
from seeknal_dagster.editing import git
from seeknal_dagster.editing.definition_files import FileContents
from seeknal_dagster.editing.file_writes import write_files_atomically
from seeknal_dagster.editing.flows.json_format import format_json
from seeknal_dagster.editing.flows.merging import Conflict, merge_documents
from seeknal_dagster.editing.flows.transaction import DOCUMENTATION_FILE, FLOW_FILE
from seeknal_dagster.editing.snapshots import create_snapshot
from seeknal_dagster.editing.validation import select_blocking_errors, validate_edit
from seeknal_dagster.formats.files import DiskFiles, OverlayFiles
from seeknal_dagster.formats.syntax.json_parser import parse_json_document

_DRIVER_NAME = "seeknal-flow"
_FILE_PATTERNS = (f"/{FLOW_FILE}", f"/{DOCUMENTATION_FILE}", "/components/*.json")
_TRIAL_MERGE_VARIABLE = "SEEKNAL_DAGSTER_TRIAL_MERGE"


@dataclass(frozen=True)
class FileMergeResult:
    """What needs manual resolution after a merge. At most one field is set."""

    conflicts: Sequence[Conflict] = ()
    errors: Sequence[Diagnostic] = ()
    """Errors that the merged file has and that neither side had."""
    parse_error: ProjectError | None = None
    """Why one version is not valid JSON. The file was then merged line by line."""


def install_merge_driver(root: Path) -> None:
    """Register the driver in the repository's config and in the `.gitattributes` in `root`."""
    git.require_repository(root)
    # -P keeps files in the repository from shadowing the modules that the driver imports.
    program = shlex.quote(sys.executable).replace("%", "%%")
    command = f"{program} -P -m seeknal_dagster flow merge --marker-size %L %O %A %B -- %P"
    git.check_output(root, "config", "--local", f"merge.{_DRIVER_NAME}.name", "Merges flows by id")
    git.check_output(root, "config", "--local", f"merge.{_DRIVER_NAME}.driver", command)
    path = root / ".gitattributes"
    lines = DiskFiles(root).read_text(path).splitlines() if path.exists() else []
    expected = (f"{pattern} merge={_DRIVER_NAME}" for pattern in _FILE_PATTERNS)
    if missing := [line for line in expected if line not in lines]:
        write_files_atomically({path: "".join(f"{line}\n" for line in lines + missing).encode()})


def merge_file(
    base: Path, ours: Path, theirs: Path, path: Path, marker_size: int
) -> FileMergeResult:
    """Merge three versions of the project file `path`, overwriting `ours` with the result."""
    directory = path.absolute().parent
    root = (
        directory.parent
        if directory.name == "components" and not _is_root_file(path)
        else directory
    )
    name = path.absolute().relative_to(root).as_posix()
    sides = [side.read_bytes() for side in (base, ours, theirs)]
    try:
        base_data = _parse_version(base, name) if sides[0].strip() else None
        merged = merge_documents(
            base_data, _parse_version(ours, name), _parse_version(theirs, name)
        )
    except ProjectError as error:
        ours.write_bytes(_merge_lines(sides, marker_size))
        return FileMergeResult(parse_error=error)
    result = format_json(merged.ours)
    if merged.conflicts:
        # Without a base, every line in which the two differ is marked, and no other.
        ours.write_bytes(_merge_lines([b"", result, format_json(merged.theirs)], marker_size))
        return FileMergeResult(conflicts=merged.conflicts)
    ours.write_bytes(result)
    if _TRIAL_MERGE_VARIABLE in os.environ:
        return FileMergeResult()
    return FileMergeResult(errors=_find_merge_errors(root, name, result, sides[1:]))


def _is_root_file(path: Path) -> bool:
    """Return whether `path` is in the project root, which may itself be named `components`."""
    return (
        path.name in (FLOW_FILE, DOCUMENTATION_FILE)
        and not (path.absolute().parent.parent / FLOW_FILE).exists()
    )


def _parse_version(path: Path, name: str) -> Any:
    return parse_json_document(DiskFiles(path.parent).read_text(path), name).data


def _merge_lines(sides: Sequence[bytes], marker_size: int) -> bytes:
    with TemporaryDirectory() as directory:
        for name, content in zip(("base", "ours", "theirs"), sides, strict=True):
            Path(directory, name).write_bytes(content)
        process = git.run_git(
            Path(directory),
            *("merge-file", "--no-diff3", f"--marker-size={marker_size}", "-p"),
            *("ours", "base", "theirs"),
        )
    if not process.stdout:
        raise UsageError(f"git cannot merge the file: {os.fsdecode(process.stderr).strip()}")
    return process.stdout


def _find_merge_errors(
    root: Path, name: str, result: bytes, sides: Sequence[bytes]
) -> list[Diagnostic]:
    """Return the errors of the merged file `result` that neither side has alone."""
    if not root.is_dir():
        return []
    heads = [key.removeprefix("GITHEAD_") for key in os.environ if key.startswith("GITHEAD_")]
    tree = _run_trial_merge(root, heads[0]) if len(heads) == 1 else {}
    if name in tree and tree[name].replace(b"\r\n", b"\n") == result:
        parents = (git.read_definitions(root, commit) for commit in ("HEAD", heads[0]))
        baselines = (create_snapshot(root, contents) for contents in parents)
        validation = validate_edit(create_snapshot(root, tree), {}, baselines=baselines)
    else:
        # A rebase or cherry-pick does not name the other commit, so use the working files.
        files, path = DiskFiles(root), root / name
        baselines = (OverlayFiles(files, {path: side}) for side in sides)
        validation = validate_edit(files, {path: result}, baselines=baselines)
    return select_blocking_errors(validation.new_diagnostics)


def _run_trial_merge(root: Path, head: str) -> FileContents:
    """Return all definitions as the merge will leave them, which git has not yet written."""
    process = git.run_git(
        root, "merge-tree", "--write-tree", "HEAD", head, environ={_TRIAL_MERGE_VARIABLE: "1"}
    )
    # If other files conflict, the merge stops anyway, and their markers would cause false errors.
    return (
        {} if process.returncode else git.read_definitions(root, process.stdout.split()[0].decode())
    )
