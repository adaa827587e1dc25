"""Static scans for the operations that a script's sandbox rejects, one module per language."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import NamedTuple


class Hazard(NamedTuple):
    """One forbidden operation in a script."""

    line: int
    """Relative to the script, starting at 1."""
    rule: str
    message: str
    hint: str


@dataclass(frozen=True)
class ScanResult:
    """The result of scanning a script.

    The scan only gives the author early feedback. The security boundary is the sandbox, which does
    not rely on it.
    """

    hazards: Sequence[Hazard]
    normalized_code: Sequence[Hashable] = ()
    """The script without comments and formatting, which is the input of its code digest."""
    impurity: str | None = None


_RULES = {
    "dynamic-code": ("runs text as code", "Write the code directly in the script."),
    "module-loading": ("loads a module", "Put the code that you need in the script."),
    "file-access": ("accesses files", "Read the file in a source, and make that the input."),
    "network-access": ("accesses the network", "Fetch the data in an earlier node."),
    "host-access": ("accesses the host", "Pass values in through `params`, or use a code node."),
    "one-query": ("is not part of a query", "Write a single SELECT over `rows`."),
}


def create_hazard(line: int, rule: str, identifier: str) -> Hazard:
    """Return the hazard for the use of `identifier`, with the message and hint of `rule`."""
    description, hint = _RULES[rule]
    return Hazard(line, rule, f"`{identifier}` {description}.", hint)


def index_rules_by_name(names_by_rule: dict[str, str]) -> dict[str, str]:
    """Invert `names_by_rule`, whose values are space-separated names."""
    return {name: rule for rule, names in names_by_rule.items() for name in names.split()}
