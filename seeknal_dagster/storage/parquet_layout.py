"""The files of the Parquet store: one directory per commit key, shared by all environments.

Each file name starts with `ENV@SEQUENCE`, which identifies the commit that wrote it:

    default@0000000007.json                      a commit record
    default@0000000007-CONTENT-RANDOM.parquet    a part, which any environment may refer to
    default@0000000007-RANDOM.pin                the existing parts that the commit will refer to
    default@0000000007.deleted                   a hint that the record may be a deletion
"""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from urllib.parse import quote, unquote

from seeknal_dagster.common.hashing import compute_digest
from seeknal_dagster.common.lazy_attributes import lazy_attribute
from seeknal_dagster.graph.names import sanitize_name
from seeknal_dagster.storage.commit_records import DamagedRecordError, parse_commit
from seeknal_dagster.storage.commits import Commit, CommitKey
from seeknal_dagster.storage.volumes import Volume

RECORD_SUFFIX = ".json"
PART_SUFFIX = ".parquet"
PIN_SUFFIX = ".pin"
DELETION_HINT_SUFFIX = ".deleted"
_SEQUENCE_WIDTH = 10
_UNPARTITIONED = "whole"
_DIRECTORY_ID_SUFFIX = ":"  # no node's name has a colon
_PLAIN_KEY = re.compile(r"[a-z0-9:_-]*")
_parse_commit_cached = lru_cache(maxsize=1024)(parse_commit)


def format_file_name(env: str, sequence: int, suffix: str = RECORD_SUFFIX) -> str:
    """Return the name of a file that the commit `sequence` of `env` writes."""
    return f"{env}@{sequence:0{_SEQUENCE_WIDTH}}{suffix}"


def parse_file_name(name: str) -> tuple[str, int, str] | None:
    """Return the environment, sequence and suffix of `name`, or None for a foreign file."""
    env, _, rest = name.partition("@")
    digits = rest[:_SEQUENCE_WIDTH]
    is_valid = len(digits) == _SEQUENCE_WIDTH and digits.isdecimal() and not env.startswith(".")
    return (env, int(digits), rest[_SEQUENCE_WIDTH:]) if is_valid else None


class KeyDirectory:
    """One listing of a commit key's directory."""

    def __init__(self, volume: Volume, path: str, sizes: Mapping[str, int] | None = None) -> None:
        """`sizes` is the directory's listing, if the caller has it."""
        self.volume, self.path = volume, path
        self.sizes = volume.list_directory(path) if sizes is None else sizes
        self.records: dict[str, bytes] = {}
        """By file name, the records that have been read."""

    def list_again(self) -> "KeyDirectory":
        """Return a new listing, which does not read the same records again."""
        directory = KeyDirectory(self.volume, self.path)
        directory.records = self.records
        return directory

    @lazy_attribute
    def files(self) -> dict[str, tuple[str, int, str]]:
        """By name, each file's environment, sequence and suffix."""
        return {name: fields for name in self.sizes if (fields := parse_file_name(name))}

    @lazy_attribute
    def head_sequences(self) -> dict[str, int]:
        """By environment, the sequence of its newest record."""
        records = sorted(each for each in self.files.values() if each[2] == RECORD_SUFFIX)
        return {env: sequence for env, sequence, _ in records}

    def get_key(self, name: str) -> str:
        """Return the volume's key for the file `name`."""
        return f"{self.path}/{name}"

    def read_commit(self, env: str, sequence: int) -> Commit:
        """Parse a record. Raises FileNotFoundError or DamagedRecordError."""
        name = format_file_name(env, sequence)
        if name not in self.records:
            self.records[name] = self.volume.read_bytes(self.get_key(name))
        commit = _parse_commit_cached(self.records[name])
        # A runner may mutate these, and a retry must not see the changes.
        return parse_commit(self.records[name]) if commit.state or commit.contexts else commit

    def iter_retained_commits(self, heads: Mapping[str, Commit]) -> Iterator[Commit]:
        """Yield `heads`, which are by environment, then the earlier versions that they retain."""
        yield from heads.values()
        for env, head in heads.items():
            for sequence in head.earlier_versions:
                with suppress(FileNotFoundError, DamagedRecordError):
                    yield self.read_commit(env, sequence)


@lru_cache(maxsize=4096)
def get_node_directory(node: str) -> str:
    """Return the name of the directory of the node or asset with the id `node`."""
    if node.endswith(_DIRECTORY_ID_SUFFIX):
        return node.removesuffix(_DIRECTORY_ID_SUFFIX)
    name = sanitize_name(node, ".-", max_length=120)
    return name if name == node.lower() else f"{name}-{compute_digest(node)[:6]}"


def convert_directory_to_id(name: str) -> str:
    """Return an id whose directory is `name`, for a node whose records do not have its id."""
    return name if get_node_directory(name) == name else name + _DIRECTORY_ID_SUFFIX


def get_key_directory(commit_key: CommitKey) -> str:
    """Return the path of the directory of `commit_key`."""
    node_directory = get_node_directory(commit_key.node)
    if not commit_key.scheme:
        return f"{node_directory}/{_UNPARTITIONED}"
    key = escape_partition_key(commit_key.partition)
    return f"{node_directory}/{quote(commit_key.scheme, safe='')}/{key}"


def escape_partition_key(key: str) -> str:
    """Return `key` as a file name."""
    if _PLAIN_KEY.fullmatch(key):
        return key.replace(":", "%3A")
    # Capitals and dots are escaped too: some file systems ignore case, and `..` is valid.
    return "".join(
        f"%{ord(char):02X}" if char == "." or "A" <= char <= "Z" else quote(char, safe="")
        for char in key
    )


def list_subdirectories(volume: Volume, path: str) -> list[str]:
    """Return the entries of `path`, without hidden files such as .DS_Store."""
    return sorted(name for name in volume.list_directory(path) if not name.startswith("."))


def list_directory_keys(volume: Volume, node: str) -> list[CommitKey]:
    """Return the keys of `node` that have a directory."""
    node_directory, commit_keys = get_node_directory(node), []
    for scheme in list_subdirectories(volume, node_directory):
        if scheme == _UNPARTITIONED:
            commit_keys.append(CommitKey(node))
        else:
            keys = list_subdirectories(volume, f"{node_directory}/{scheme}")
            commit_keys += [CommitKey(node, unquote(scheme), unquote(key)) for key in keys]
    return commit_keys


def prefetch_key_directories(volume: Volume, node: str, env: str) -> dict[CommitKey, KeyDirectory]:
    """List every key directory of `node`, and read the newest record of `env` in each."""
    root, directories = get_node_directory(node), {}
    for path, sizes in volume.list_tree(root).items():
        scheme, *key = path.split("/")
        if not (path.startswith(".") or "/." in path) and len(key) == (scheme != _UNPARTITIONED):
            commit_key = CommitKey(node, *map(unquote, [scheme, *key] if key else []))
            directories[commit_key] = KeyDirectory(volume, f"{root}/{path}", sizes)
    heads = {
        directory.get_key(name): (directory, name)
        for directory in directories.values()
        if (sequence := directory.head_sequences.get(env))
        and (name := format_file_name(env, sequence))
    }
    for key_path, record in volume.read_files(f"{root}/{env}", list(heads)).items():
        directory, name = heads[key_path]
        directory.records[name] = record
    return dict(sorted(directories.items()))
