"""The interface of the Parquet store and the DuckDB store."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from seeknal_dagster.common.errors import StorageError
from seeknal_dagster.graph.retention import Retention
from seeknal_dagster.storage.commits import Commit, CommitKey, Part
from seeknal_dagster.storage.tables import Table
from seeknal_dagster.storage.versions import link_commit

STORE_DIRECTORY = "store"
"""The root of the stores, in the state directory or under `store_url`."""
FORMAT_1_DIRECTORY = "store-v1"
MOVE_MARKER_DIRECTORY = "moving"


class CommitConflictError(StorageError):
    """A concurrent run committed to the same commit key first."""

    def __init__(self, commit_key: CommitKey) -> None:
        super().__init__(f"A concurrent run committed {commit_key.node} first.")


class MissingPartError(StorageError):
    """A part was collected or deleted after its commit was read."""


def format_missing_data_message(node: str, hint: str = "Run that node again.") -> str:
    """Return the error message for missing parts of `node`, with `hint` as the first fix."""
    return (
        f"Stored rows of {node} are missing. {hint} If they were appended or merged, restore "
        f"them from a backup, or reset the node with `seeknal-dagster clean --nodes {node}`."
    )


class Store(ABC):
    """One environment's log of commits for each commit key. All environments share the parts."""

    def __init__(self, env: str, get_retention: Callable[[str], Retention]) -> None:
        """`get_retention` takes a node id."""
        self.env, self._get_retention = env, get_retention

    @abstractmethod
    def get_head(self, commit_key: CommitKey) -> Commit | None:
        """Return the newest commit in the log, which may be a deletion."""

    @abstractmethod
    def read_commit(self, commit_key: CommitKey, sequence: int) -> Commit | None:
        """Return an earlier commit, or None if its record has expired or is damaged."""

    @abstractmethod
    def list_commit_keys(self, node: str, include_deleted: bool = False) -> list[CommitKey]:
        """Return the keys of `node` that have a commit, or with `include_deleted` any data."""

    @abstractmethod
    def list_nodes(self, excluded: Collection[str], include_deleted: bool = False) -> list[str]:
        """Return the ids, other than `excluded`, for which `list_commit_keys` is not empty."""

    @abstractmethod
    def write_commit(
        self, commit_key: CommitKey, commit: Commit, new_parts: Mapping[str, Table], durable: bool
    ) -> Commit:
        """Append `commit` to the log atomically, and return it as it is stored.

        Args:
            commit_key: The node and partition.
            commit: The record. Its sequence number must follow that of the latest commit, or be 1
                if there is none.
            new_parts: By name, the rows of its new parts. Each other part must belong to a retained
                version of `commit_key` in this store, in any environment.
            durable: Whether the data must survive a power failure, since it cannot be recomputed.

        Raises:
            CommitConflictError: The sequence number is taken.
            MissingPartError: A part that is not new has been collected.
        """

    @abstractmethod
    def fetch_part(self, commit_key: CommitKey, part: Part, destination: Path) -> None:
        """Write the part to the Parquet file `destination`, which no later commit affects.

        Raises:
            MissingPartError: The part is not stored.
        """

    @abstractmethod
    def delete_commits(self, commit_keys: Sequence[CommitKey]) -> None:
        """Delete all versions of `commit_keys`, and the parts that no other environment uses."""

    @abstractmethod
    def get_location(self, commit_key: CommitKey, table: str, part: Part) -> str:
        """Return the location of the data, for display."""

    def get_latest_commit(self, commit_key: CommitKey) -> Commit | None:
        """Return the current commit of `commit_key`, or None if it has none."""
        head = self.get_head(commit_key)
        return None if head is None or head.is_deleted else head

    def list_versions(self, commit_key: CommitKey) -> list[Commit]:
        """Return the last commit of each retained version, newest first."""
        head = self.get_head(commit_key)
        if head is None or not head.version.number:
            return []
        sequences = sorted(head.earlier_versions, reverse=True)
        return [head, *filter(None, (self.read_commit(commit_key, each) for each in sequences))]

    def open_snapshot(self, node: str) -> "Store":
        """Return a store for reading many commits of `node`. It may not show later commits."""
        return self

    def is_intact(self, commit_key: CommitKey, commit: Commit) -> bool:
        """Return whether all parts of `commit` are stored."""
        return True

    @contextmanager
    def batch_reads(self) -> Iterator[None]:
        """Let the reads in the block share one connection."""
        yield

    @contextmanager
    def batch_writes(self) -> Iterator[None]:
        """Let the writes in the block share one transaction, if the store has transactions."""
        yield

    def _link_commit(self, commit_key: CommitKey, head: Commit | None, commit: Commit) -> Commit:
        """Return `commit` as the successor of `head`, unless it was built on another commit."""
        expected = {head.sequence + 1} if head else set()
        if head is None or head.is_deleted:
            expected.add(1)
        if commit.sequence not in expected:
            raise CommitConflictError(commit_key)
        commit = replace(commit, node_id=commit_key.node)
        return link_commit(head, commit, self._get_retention(commit_key.node))
