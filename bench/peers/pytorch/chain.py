"""The cost of a node. PyTorch is eager, so building a graph includes its forward pass."""

from collections.abc import Callable

import torch

from .layers import Style
from .weights import Weights

SIZE, LINKS = 8, 500


class Chain:
    def __init__(self, weights: Weights, backward: bool) -> None:
        self.p = weights.dense("p", SIZE)
        self.backward = backward

    def prepare(self, first: int, count: int, style: Style) -> Callable[[], float]:
        return lambda: [self._once() for _ in range(count)][-1]

    def _once(self) -> float:
        x, p = self.p.new_zeros(SIZE), self.p
        for _ in range(LINKS):
            x = (x + p).tanh()
        if not self.backward:
            return 0.0
        loss = x.sum()
        torch.autograd.backward(loss)
        return loss.item()
