"""The training workloads, batched by hand.

A model's `prepare` turns a batch into index tensors, as a data loader would, and returns the function that
computes its loss. Only that function and the update are timed.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from .layers import Lstm, Plan, Style, linear
from .weights import Lookup, Weights, ids

Batch = list[list[int]]
Loss = Callable[[], Tensor]
EMBEDDING = 128


class Corpus:
    def __init__(self, path: str) -> None:
        take = map(int, Path(path).read_text().split()).__next__
        self.words, self.symbols, self.classes = take(), take(), take()
        self.batches = [[[take() for _ in range(take())] for _ in range(take())] for _ in range(take())]


class Model(Protocol):
    def prepare(self, batch: Batch, style: Style) -> Loss: ...


class LanguageModel:
    def __init__(self, weights: Weights, corpus: Corpus) -> None:
        self.weights = weights
        self.words = weights.table("words", corpus.words, EMBEDDING)
        self.lstm = Lstm(weights, "lstm", EMBEDDING, 256)
        self.output = weights.dense("output/w", corpus.classes, 256), weights.dense("output/b", corpus.classes)

    def prepare(self, batch: Batch, style: Style) -> Loss:
        inputs = Lookup([word for sentence in batch for word in (0, *sentence)])
        targets = ids([word for sentence in batch for word in (*sentence, 0)])
        plan = Plan([len(sentence) + 1 for sentence in batch], reverse=False)

        def loss() -> Tensor:
            states = self.lstm(self.weights.embed(self.words, inputs), plan).index_select(0, plan.per_token)
            return cross_entropy(linear(states, *self.output, style), targets, reduction="sum")

        return loss


class BiLstm:
    def __init__(self, weights: Weights, prefix: str, inputs: int, hidden: int) -> None:
        self.lstms = [Lstm(weights, prefix + name, inputs, hidden) for name in ("forward", "backward")]

    def prepare(self, lengths: list[int], final: bool) -> Callable[[Tensor], Tensor]:
        plans = [Plan(lengths, reverse) for reverse in (False, True)]
        picks = [plan.per_sequence if final else plan.per_token for plan in plans]
        parts = list(zip(self.lstms, plans, picks, strict=True))
        return lambda x: torch.cat([lstm(x, plan).index_select(0, pick) for lstm, plan, pick in parts], 1)


@dataclass
class Token:
    word: int
    tag: int
    spelling: list[int]


def read_tokens(sentence: list[int]) -> list[Token]:
    take = iter(sentence)
    return [Token(word, next(take), [next(take) for _ in range(next(take))]) for word in take]


class Tagger:
    def __init__(self, weights: Weights, corpus: Corpus) -> None:
        self.weights = weights
        self.words = weights.table("words", corpus.words, EMBEDDING)
        self.context = BiLstm(weights, "", EMBEDDING, 50)
        self.hidden = weights.dense("hidden/w", 32, 100)
        self.output = weights.dense("output/w", corpus.classes, 32)
        if corpus.symbols:
            self.symbols = weights.table("symbols", corpus.symbols, 20)
            self.speller = BiLstm(weights, "spell-", 20, 64)

    def prepare(self, batch: Batch, style: Style) -> Loss:
        sentences = [read_tokens(sentence) for sentence in batch]
        tokens = [token for sentence in sentences for token in sentence]
        embed = self._prepare_embedding(tokens)
        context = self.context.prepare([len(sentence) for sentence in sentences], final=False)
        tags = ids([token.tag for token in tokens])

        def loss() -> Tensor:
            middle = linear(context(embed()), self.hidden, None, style).tanh()
            return cross_entropy(linear(middle, self.output, None, style), tags, reduction="sum")

        return loss

    def _prepare_embedding(self, tokens: list[Token]) -> Callable[[], Tensor]:
        known = Lookup([token.word for token in tokens if not token.spelling])
        spellings = [token.spelling for token in tokens if token.spelling]
        if not spellings:
            return lambda: self.weights.embed(self.words, known)
        symbols = Lookup([symbol for spelling in spellings for symbol in spelling])
        spell = self.speller.prepare([len(spelling) for spelling in spellings], final=True)
        order = ids([bool(token.spelling) for token in tokens]).argsort(stable=True).argsort()

        def embed() -> Tensor:
            rare = spell(self.weights.embed(self.symbols, symbols))
            return torch.cat([self.weights.embed(self.words, known), rare]).index_select(0, order)

        return embed


@dataclass
class Level:
    """The nodes of one height. A use of a node is its parent's height, side and index, then its own index."""

    labels: list[int] = field(default_factory=list)
    uses: list[tuple[int, int, int, int]] = field(default_factory=list)


