"""Version combinations that package metadata allows, but that fail at run time."""

from collections.abc import Collection, Mapping
from typing import NamedTuple


class _CompatibilityRule(NamedTuple):
    """If `package` is older than `fixed_in`, `dependent` must be older than `upper_bound`."""

    package: str
    fixed_in: str
    dependent: str
    upper_bound: str
    fails_on_import: bool = True
    """Otherwise only some calls fail, and a `dependent` that the user pinned is not constrained."""


_RULES = (
    _CompatibilityRule("pandas", "2.2.2", "numpy", "2"),
    _CompatibilityRule("pyarrow", "16", "numpy", "2"),
    _CompatibilityRule("numpy", "2", "pyarrow", "26"),
    _CompatibilityRule("duckdb", "1.4.4", "pandas", "3", fails_on_import=False),
)


def find_required_constraints(
    versions: Mapping[str, str], unpinned_packages: Collection[str]
) -> list[str]:
    """Return the constraints that the installed `versions` violate."""
    from packaging.version import Version

    def is_older(package: str, bound: str) -> bool:
        return Version(versions[package].partition("@")[0]).release < Version(bound).release

    return [
        f"{rule.dependent}<{rule.upper_bound}"
        for rule in _RULES
        if rule.package in versions
        and rule.dependent in versions
        and (rule.fails_on_import or rule.dependent in unpinned_packages)
        and is_older(rule.package, rule.fixed_in)
        and not is_older(rule.dependent, rule.upper_bound)
    ]
