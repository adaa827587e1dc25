"""Record that an external database may hold rows of an attempt that was never committed.

A failure is recorded in the store afterwards, but a killed run records nothing. The intent is
therefore written first. Without it, reverting the edit would make the node appear up to date.
"""

from pathlib import Path

from seeknal_dagster.common.hashing import compute_digest
from seeknal_dagster.engine.context.request import NodeRequest


def record_write_intent(request: NodeRequest) -> None:
    """Record an imminent overwrite. The record names the stored commit, so the next outdates it."""
    if request.previous_commit:
        path = _get_intent_path(request)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(str(request.previous_commit.time_ns))


def has_unpublished_overwrite(request: NodeRequest) -> bool:
    """Return whether an overwrite started after the node's latest commit."""
    if not request.cache.get_or_compute(
        "has intents", lambda: _get_intent_path(request).parent.exists()
    ):
        return False
    path, previous = _get_intent_path(request), request.previous_commit
    return bool(previous and path.exists() and path.read_text() == str(previous.time_ns))


def _get_intent_path(request: NodeRequest) -> Path:
    name = compute_digest(request.project.env, tuple(request.commit_key))
    return request.project.state_directory / "overwrites" / name
