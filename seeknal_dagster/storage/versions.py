"""Append a commit to a log: number its version, and decide which earlier versions remain."""

from collections.abc import Mapping
from dataclasses import replace

from seeknal_dagster.graph.retention import Retention
from seeknal_dagster.storage.commits import Commit, Version

_NANOSECONDS_PER_DAY = 86_400 * 10**9


def link_commit(head: Commit | None, commit: Commit, retention: Retention) -> Commit:
    """Return `commit` as the successor of `head`, with its sequence, version and retained versions.

    A commit that changes no content continues the version of `head`, so that idle runs do not evict
    the versions that a user may restore. A version that already has a number is kept.
    """
    version = commit.version
    if not version.number:
        if head and version.restored_number is None and head.has_same_content(commit):
            version = head.version
        if not version.number:
            version = version._replace(number=head.version.number + 1 if head else 1)
    earlier = dict(head.earlier_versions) if head else {}
    if head and head.version.number and head.version != version:
        earlier[head.sequence] = head.version
    return replace(
        commit,
        sequence=head.sequence + 1 if head else 1,
        version=version,
        earlier_versions=_select_retained(earlier, version, retention, commit.time_ns),
    )


def _select_retained(
    earlier: Mapping[int, Version], current: Version, retention: Retention, now_ns: int
) -> dict[int, Version]:
    # The version that a restore replaces is kept, so that the restore can be undone.
    recent_count = max(retention.version_count - 1, current.restored_number is not None)
    oldest_day = now_ns // _NANOSECONDS_PER_DAY - retention.day_count + 1
    seen_days = {current.time_ns // _NANOSECONDS_PER_DAY}
    retained = {}
    for index, (sequence, version) in enumerate(sorted(earlier.items(), reverse=True)):
        day = version.time_ns // _NANOSECONDS_PER_DAY
        if index < recent_count or (day >= oldest_day and day not in seen_days):
            retained[sequence] = version
        seen_days.add(day)
    return retained
