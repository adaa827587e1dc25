"""The hashes that decide whether a stored result is current. `planning` computes them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from seeknal_dagster.engine.context.reasons import RunReason
from seeknal_dagster.engine.context.request import NodeRequest


@dataclass(frozen=True)
class FingerprintInputs:
    """What a result depends on, besides the node's code, params and inputs."""

    parts: Mapping[str, object] = field(default_factory=dict)
    """The values to hash, by a name from `fingerprint_parts`."""
    impurity: str | None = None
    """Something that the node reads and that no part captures, such as 'the clock'."""
    unresolved_parts: tuple[str, ...] = ()
    """The names of parts that are unknown until `Runner.resolve_parts` has run."""
    is_live_database: bool = False
    """Whether the impurity is a source's database, whose stored copy is presumed stale."""


class InputRows(NamedTuple):
    """Which inputs of a partition have rows, by `Input.key`."""

    has_rows: Mapping[str, bool]
    empty_slices: Sequence[str]
    """The empty ones that are cut from a larger table, which may have dropped old rows."""
    has_own_rows: bool
    """Whether any slice, or any partition of an input, has rows."""


@dataclass(frozen=True)
class Fingerprint:
    """The hashes of everything that a node's result depends on."""

    parts: Mapping[str, str]
    impurity: RunReason | None
    """Why equal parts do not imply an equal result."""
    unresolved_parts: tuple[str, ...] = ()
    """Parts that only a run can determine. They are absent from `parts`."""
    inputs: InputRows | None = None
    """None for an unpartitioned node, and while a commit without slice hashes is current."""


class Fingerprinter(Protocol):
    """Gives the layers below the runner registry access to fingerprints."""

    def compute_fingerprint(self, request: NodeRequest) -> Fingerprint:
        """Return the node's current fingerprint."""

    def get_code_version(self, request: NodeRequest) -> str:
        """Return the hash of the node's definition."""

    def get_runner_inputs(self, request: NodeRequest) -> FingerprintInputs:
        """Return the runner's fingerprint inputs, without those of checks and targets."""
