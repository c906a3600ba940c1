"""Ops that select, join and reshape."""

from collections.abc import Iterable, Sequence
from itertools import zip_longest

import dyngraph as dg

from ._expression import Expression, list_op, nodes_of, op, picked, record, record_into, sliced
from ._session import session
from ._shapes import DimsLike, as_dims, as_indices, at_least, at_one_rank, at_rank, reversed_axes


@op
def reshape(x: Expression, d: DimsLike, batch_size: int = 1) -> dg.Expr:
    """Keeps the column-major order."""
    return reversed_axes(dg.reshape(reversed_axes(x.node), as_dims(d)[::-1], batch=int(batch_size)))


@list_op
def transpose(x: Expression, dims: Sequence[int] = (1, 0)) -> dg.Expr:
    return dg.transpose(at_rank(x.node, len(dims)), dims)


class _Pick(Expression):
    __slots__ = ("index",)

    def __init__(self, index: int) -> None:
        self.index = int(index)

    def set_index(self, i: int) -> None:
        self.index = int(i)
        session.outdated = True


class _BatchPick(Expression):
    __slots__ = ("indices",)

    def __init__(self, indices: Iterable[int]) -> None:
        self.indices = as_indices(indices)

    def set_index(self, i: Iterable[int]) -> None:
        self.indices = as_indices(i)
        session.outdated = True


def _pick(result: _Pick, e: Expression, dim: int) -> dg.Expr:
    return picked(e, result.index, dim)


def _pick_batch(result: _BatchPick, e: Expression, dim: int) -> dg.Expr:
    return dg.pick_batch(at_least(e.node, dim + 1), dim, result.indices)


def pick(e: Expression, index: int = 0, dim: int = 0) -> _Pick:
    return record_into(_Pick(index), _pick, e, dim)


def pick_batch(e: Expression, indices: Iterable[int], dim: int = 0) -> _BatchPick:
    return record_into(_BatchPick(indices), _pick_batch, e, dim)


@op
def pick_range(x: Expression, s: int, e: int, d: int = 0) -> dg.Expr:
    return dg.slice(at_least(x.node, d + 1), d, int(s), int(e))


def pickrange(x: Expression, s: int, e: int) -> Expression:
    return pick_range(x, s, e)


@op
def pick_batch_elem(x: Expression, v: int) -> dg.Expr:
    return dg.select_batch(x.node, [int(v)])


@list_op
def pick_batch_elems(x: Expression, vs: Sequence[int]) -> dg.Expr:
    return dg.select_batch(x.node, as_indices(vs))


@list_op
def select_rows(x: Expression, rs: Sequence[int]) -> dg.Expr:
    return dg.select(at_least(x.node, 1), 0, as_indices(rs))


@list_op
def select_cols(x: Expression, cs: Sequence[int]) -> dg.Expr:
    return dg.select(at_least(x.node, 2), 1, as_indices(cs))


@list_op
def strided_select(
    x: Expression, strides: Sequence[int], range_from: Sequence[int], range_to: Sequence[int]
) -> dg.Expr:
    return sliced(x, [slice(*part) for part in zip_longest(range_from, range_to, strides)])


def _concatenate(xs: list[Expression], d: int) -> dg.Expr:
    return dg.concat(at_one_rank(nodes_of(xs), d + 1), d)


def concatenate(xs: Iterable[Expression], d: int = 0) -> Expression:
    return record(_concatenate, list(xs), d)


def concatenate_cols(xs: Iterable[Expression]) -> Expression:
    return record(_concatenate, list(xs), 1)


@list_op
def concatenate_to_batch(xs: Sequence[Expression]) -> dg.Expr:
    return dg.concat_batch(at_one_rank(nodes_of(xs)))
