"""The rules of `mode: append`, for the store, exports and targets. See docs/partitions.md."""

from enum import Enum, auto

from seeknal_dagster.engine.accumulation.batches import BatchRelation


class AppendAction(Enum):
    """What to do with a new batch."""

    APPEND = auto()
    SKIP = auto()
    """The destination already holds the batch."""
    REPLACE_LATEST = auto()
    """The batch supersedes the latest one."""
    REJECT = auto()
    """Appending would duplicate rows, so the node fails."""


def choose_append_action(
    relation: BatchRelation, *, is_recomputed: bool, allows_duplicates: bool
) -> AppendAction:
    """Decide what to do with a new batch of a node without `keys`.

    Args:
        relation: How its rows compare with those of the latest batch. It is OTHER for a batch of
            other dates or params, whatever the rows.
        is_recomputed: Whether it was computed from the same inputs as the latest batch.
        allows_duplicates: The node's `allow_duplicates` setting.
    """
    if relation is BatchRelation.SAME:
        return AppendAction.SKIP
    if is_recomputed:
        return AppendAction.REPLACE_LATEST
    if relation is BatchRelation.SUPERSET and not allows_duplicates:
        return AppendAction.REJECT
    return AppendAction.APPEND
