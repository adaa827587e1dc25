"""Runs git in the repository that contains a project."""

import os
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from seeknal_dagster.common.errors import UsageError
from seeknal_dagster.editing.definition_files import FileContents, is_definition

_SYMLINK_MODE = b"120000"
_MAX_SYMLINK_DEPTH = 8
_LOCATION_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR")


def run_git(
    directory: Path,
    *arguments: str,
    stdin: bytes = b"",
    environ: Mapping[str, str] | None = None,
) -> subprocess.CompletedProcess[bytes]:
    """Run git in `directory`, whatever its exit code. Raise UsageError if it is not installed."""
    # Git sets these for the hooks and drivers that it runs, and they would override `-C`.
    inherited = {
        name: value for name, value in os.environ.items() if name not in _LOCATION_VARIABLES
    }
    try:
        return subprocess.run(
            ["git", "-C", str(directory), *arguments],
            input=stdin,
            env={**inherited, **(environ or {})},
            capture_output=True,
            check=False,
        )
    except FileNotFoundError:
        raise UsageError("This command needs git, which is not installed.") from None


def check_output(directory: Path, *arguments: str, stdin: bytes = b"") -> bytes:
    """Run git in `directory` and return its output. Raise UsageError if it fails."""
    process = run_git(directory, *arguments, stdin=stdin)
    if process.returncode:
        raise UsageError(f"git failed in {directory}: {os.fsdecode(process.stderr).strip()}")
    return process.stdout


def is_in_repository(directory: Path) -> bool:
    """Return whether `directory` or one of its parents contains `.git`."""
    return any((ancestor / ".git").exists() for ancestor in (directory, *directory.parents))


def is_tracked(directory: Path) -> bool:
    """Return whether any commit on any branch contains a file under `directory`."""
    return is_in_repository(directory) and bool(
        check_output(directory, "rev-list", "-1", "--all", "--", ".")
    )


def require_repository(directory: Path) -> None:
    """Raise UsageError unless `directory` is in a git repository."""
    if not is_in_repository(directory):
        raise UsageError(f"{directory} is not in a git repository. Start one with `git init`.")


def find_commit(directory: Path, revision: str) -> str | None:
    """Return the hash of the commit `revision`, or None if there is no such commit."""
    require_repository(directory)
    # Report an unreadable repository with git's own message, not as an unknown revision.
    check_output(directory, "rev-parse", "--git-dir")
    process = run_git(
        directory, "rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}"
    )
    return None if process.returncode else process.stdout.decode().strip()


def require_commit(directory: Path, revision: str) -> str:
    """Return the hash of the commit `revision`, or raise UsageError."""
    if commit := find_commit(directory, revision):
        return commit
    raise UsageError(
        f"There is no commit '{revision}' in {directory}. Name a branch, tag or commit."
    )


def list_changed_files(root: Path, commit: str) -> list[str]:
    """Return the tracked files under `root` that differ from `commit`, relative to `root`."""
    output = check_output(
        root, "diff", "--name-only", "--no-renames", "--relative", "-z", commit, "--"
    )
    return [os.fsdecode(name) for name in output.split(b"\0")[:-1]]


def read_definitions(root: Path, revision: str) -> FileContents:
    """Read the definitions of the project in `root` from the commit or tree `revision`."""
    prefix = os.fsdecode(check_output(root, "rev-parse", "--show-prefix")).rstrip("\n")
    return dict(_iter_definitions(root, f"{revision}:{prefix}", "", 0))


def _iter_definitions(
    root: Path, tree: str, directory: str, depth: int
) -> Iterator[tuple[str, bytes]]:
    """Yield the definitions in `tree`, a `REVISION:PATH` that may contain symbolic links."""
    [(object_type, tree_id, _)] = _read_objects(root, [tree.rstrip("/")])
    if object_type != "tree" or depth > _MAX_SYMLINK_DEPTH:
        return
    object_names = {}
    for line in check_output(root, "ls-tree", "-r", "-z", "--full-tree", tree_id).split(b"\0")[:-1]:
        details, _, raw_name = line.partition(b"\t")
        mode, _, object_id = details.split()
        name = os.fsdecode(raw_name)
        if mode == _SYMLINK_MODE and "\n" not in name:
            if is_definition(directory + name):
                object_names[directory + name] = tree + name
            elif is_definition(f"{directory}{name}/module.py"):
                yield from _iter_definitions(
                    root, f"{tree}{name}/", f"{directory}{name}/", depth + 1
                )
        elif is_definition(directory + name):
            object_names[directory + name] = object_id.decode()
    for name, (object_type, _, content) in zip(
        object_names, _read_objects(root, [*object_names.values()]), strict=True
    ):
        if object_type == "blob":
            yield name, content


def _read_objects(root: Path, names: Sequence[str]) -> Iterator[tuple[str, str, bytes]]:
    """Yield each object's type, id and content. A missing or external one has no type."""
    request = os.fsencode("".join(f"{name}\n" for name in names))
    output, start = check_output(root, "cat-file", "--batch", "--follow-symlinks", stdin=request), 0
    for _ in names:
        end = output.index(b"\n", start)
        *header, size = os.fsdecode(output[start:end]).split(" ")
        if not size.isdigit():
            start = end + 1
            yield "", "", b""
            continue
        start = end + int(size) + 2
        yield "".join(header[1:]), header[0], output[end + 1 : start - 1]
