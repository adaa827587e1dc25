"""Read the constraints and overrides that `uv run --script` accepts only from a header."""

import re
import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import urljoin

from seeknal_dagster.common.errors import NodeError, Position
from seeknal_dagster.graph.project import Project

CONSTRAINTS = "constraint-dependencies"
SETTING_BY_VARIABLE = {
    "UV_CONSTRAINT": CONSTRAINTS,
    "UV_OVERRIDE": "override-dependencies",
    "UV_BUILD_CONSTRAINT": "build-constraint-dependencies",
    "UV_EXCLUDE": "exclude-dependencies",
}
_DOWNLOAD_TIMEOUT_SECONDS = 30
_INCLUDE = re.compile(r"(?:-[rc]|--requirement|--constraint)[\s=]*(\S+)")


def read_project_uv_settings(project: Project) -> dict[str, Any]:
    """Return the project's uv.toml, or {} if it has none. Raises NodeError if it is invalid."""
    try:
        return tomllib.loads((project.root / "uv.toml").read_text(encoding="utf-8-sig"))
    except FileNotFoundError:
        return {}
    except (OSError, ValueError) as error:
        message = f"uv.toml cannot be read: {error}. Correct the file."
        raise NodeError(message, Position("uv.toml")) from None


def read_constraint_settings(
    project: Project, uv_settings: Mapping[str, Any]
) -> dict[str, list[str]]:
    """Return requirements by `[tool.uv]` key, from `uv_settings` and uv's variables."""
    settings = {}
    for variable, setting in SETTING_BY_VARIABLE.items():
        requirements = list(uv_settings.get(setting, []))
        for name in project.environ.get(variable, "").split():
            location = name if "://" in name else str(project.root / name)
            requirements += _read_requirements(location, variable, project.environ, set())
        if requirements:
            settings[setting] = requirements
    return settings


def add_uv_settings(header: Mapping[str, Any], settings: Mapping[str, list[str]]) -> dict[str, Any]:
    """Return a copy of `header` whose `[tool.uv]` lists are extended by `settings`."""
    if not any(settings.values()):
        return dict(header)
    header_settings = get_uv_settings(header)
    merged = {
        key: [*header_settings.get(key, []), *values] for key, values in settings.items() if values
    }
    return {**header, "tool": {**header.get("tool", {}), "uv": {**header_settings, **merged}}}


def list_constrained_packages(header: Mapping[str, Any]) -> set[str]:
    """Return the lowercase names of the packages that `header` constrains or overrides."""
    settings = get_uv_settings(header)
    requirements = [*settings.get(CONSTRAINTS, []), *settings.get("override-dependencies", [])]
    return {re.split(r"[^\w.-]", str(text).strip().lower())[0] for text in requirements}


def get_uv_settings(document: Mapping[str, Any]) -> Mapping[str, Any]:
    """Return the `[tool.uv]` table of a header or a pyproject.toml."""
    tool = document.get("tool")
    settings = tool.get("uv") if isinstance(tool, dict) else None
    return settings if isinstance(settings, dict) else {}


def _read_requirements(
    location: str, variable: str, environ: Mapping[str, str], visited: set[str]
) -> Iterator[str]:
    if location in visited:
        return
    visited.add(location)
    text = _read_text(location, variable).replace("\r\n", "\n").replace("\\\n", " ")
    text = re.sub(r"\$\{(\w+)\}", lambda match: environ.get(match[1], match[0]), text)
    for line in text.splitlines():
        line = re.sub(r"(^|\s)#.*|\s--hash[\s=]\S+", "", line).strip()
        if include := _INCLUDE.fullmatch(line):
            is_url = "://" in location or "://" in include[1]
            included = (
                urljoin(location, include[1])
                if is_url
                else str((Path(location).parent / include[1]).resolve())
            )
            yield from _read_requirements(included, variable, environ, visited)
        elif line and not line.startswith("-"):
            yield line


def _read_text(location: str, variable: str) -> str:
    try:
        if "://" not in location:
            return Path(location).read_text(encoding="utf-8-sig")
        from urllib.request import urlopen

        with urlopen(location, timeout=_DOWNLOAD_TIMEOUT_SECONDS) as response:
            return str(response.read(), "utf-8-sig")
    except Exception as error:  # urllib's errors have no common base class
        cause = getattr(error, "strerror", None) or type(error).__name__
        raise NodeError(
            f"{variable} names {location}, which cannot be read: {cause}. "
            f"Correct or unset {variable}. A relative path starts at the project's root."
        ) from None
