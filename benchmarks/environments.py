"""Where each side is installed: every peer in a cached uv environment of its own."""

import os
import sys
from dataclasses import dataclass
from functools import cache
from importlib import metadata
from pathlib import Path

from filelock import FileLock
from uv import find_uv_bin

from benchmarks.measure import Command, execute_command

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "seeknal-dagster-bench"
PRODUCT = "seeknal-dagster"
UNPARTITIONED = "unpartitioned"  # the product without `partitions`, so not a peer
_REPORTED = {
    PRODUCT,
    "seeknal",
    "dbt-core",
    "dbt-duckdb",
    "sqlmesh",
    "dagster",
    "duckdb",
    "pandas",
    "pyarrow",
}


@dataclass(frozen=True)
class Environment:
    prefix: Path

    def get_program_path(self, name: str) -> Path:
        return self.prefix / "bin" / name

    def format_versions(self) -> str:
        directories = [
            str(directory) for directory in self.prefix.glob("lib/python*/site-packages")
        ]
        installed = {
            package.name: package.version for package in metadata.distributions(path=directories)
        }
        return ", ".join(
            f"{name} {installed[name]}" for name in sorted(_REPORTED & installed.keys())
        )


def get_product_environment() -> Environment:
    return Environment(Path(sys.prefix))


def build_product_command_line(project: Path, *arguments: str) -> Command:
    return Command([get_product_environment().get_program_path(PRODUCT), *arguments], project)


def pin_versions(*packages: str) -> list[str]:
    """Pin a peer to the libraries that we use, so that a ratio compares the tools around them."""
    return [f"{package}=={metadata.version(package)}" for package in packages]


@cache
def create_peer_environment(name: str, *requirements: str) -> Environment:
    """Install once, with bytecode compiled, and again whenever the requirements change."""
    prefix = CACHE / "peers" / name
    prefix.parent.mkdir(parents=True, exist_ok=True)
    stamp, expected_stamp = prefix / "installed.txt", "\n".join([sys.version, *requirements])
    with FileLock(f"{prefix}.lock"):
        if not stamp.exists() or stamp.read_text() != expected_stamp:
            print(f"installing {' '.join(requirements)}", file=sys.stderr)
            uv = find_uv_bin()
            execute_command(
                Command([uv, "venv", "--clear", "--python", sys.executable, prefix], CACHE)
            )
            install = ["pip", "install", "--compile-bytecode", "--python", str(prefix)]
            execute_command(Command([uv, *install, *requirements], CACHE))
            stamp.write_text(expected_stamp)
    return Environment(prefix)
