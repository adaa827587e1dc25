"""The command line."""

import shutil
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from benchmarks import cases, chart, report, results, sides, workloads
from benchmarks.bench import Bench
from benchmarks.environments import CACHE
from benchmarks.measure import BenchmarkError

_PATH = click.Path(path_type=Path, resolve_path=True)


@click.command(context_settings={"show_default": True})
@click.argument("names", nargs=-1, type=click.Choice(cases.list_cases()))
@click.option(
    "-w",
    "--workload",
    "workloads",
    multiple=True,
    type=click.Choice(workloads.NAMES),
    default=workloads.NAMES,
    help="For the case `full`; repeatable.",
)
@click.option("-s", "--side", "sides", multiple=True, help="Only this side; repeatable.")
@click.option("-r", "--repeats", default=5, type=click.IntRange(1), help="Timed runs a side.")
@click.option("--scale", default=1.0, type=click.FloatRange(0, min_open=True), help="Of rows.")
@click.option("--cap", default=20.0, help="A side that takes more seconds is timed once.")
@click.option("--memory/--no-memory", default=True, help="Measure memory, in a further run.")
@click.option("--results", "path", default=CACHE / "results.json", type=_PATH)
@click.option(
    "--report",
    "report_only",
    is_flag=True,
    help="Run nothing: print what is saved and draw the chart.",
)
@click.option("--chart", "chart_path", default=CACHE / "chart.svg", type=_PATH, help="The chart.")
@click.option("--write-only", "directory", type=_PATH, help="Only write the projects here.")
def main(
    names: tuple[str, ...],
    path: Path,
    report_only: bool,
    chart_path: Path,
    directory: Path | None,
    **options: Any,
) -> None:
    """Run the named cases, or all of them, and merge their figures into the results file."""
    if directory:
        _write_projects(directory, options["workloads"], options["scale"])
        return
    chosen = names or cases.list_cases()
    failed = [] if report_only else [name for name in chosen if not _run_case(name, path, options)]
    saved = [
        r for r in results.load_results(path) if r.scale == options["scale"] and r.case in chosen
    ]
    saved.sort(key=_get_sort_key)
    if saved:
        click.echo(report.render_markdown(saved))
    if report_only and (full := [r for r in saved if r.case == "full" and r.seconds]):
        chart_path.parent.mkdir(parents=True, exist_ok=True)
        chart_path.write_text(chart.render_svg(cases.get_title("full"), full))
        click.echo(f"wrote {chart_path}", err=True)
    if failed:
        sys.exit(f"Failed: {', '.join(failed)}")
    if not saved:
        sys.exit(f"{path} holds no results for these cases at scale {options['scale']:g}.")


def _get_sort_key(result: results.Result) -> tuple[bool, str, int]:
    """The workloads come first and in their own order, however the file was filled."""
    workload = workloads.NAMES.index(result.row) if result.row in workloads.NAMES else 0
    return result.case != "full", result.case, workload


def _write_projects(directory: Path, names: tuple[str, ...], scale: float) -> None:
    for name in names:
        pipeline = workloads.build_workload(name, scale)
        pipeline.write_data(directory / name)
        sides.seeknal.write_product_project(pipeline, directory / name)
        click.echo(directory / name)


def _run_case(name: str, path: Path, options: dict[str, Any]) -> bool:
    bench = Bench(CACHE / "work" / name, **options)
    shutil.rmtree(bench.directory, ignore_errors=True)
    bench.directory.mkdir(parents=True)
    result = None
    try:
        for result in cases.load_case(name).run(bench):
            results.save_result(path, replace(result, case=name, scale=bench.scale))
    except BenchmarkError as error:
        click.echo(f"{name}: {error}", err=True)
        return False
    if result is None:
        click.echo(f"{name}: measured nothing, since it has none of the chosen sides", err=True)
    return True


if __name__ == "__main__":
    main()
