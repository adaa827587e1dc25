"""Apply `node.py.lock`, as `uv lock --script` writes it, to the launcher of a worker."""

import json
import os
import re
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from seeknal_dagster.common.errors import NodeError, Position
from seeknal_dagster.engine.workers.packages.constraints import CONSTRAINTS, get_uv_settings

_LOCAL_SOURCE = re.compile(r'\b(registry|directory|editable|virtual|path) = ("(?:[^"\\]|\\.)*")')


@dataclass(frozen=True)
class ScriptLock:
    """The parsed lock file of a script."""

    file: str
    text: str
    """With absolute paths, since uv reads a copy beside the launcher."""
    packages: tuple[Mapping[str, Any], ...]

    def get_pins(self) -> list[str]:
        """Return the locked versions as constraints, so that no added package can move them."""
        pins = []
        for package in self.packages:
            if "registry" in package.get("source", {}):
                markers = " or ".join(f"({text})" for text in package.get("resolution-markers", []))
                pin = f"{package['name']}=={package['version']}"
                pins.append(f"{pin}; {markers}" if markers else pin)
        return pins

    def find_conflict(self, header: Mapping[str, Any]) -> str | None:
        """Return a requirement of `header` that rules out every locked version of its package."""
        from packaging.requirements import InvalidRequirement, Requirement
        from packaging.utils import canonicalize_name

        versions: dict[str, list[str]] = {}
        for package in self.packages:
            if "version" in package:
                versions.setdefault(package["name"], []).append(package["version"])
        settings = get_uv_settings(header)
        overrides = settings.get("override-dependencies", [])
        overridden = set()
        for index, text in enumerate(
            [*overrides, *header["dependencies"], *settings.get(CONSTRAINTS, [])]
        ):
            try:
                requirement = Requirement(str(text))
            except InvalidRequirement:
                continue  # uv reports it
            name = canonicalize_name(requirement.name)
            if index < len(overrides):
                overridden.add(name)
            elif name in overridden:
                continue
            if requirement.marker and not requirement.marker.evaluate():
                continue
            if name in versions and not any(requirement.specifier.filter(versions[name], True)):
                return str(text)
        return None


def read_script_lock(root: Path, script_file: str) -> ScriptLock | None:
    """Return the lock file of `script_file`, if any. Raises NodeError if it is invalid."""
    file = f"{script_file}.lock"
    path = root / file

    def make_absolute(match: re.Match[str]) -> str:
        location = json.loads(match[2])
        # The `path` of an entry under `wheels` or `sdist` is relative to its registry.
        is_wheel_entry = match[1] == "path" and not match.string.endswith(
            ("source = { ", ", "), 0, match.start()
        )
        if "://" in location or is_wheel_entry:
            return match[0]
        absolute = os.path.normpath(path.parent / location)
        return f"{match[1]} = {json.dumps(absolute, ensure_ascii=False)}"

    try:
        text = _LOCAL_SOURCE.sub(make_absolute, path.read_text(encoding="utf-8"))
        lock = ScriptLock(file, text, tuple(tomllib.loads(text).get("package", [])))
        lock.get_pins()
    except FileNotFoundError:
        return None
    except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise NodeError(
            f"The lock file cannot be read: {error}. Delete it, and run "
            f"`uv lock --script {script_file}`.",
            Position(file),
        ) from None
    return lock
