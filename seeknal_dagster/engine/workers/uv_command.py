"""Build the uv command for a script header, isolated from the host's packages and project."""

import json
import os
import platform
import sys
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from seeknal_dagster.common.atomic_files import write_atomically
from seeknal_dagster.common.hashing import compute_digest
from seeknal_dagster.engine.workers.packages.constraints import SETTING_BY_VARIABLE
from seeknal_dagster.graph.project import Project

_RUNTIME_DIRECTORY = Path(__file__).parents[2] / "runtime"
_EXCLUDED_VARIABLES = {
    *("PYTHONPATH", "PYTHONHOME", "PYTHONSTARTUP", "PYTHONUSERBASE", "VIRTUAL_ENV", "CONDA_PREFIX"),
    *("UV_PYTHON", "UV_PROJECT", "UV_PROJECT_ENVIRONMENT", "UV_WORKING_DIR", "UV_ENV_FILE"),
    *("UV_NO_SYNC", "UV_LOCKED", "UV_FROZEN", "UV_ISOLATED"),
    *SETTING_BY_VARIABLE,  # their requirements are in the header
}

# Loads the runtime by its path: putting its parent on sys.path would expose the host's packages.
_LAUNCHER_SOURCE = """\
import importlib.util, sys
spec = importlib.util.spec_from_file_location("_seeknal_runtime", sys.argv[1] + "/__init__.py")
sys.modules[spec.name] = importlib.util.module_from_spec(spec)
importlib.import_module(spec.name + ".worker").main()
"""


@dataclass(frozen=True)
class LaunchSpec:
    """The arguments with which a worker process is started."""

    command: list[str]
    working_directory: Path
    environ: Mapping[str, str]


def get_cache_directory() -> Path:
    """Return the directory for downloads and launchers, which all of a user's projects share."""
    base = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(base) / "seeknal-dagster"


def get_uv_path() -> str:
    """Return the path of the uv executable that is installed with this package."""
    from uv import find_uv_bin

    return find_uv_bin()


def build_launch_spec(
    header: Mapping[str, Any],
    project: Project,
    environment_key: str,
    lock_text: str | None,
    packages_to_reinstall: Collection[str],
) -> LaunchSpec:
    """Write the launcher script for `header`, and return the command that runs it.

    The launcher is outside the project, so uv finds no pyproject.toml in a parent directory.

    Args:
        environment_key: A hash of everything besides `header` that selects packages.
        lock_text: The content of the script's lock file, if it has one.
        packages_to_reinstall: The local packages whose source has changed.
    """
    launcher = _write_launcher(header, environment_key, lock_text)
    command = [get_uv_path(), "run", "--quiet", "--no-project", "--color", "never"]
    command += ["--python", _select_python(header.get("requires-python"))]
    command += [f"--reinstall-package={name}" for name in packages_to_reinstall]
    if (project.root / "uv.toml").exists():
        command += ["--config-file", str(project.root / "uv.toml")]
    environ = {
        name: value for name, value in project.environ.items() if name not in _EXCLUDED_VARIABLES
    }
    if links := environ.get("UV_FIND_LINKS"):  # uv runs in the launcher's directory
        environ["UV_FIND_LINKS"] = ",".join(
            link if "://" in link else str(project.root / link) for link in links.split(",") if link
        )
    # Installed libraries are compiled once, on first import, instead of on every run.
    environ.pop("PYTHONDONTWRITEBYTECODE", None)
    environ["PYTHONUNBUFFERED"] = "1"
    # With one allocator, NumPy reuses the memory that Arrow frees instead of allocating more.
    environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    # Large frames then use huge pages, which take a tenth of the page faults.
    environ.setdefault("GLIBC_TUNABLES", "glibc.malloc.hugetlb=1")
    return LaunchSpec(
        [*command, "--script", str(launcher), str(_RUNTIME_DIRECTORY)], launcher.parent, environ
    )


def _select_python(requires_python: str | None) -> str:
    from packaging.specifiers import SpecifierSet

    if requires_python and platform.python_version() not in SpecifierSet(requires_python):
        return requires_python
    return getattr(sys, "_base_executable", sys.executable)


def write_private_file(path: Path, text: str) -> None:
    """Write `text` atomically with mode 0600, since an index URL may hold a password."""
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, text, mode=0o600)


def _write_launcher(header: Mapping[str, Any], environment_key: str, lock_text: str | None) -> Path:
    """uv keeps one environment per script path, so the file name includes `environment_key`."""
    block = "".join(f"# {key} = {_format_toml(value)}\n" for key, value in header.items())
    text = f"# /// script\n{block}# ///\n{_LAUNCHER_SOURCE}"
    path = get_cache_directory() / "workers" / f"worker-{compute_digest(text, environment_key)}.py"
    lock_path = path.with_suffix(".py.lock")
    if lock_text is not None and not lock_path.exists():
        write_private_file(lock_path, lock_text)  # uv adds the runtime's packages to this copy
    if not path.exists():
        write_private_file(path, text)
    return path


def _format_toml(value: Any) -> str:
    if isinstance(value, Mapping):
        pairs = (f"{_format_toml(key)} = {_format_toml(item)}" for key, item in value.items())
        return "{" + ", ".join(pairs) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(_format_toml, value)) + "]"
    return json.dumps(value, default=str, ensure_ascii=False)
