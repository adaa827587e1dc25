"""The results of runners, checks and nodes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from seeknal_dagster.common.errors import NodeError, Position
from seeknal_dagster.engine.context.reasons import RunReason
from seeknal_dagster.engine.context.request import NodeRequest
from seeknal_dagster.graph.nodes import WriteMode
from seeknal_dagster.graph.partitions import Partition
from seeknal_dagster.storage.commits import Commit
from seeknal_dagster.storage.tables import Table


@dataclass(frozen=True, kw_only=True)
class CheckResult:
    """The result of one check. It holds only JSON values, because the commit stores it."""

    name: str
    port: str | None = None
    passed: bool
    blocking: bool = True
    message: str = ""
    violations: int | None = None
    sample_columns: Sequence[str] = ()
    sample: Sequence[Sequence[str | None]] = ()

    def to_record(self) -> dict[str, Any]:
        """Return the entry for `Commit.checks`. Its keys are a stored format."""
        return {
            "name": self.name,
            "port": self.port,
            "passed": self.passed,
            "blocking": self.blocking,
            "message": self.message,
            "violations": self.violations,
            "sample_columns": self.sample_columns,
            "sample": self.sample,
        }

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> "CheckResult":
        """Parse an entry of `Commit.checks`."""
        return cls(
            name=record["name"],
            port=record.get("port"),
            passed=record["passed"],
            blocking=record.get("blocking", True),
            message=record.get("message", ""),
            violations=record.get("violations"),
            sample_columns=record.get("sample_columns", ()),
            sample=record.get("sample", ()),
        )


@dataclass(kw_only=True)
class RunnerResult:
    """What a runner computed. It is committed atomically.

    Create one with `ExecutionContext.create_result`.
    """

    mode: WriteMode
    """How `tables` combine with the stored rows."""
    state: dict[str, Any]
    """JSON values that the node's next run receives."""
    tables: dict[str | None, Table] = field(default_factory=dict)
    """By port. The default port is None."""
    skipped_ports: set[str | None] = field(default_factory=set)
    """Ports whose readers are skipped. One that is not in `tables` keeps its stored table."""
    is_increment: bool = False
    """Whether `tables` already exclude the stored rows, as after a read from a watermark."""
    is_sliced: bool = False
    """Whether `tables` have only the partition's rows, although the node has no inputs."""
    deleted_keys: Table | None = None
    """The keys whose stored rows a merge deletes."""
    is_source_empty: bool = False
    """Whether a source that `deleted_keys` were derived from has no rows at all."""
    internal_tables: dict[str, Table] = field(default_factory=dict)
    """Tables for the node's own next run. They are not outputs."""
    contexts: dict[str, Any] = field(default_factory=dict)
    """The values that a code node passes to its descendants."""
    check_results: list[CheckResult] = field(default_factory=list)
    not_reusable: RunReason | None = None
    """Why the next run must compute the node even if its fingerprint is unchanged."""
    metadata: dict[str, Any] = field(default_factory=dict)
    """Shown with the materialization, and not stored."""


@dataclass(frozen=True)
class SqlText:
    """Metadata to be shown as SQL."""

    text: str


@dataclass(frozen=True, kw_only=True)
class NodeResult:
    """The result of one partition of one node, after its commit."""

    status: Literal["computed", "reused", "skipped", "waiting", "retained", "frozen"]
    partition: Partition | None = None
    commit: Commit | None = None
    request: NodeRequest | None = field(default=None, repr=False)
    """The request, with its inputs as they were resolved for this result."""
    checks: Sequence[CheckResult] = ()
    metadata: Mapping[str, Any] = field(default_factory=dict)
    reason: RunReason | None = None
    """Why the partition is waiting, retained or frozen."""


class ChecksFailedError(NodeError):
    """A blocking check failed, so the output was not published."""

    def __init__(
        self, message: str, position: Position | None, results: Sequence[CheckResult]
    ) -> None:
        super().__init__(message, position)
        self.results = results
