"""List the packages of an environment. The worker and the engine both call this."""

from __future__ import annotations

import json
from contextlib import suppress
from pathlib import Path


def list_packages(site_packages: str) -> dict[str, str]:
    """Return versions by normalized name. A git commit is appended as `version@commit`."""
    versions = {}
    for metadata_directory in Path(site_packages).glob("*.dist-info"):
        name, _, version = metadata_directory.stem.partition("-")
        with suppress(OSError, LookupError, ValueError):
            origin = json.loads((metadata_directory / "direct_url.json").read_bytes())
            version += "@" + origin["vcs_info"]["commit_id"]
        versions[name.lower().replace("_", "-").replace(".", "-")] = version
    return dict(sorted(versions.items()))
