"""The main function of the process that computes one node."""

from __future__ import annotations

import faulthandler
import importlib
import json
import os
import random
import sys
import traceback
from pathlib import Path
from types import ModuleType
from typing import Any, NoReturn

from . import pipeline
from .errors import describe_failure
from .project_imports import ProjectFinder, compile_source


def run_job(job: dict[str, Any]) -> NoReturn:
    """Run `job`, write its reply or failure to result.json in its directory, and exit."""
    job_directory = Path(job["directory"])
    for descriptor, stream in ((1, "stdout"), (2, "stderr")):
        os.dup2(os.open(job_directory / stream, os.O_WRONLY | os.O_APPEND), descriptor)
    pid = os.getpid()
    try:
        finder = ProjectFinder(job["root"], job["sources"], job["local_packages"])
        _initialize_process(job, finder)
        entry_point = importlib.import_module(f"{__package__}.entry_points.{job['entry_point']}")
        result = entry_point.run_node(job)
        result["untracked_modules"] = finder.untracked_modules
    except BaseException as error:
        result = {"failure": describe_failure(error, Path(job["root"]), job["file"])}
    try:
        if os.getpid() == pid:  # a process that the node forked must not reply
            (job_directory / "result.json").write_text(json.dumps(result))
        sys.stdout.flush()
        sys.stderr.flush()
    except Exception as error:
        sys.stderr.write("".join(traceback.format_exception_only(type(error), error)))
        os._exit(1)
    os._exit(0)


def import_node_file(job: dict[str, Any]) -> ModuleType:
    """Execute the node's fingerprinted source as a new module, and return the module."""
    path = Path(job["root"], job["file"])
    module = ModuleType(f"_seeknal_node_{path.stem}")
    module.__file__ = str(path)
    if job["file"].startswith("seeknal/"):
        module.__package__ = ".".join(Path(job["file"]).parent.parts)
    sys.modules[module.__name__] = module
    exec(compile_source(job["sources"][job["file"]], str(path)), vars(module))
    return module


def _initialize_process(job: dict[str, Any], finder: ProjectFinder) -> None:
    faulthandler.enable(os.open(Path(job["directory"], "crash"), os.O_WRONLY | os.O_CREAT))
    os.chdir(job["root"])
    os.environ.update(job["environ"])
    sys.path.insert(0, job["root"])
    sys.path.append(str(Path(job["root"], job["file"]).parent))
    sys.meta_path.insert(0, finder)
    sys.argv[:] = [job["file"]]
    pipeline.install_modules(Path(job["root"]))
    random.seed()
    if "numpy.random" in sys.modules:
        sys.modules["numpy.random"].seed()  # otherwise all nodes share the worker's state
