"""Results as Markdown."""

from collections.abc import Callable, Iterable, Sequence

from benchmarks import cases
from benchmarks.environments import PRODUCT, UNPARTITIONED
from benchmarks.results import Result


def group_results(
    results: Iterable[Result], key: Callable[[Result], str]
) -> dict[str, list[Result]]:
    groups: dict[str, list[Result]] = {}
    for result in results:
        groups.setdefault(key(result), []).append(result)
    return groups


def format_seconds(seconds: float) -> str:
    return f"{seconds:.{2 if seconds < 10 else 1 if seconds < 100 else 0}f}"


def render_markdown(results: Sequence[Result]) -> str:
    blocks = []
    for case, group in group_results(results, lambda r: r.case).items():
        blocks += [f"### {cases.get_title(case)}", _render_times(group)]
        if measured := [r for r in group if r.peak_bytes]:
            blocks.append(
                _render_table("Peak memory, MB", _build_cells(measured, _format_megabytes))
            )
        blocks.append("\n".join(f"- {r.row}, {r.side}: {r.note}" for r in group if r.note))
    setups = {f"- {r.side}: {r.versions}" for r in results if r.versions}
    machines = {f"- Machine: {r.machine}; scale {r.scale:g}" for r in results}
    blocks += ["### Setup", "\n".join([*sorted(machines), *sorted(setups)])]
    return "\n\n".join(filter(None, blocks))


def _render_times(results: Sequence[Result]) -> str:
    product_medians = {r.row: r.median for r in results if r.side == PRODUCT and r.seconds}

    def cell(result: Result) -> str:
        if not result.seconds:
            return "failed"
        text = format_seconds(result.median)
        if result.side != PRODUCT and result.row in product_medians:
            text += f" ({result.median / product_medians[result.row]:.1f}x)"
        return text + " †" * (len(result.seconds) == 1)

    rows = _build_cells(results, cell)
    for row, group in group_results(results, lambda r: r.row).items():
        peers = [r.median for r in group if r.side not in (PRODUCT, UNPARTITIONED) and r.seconds]
        if len(peers) > 1 and row in product_medians:
            rows[row]["Fastest peer / ours"] = f"**{min(peers) / product_medians[row]:.2f}x**"
    once = any(len(r.seconds) == 1 for r in results)
    return _render_table("Median, seconds", rows) + "\n\n† Timed once." * once


def _format_megabytes(result: Result) -> str:
    return f"{result.peak_bytes / 1e6:,.0f}" if result.peak_bytes else ""


def _build_cells(
    results: Sequence[Result], cell: Callable[[Result], str]
) -> dict[str, dict[str, str]]:
    rows = group_results(results, lambda r: r.row)
    return {row: {r.side: cell(r) for r in group} for row, group in rows.items()}


def _render_table(corner: str, rows: dict[str, dict[str, str]]) -> str:
    columns = list(dict.fromkeys(column for cells in rows.values() for column in cells))
    columns.sort(key=lambda column: (column != PRODUCT, column.endswith("/ ours"), column))
    lines = [[corner, *columns], ["---", *["---:"] * len(columns)]]
    lines += [[row, *(cells.get(column, "") for column in columns)] for row, cells in rows.items()]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)
