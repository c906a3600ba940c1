"""The text CNN: with PyTorch's convolution, or as a product with the gathered windows."""

import torch
from torch import Tensor
from torch.nn.functional import conv2d, cross_entropy, pad

from .layers import Style, linear
from .training import EMBEDDING, Batch, Corpus, Loss
from .weights import Lookup, Weights, ids

FILTERS, WIDTHS = 100, (3, 4, 5)
MARGIN = max(WIDTHS) - 1


class Bank:
    """The filters of one width."""

    def __init__(self, weights: Weights, width: int) -> None:
        self.width = width
        self.w = weights.dense(f"width-{width}/w", FILTERS, width * EMBEDDING)
        self.b = weights.dense(f"width-{width}/b", FILTERS)

    def windows(self, length: int) -> Tensor:
        """For each position, its rows of the padded text."""
        return torch.arange(MARGIN + 1 - self.width, MARGIN + length).unsqueeze(1) + torch.arange(self.width)

    def convolve(self, text: Tensor) -> Tensor:
        filters = self.w.view(FILTERS, 1, self.width, EMBEDDING).permute(0, 3, 1, 2)
        matches = conv2d(text.view(1, 1, -1, EMBEDDING).permute(0, 3, 1, 2), filters, padding=(0, self.width - 1))
        return matches.view(FILTERS, -1).max(1).values + self.b

    def multiply(self, padded: Tensor, windows: Tensor, style: Style) -> Tensor:
        gathered = padded.index_select(0, windows.view(-1)).view(len(windows), -1)
        if "winners" not in style:
            return linear(gathered, self.w, None, style).max(0).values + self.b
        # Only each filter's best window has a gradient.
        with torch.no_grad():
            winners = linear(gathered, self.w, None, style).argmax(0)
        return (gathered.index_select(0, winners) * self.w).sum(1) + self.b


class TextCnn:
    def __init__(self, weights: Weights, corpus: Corpus) -> None:
        self.weights = weights
        self.words = weights.table("words", corpus.words, EMBEDDING)
        self.banks = [Bank(weights, width) for width in WIDTHS]
        self.output = (
            weights.dense("output/w", corpus.classes, len(WIDTHS) * FILTERS),
            weights.dense("output/b", corpus.classes),
        )

    def prepare(self, batch: Batch, style: Style) -> Loss:
        ((label, *sentence),) = batch
        words, target = Lookup(sentence), ids([label])
        windows = [bank.windows(len(sentence)) for bank in self.banks]

        def loss() -> Tensor:
            text = self.weights.embed(self.words, words)
            if "conv" in style:
                best = [bank.convolve(text) for bank in self.banks]
            else:
                padded = pad(text, (0, 0, MARGIN, MARGIN))
                best = [bank.multiply(padded, rows, style) for bank, rows in zip(self.banks, windows, strict=True)]
            return cross_entropy(torch.nn.functional.linear(torch.cat(best).relu()[None], *self.output), target)

        return loss