def group_by_height(batch: Batch) -> tuple[list[int], list[Level]]:
    words: list[int] = []
    levels: list[Level] = []
    for tree in batch:
        places: list[tuple[int, int]] = []
        for at in range(0, len(tree), 4):
            word, label, left, right = tree[at : at + 4]
            children = [] if word >= 0 else [places[left], places[right]]
            height = 1 + max((level for level, _ in children), default=-1)
            if height == len(levels):
                levels.append(Level())
            index = len(levels[height].labels)
            places.append((height, index))
            levels[height].labels.append(label)
            if word >= 0:
                words.append(word)
            for side, (level, child) in enumerate(children):
                levels[level].uses.append((height, side, index, child))
    return words, levels


@dataclass
class Route:
    """Moves states between levels with one copy out and one copy in, whatever the trees' depth."""

    order_in: Tensor  # puts what has arrived in order: left children, then right children
    order_out: Tensor  # sorts this level's states by the height of their parents
    shares: dict[int, int]  # how many go to each height


def plan_routes(levels: list[Level]) -> list[Route]:
    arrivals: list[list[int]] = [[] for _ in levels]
    routes = []
    for level, arrived in zip(levels, arrivals, strict=True):
        uses = sorted(level.uses)
        shares: dict[int, int] = {}
        for height, side, index, _ in uses:
            shares[height] = shares.get(height, 0) + 1
            arrivals[height].append(side * len(levels[height].labels) + index)
        routes.append(Route(ids(arrived).argsort(), ids([child for *_, child in uses]), shares))
    return routes


class TreeLstm:
    HIDDEN = 128

    def __init__(self, weights: Weights, corpus: Corpus) -> None:
        size = self.HIDDEN
        self.weights = weights
        self.words = weights.table("words", corpus.words, EMBEDDING)
        self.leaf = weights.dense("leaf/w", 3 * size, EMBEDDING), weights.dense("leaf/b", 3 * size)
        self.inner = weights.dense("inner/w", 3 * size, 2 * size), weights.dense("inner/b", 3 * size)
        sides = [weights.initial(f"forget-{side}/w", size, size).t() for side in ("left", "right")]
        self.forget = weights.adopt(torch.stack(sides))
        self.forget_bias = weights.dense("forget/b", size)
        self.output = weights.dense("output/w", corpus.classes, size)

    def prepare(self, batch: Batch, style: Style) -> Loss:
        words, levels = group_by_height(batch)
        leaves, routes = Lookup(words), plan_routes(levels)
        labels = ids([label for level in levels for label in level.labels])

        def loss() -> Tensor:
            states = self._states(self.weights.embed(self.words, leaves), routes, style)
            return cross_entropy(linear(states, self.output, None, style), labels, reduction="sum")

        return loss

    def _states(self, leaves: Tensor, routes: list[Route], style: Style) -> Tensor:
        arrivals: list[list[Tensor]] = [[] for _ in routes]
        states = []
        for route, arrived in zip(routes, arrivals, strict=True):
            if arrived:
                h, c = self._inner(torch.cat(arrived).index_select(0, route.order_in), style)
            else:
                h, c = self._cell(linear(leaves, *self.leaf, style), None)
            states.append(h)
            if route.shares:
                parts = torch.split(torch.cat([h, c], 1).index_select(0, route.order_out), [*route.shares.values()])
                for height, part in zip(route.shares, parts, strict=True):
                    arrivals[height].append(part)
        return torch.cat(states)

    def _inner(self, children: Tensor, style: Style) -> tuple[Tensor, Tensor]:
        h, c = children.view(2, -1, 2 * self.HIDDEN).chunk(2, 2)
        kept = (torch.baddbmm(self.forget_bias, h, self.forget).sigmoid() * c).sum(0)
        return self._cell(linear(h.transpose(0, 1).flatten(1), *self.inner, style), kept)

    @staticmethod
    def _cell(sums: Tensor, kept: Tensor | None) -> tuple[Tensor, Tensor]:
        i, o, u = sums.chunk(3, 1)
        c = i.sigmoid() * u.tanh() if kept is None else kept.addcmul(i.sigmoid(), u.tanh())
        return o.sigmoid() * c.tanh(), c


class Training:
    def __init__(self, model: Callable[[Weights, Corpus], Model], weights: Weights, path: str) -> None:
        self.weights = weights
        self.corpus = Corpus(path)
        self.model = model(weights, self.corpus)

    def prepare(self, first: int, count: int, style: Style) -> Callable[[], float]:
        batches = self.corpus.batches
        losses = [self.model.prepare(batches[i % len(batches)], style) for i in range(first, first + count)]

        def run() -> float:
            loss = torch.zeros(())
            for compute in losses:
                loss = compute()
                self.weights.update(loss)
            return loss.item()

        return run
