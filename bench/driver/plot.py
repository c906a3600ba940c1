"""An SVG bar chart of every side's speed, as a share of the fastest on each workload."""

from collections.abc import Iterator
from html import escape

from .measure import Result
from .report import short

WIDTH, LEFT, LONGEST, BAR, GAP, TOP = 760, 110, 440, 14, 12, 44
COLOURS = ["#0072b2", "#d55e00", "#e69f00", "#009e73", "#cc79a7", "#56b4e9"]
US = "dyngraph"


def _text(x: float, y: float, words: str, anchor: str = "start") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{escape(words)}</text>'


def _bar(x: float, y: float, length: float, colour: str) -> str:
    return f'<rect x="{x:.0f}" y="{y:.0f}" width="{max(length, 1):.1f}" height="{BAR - 2}" fill="{colour}"/>'


def _group(result: Result, top: int, colours: dict[str, str]) -> Iterator[str]:
    rates = {US: result.ours, **result.peers}
    yield _text(LEFT - 10, top + 10, result.workload, "end")
    for row, (name, rate) in enumerate(rates.items()):
        length, y = LONGEST * rate / max(rates.values()), top + row * BAR
        remark = result.unit if name == US else f"({US} {result.ours / rate:.1f}\N{MULTIPLICATION SIGN})"
        yield _bar(LEFT, y, length, colours[name])
        yield _text(LEFT + length + 6, y + 10, f"{short(rate)} {remark}")


def svg(results: list[Result]) -> str:
    names = dict.fromkeys([US, *(peer for result in results for peer in result.peers)])
    colours = {name: COLOURS[i % len(COLOURS)] for i, name in enumerate(names)}
    parts = []
    for i, (name, colour) in enumerate(colours.items()):
        parts += [_bar(LEFT + 108 * i, 14, BAR - 2, colour), _text(LEFT + 108 * i + 18, 24, name)]
    top = TOP
    for result in results:
        parts += _group(result, top, colours)
        top += BAR * (1 + len(result.peers)) + GAP
    size = f'width="{WIDTH}" height="{top}"'
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">',
            "<title>Speed of dyngraph and its peers; longer is faster</title>",
            f'<rect {size} fill="white"/>',
            *parts,
            "</svg>\n",
        ]
    )
