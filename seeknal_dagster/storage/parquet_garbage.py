"""Delete the files of one commit key that no environment, version or writer needs.

It takes no lock and reads no clock, so it is safe on S3 and between machines:

- Each head record lists the versions that it retains, so expiry is atomic with a commit.
- A file whose sequence is above its environment's head belongs to a commit in progress.
- Before a writer refers to a part that its own head lacks, it creates a pin, and then checks that a
  retained version has the part. A part that is garbage once therefore remains garbage.
- Parts are deleted only if a second listing shows that no record or pin came or went meanwhile.
"""

from collections.abc import Iterable, Mapping, Set
from contextlib import suppress

from seeknal_dagster.storage.commit_records import DamagedRecordError
from seeknal_dagster.storage.commits import Commit
from seeknal_dagster.storage.parquet_layout import (
    DELETION_HINT_SUFFIX,
    PART_SUFFIX,
    PIN_SUFFIX,
    RECORD_SUFFIX,
    KeyDirectory,
    format_file_name,
)

# A slow writer detects a conflict by finding its sequence number taken, so old records are kept.
RETAINED_RECORD_COUNT = 3


def collect_garbage(directory: KeyDirectory) -> None:
    """Delete the garbage in `directory`. The next collection finds whatever this one leaves."""
    heads = _read_heads(directory)
    expired = [name for name in directory.files if _is_expired(directory, heads, name)]
    parts = {name for name in expired if name.endswith(PART_SUFFIX)}
    garbage = [name for name in expired if name not in parts]
    # What an unreadable head refers to is unknown.
    if len(heads) == len(directory.head_sequences):
        garbage += _find_unused_parts(directory, heads, parts)
    directory.volume.delete_files(map(directory.get_key, garbage))
    for env, head in heads.items():
        # A deletion's record is needed only to tell that its environment's files are committed.
        if _is_purged(head):
            names = {name for name, (owner, _, _) in directory.files.items() if owner == env}
            suffixes = (RECORD_SUFFIX, DELETION_HINT_SUFFIX)
            own_names = [format_file_name(env, head.sequence, suffix) for suffix in suffixes]
            if names <= {*garbage, *own_names}:
                directory.volume.delete_files(map(directory.get_key, own_names))


def find_retained_parts(directory: KeyDirectory, names: Set[str]) -> set[str]:
    """Return those of the part files `names` that a retained version refers to."""
    commits = directory.iter_retained_commits(_read_heads(directory))
    return set(names) - _exclude_referenced(names, commits)


def _read_heads(directory: KeyDirectory) -> dict[str, Commit]:
    heads = {}
    for env, sequence in directory.head_sequences.items():
        with suppress(FileNotFoundError, DamagedRecordError):
            heads[env] = directory.read_commit(env, sequence)
    return heads


def _is_purged(head: Commit) -> bool:
    return head.is_deleted and not head.version.number


def _is_expired(directory: KeyDirectory, heads: Mapping[str, Commit], name: str) -> bool:
    """Return whether the environment that wrote the file `name` has finished with it."""
    env, sequence, suffix = directory.files[name]
    if (head := heads.get(env)) is None or sequence > head.sequence:
        return False
    if suffix == RECORD_SUFFIX:
        kept_count = 1 if _is_purged(head) else RETAINED_RECORD_COUNT
        return sequence <= head.sequence - kept_count and sequence not in head.earlier_versions
    return not (suffix == DELETION_HINT_SUFFIX and sequence == head.sequence and head.is_deleted)


def _exclude_referenced(names: Set[str], commits: Iterable[Commit]) -> set[str]:
    unreferenced = set(names)
    for commit in commits:
        unreferenced -= {part.file for part in commit.all_parts}
        if not unreferenced:
            break
    return unreferenced


def _find_unused_parts(
    directory: KeyDirectory, heads: Mapping[str, Commit], names: Set[str]
) -> set[str]:
    if not (unused := _exclude_referenced(names, directory.iter_retained_commits(heads))):
        return unused
    for name in directory.files:
        if name.endswith(PIN_SUFFIX) and not _is_expired(directory, heads, name):
            with suppress(FileNotFoundError):  # the second listing then differs
                unused -= set(directory.volume.read_bytes(directory.get_key(name)).decode().split())
    is_consistent = _list_references(directory) == _list_references(directory.list_again())
    return unused if is_consistent else set()


def _list_references(directory: KeyDirectory) -> set[str]:
    return {name for name in directory.files if name.endswith((RECORD_SUFFIX, PIN_SUFFIX))}
