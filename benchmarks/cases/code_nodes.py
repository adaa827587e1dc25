"""A chain of code nodes, against the same chain of decorated functions."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import duckdb

from benchmarks.bench import Bench, Contender
from benchmarks.environments import PRODUCT, build_product_command_line
from benchmarks.measure import BenchmarkError
from benchmarks.results import Result

_LENGTH = 10
_CODE = """import polars as pl

def run(input, *, options=None, contexts=None):
    return {"output": input.with_columns(pl.col("n") + 1)}
"""
_DECORATED = """# /// script
# dependencies = ["polars"]
# ///
import polars as pl
from seeknal.pipeline import transform

@transform(name="step{number}")
def step(ctx):
    return ctx.ref("{parent}", format="polars").with_columns(pl.col("n") + 1)
"""


def run(bench: Bench) -> Iterator[Result]:
    rows = bench.scale_rows(1_000_000)
    contenders = []
    for side, kind in ((PRODUCT, "code"), ("decorated", "transform")):
        project = bench.directory / kind
        _write_chain(project / "seeknal", kind, rows)
        last = project / "target" / "intermediate" / f"{kind}_step{_LENGTH}.parquet"
        command = build_product_command_line(project, "run", "--full")
        contenders.append(Contender(side, command, verify=partial(_verify_output, last, rows)))
    yield from bench.time_contenders(f"{_LENGTH} nodes", contenders)


def _write_chain(directory: Path, kind: str, rows: int) -> None:
    directory.mkdir(parents=True)
    query = f"SELECT i AS id, 0 AS n FROM range({rows}) t(i)"
    (directory / "start.yml").write_text(f"kind: transform\nname: start\ntransform: {query}\n")
    (directory / "add_one.py").write_text(_CODE)
    parent = "transform.start"
    for number in range(1, _LENGTH + 1):
        if kind == "code":
            node = f"kind: code\nname: step{number}\ncode: add_one.py\ninputs: [{parent}]\n"
            (directory / f"step{number}.yml").write_text(node)
        else:
            function = _DECORATED.format(number=number, parent=parent)
            (directory / f"step{number}.py").write_text(function)
        parent = f"{kind}.step{number}"


def _verify_output(last: Path, rows: int, _: str) -> None:
    actual = duckdb.read_parquet(str(last)).aggregate("sum(n)").fetchall()
    if actual != [(rows * _LENGTH,)]:
        raise BenchmarkError(f"{last} sums to {actual}")
