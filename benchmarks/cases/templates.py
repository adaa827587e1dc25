"""The same SQL as template nodes and as YAML transforms."""

import json
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from benchmarks.bench import Bench
from benchmarks.checks import compute_expected_tables
from benchmarks.environments import PRODUCT
from benchmarks.pipeline import Pipeline, Source, Sql
from benchmarks.results import Result
from benchmarks.sides import write_project
from benchmarks.sides.project import write_files

_TEMPLATES = "templates"
_CHAIN = 100


def run(bench: Bench) -> Iterator[Result]:
    if not bench.is_selected(PRODUCT):
        return
    rows = bench.scale_rows(5_000_000)
    pipelines = {
        "1 node, 1,000 rows": _build_chain(1),
        f"{_CHAIN} nodes, 1,000 rows": _build_chain(_CHAIN),
        f"4 nodes, {rows:,} rows": _build_large_pipeline(rows),
    }
    for number, (row, pipeline) in enumerate(pipelines.items()):
        contenders = []
        for side in (PRODUCT, _TEMPLATES):
            directory = bench.directory / f"{number}-{side}"
            pipeline.write_data(directory)
            project = write_project(PRODUCT, pipeline, directory)
            if side == _TEMPLATES:
                _rewrite_as_templates(pipeline, directory / PRODUCT)
            contenders.append(
                replace(
                    project.build_contender(compute_expected_tables(pipeline, directory)), side=side
                )
            )
        yield from replace(bench, sides=()).time_contenders(row, contenders)


def _rewrite_as_templates(pipeline: Pipeline, root: Path) -> None:
    for node in pipeline.transforms:
        assert isinstance(node, Sql)
        inputs = {
            name: f"{'source' if name in pipeline.sources else 'transform'}.{name}"
            for name in node.inputs
        }
        declarations = "".join(f"-- @input {name}\n" for name in inputs)
        query = node.render_sql(lambda name: f"{{{{ {name} }}}}")
        keys = {"kind": "transform", "name": node.name, "template": node.name, "inputs": inputs}
        files = {
            f"templates/{node.name}.sql": f"{declarations}-- @output result\n{query}",
            f"seeknal/transforms/{node.name}.yml": json.dumps(keys),
        }
        write_files(root, files)


def _build_orders_source(rows: int) -> Source:
    columns = "i AS id, hash(i) % 50000 AS customer, i % 997 AS amount, md5(i::VARCHAR) AS note"
    return Source("n0", f"SELECT {columns} FROM range({rows}) t(i)")


def _build_chain(nodes: int) -> Pipeline:
    query = "SELECT * REPLACE (amount + 1 AS amount) FROM {n%d} WHERE id >= 0"
    return Pipeline(
        (_build_orders_source(1000), *(Sql(f"n{n + 1}", query % n) for n in range(nodes)))
    )


def _build_large_pipeline(rows: int) -> Pipeline:
    return Pipeline((
        _build_orders_source(rows),
        Sql("kept", "SELECT * FROM {n0} WHERE amount > 100"),
        Sql("totals", "SELECT customer, max(amount) AS top FROM {kept} GROUP BY ALL"),
        Sql("best", "SELECT id FROM {kept} k JOIN {totals} t USING (customer) WHERE amount = top"),
        Sql("counted", "SELECT count(*) AS orders, max(amount) AS top FROM {n0}"),
    ))  # fmt: skip
