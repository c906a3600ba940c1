"""A picture of what each pool holds over time."""

from collections import Counter
from collections.abc import Callable, Iterator
from html import escape

from ._core import Graph

_COLOURS = "#4477aa", "#ee6677", "#228833", "#ccbb44", "#66ccee", "#aa3377", "#ee8833", "#999999"
_LEFT, _TOP, _WIDTH, _HEIGHT, _LEGEND = 70, 15, 520, 200, 260


def _size(count: float) -> str:
    for unit in "B", "KiB", "MiB":
        if count < 1000:
            return f"{count:.3g} {unit}"
        count /= 1024
    return f"{count:.3g} GiB"


def _text(x: float, y: float, text: str, anchor: str = "start") -> str:
    printable = "".join(character if character.isprintable() else "\ufffd" for character in text)
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}">{escape(printable)}</text>'


class Timeline:
    """Within `with`, samples the live bytes of the context's pools after each of the graph's computations, clears
    and search steps. A notebook shows it as a stacked chart. Past `limit` samples, neighbours merge into the larger.
    """

    def __init__(self, graph: Graph, limit: int = 1000) -> None:
        self.samples: list[dict[str, int]] = []
        self._graph = graph
        self._limit = max(2, limit + limit % 2)
        self._seen = 0
        self._stride = 1
        self._outer: list[Callable[[Graph], object] | None] = []

    def __enter__(self) -> "Timeline":
        outer = self._graph.observer

        def observe(graph: Graph) -> None:
            self.sample()
            if outer:
                outer(graph)

        self._outer.append(outer)
        self._graph.observer = observe
        self.sample()
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        self._graph.observer = self._outer.pop()

    def sample(self) -> None:
        """Takes a sample now."""
        live: Counter[str] = Counter()
        for pool in self._graph.context.pool_stats():
            live[pool.name] += pool.live_bytes
        if self._seen % self._stride:
            self.samples[-1] = self._larger(self.samples[-1], dict(+live))
        else:
            if len(self.samples) == self._limit:
                self.samples = list(map(self._larger, self.samples[::2], self.samples[1::2]))
                self._stride *= 2
            self.samples.append(dict(+live))
        self._seen += 1

    @staticmethod
    def _larger(first: dict[str, int], second: dict[str, int]) -> dict[str, int]:
        return max(first, second, key=lambda sample: sum(sample.values()))

    def _bands(self) -> list[tuple[str, list[int]]]:
        """The largest pools, the steadiest lowest, and then the others as one."""
        names = dict.fromkeys(name for sample in self.samples for name in sample)
        bands = [(name, [sample.get(name, 0) for sample in self.samples]) for name in names]
        bands.sort(key=lambda band: -max(band[1]))
        shown, others = bands[: len(_COLOURS) - 1], bands[len(_COLOURS) - 1 :]
        shown.sort(key=lambda band: max(band[1]) - min(band[1]))
        if others:
            shown.append(("others", [sum(sizes) for sizes in zip(*(band[1] for band in others), strict=True)]))
        return shown

    def _shapes(self, top: int) -> Iterator[str]:
        def outline(sizes: list[int]) -> list[str]:
            return [
                f"{_LEFT + _WIDTH * (i + side) / len(sizes):.1f},{_TOP + _HEIGHT * (1 - size / top):.1f}"
                for i, size in enumerate(sizes)
                for side in (0, 1)
            ]

        below = [0] * len(self.samples)
        for row, ((name, sizes), colour) in enumerate(zip(self._bands(), _COLOURS, strict=False)):
            above = [base + size for base, size in zip(below, sizes, strict=True)]
            yield f'<polygon fill="{colour}" points="{" ".join(outline(above) + outline(below)[::-1])}"/>'
            x, y = _LEFT + _WIDTH + 15, _TOP + _HEIGHT - 20 * row
            yield f'<rect x="{x}" y="{y - 11}" width="12" height="12" fill="{colour}"/>'
            yield _text(x + 18, y, f"{name}, at most {_size(max(sizes))}")
            below = above

    def svg(self) -> str:
        """The chart."""
        top = max([1, *(sum(sample.values()) for sample in self.samples)])
        width, height = _LEFT + _WIDTH + _LEGEND, _TOP + _HEIGHT + 25
        return "\n".join(
            [
                f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
                'font-family="sans-serif" font-size="12">',
                f'<rect width="{width}" height="{height}" fill="white"/>',
                *self._shapes(top),
                _text(_LEFT - 6, _TOP + 8, _size(top), "end"),
                _text(_LEFT - 6, _TOP + _HEIGHT, "0", "end"),
                _text(_LEFT + _WIDTH / 2, height - 7, f"live bytes over {self._seen} samples", "middle"),
                "</svg>",
            ]
        )

    _repr_svg_ = svg
