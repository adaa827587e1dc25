"""Unusual shapes, each at a tenth of its size and in full."""

import json
import shutil
from collections.abc import Callable, Iterator
from datetime import date, timedelta
from functools import partial
from pathlib import Path

from benchmarks.bench import Bench, Contender
from benchmarks.environments import PRODUCT, build_product_command_line
from benchmarks.measure import BenchmarkError, execute_command
from benchmarks.results import Result

_PASS_THROUGH = """\
# /// script
# dependencies = ["pandas"]
# ///
from seeknal.pipeline import transform

@transform()
def passed(ctx):
    return ctx.ref("transform.made")
"""


def _write_node(project: Path, name: str, sql: str, *inputs: str, **keys: object) -> None:
    refs = [{"ref": ref} for ref in inputs]
    node = {"kind": "transform", "name": name, "inputs": refs, "transform": sql, **keys}
    (project / "seeknal" / f"{name}.yml").write_text(json.dumps(node))


def _write_pandas_project(project: Path, query: str, answer: str) -> None:
    _write_node(project, "made", query)
    (project / "seeknal" / "passed.py").write_text(_PASS_THROUGH)
    _write_node(project, "answer", f"SELECT {answer} FROM input_0", "transform.passed")


def _write_many_columns(project: Path, size: int) -> None:
    cells = (f"(i + {n}){'::VARCHAR' * (n % 2)} AS c{n}" for n in range(size))
    query = f"SELECT {', '.join(cells)} FROM range(10000) t(i)"
    _write_pandas_project(project, query, f"min(c{size - 1}::INT) + 1")


def _write_long_texts(project: Path, size: int) -> None:
    query = "SELECT repeat(md5(i::VARCHAR), 32768) AS text"
    _write_pandas_project(project, f"{query} FROM range({size}) t(i)", "sum(length(text)) >> 20")


def _write_many_files(project: Path, size: int) -> None:
    (project / "data").mkdir()
    for number in range(size):
        (project / "data" / f"{number}.csv").write_text(f"id,note\n{number},some text\n")
    source = {"kind": "source", "name": "many", "source": "csv", "table": "data/*.csv"}
    (project / "seeknal" / "many.yml").write_text(json.dumps(source))
    _write_node(project, "answer", "SELECT count(DISTINCT id) FROM input_0", "source.many")


def _write_chain(project: Path, size: int) -> None:
    _write_node(project, "n1", "SELECT 1 AS n")
    for number in range(2, size + 1):
        name = "answer" if number == size else f"n{number}"
        _write_node(project, name, "SELECT n + 1 AS n FROM input_0", f"transform.n{number - 1}")


def _write_partitions(project: Path, size: int, store: str) -> None:
    start = date(2020, 1, 1)
    daily = {"type": "daily", "start": str(start), "end": str(start + timedelta(size))}
    _write_node(
        project, "days", "SELECT DATE '{{ partition }}' AS day", partitions=daily, store=store
    )
    _write_node(project, "answer", "SELECT count(DISTINCT day) FROM input_0", "transform.days")


_SHAPES: list[tuple[str, int, Callable[[Path, int], None]]] = [
    ("columns through pandas", 500, _write_many_columns),
    ("texts of 1 MiB through pandas", 300, _write_long_texts),
    ("small CSV files", 10_000, _write_many_files),
    ("nodes in a chain", 500, _write_chain),
    ("partitions in parquet", 1000, partial(_write_partitions, store="parquet")),
    ("partitions in DuckDB", 1000, partial(_write_partitions, store="duckdb")),
]


def run(bench: Bench) -> Iterator[Result]:
    for number, (title, full_size, write) in enumerate(_SHAPES):
        for size in (
            max(2, bench.scale_rows(full_size // 10)),
            max(3, bench.scale_rows(full_size)),
        ):
            project = bench.directory / f"{number}-{size}"
            (project / "seeknal").mkdir(parents=True)
            write(project, size)
            command = build_product_command_line(project, "run", "--full", "--backfill")
            forget = partial(shutil.rmtree, project / ".seeknal-dagster/store", True)
            contender = Contender(PRODUCT, command, forget, partial(_verify_output, project, size))
            yield from bench.time_contenders(f"{size:,} {title}", [contender])


def _verify_output(project: Path, size: int, _: str) -> None:
    """Every shape's last node gives the shape's size."""
    answer = execute_command(
        build_product_command_line(project, "repl", "-e", "FROM answer", "-f", "csv")
    ).output
    if answer.split()[-1] != str(size):
        raise BenchmarkError(f"{project.name} gave {answer}")
