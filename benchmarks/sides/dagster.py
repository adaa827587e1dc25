"""Dagster by hand: an asset a node, each writing a parquet file, with no IO manager between."""

from collections.abc import Callable
from pathlib import Path

import yaml

from benchmarks.checks import History
from benchmarks.environments import Environment, create_peer_environment, pin_versions
from benchmarks.measure import Command
from benchmarks.pipeline import Node, Pandas, Pipeline, Source
from benchmarks.sides.project import Project, write_files

# Libraries are imported inside the assets, so that a step's process loads only what it uses.
_DEFINITIONS = """\
import dagster as dg

{assets}
defs = dg.Definitions(assets=[{names}], jobs=[dg.define_asset_job("all_assets")])


def everything():
    return defs.resolve_job_def("all_assets")
"""
# The Python API starts sooner than Dagster's command line.
_LAUNCHER = """\
import dagster as dg
from definitions import everything

if __name__ == "__main__":
    config = {{"loggers": {{"console": {{"config": {{"log_level": "ERROR"}}}}}}}}
    with dg.DagsterInstance.get() as instance:
        result = {call}
    raise SystemExit(not result.success)
"""
DEFAULT_INSTANCE = {"telemetry": {"enabled": False}}
# Capturing output starts further processes for every step.
_NO_CAPTURE = {
    "module": "dagster._core.storage.noop_compute_log_manager",
    "class": "NoOpComputeLogManager",
}


def create_environment() -> Environment:
    packages = pin_versions("dagster", "dagster-webserver", "duckdb", "pandas", "pyarrow")
    return create_peer_environment("dagster", *packages)


def write_default_executor_project(pipeline: Pipeline, root: Path) -> Project:
    call = "dg.execute_job(dg.reconstructable(everything), instance, run_config=config)"
    return _write_project("dagster", call, pipeline, root)


def write_in_process_project(pipeline: Pipeline, root: Path) -> Project:
    call = "everything().execute_in_process(config, instance=instance)"
    return _write_project("dagster-in-process", call, pipeline, root)


def _write_project(side: str, call: str, pipeline: Pipeline, root: Path) -> Project:
    in_place = {s.name: s.path for s in pipeline.sources.values() if s.format == "parquet"}

    def get_file_path(name: str) -> str:
        return repr(in_place.get(name, f"tables/{name}.parquet"))

    definitions = _DEFINITIONS.format(
        assets="\n".join(_render_asset(node, get_file_path) for node in pipeline.nodes),
        names=", ".join(node.name for node in pipeline.nodes),
    )
    files = {
        "definitions.py": definitions,
        "launch.py": _LAUNCHER.format(call=call),
        "home/dagster.yaml": yaml.safe_dump({**DEFAULT_INSTANCE, "compute_logs": _NO_CAPTURE}),
    }
    write_files(root, files)
    home, tables = root / "home", root / "tables"
    return Project(
        side,
        pipeline,
        Command(
            [create_environment().get_program_path("python"), "launch.py"],
            root,
            {"DAGSTER_HOME": str(home)},
        ),
        tables,
        lambda connection, name: connection.read_parquet(str(tables / f"{name}.parquet")),
        History(home),
    )


def _render_asset(node: Node, get_file_path: Callable[[str], str]) -> str:
    head = f"@dg.asset(deps={list(node.inputs)})\ndef {node.name}() -> None:\n"
    if isinstance(node, Pandas):
        body = node.render_statements(lambda name: f"pd.read_parquet({get_file_path(name)})")
        save = f"result.to_parquet({get_file_path(node.name)}, index=False)"
        return f"{head}    import pandas as pd\n{body}    {save}\n"
    if isinstance(node, Source) and node.format == "parquet":
        return f"{head}    'Its readers use the file where it lies.'\n"
    query = f"FROM {node.path!r}" if isinstance(node, Source) else node.render_sql(get_file_path)
    statement = f"COPY ({query}) TO {get_file_path(node.name)}"
    return f"{head}    import duckdb\n    duckdb.execute({statement!r})\n"
