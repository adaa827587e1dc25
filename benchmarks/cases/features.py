"""Point-in-time joins, rules and profiles."""

from collections.abc import Callable, Iterator, Mapping
from functools import cache
from pathlib import Path

import duckdb
import yaml

from benchmarks import sides
from benchmarks.bench import Bench, Contender
from benchmarks.environments import PRODUCT, pin_versions
from benchmarks.measure import BenchmarkError
from benchmarks.pipeline import Pipeline, Source
from benchmarks.results import Result
from benchmarks.sides.project import Project, write_files

Verify = Callable[[Project, str], None]

_START = "TIMESTAMP '2026-01-01'"
_TRAINING = """\
# /// script
# dependencies = {dependencies}
# ///
from seeknal.pipeline import transform


@transform()
def training(ctx):
    return ctx.ref("feature_group.activity").pit_join(ctx.ref("source.labels"), "labelled_at")
"""


def run(bench: Bench) -> Iterator[Result]:
    yield from _time_pit_join(bench, bench.scale_rows(1_000_000))
    yield from _time_rules(bench, bench.scale_rows(10_000_000))
    yield from _time_profile(bench, bench.scale_rows(10_000_000))


def _time_pit_join(bench: Bench, rows: int) -> list[Result]:
    # No key and time repeats, since Seeknal would drop such spine rows.
    key = f"'c' || hash(i) % {max(1, rows // 20)} AS customer_id"
    events = f"{key}, {_START} + to_seconds(i * 20) AS event_time, i % 97 AS visits, i / 7 AS spend"
    labels = f"i AS id, {key}, {_START} + to_seconds(hash(i, 1) % 20 * {rows} + i) AS labelled_at"
    sources = [
        Source("events", f"SELECT {events} FROM range({rows}) t(i) ORDER BY hash(i, 2)"),
        Source("labels", f"SELECT {labels} FROM range({rows}) t(i)"),
    ]
    files = {
        "activity.yml": _format_node(
            "feature_group", "activity", "source.events", entity="customer"
        ),
        "training.py": _TRAINING.format(dependencies=pin_versions("duckdb", "pandas", "pyarrow")),
    }

    digest = "count(*), sum(hash(id, visits::INT, spend))"

    @cache
    def compute_expected(data: Path) -> object:
        return duckdb.sql(
            f"SELECT {digest} FROM '{data}/labels.parquet' l ASOF LEFT JOIN '{data}/events.parquet'"
            " e ON l.customer_id = e.customer_id AND labelled_at >= event_time"
        ).fetchall()

    def verify(project: Project, _: str) -> None:
        data = (project.full_run.cwd / "data").resolve()
        actual = duckdb.sql(f"SELECT {digest} FROM '{project.tables}/transform_training.parquet'")
        _require_result(actual.fetchall() == compute_expected(data), project, "a wrong join")

    return _time_sides(bench, "pit_join", f"{rows:,} spine rows", sources, files, verify)


def _time_rules(bench: Bench, rows: int) -> list[Result]:
    checks = {
        "complete": {"type": "null", "columns": ["id", "customer", "amount"]},
        "one_each": {"type": "uniqueness", "columns": ["id"]},
        "recent": {"type": "freshness", "column": "placed_at", "params": {"max_age": "36500d"}},
        "paid": {"type": "sql_assertion", "sql": "FROM input_data WHERE amount * quantity < 0"},
        "small": {"type": "range", "column": "quantity", "params": {"min_val": 1, "max_val": 999}},
    }
    files = {
        f"{name}.yml": _format_node(
            "rule", name, "source.orders", rule=rule, params={"severity": "warn"}
        )
        for name, rule in checks.items()
    }

    def verify(project: Project, output: str) -> None:
        broken = len(range(999, rows, 1000))
        counts = (f"{broken:,} of {rows:,} rows", f"{broken}/{rows} rows")
        is_reported = not broken or any(count in " ".join(output.split()) for count in counts)
        _require_result(is_reported, project, "a wrong count of violations")

    return _time_sides(
        bench, "rules", f"five on {rows:,} rows", [_build_orders_source(rows)], files, verify
    )


def _time_profile(bench: Bench, rows: int) -> list[Result]:
    def verify(project: Project, _: str) -> None:
        actual = duckdb.sql(
            f"SELECT count(*), max(value) FILTER (column_name = 'id' AND metric = 'distinct_count')"
            f" FROM '{project.tables}/profile_orders.parquet'"
        )
        _require_result(actual.fetchall() == [(48, str(rows))], project, "a wrong profile")

    files = {"profile.yml": _format_node("profile", "orders", "source.orders")}
    return _time_sides(
        bench,
        "profile",
        f"six columns of {rows:,} rows",
        [_build_orders_source(rows)],
        files,
        verify,
    )


def _build_orders_source(rows: int) -> Source:
    return Source(
        "orders",
        "SELECT i AS id, 'c' || hash(i) % 100000 AS customer, i % 1000 + 1 AS quantity,"
        " (hash(i, 1) % 100000) / 100 AS amount, ['new', 'paid', 'sent'][i % 3 + 1] AS status,"
        f" {_START} + to_seconds(hash(i, 2) % 3000000) AS placed_at FROM range({rows}) t(i)",
    )


def _format_node(kind: str, name: str, ref: str, **keys: object) -> str:
    return yaml.safe_dump({"kind": kind, "name": name, "inputs": [{"ref": ref}], **keys})


def _require_result(is_right: bool, project: Project, wrong: str) -> None:
    if not is_right:
        raise BenchmarkError(f"gave {wrong}\n{project.side}, in {project.tables}")


def _time_sides(
    bench: Bench,
    name: str,
    size: str,
    sources: list[Source],
    files: Mapping[str, str],
    verify: Verify,
) -> list[Result]:
    pipeline, directory = Pipeline(tuple(sources)), Path(bench.directory, name)
    pipeline.write_data(directory)

    def build_contender(side: str) -> Contender:
        project = sides.write_project(side, pipeline, directory)
        write_files(directory / side / "seeknal", files)
        return Contender(
            side, project.full_run, project.delete_tables, lambda out: verify(project, out)
        )

    contenders = [build_contender(side) for side in (PRODUCT, "seeknal") if bench.is_selected(side)]
    return bench.time_contenders(f"{name}, {size}", contenders)
