"""Tiny packages for tests of real uv, built without an index or a build dependency."""

import inspect
import json
import subprocess

from uv import find_uv_bin


def write_wheel(directory, name, version, files, requirements=()):
    import zipfile
    from pathlib import Path

    path = Path(directory, f"{name}-{version}-py3-none-any.whl")
    path.parent.mkdir(parents=True, exist_ok=True)
    metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
    metadata += "".join(f"Requires-Dist: {text}\n" for text in requirements)
    prefix = f"{name}-{version}.dist-info"
    files = {
        **files,
        f"{prefix}/METADATA": metadata,
        f"{prefix}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    files[f"{prefix}/RECORD"] = "".join(f"{file},,\n" for file in [*files, f"{prefix}/RECORD"])
    with zipfile.ZipFile(path, "w") as wheel:
        for file, text in files.items():
            wheel.writestr(file, text)
    return path.name


_BUILD_HOOKS = """
import os, tomllib
PROJECT = tomllib.load(open("pyproject.toml", "rb"))["project"]
NAME = PROJECT["name"]
def build_wheel(directory, *_, **__):
    files = {f"{NAME}.py": open(f"src/{NAME}.py").read()}
    return write_wheel(directory, NAME, "1.0", files, PROJECT["dependencies"])
def build_editable(directory, *_, **__):
    files = {f"{NAME}.pth": os.path.abspath("src")}
    return write_wheel(directory, NAME, "1.0", files, PROJECT["dependencies"])
"""


def write_source_package(directory, name, code, path_dependencies=()):
    """A package with its own build backend. `path_dependencies` are its sibling directories."""
    (directory / "src").mkdir(parents=True)
    (directory / "backend.py").write_text(inspect.getsource(write_wheel) + _BUILD_HOOKS)
    (directory / "pyproject.toml").write_text(
        f'[project]\nname = "{name}"\nversion = "1.0"\n'
        f"dependencies = {json.dumps(list(path_dependencies))}\n"
        '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
        "[tool.uv.sources]\n"
        + "".join(
            f'{dependency} = {{ path = "../{dependency}" }}\n' for dependency in path_dependencies
        )
    )
    module = directory / "src" / f"{name}.py"
    module.write_text(code)
    return module


def format_header(*dependencies, settings=()):
    lines = ["/// script", f"dependencies = {json.dumps(dependencies)}", *settings, "///"]
    return "".join(f"# {line}\n" for line in lines)


def run_uv(*arguments, cwd=None):
    subprocess.run([find_uv_bin(), "--quiet", *map(str, arguments)], cwd=cwd, check=True)
