"""How a run treats one partition, given how that partition came to be selected."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class PartitionPolicy:
    """The default is that of a partition that the user named, or of an unpartitioned node."""

    is_requested: bool = True
    """Whether `--full`, `--nodes` and the like compute it even if it is current."""
    may_restate: bool = True
    """Whether `--restate` applies to it."""
    is_past_lookback: bool = False
    """Whether it is older than the node's `lookback` allows."""
    has_default_lookback: bool = False
    """Whether it is frozen if the node is never reused."""
    may_expire: bool = False
    """Whether no reader needs it, so that it is not computed if `keep` would delete it."""
    waits_for_inputs: bool = False
    """Whether a missing input makes it wait. The planner has added those that can be computed."""
