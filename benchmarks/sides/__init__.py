"""Each side writes a pipeline in its own format, and says how to run it and read its tables."""

from collections.abc import Callable
from pathlib import Path

from benchmarks.environments import PRODUCT
from benchmarks.pipeline import Pipeline
from benchmarks.sides import dagster, dbt, seeknal
from benchmarks.sides.project import Project

WRITERS: dict[str, Callable[[Pipeline, Path], Project]] = {
    PRODUCT: seeknal.write_product_project,
    "seeknal": seeknal.write_sequential_project,
    "seeknal-parallel": seeknal.write_parallel_project,
    dbt.SIDE: dbt.write_dbt_project,
    "dagster": dagster.write_default_executor_project,
    "dagster-in-process": dagster.write_in_process_project,
}


def write_project(side: str, pipeline: Pipeline, directory: Path) -> Project:
    """Write `directory/<side>`, over the very files that `pipeline.write_data(directory)` made."""
    return WRITERS[side](pipeline, create_project_root(side, pipeline, directory))


def create_project_root(side: str, pipeline: Pipeline, directory: Path) -> Path:
    """Create `directory/<side>`, with a hard link to each source file."""
    root = directory / side
    (root / "data").mkdir(parents=True)
    for source in pipeline.sources.values():
        (root / source.path).hardlink_to(directory / source.path)
    return root
