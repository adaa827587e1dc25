"""The reasons for which a node is computed, reused or skipped, and their wording."""

from dataclasses import dataclass
from enum import Enum, auto

from seeknal_dagster.engine.context import fingerprint_parts


class ReasonCode(Enum):
    """Why a node is computed, reused or skipped. A comment says what `RunReason.detail` holds."""

    REQUESTED = auto()
    NEVER_RUN = auto()
    RENAMED = auto()  # the node's earlier id
    PART_CHANGED = auto()  # the name of the fingerprint part
    PART_UNRESOLVED = auto()  # the name of the fingerprint part
    IMPURE = auto()  # what the node may read
    LIVE_DATABASE = auto()
    CACHE_DISABLED = auto()
    DATA_MISSING = auto()
    WRITE_UNFINISHED = auto()
    EXPORT_MISSING = auto()
    EXPORT_CHANGED = auto()
    DATABASE_FILE_MISSING = auto()
    FAILURE_EXPECTED = auto()  # the first line of the error
    INPUT_PENDING = auto()  # the id of the parent node
    UP_TO_DATE = auto()
    NO_PARTITION = auto()
    PARENT_SKIPPED = auto()  # the id of the parent node
    INPUT_SKIPPED = auto()  # the ref of the input

    # Why a partition is waiting, retained or frozen.
    FILE_MISSING = auto()  # the source's path, with its placeholders
    INPUT_MISSING = auto()  # the ref of the input
    SLICE_EMPTY = auto()  # the ref of the input
    SOURCE_EMPTY = auto()
    PAST_LOOKBACK = auto()  # why the partition would be computed
    NEVER_REUSED = auto()  # the same

    # A commit stores these as text, which is read back as the detail of STORED.
    LAST_RUN_FAILED = auto()
    RESTORED = auto()
    SCRIPT_FAILED = auto()
    SOURCE_CHANGED_DURING_READ = auto()
    CLOCK_DEPENDENT_PROFILE = auto()
    PACKAGES_CHANGED = auto()
    UNTRACKED_IMPORT = auto()  # the name of the module
    STORED = auto()


@dataclass(frozen=True)
class RunReason:
    """A reason as data. `str()` gives its wording."""

    code: ReasonCode
    detail: str = ""

    def __str__(self) -> str:
        return format_reason(self)


_TEMPLATES = {
    ReasonCode.REQUESTED: "it was asked for",
    ReasonCode.NEVER_RUN: "it has not run before",
    ReasonCode.RENAMED: "it takes over the data of {}",
    ReasonCode.PART_CHANGED: "its {} changed",
    ReasonCode.PART_UNRESOLVED: "its {} is not installed yet, and may differ",
    ReasonCode.IMPURE: "it may read {}",
    ReasonCode.LIVE_DATABASE: "it may read a database that has changed",
    ReasonCode.CACHE_DISABLED: "it has `cache: false`",
    ReasonCode.DATA_MISSING: "its stored data is missing",
    ReasonCode.WRITE_UNFINISHED: "its last write to a database did not finish",
    ReasonCode.EXPORT_MISSING: "its exported file is missing",
    ReasonCode.EXPORT_CHANGED: "its exported file was changed",
    ReasonCode.DATABASE_FILE_MISSING: "its database file is missing",
    ReasonCode.FAILURE_EXPECTED: "it is likely to fail: {}",
    ReasonCode.INPUT_PENDING: "if {} turns out different",
    ReasonCode.UP_TO_DATE: "it is up to date",
    ReasonCode.NO_PARTITION: "it has no such partition",
    ReasonCode.PARENT_SKIPPED: "{} is skipped",
    ReasonCode.INPUT_SKIPPED: "{} did not fire",
    ReasonCode.FILE_MISSING: "no file matches {}",
    ReasonCode.INPUT_MISSING: "{} lacks a table or partition that it reads",
    ReasonCode.SLICE_EMPTY: "its slice of {} has become empty; `--restate` computes it from that",
    ReasonCode.SOURCE_EMPTY: "its source gave no rows; `--restate` accepts that",
    ReasonCode.PAST_LOOKBACK: "{}, but it is older than `lookback`; `--restate` computes it",
    ReasonCode.NEVER_REUSED: "{}, and `lookback` is 0 for a node that is never reused; "
    "`--restate` computes it",
    ReasonCode.LAST_RUN_FAILED: "its last run failed",
    ReasonCode.RESTORED: "it was restored, and its targets were not",
    ReasonCode.SCRIPT_FAILED: "its script failed",
    ReasonCode.SOURCE_CHANGED_DURING_READ: "its source file changed while it was read",
    ReasonCode.CLOCK_DEPENDENT_PROFILE: "its freshness_hours change with the clock",
    ReasonCode.PACKAGES_CHANGED: "its packages changed during its last run",
    ReasonCode.UNTRACKED_IMPORT: "it imported {}, which its fingerprint does not cover",
    ReasonCode.STORED: "{}",
}
# A part without a label is shown under its stored name.
_PART_LABELS = {fingerprint_parts.REDIRECTION: "export redirection"}


def format_reason(reason: RunReason) -> str:
    """Return `reason` as a clause about the node, such as 'its code changed'."""
    detail = reason.detail
    if reason.code in (ReasonCode.PART_CHANGED, ReasonCode.PART_UNRESOLVED):
        detail = _PART_LABELS.get(detail, detail)
    if reason == RunReason(ReasonCode.PART_UNRESOLVED, fingerprint_parts.SOURCE_FILE):
        return "its source file changed, and its rows of these partitions may differ"
    return _TEMPLATES[reason.code].format(detail)
