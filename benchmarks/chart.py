"""Results as an SVG bar chart: a panel a row, fastest first."""

from collections.abc import Iterator, Sequence
from html import escape

from benchmarks.environments import PRODUCT
from benchmarks.report import format_seconds, group_results
from benchmarks.results import Result

_PANEL, _LABEL, _BAR, _LINE, _MARGIN = 410, 130, 170, 24, 20
_OURS, _PEER, _INK, _FAINT = "#4f43dd", "#b6bcc8", "#1f2430", "#667085"
_OUTLIER = 2.5  # a bar this many times the next is cut, or it would flatten all the others
_CAPTION = "Median seconds; shorter is better. Each panel has its own scale."


def render_svg(title: str, results: Sequence[Result]) -> str:
    rows = group_results((r for r in results if r.seconds), lambda r: r.row)
    pitch = (max(map(len, rows.values())) + 2) * _LINE
    width, height = 2 * (_PANEL + _MARGIN), 70 + pitch * ((len(rows) + 1) // 2)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}"'
        f' role="img" font-family="Helvetica, Arial, sans-serif" font-size="13" fill="{_INK}">',
        f"<title>{escape(title)}</title>",
        '<rect width="100%" height="100%" rx="8" fill="#fff"/>',
        _render_text(_MARGIN, 32, title, 'font-size="17" font-weight="bold"'),
        _render_text(_MARGIN, 52, _CAPTION,
              f'fill="{_FAINT}"'),
    ]  # fmt: skip
    for index, (row, row_results) in enumerate(rows.items()):
        x, y = _MARGIN + _PANEL * (index % 2), 88 + pitch * (index // 2)
        parts += [f'<g transform="translate({x} {y})">', *_render_panel(row, row_results), "</g>"]
    return "\n".join([*parts, "</svg>\n"])


def _render_panel(row: str, results: Sequence[Result]) -> Iterator[str]:
    ranked = sorted(results, key=lambda r: r.median)
    product_median = next((r.median for r in ranked if r.side == PRODUCT), None)
    longest = ranked[-1].median
    if len(ranked) > 2 and longest > _OUTLIER * ranked[-2].median:
        longest = 1.3 * ranked[-2].median
    yield _render_text(0, 0, row, 'font-size="14" font-weight="bold"')
    for line, result in enumerate(ranked, 1):
        y, length = line * _LINE, _BAR * min(1, result.median / longest)
        colour, weight = (_OURS, 'font-weight="bold"') if result.side == PRODUCT else (_PEER, "")
        ratio = (
            f" ({result.median / product_median:.1f}x)"
            if product_median and result.side != PRODUCT
            else ""
        )
        yield _render_text(_LABEL - 8, y, result.side, f'text-anchor="end" {weight}')
        yield f'<rect x="{_LABEL}" y="{y - 13}" width="{length:.1f}" height="17" fill="{colour}"/>'
        if result.median > longest:
            yield f'<path d="M{_LABEL + _BAR - 22} {y + 6}l8 -21" stroke="#fff" stroke-width="5"/>'
        yield _render_text(_LABEL + length + 6, y, format_seconds(result.median) + ratio, weight)


def _render_text(x: float, y: float, content: str, attributes: str) -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {attributes}>{escape(content)}</text>'
