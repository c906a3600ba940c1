"""Beam search in inference mode, on weights packed once."""

from collections.abc import Callable

import torch
from torch import Tensor

from .layers import Style, onednn_linear
from .weights import Weights

WORDS, EMBEDDING, HIDDEN, POSITIONS = 10_000, 256, 512, 50
BLOCK = 100
Layer = Callable[[Tensor], Tensor]


def pack(weight: Tensor, bias: Tensor, rows: int, style: Style) -> Layer:
    if "plain" in style:
        return lambda x: torch.nn.functional.linear(x, weight, bias)
    if "mkl" in style:
        packed = torch.ops.mkl._mkl_reorder_linear_weight(weight, rows)
        return lambda x: torch.ops.mkl._mkl_linear(x, packed, weight, bias, rows)
    packed = torch.ops.mkldnn._reorder_linear_weight(weight, rows)
    return lambda x: onednn_linear(x, packed, bias)


def best_of(scores: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The flat top-k. It lies in the blocks with the highest maxima, and on a CPU amax is far quicker than topk."""
    if scores.is_cuda:
        values, places = scores.flatten().topk(count)
        return values, places
    blocks = scores.view(-1, BLOCK)
    chosen = blocks.amax(1).topk(count).indices
    values, places = blocks.index_select(0, chosen).flatten().topk(count)
    return values, chosen[places // BLOCK] * BLOCK + places % BLOCK


class Beam:
    def __init__(self, weights: Weights, width: int) -> None:
        self.width = width
        self.words = weights.initial("words", WORDS, EMBEDDING)
        self.memory = weights.initial("memory", POSITIONS, HIDDEN)
        gates = weights.initial("lstm/w", 4 * HIDDEN, EMBEDDING + HIDDEN), weights.initial("lstm/u", 4 * HIDDEN, HIDDEN)
        bias = weights.initial("lstm/b", 4 * HIDDEN)
        bias[HIDDEN : 2 * HIDDEN] += 1
        self.layers = [
            (torch.cat(gates, 1), bias),
            (weights.initial("combine/w", HIDDEN, 2 * HIDDEN), weights.initial("combine/b", HIDDEN)),
            (weights.initial("output/w", WORDS, HIDDEN), weights.initial("output/b", WORDS)),
        ]
        self.packed: dict[Style, list[Layer]] = {}

    def prepare(self, first: int, count: int, style: Style) -> Callable[[], float]:
        if style not in self.packed:
            self.packed[style] = [pack(weight, bias, self.width, style) for weight, bias in self.layers]
        return lambda: self._search(first % WORDS, count, *self.packed[style])

    @torch.inference_mode()
    def _search(self, start: int, steps: int, lstm: Layer, combine: Layer, output: Layer) -> float:
        words, scores = self.words.new_full((1,), start, dtype=torch.int64), self.words.new_zeros(1)
        h = c = context = self.words.new_zeros(1, HIDDEN)
        for _ in range(steps):
            sums = lstm(torch.cat([self.words.index_select(0, words), context, h], 1))
            i, f, o = sums[:, : 3 * HIDDEN].sigmoid().chunk(3, 1)
            c = (f * c).addcmul_(i, sums[:, 3 * HIDDEN :].tanh())
            h = o * c.tanh()
            context = (h @ self.memory.t()).softmax(1) @ self.memory
            logits = output(combine(torch.cat([h, context], 1)).tanh_())
            scores, chosen = best_of(logits.log_softmax(1).add_(scores[:, None]), self.width)
            parents, words = chosen // WORDS, chosen % WORDS
            h, c, context = (state.index_select(0, parents) for state in (h, c, context))
        return scores[0].item()
