"""The options that apply to all nodes of one run."""

import uuid
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    """The options of one run. Run tags store them under these field names."""

    params: Mapping[str, Any] = field(default_factory=dict)
    date: str | None = None
    """An ISO date or time that replaces the current date."""
    run_id: str | None = None
    drawn_run_id: str = field(default_factory=lambda: str(uuid.uuid4()), compare=False)
    """A generated default for `run_id`. It is not compared."""
    dagster_run_id: str | None = field(default=None, compare=False)
    """Set if it differs from `drawn_run_id`, as when one command starts several Dagster runs."""
    retried_run_ids: tuple[str, ...] = field(default=(), compare=False)
    """The failed runs that this run resumes. What they committed is not appended again."""
    start_date: str | None = None
    end_date: str | None = None
    reuse: bool = False
    """Whether an output with an unchanged fingerprint is kept instead of computed."""
    force: tuple[str, ...] = ()
    """The nodes that are computed despite `reuse`."""
    full: bool = False
    """Whether incremental sources read all their rows again."""
    restate: bool = False
    """Whether frozen and retained partitions are computed too."""
    scheduled_at: float | None = None
    """The Unix time of a schedule's tick. Partitions that did not exist then are left out."""
    materialize: bool = True
    """Whether outputs are also written to their nodes' targets."""
    retries: int = 0
    promoted_env: str | None = None
    """The environment whose results are adopted wherever this run would compute the same."""

    @property
    def attempt_id(self) -> str:
        """The id by which a later run's `retried_run_ids` refers to this run."""
        return self.dagster_run_id or self.drawn_run_id

    def may_reuse(self, node_id: str) -> bool:
        """Return whether the node's stored result may be kept if it is current."""
        return self.reuse and node_id not in self.force


def normalize_date(text: str) -> str:
    """Return an ISO date or time in extended form. Raises ValueError for any other `text`."""
    timestamp = datetime.fromisoformat(text)
    return timestamp.date().isoformat() if len(text) <= len("2026-01-31") else timestamp.isoformat()
