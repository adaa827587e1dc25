"""Download Deno, Pyodide and libraries into the user's cache, each on first use."""

import json
import shutil
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from seeknal_dagster.common.errors import NodeError
from seeknal_dagster.common.hashing import compute_digest
from seeknal_dagster.common.locks import hold_lock
from seeknal_dagster.engine.sandbox.watchdog import spawn_with_watchdog
from seeknal_dagster.engine.workers.uv_command import get_cache_directory, get_uv_path
from seeknal_dagster.graph.project import Project

DENO_VERSION = "2.9.8"
PYODIDE_VERSION = "314.0.8"
_GUEST_DIRECTORY = Path(__file__).with_name("guest")

_PYODIDE_PLATFORM_FLAGS = ["--python-platform=wasm32-pyemscripten_2026_0", "--python-version=3.14"]
_ISOLATION_FLAGS = [
    "--no-config",
    "--no-lock",
    "--no-prompt",
    "--no-remote",
    "--no-npm",
    "--no-code-cache",
]
_OFFLINE_HINT = (
    "On an offline machine, copy in the cache that `seeknal-dagster sandbox build` creates."
)


def build_deno_environ(deno_directory: Path) -> dict[str, str]:
    """Return Deno's environment variables, with `deno_directory` as its cache."""
    return {
        "DENO_DIR": str(deno_directory),
        "DENO_NO_UPDATE_CHECK": "1",
        "NO_COLOR": "1",
        "TZ": "UTC",
    }


def get_sandbox_cache_directory() -> Path:
    """Return the directory of the downloads, which is also Deno's working directory."""
    return (get_cache_directory() / "sandbox").resolve()


def format_permission_flag(permission: str, directories: Sequence[Path]) -> str:
    """Return the Deno flag that grants `permission` on `directories`, which are in the cache.

    The paths are relative, since Deno would split an absolute path at any comma in it.
    """
    return f"--allow-{permission}=" + ",".join(directory.name for directory in directories)


