"""The Seeknal format, which Seeknal and seeknal-dagster both run."""

from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path

import yaml

from benchmarks.checks import History, TableReader
from benchmarks.environments import (
    PRODUCT,
    build_product_command_line,
    create_peer_environment,
    pin_versions,
)
from benchmarks.measure import Command
from benchmarks.pipeline import DailyPartitions, Node, Pandas, Pipeline, Source
from benchmarks.sides.project import Project, write_files

_HEADER = "# /// script\n# dependencies = {dependencies}\n# ///\n"
_PYTHON = """\
from seeknal.pipeline import transform


@transform()
def {name}(ctx):
{statements}    return result
"""


def write_product_project(pipeline: Pipeline, root: Path, **settings: str) -> Project:
    tables, read = _write_project(pipeline, root, settings)
    run = build_product_command_line(root, "run", "--full")
    return Project(PRODUCT, pipeline, run, tables, read, History(root / ".seeknal-dagster"))


def write_sequential_project(pipeline: Pipeline, root: Path) -> Project:
    libraries = pin_versions("duckdb", "pandas", "pyarrow")
    program = create_peer_environment("seeknal", "seeknal==2.13.*", *libraries).get_program_path(
        "seeknal"
    )
    # Its own settings directory keeps the user's ~/.seeknal out of the run.
    environ = {"SEEKNAL_BASE_CONFIG_PATH": str(root / "settings")}
    run = Command([program, "run", "--full"], root, environ)
    return Project("seeknal", pipeline, run, *_write_project(pipeline, root, {}))


def write_parallel_project(pipeline: Pipeline, root: Path) -> Project:
    """Its threads share one connection, so nodes can fail. It counts only where none ever does."""
    project = write_sequential_project(pipeline, root)
    run = replace(project.full_run, argv=[*project.full_run.argv, "--parallel"])
    return replace(project, side="seeknal-parallel", full_run=run, may_fail=True)


def write_node(node: Node, pipeline: Pipeline, root: Path) -> None:
    sources = pipeline.sources
    path, text = _render_node_file(
        node,
        lambda name: f"{'source' if name in sources else 'transform'}.{name}",
        pipeline.partitions,
    )
    write_files(root / "seeknal", {path: text})


def _write_project(
    pipeline: Pipeline, root: Path, settings: dict[str, str]
) -> tuple[Path, TableReader]:
    write_files(root, {"seeknal_project.yml": yaml.safe_dump({"name": "bench", **settings})})
    for node in pipeline.nodes:
        write_node(node, pipeline, root)
    tables = root / "target" / "intermediate"
    return tables, lambda db, name: db.read_parquet(str(tables / f"transform_{name}.parquet"))


def _render_node_file(
    node: Node, id_of: Callable[[str], str], partitions: DailyPartitions | None
) -> tuple[str, str]:
    if isinstance(node, Source):
        source = {"kind": "source", "name": node.name, "source": node.format, "table": node.path}
        return f"sources/{node.name}.yml", yaml.safe_dump(source, sort_keys=False)
    if isinstance(node, Pandas):
        header = _HEADER.format(dependencies=pin_versions("pandas", "pyarrow"))
        statements = node.render_statements(lambda name: f'ctx.ref("{id_of(name)}")')
        code = _PYTHON.format(name=node.name, statements=statements)
        return f"pipelines/{node.name}.py", header + code
    transform = {
        "kind": "transform",
        "name": node.name,
        "inputs": [{"ref": id_of(name)} for name in node.inputs],
        "transform": node.render_sql(lambda name: f"ref('{id_of(name)}')"),
    }
    if partitions:
        transform["partitions"] = {"type": "daily", **asdict(partitions)}
    return f"transforms/{node.name}.yml", yaml.safe_dump(transform, sort_keys=False)
