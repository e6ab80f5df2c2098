"""Results as text and as Markdown."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import geometric_mean

from .results import FLASH, OURS, OURS_MMA, Results, Row

ROW_COLUMNS = {"work": -42, "ours ms": 9, "rate": 14, "of copy": 7, "fastest peer": -14, "peer ms": 9, "ratio": 6}
SUMMARY_COLUMNS = {"rows": -38, "count": 5, "mean ratio": 10, "least ratio": 11, "least of copy": 13, "target": -1}


@dataclass(frozen=True)
class Group:
    """Rows that are judged together. A bound of 0 does not apply."""

    title: str
    pattern: str
    suite: str = "reference"
    mean_ratio: float = 0
    least_ratio: float = 0
    least_share: float = 0
    forced_mma: bool = False


GROUPS = (
    Group("GELU and LayerNorm forward", r"gelu |layernorm fwd ", least_share=0.95),
    Group("LayerNorm forward + backward", r"layernorm fwd\+bwd ", least_share=0.88),
    Group("Linear+GELU forward, tanh", r"linear\+gelu \d", mean_ratio=1.03),
    Group("Linear+GELU forward, erf", r"linear\+gelu erf \d", mean_ratio=1.1),
    Group("Linear+GELU forward + backward", r"linear\+gelu .*fwd\+bwd ", mean_ratio=1.05),
    Group("Attention forward", r"attention fwd ", mean_ratio=1.08, least_ratio=1.0),
    Group("Attention forward + backward", r"attention fwd\+bwd ", mean_ratio=1.0),
    Group("mma.sync against flash-2, forward", r"attention fwd ", mean_ratio=0.85, forced_mma=True),
    Group("mma.sync against flash-2, both passes", r"attention fwd\+bwd ", mean_ratio=0.85, forced_mma=True),
    Group("Sweep", r"", suite="sweep", least_ratio=0.8),
    Group("Pointwise ops", r"pointwise ", suite="ops", least_ratio=1 / 1.1),
    Group("Reductions", r"reduce ", suite="ops", least_ratio=1 / 1.1),
    Group("CPU", r"", suite="cpu", least_ratio=0.5),
)


def cell(value: float | None, form: str) -> str:
    return "" if value is None else form.format(value)


def rate(row: Row) -> str:
    if OURS not in row.ms:
        return "FAILED"
    if row.bytes:
        return f"{row.bytes / row.ms[OURS] / 1e6:.0f} GB/s"
    return f"{row.flops / row.ms[OURS] / 1e9:.3g} TFLOP/s" if row.flops else ""


def row_cells(results: Results, row: Row) -> list[str]:
    peer = row.fastest_peer or ""
    return [
        row.work,
        cell(row.ms.get(OURS), "{:.4f}"),
        rate(row),
        cell(results.copy_share(row), "{:.1%}"),
        peer,
        cell(row.ms.get(peer), "{:.4f}"),
        cell(row.ratio, "{:.2f}x"),
    ]


def verdict(group: Group, ratios: list[float], shares: list[float], complete: bool) -> str:
    """A row that could not be measured is not one that met its target."""
    bounds = (
        (group.mean_ratio, "mean {:.2f}x", geometric_mean(ratios)),
        (group.least_ratio, "each {:.2f}x", min(ratios)),
        (group.least_share, "each {:.0%} of copy", min(shares, default=1)),
    )
    complete = complete and (bool(shares) or not group.least_share)
    met = all(value >= bound for bound, _, value in bounds)
    wanted = ", ".join(form.format(bound) for bound, form, _ in bounds if bound)
    return f"{wanted}: {'missed' if not met else 'met' if complete else 'incomplete'}"


def summary_cells(results: Results) -> list[list[str]]:
    table = []
    for group in GROUPS:
        rows = [row for row in results.rows if row.suite == group.suite and re.match(group.pattern, row.work)]
        ratios = list(filter(None, (r.speed_up(OURS_MMA, FLASH) if group.forced_mma else r.ratio for r in rows)))
        shares = list(filter(None, map(results.copy_share, rows))) if group.least_share else []
        if ratios:
            figures = [
                f"{geometric_mean(ratios):.2f}x",
                f"{min(ratios):.2f}x",
                cell(min(shares, default=None), "{:.1%}"),
            ]
            table.append(
                [group.title, str(len(ratios)), *figures, verdict(group, ratios, shares, len(ratios) == len(rows))]
            )
    return table


def aligned(columns: dict[str, int], cells: Sequence[str]) -> str:
    """A negative width aligns left."""
    pairs = zip(cells, columns.values(), strict=True)
    return "  ".join(text.ljust(-width) if width < 0 else text.rjust(width) for text, width in pairs).rstrip()


def title(results: Results) -> str:
    return f"{results.device}, against PyTorch {results.torch}"


def text_heading(results: Results) -> str:
    return f"{title(results)}. A ratio above 1 means that we are faster.\n\n{aligned(ROW_COLUMNS, list(ROW_COLUMNS))}"


def text_row(results: Results, row: Row) -> str:
    others = ", ".join(f"{name} {ms:.4f}" for name, ms in row.ms.items() if name not in (OURS, row.fastest_peer))
    line = aligned(ROW_COLUMNS, row_cells(results, row)) + (f"  ({others})" if others else "")
    return "\n".join([line, *(f"    {name} FAILED: {error}" for name, error in row.errors.items())])


def text_summary(results: Results) -> str:
    lines = [aligned(SUMMARY_COLUMNS, cells) for cells in [list(SUMMARY_COLUMNS), *summary_cells(results)]]
    return "\n" + "\n".join(lines)


def markdown_table(columns: dict[str, int], table: list[list[str]]) -> str:
    rule = ["---" if width < 0 else "---:" for width in columns.values()]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [list(columns), rule, *table])


def markdown(results: Results) -> str:
    parts = [f"{title(results)}. Means are geometric.", markdown_table(SUMMARY_COLUMNS, summary_cells(results))]
    for suite in dict.fromkeys(row.suite for row in results.rows):
        table = [row_cells(results, row) for row in results.rows if row.suite == suite]
        parts += [f"### {'CPU' if suite == 'cpu' else suite.capitalize()} rows", markdown_table(ROW_COLUMNS, table)]
    return "\n\n".join(parts)