@dataclass(frozen=True)
class Toolchain:
    """Installs the sandbox's components. Each `install_*` raises NodeError if a download fails."""

    project: Project
    on_message: Callable[[str], object]
    on_wait: Callable[[], None] = lambda: None
    """Called repeatedly during a download. It cancels the download by raising."""

    def install_deno(self) -> Path:
        """Install Deno unless it is cached, and return the path of its executable."""
        directory = self._get_or_build(
            f"deno-{DENO_VERSION}",
            f"Deno {DENO_VERSION}",
            lambda staging_directory: self._install_wheels(
                staging_directory, f"deno=={DENO_VERSION}"
            ),
        )
        return directory / "bin" / "deno"

    def build_deno_command(
        self, entry_point: str, flags: Sequence[str], *arguments: Path
    ) -> list[str]:
        """Return a command that runs the guest module `entry_point` with only the `flags`
        granted.

        `entry_point` must never be a user's file.
        """
        return [
            str(self.install_deno()),
            "run",
            *_ISOLATION_FLAGS,
            *flags,
            *map(str, [_GUEST_DIRECTORY / entry_point, *arguments]),
        ]

    def install_pyodide(self) -> Path:
        """Install Pyodide with a memory snapshot, which starts much faster. Return its
        directory.
        """

        def build_directory(staging_directory: Path) -> None:
            npm_directory = staging_directory / "npm"
            npm_directory.mkdir()
            (npm_directory / "package.json").write_text(
                json.dumps({"dependencies": {"pyodide": PYODIDE_VERSION}})
            )
            environ = {"DENO_TLS_CA_STORE": "system,mozilla", **self.project.environ}
            self._run_command(
                [str(self.install_deno()), "install"],
                npm_directory,
                environ | build_deno_environ(npm_directory / "deno"),
            )
            shutil.copytree(
                npm_directory / "node_modules" / "pyodide", staging_directory, dirs_exist_ok=True
            )
            shutil.rmtree(npm_directory)
            # Pyodide has no time zone database for zoneinfo.
            self._install_wheels(staging_directory / "zones", "tzdata")
            (staging_directory / "guest").mkdir()
            for module in modules:
                shutil.copy(module, staging_directory / "guest")
            self._build_artifact("image", staging_directory, staging_directory)

        modules = sorted(_GUEST_DIRECTORY.glob("python/*.py"))
        sources = [file.read_bytes() for file in [*modules, _GUEST_DIRECTORY / "python/build.js"]]
        return self._get_or_build(
            f"pyodide-{PYODIDE_VERSION}-{compute_digest(sources)}",
            f"Pyodide {PYODIDE_VERSION}",
            build_directory,
        )

    def install_libraries(self, requirements: Sequence[str]) -> Path:
        """Install `requirements` for Pyodide, with bytecode. Return their directory."""

        def build_directory(staging_directory: Path) -> None:
            self._install_wheels(staging_directory, *_PYODIDE_PLATFORM_FLAGS, "--", *requirements)
            self._build_artifact("bytecode", self.install_pyodide(), staging_directory)

        return self._get_or_build(
            f"libraries-{compute_digest(PYODIDE_VERSION, sorted(requirements))}",
            ", ".join(requirements),
            build_directory,
            "A library needs a pure-Python wheel, or one built for Pyodide. ",
        )

    def _get_or_build(
        self, name: str, description: str, build_directory: Callable[[Path], None], hint: str = ""
    ) -> Path:
        """Return the cache directory `name`, building it atomically under a lock if it is
        absent.
        """
        directory = get_sandbox_cache_directory() / name
        if directory.exists():
            return directory
        with hold_lock(directory.with_name(f"{name}.lock"), self.on_wait):
            if not directory.exists():
                self.on_message(f"Fetching {description} for the script sandbox.")
                staging_directory = directory.with_name(f"{name}.draft")
                shutil.rmtree(staging_directory, ignore_errors=True)
                staging_directory.mkdir()
                try:
                    build_directory(staging_directory)
                    staging_directory.rename(directory)
                except subprocess.CalledProcessError as error:
                    output = error.output.decode(errors="replace")[-2000:].strip()
                    raise NodeError(
                        f"Could not fetch {description}:\n{output}\n{hint}{_OFFLINE_HINT}"
                    ) from None
                finally:
                    shutil.rmtree(staging_directory, ignore_errors=True)
        return directory

    def _install_wheels(self, directory: Path, *arguments: str) -> None:
        # Wheels only, since building a package would run its code outside the sandbox.
        command = [get_uv_path(), "pip", "install", "--quiet", "--color=never"]
        command += ["--only-binary=:all:", f"--python={sys.executable}", f"--target={directory}"]
        if (settings_path := self.project.root / "uv.toml").exists():
            command.append(f"--config-file={settings_path}")
        self._run_command(
            [*command, *arguments], get_sandbox_cache_directory(), self.project.environ
        )

    def _build_artifact(self, artifact: str, pyodide_directory: Path, directory: Path) -> None:
        flags = [
            format_permission_flag("read", [pyodide_directory, directory]),
            format_permission_flag("write", [directory]),
        ]
        command = self.build_deno_command("python/build.js", flags, pyodide_directory, directory)
        self._run_command(
            [*command, artifact],
            get_sandbox_cache_directory(),
            build_deno_environ(directory / "deno"),
        )
        shutil.rmtree(directory / "deno", ignore_errors=True)

    def _run_command(self, command: list[str], directory: Path, environ: Mapping[str, str]) -> None:
        pipes = {
            "stdin": subprocess.DEVNULL,
            "stdout": subprocess.PIPE,
            "stderr": subprocess.STDOUT,
        }
        with spawn_with_watchdog(command, cwd=directory, env=environ, **pipes) as process:
            output = None
            while output is None:
                self.on_wait()
                with suppress(subprocess.TimeoutExpired):
                    output, _ = process.communicate(timeout=0.1)
            if process.returncode:
                raise subprocess.CalledProcessError(process.returncode, command, output)
