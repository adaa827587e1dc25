"""Backfilling three SQL nodes by day over 10 million rows, and updating them for one late row."""

import shutil
from collections.abc import Callable, Iterator
from dataclasses import replace
from datetime import date, timedelta
from functools import cache
from itertools import count
from pathlib import Path

from benchmarks.bench import Bench, Contender
from benchmarks.checks import Digest, compute_expected_tables
from benchmarks.environments import PRODUCT, UNPARTITIONED, build_product_command_line
from benchmarks.measure import Command
from benchmarks.pipeline import DailyPartitions, Pipeline, Source, Sql
from benchmarks.results import Result
from benchmarks.sides import dbt, seeknal, sqlmesh
from benchmarks.sides.project import Project

_PARTITIONS = DailyPartitions("day", start=date(2025, 1, 1), end=date(2026, 1, 1))
_LATE_DAY = date(2025, 3, 14)
_SOURCE_PATH = "data/events.parquet"
_WRITERS = {
    PRODUCT: seeknal.write_product_project,
    UNPARTITIONED: seeknal.write_product_project,
    sqlmesh.SIDE: sqlmesh.write_sqlmesh_project,
    dbt.SIDE: dbt.write_dbt_project,
}
# Rows are in arrival order, and 3% arrive 1 to 7 days late. The appended late rows pass the filter
# of `cleaned`, so each one changes all three tables.
_EVENTS_TEMPLATE = """
    SELECT i AS id,
           DATE '{start}' + greatest(0, i * {day_count} // {row_count} - delay_days)::INT AS day,
           (hash(i, 3) % 100000)::BIGINT AS customer_id, (hash(i, 4) % 50000)::BIGINT AS cents,
           ['web', 'Web ', 'app', 'store', 'test'][(1 + hash(i, 5) % 5)::INT] AS channel
    FROM (SELECT i, if(hash(i, 1) % 100 < 3, 1 + hash(i, 2) % 7, 0)::INT AS delay_days
          FROM range({row_count}) t(i))
    UNION ALL
    SELECT {row_count} + i, DATE '{late_day}', i, 100, 'web' FROM range({late_row_count}) t(i)"""
_TRANSFORMS = (
    Sql(
        "cleaned",
        "SELECT id, day, customer_id % 50 AS customer_group, cents, lower(trim(channel)) AS channel"
        " FROM {events} WHERE channel <> 'test' AND cents > 0",
    ),
    Sql(
        "group_totals",
        "SELECT day, customer_group, count(*) AS event_count, sum(cents)::BIGINT AS cents"
        " FROM {cleaned} GROUP BY day, customer_group",
    ),
    Sql(
        "daily_totals",
        "SELECT day, sum(event_count)::BIGINT AS event_count, sum(cents)::BIGINT AS cents"
        " FROM {group_totals} GROUP BY day",
    ),
)

# Maps a late row count to the directory of that source file and the expected table digests.
_DatasetFactory = Callable[[int], tuple[Path, dict[str, Digest]]]


def run(bench: Bench) -> Iterator[Result]:
    selected_sides = list(filter(bench.is_selected, _WRITERS))
    if not selected_sides:
        return
    row_count = bench.scale_rows(10_000_000)

    @cache
    def create_dataset(late_row_count: int) -> tuple[Path, dict[str, Digest]]:
        directory = bench.directory / f"late-rows-{late_row_count}"
        pipeline = _build_pipeline(row_count, late_row_count)
        pipeline.write_data(directory)
        return directory, compute_expected_tables(pipeline, directory)

    pipeline = _build_pipeline(row_count, late_row_count=0)
    source_directory, expected = create_dataset(0)
    projects = [
        _write_project(side, pipeline, bench.directory / side, source_directory)
        for side in selected_sides
    ]
    contenders = [_build_backfill_contender(project, expected) for project in projects]
    backfill_results = bench.time_contenders(f"{_PARTITIONS.day_count} days", contenders)
    yield from backfill_results

    # The second row starts from the tables of each side's last backfill.
    row, contenders = "one late row", []
    for project, result in zip(projects, backfill_results, strict=True):
        if result.seconds:
            contenders.append(_build_late_row_contender(project, create_dataset))
        else:
            yield replace(result, row=row, note="not run, because the backfill failed")
    yield from bench.time_contenders(row, contenders)


def _build_pipeline(row_count: int, late_row_count: int) -> Pipeline:
    query = _EVENTS_TEMPLATE.format(
        start=_PARTITIONS.start,
        day_count=_PARTITIONS.day_count,
        row_count=row_count,
        late_day=_LATE_DAY,
        late_row_count=late_row_count,
    )
    return Pipeline((Source("events", query), *_TRANSFORMS), _PARTITIONS)


def _write_project(side: str, pipeline: Pipeline, root: Path, source_directory: Path) -> Project:
    _link_source_file(root, source_directory)
    if side == UNPARTITIONED:
        pipeline = replace(pipeline, partitions=None)
    project = _WRITERS[side](pipeline, root)
    # dbt-duckdb is not pinned, and only some versions implement the microbatch strategy.
    return replace(project, side=side, may_fail=side == dbt.SIDE)


def _build_backfill_contender(project: Project, expected: dict[str, Digest]) -> Contender:
    def delete_tables() -> None:
        project.delete_tables()
        if project.side in (PRODUCT, UNPARTITIONED):
            # `project.tables` has only copies, and `run` would reuse the stored tables.
            shutil.rmtree(project.full_run.cwd / ".seeknal-dagster" / "store", ignore_errors=True)

    command = _build_command(project, restated_day=None)
    return replace(project.build_contender(expected), command=command, prepare=delete_tables)


def _build_late_row_contender(project: Project, create_dataset: _DatasetFactory) -> Contender:
    late_row_counts = count(1)
    expected: dict[str, Digest] = {}

    def add_late_row() -> None:
        source_directory, digests = create_dataset(next(late_row_counts))
        _link_source_file(project.full_run.cwd, source_directory)
        expected.update(digests)

    return Contender(
        project.side,
        _build_command(project, restated_day=_LATE_DAY),
        prepare=add_late_row,
        verify=lambda _: project.check_results(expected),
        may_fail=project.may_fail,
    )


def _link_source_file(root: Path, source_directory: Path) -> None:
    link_path = root / _SOURCE_PATH
    link_path.parent.mkdir(parents=True, exist_ok=True)
    link_path.unlink(missing_ok=True)
    link_path.hardlink_to(source_directory / _SOURCE_PATH)


def _build_command(project: Project, restated_day: date | None) -> Command:
    """Only the peers receive `restated_day`, because they cannot detect which day changed."""
    if project.side in (PRODUCT, UNPARTITIONED):
        return build_product_command_line(project.full_run.cwd, "run")
    if project.side == dbt.SIDE:
        start = restated_day or _PARTITIONS.start
        end = restated_day + timedelta(days=1) if restated_day else _PARTITIONS.end
        flags = [f"--event-time-start={start}", f"--event-time-end={end}"]
    elif restated_day:
        # SQLMesh also restates the model's descendants, and its `--end` is inclusive.
        model_name = f"models.{_TRANSFORMS[0].name}"
        flags = [
            f"--restate-model={model_name}",
            f"--start={restated_day}",
            f"--end={restated_day}",
        ]
    else:
        flags = []
    return replace(project.full_run, argv=[*project.full_run.argv, *flags])
